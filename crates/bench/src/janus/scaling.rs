//! `historical-scaling`: lookups and range queries over ever longer histories, and a line fitted to their times.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use bifrons_load::report::Metadata;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::data::{Dataset, Layout, Series, Values};
use super::query::{Hybrid, Lookup, Select};
use super::results::{Results, Summary, csv, mean, merged, percentile, show, values};
use super::rows::{Numbers::Shortest, canonical};
use super::system::{Setup, System, peers_for};
use super::{Protocol, count};
use crate::output::say;
use crate::programs::Checkout;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "N", default_value = "5")]
    runs: NonZeroU32,
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "100k,500k,1M,5M", value_parser = count)]
    dataset_sizes: Vec<u64>,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    query_types: Vec<QueryType>,
    /// Each but Bifrons gets files of its own. Oxigraph takes about 2 GB of memory for a million events
    #[arg(long, value_delimiter = ',', default_value = "bifrons_unified")]
    systems: Vec<System>,
    #[command(flatten)]
    protocol: Protocol,
    #[command(flatten)]
    checkout: Checkout,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum QueryType {
    PointLookup,
    FixedWindow,
    #[serde(rename = "proportional_range_10")]
    ProportionalRange10,
    #[serde(rename = "proportional_range_50")]
    ProportionalRange50,
    FullRange,
    HybridBaselineLookup,
}

impl QueryType {
    fn lookup(self, history: Series) -> Lookup {
        let (size, middle) = (history.count, history.count / 2);
        let (events, select) = match self {
            Self::PointLookup => (middle..middle + 1, Select::ValuesOf(history.event(middle).sensor)),
            Self::FixedWindow => (middle.saturating_sub(500)..size.min(middle + 501), Select::Pairs),
            Self::ProportionalRange10 => (0..size / 10 + 1, Select::Pairs),
            Self::ProportionalRange50 => (0..middle + 1, Select::Pairs),
            Self::FullRange | Self::HybridBaselineLookup => (0..size, Select::Pairs),
        };
        Lookup { history, events, select, column: "trafficFlow" }
    }

    /// One live event, just after the history, at the sensor of its middle event.
    fn hybrid(self, history: Series) -> Option<Hybrid> {
        let values = Values::One { sensor: history.event(history.count / 2).sensor, value: 77 };
        let live = Series { values, start_ms: history.end_ms() + 1, count: 1, ..history };
        let hybrid = Hybrid {
            sentinel_ms: live.start_ms + 9_999,
            ..Hybrid::of(Dataset::Flow, history, live, 5_000, 1_000)
        };
        (self == Self::HybridBaselineLookup).then_some(hybrid)
    }
}

impl Arguments {
    pub fn run(self, metadata: &Metadata) -> Result<()> {
        let results = Results::create("paper_historical_scaling", &self.protocol.output, metadata)?;
        let peers = peers_for(&self.systems, &self.checkout)?;
        let all = <QueryType as clap::ValueEnum>::value_variants();
        let query_types = if self.query_types.is_empty() { all } else { &self.query_types };
        let file = |size| results.folder().join(format!("logs/citybench_{size}.nq"));
        for &size in &self.dataset_sizes {
            self.protocol.dataset.scaling(size).save(&file(size), Layout::EventLines)?;
        }
        for &system in &self.systems {
            let mut groups = Vec::new();
            for &size in &self.dataset_sizes {
                let history = self.protocol.dataset.scaling(size);
                let mut setup =
                    Setup::new(system, history, Layout::GraphPerEvent, peers.as_deref(), Some(&file(size)))?;
                for &query_type in query_types {
                    let records = self.measure(&mut setup, query_type, history, &results)?;
                    groups.push(with_percentiles(&records, system));
                }
            }
            let name = json!(system).as_str().unwrap_or_default().to_owned();
            let infix = if system == System::BifronsUnified { String::new() } else { format!(".{name}") };
            let summary = groups.iter().map(|records| summary(records)).collect_vec();
            results.write_runs(&infix, &groups, &summary)?;
            results.write(&format!("{infix}.fit.csv"), csv(&fits(&groups)))?;
            say(name);
            show(
                &summary,
                &["dataset_size_quads", "query_type", "result_count", "p50_latency_ms", "p95_latency_ms"],
            );
        }
        results.finish()
    }

