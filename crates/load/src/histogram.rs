//! Latency histograms that keep every sample, to three digits, however large it is.

use std::str::FromStr;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::{Error, Result};

/// An HDR histogram of microseconds whose range grows with its samples.
#[derive(Clone, Debug)]
pub struct Latencies {
    histogram: Histogram<u64>,
    negative_count: u64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self { histogram: Histogram::new(3).expect("three digits are a valid precision"), negative_count: 0 }
    }
}

impl Latencies {
    /// Records `count` samples, as at least 1 µs. Negative ones, which mean that two clocks disagree,
    /// are also counted apart.
    pub fn record(&mut self, latency_ns: i64, count: u64) {
        if latency_ns < 0 {
            self.negative_count += count;
        }
        let latency_us = (latency_ns / 1000).max(1).unsigned_abs();
        self.histogram.record_n(latency_us, count).expect("the histogram grows to hold any value");
    }

    /// Adds all of `other`'s samples.
    pub fn merge(&mut self, other: &Self) {
        self.histogram.add(&other.histogram).expect("the histogram grows to hold any value");
        self.negative_count += other.negative_count;
    }

    /// The number of samples.
    pub fn count(&self) -> u64 {
        self.histogram.len()
    }

    /// The number of samples that were below zero.
    pub fn negative_count(&self) -> u64 {
        self.negative_count
    }

    /// The value that the fraction `quantile` of the samples does not exceed; 0 if there are none.
    pub fn quantile_us(&self, quantile: f64) -> u64 {
        if self.count() == 0 { 0 } else { self.histogram.value_at_quantile(quantile) }
    }

    /// The figures that every report gives.
    pub fn summary(&self) -> Summary {
        Summary {
            p50: self.quantile_us(0.5),
            p75: self.quantile_us(0.75),
            p90: self.quantile_us(0.9),
            p95: self.quantile_us(0.95),
            p99: self.quantile_us(0.99),
            p99_9: self.quantile_us(0.999),
            p99_99: self.quantile_us(0.9999),
            max: self.quantile_us(1.0),
            mean: self.histogram.mean(),
            total_count: self.count(),
            negative_count: self.negative_count,
        }
    }
}

/// A histogram's percentiles, maximum and mean in microseconds, and its counts. All 0 when it is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Summary {
    pub p50: u64,
    pub p75: u64,
    pub p90: u64,
    pub p95: u64,
    pub p99: u64,
    pub p99_9: u64,
    pub p99_99: u64,
    pub max: u64,
    pub mean: f64,
    pub total_count: u64,
    pub negative_count: u64,
}

/// A figure that a user asks for by name: `max`, `mean`, or `p<digits>` for the quantile `0.<digits>`.
#[derive(Clone, Debug, PartialEq)]
pub struct Statistic {
    name: String,
    /// `None` is the mean.
    quantile: Option<f64>,
}

impl Statistic {
    /// The name, in lower case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The figure for `latencies`, in whole microseconds.
    pub fn of(&self, latencies: &Latencies) -> u64 {
        match self.quantile {
            Some(quantile) => latencies.quantile_us(quantile),
            None => latencies.histogram.mean().round() as u64,
        }
    }
}

impl FromStr for Statistic {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let digits = name.strip_prefix('p').filter(|rest| rest.bytes().all(|byte| byte.is_ascii_digit()));
        let quantile = match (name.as_str(), digits) {
            ("max", _) => Some(1.0),
            ("mean", _) => None,
            ("p100", _) => return Err(Error::Usage("p100 would be the quantile 0.100; write max".into())),
            (_, Some(digits)) if !digits.is_empty() => format!("0.{digits}").parse().ok(),
            _ => return Err(Error::Usage("write max, mean, or p and digits: p50, p99, p999 (99.9%)".into())),
        };
        Ok(Self { name, quantile })
    }
}