    fn measure(
        &self,
        setup: &mut Setup,
        query_type: QueryType,
        history: Series,
        results: &Results,
    ) -> Result<Vec<Value>> {
        let (lookup, hybrid) = (query_type.lookup(history), query_type.hybrid(history));
        let expected = hybrid.as_ref().map_or_else(|| lookup.expected(), |hybrid| hybrid.expected().concat());
        let (expected, scanned) = (canonical(&expected, Shortest), lookup.events.end - lookup.events.start);
        self.protocol.repeat(self.runs, results, || {
            let deployment = setup.ready(self.protocol.mode)?;
            let sampler = deployment.sampler(Duration::from_millis(20))?;
            let (rows, latency_ms) = if let Some(hybrid) = &hybrid {
                let observed = deployment.run(hybrid, false)?;
                let end_ms = observed.first().map_or(observed.end_ms, |first| first.client_ms);
                (observed.rows().cloned().collect(), end_ms - observed.start_ms)
            } else {
                deployment.look_up(&lookup)?
            };
            let (hash, is_right) = results.check(&canonical(&rows, Shortest), &expected);
            Ok(json!({
                "dataset_size_quads": history.count,
                "query_type": query_type,
                "logical_quads_scanned": scanned,
                "selectivity": rows.len() as f64 / history.count as f64,
                "result_count": rows.len(),
                "result_hash": hash,
                "equivalent_to_baseline": is_right,
                "latency_ms": latency_ms,
                "throughput_quads_per_sec": scanned as f64 / latency_ms * 1e3,
                "peak_rss_mb": sampler.finish().rss_peak_mb,
            }))
        })
    }
}

fn with_percentiles(records: &[Value], system: System) -> Vec<Value> {
    let at = |share| percentile(values(records, "latency_ms"), share);
    let shared = json!({ "p50_latency_ms": at(0.5), "p95_latency_ms": at(0.95), "system": system });
    records.iter().map(|record| merged([record.clone(), shared.clone()])).collect()
}

fn summary(records: &[Value]) -> Summary<'_> {
    Summary::of(records)
        .common(&["dataset_size_quads", "query_type", "mode"])
        .runs("runs")
        .common(&["logical_quads_scanned"])
        .put("selectivity", six_decimals(mean(values(records, "selectivity"))))
        .common(&["result_count"])
        .percentiles(&["latency_ms"])
        .averages(&["latency_ms", "throughput_quads_per_sec"])
        .maxima(&["peak_rss_mb"])
}

fn six_decimals(number: Option<f64>) -> Option<String> {
    number.map(|number| format!("{number:.6}"))
}

/// For each type of query, the least-squares line through its mean latency at each size.
fn fits(groups: &[Vec<Value>]) -> Vec<Summary<'_>> {
    let query_type = |records: &[Value]| records.first().map(|record| record["query_type"].to_string());
    let point = |records: &Vec<Value>| {
        Some((mean(values(records, "dataset_size_quads"))? / 1e5, mean(values(records, "latency_ms"))?))
    };
    let firsts = groups.iter().unique_by(|records| query_type(records));
    let rows = firsts.map(|first| {
        let points = groups.iter().filter(|records| query_type(records) == query_type(first));
        let points = points.filter_map(point).collect_vec();
        let line = Line::through(&points);
        Summary::of(first)
            .common(&["query_type", "mode"])
            .put("slope_ms_per_100k_quads", six_decimals(line.map(|line| line.slope)))
            .put("intercept_ms", six_decimals(line.map(|line| line.intercept)))
            .put("r_squared", six_decimals(line.map(|line| line.r_squared)))
            .put("number_of_points", points.len())
    });
    rows.collect()
}

#[derive(Clone, Copy)]
struct Line {
    slope: f64,
    intercept: f64,
    r_squared: f64,
}

impl Line {
    /// There is none without two different sizes.
    fn through(points: &[(f64, f64)]) -> Option<Self> {
        let (mean_x, mean_y) =
            (mean(points.iter().map(|point| point.0))?, mean(points.iter().map(|point| point.1))?);
        let sum =
            |term: fn(f64, f64) -> f64| points.iter().map(|(x, y)| term(x - mean_x, y - mean_y)).sum::<f64>();
        let (xx, xy, yy) = (sum(|x, _| x * x), sum(|x, y| x * y), sum(|_, y| y * y));
        let r_squared = if yy > 0.0 { xy * xy / (xx * yy) } else { 1.0 };
        (xx > 0.0).then(|| Self { slope: xy / xx, intercept: mean_y - mean_x * xy / xx, r_squared })
    }
}
