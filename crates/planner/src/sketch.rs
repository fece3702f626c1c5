//! The sketches, sized from an error and the chance of a larger one.

use std::f64::consts::E;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::goals::Goals;
use crate::workload::Kind;

/// KLL's rank error is `KLL_SCALE / k^KLL_POWER`, except one time in a hundred.
const KLL_SCALE: f64 = 2.296;
const KLL_POWER: f64 = 0.9723;
const KLL_DELTA: f64 = 0.01;
/// HyperLogLog's standard error is this over the root of its registers.
const HLL_SCALE: f64 = 1.04;
/// Each row of a Count-Sketch is wrong at most one time in three, so their median is with `e^(-depth / 18)`.
const MEDIAN_ROWS: f64 = 18.0;
/// A larger table of counters would be no summary.
const COUNTERS_MAX: f64 = 1e7;

/// A state of bounded size that stands in for an exact one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sketch {
    /// Quantiles, with an error in rank.
    Kll {
        /// The size of its largest level.
        k: u16,
    },
    /// Quantiles, with an error relative to their value.
    Dd {
        /// That error, in millionths.
        error_ppm: u32,
    },
    /// Distinct counts.
    Hll {
        /// The logarithm of its registers.
        precision: u8,
    },
    /// The heaviest items, from Count-Min if no weight is negative, or else from Count-Sketch.
    Counters {
        /// Whether it is a Count-Sketch.
        is_signed: bool,
        /// The counters of a row.
        width: u32,
        /// The rows.
        depth: u8,
        /// The items that it remembers.
        heap: u32,
    },
}

/// How far an approximate aggregate may be off.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Bound {
    /// The aggregate.
    pub aggregate: String,
    /// The sketch that computes it.
    pub sketch: &'static str,
    /// The error.
    pub epsilon: f64,
    /// The chance of a larger one.
    pub delta: f64,
    /// What the error is a share of.
    pub measure: &'static str,
}

impl fmt::Display for Bound {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { aggregate, sketch, epsilon, delta, measure } = self;
        let percent = |share: f64| crate::render::number(100.0 * share);
        write!(
            out,
            "{aggregate} is approximate ({sketch}): off by at most {}% of {measure}",
            percent(*epsilon)
        )?;
        if *delta > 0.0 { write!(out, ", except {}% of the time", percent(*delta)) } else { Ok(()) }
    }
}

impl Sketch {
    /// The sketches for a kind of aggregate: each at the size that meets `goals`, or with the reason why none does.
    pub(crate) fn sized(kind: Kind, goals: &Goals) -> Vec<(Self, Option<String>)> {
        let (epsilon, delta) = goals.accuracy().unwrap_or((0.01, 0.01));
        // Casts saturate, and a size that is cut short is caught by its bound.
        let sketches = match kind {
            Kind::Accumulator => Vec::new(),
            Kind::Quantile => vec![
                Self::Kll { k: ((KLL_SCALE / epsilon).powf(1.0 / KLL_POWER).ceil() as u16).max(8) },
                Self::Dd { error_ppm: ((epsilon * 1e6) as u32).max(100) },
            ],
            Kind::DistinctCount { .. } => {
                let registers = (HLL_SCALE * deviations(delta) / epsilon).powi(2);
                vec![Self::Hll { precision: (registers.log2().ceil() as u8).clamp(8, 21) }]
            }
            Kind::Top { count, .. } => {
                let (heap, rows) = ((1.0 / epsilon).ceil().max(count as f64) as u32, -delta.ln());
                let counters = |is_signed, width: f64, depth: u8| {
                    let width = width.ceil().min(COUNTERS_MAX / f64::from(depth)) as u32;
                    Self::Counters { is_signed, width, depth, heap }
                };
                vec![
                    counters(false, E / epsilon, (rows.ceil() as u8).clamp(1, 32)),
                    counters(true, 3.0 / (epsilon * epsilon), (MEDIAN_ROWS * rows).ceil() as u8 | 1),
                ]
            }
        };
        sketches.into_iter().map(|sketch| (sketch, sketch.refusal(kind, goals))).collect()
    }

    /// Why this sketch cannot stand in for an aggregate with these goals, if it cannot.
    pub(crate) fn refusal(self, kind: Kind, goals: &Goals) -> Option<String> {
        /// Sizes are rounded up from the goals, so only rounding can put their bound this far above.
        const SLACK: f64 = 1.0 + 1e-9;
        let Some((epsilon, delta)) = goals.accuracy() else {
            return Some("the query states no error".into());
        };
        let bound = self.bound("", goals);
        if let Kind::Top { ranks_sums: false, .. } = kind {
            Some("an error that is a share of all weights only suits sums and counts".into())
        } else if matches!(
            (self, kind),
            (Self::Counters { is_signed: false, .. }, Kind::Top { is_non_negative: false, .. })
        ) {
            Some("Count-Min needs weights that are known not to be negative".into())
        } else if bound.epsilon > epsilon * SLACK {
            Some(format!("its error is at least {:.2e}, over the epsilon of {epsilon}", bound.epsilon))
        } else if bound.delta > delta * SLACK {
            Some(format!("it fails with a chance of {:.2e}, over the delta of {delta}", bound.delta))
        } else {
            None
        }
    }

    /// Its word in the name of an alternative.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kll { .. } => "kll",
            Self::Dd { .. } => "ddsketch",
            Self::Hll { .. } => "hll",
            Self::Counters { is_signed: false, .. } => "count-min",
            Self::Counters { is_signed: true, .. } => "count-sketch",
        }
    }

    /// What it promises of `aggregate` to a query with these goals.
    pub fn bound(self, aggregate: &str, goals: &Goals) -> Bound {
        let (epsilon, delta, measure) = match self {
            Self::Kll { k } => (KLL_SCALE / f64::from(k).powf(KLL_POWER), KLL_DELTA, "the values in rank"),
            Self::Dd { error_ppm } => (f64::from(error_ppm) / 1e6, 0.0, "the value"),
            Self::Hll { precision } => {
                let delta = goals.accuracy().map_or(0.01, |(_, delta)| delta);
                (HLL_SCALE * deviations(delta) / (f64::from(precision) / 2.0).exp2(), delta, "the count")
            }
            Self::Counters { is_signed: false, width, depth, .. } => {
                (E / f64::from(width), (-f64::from(depth)).exp(), "the total weight")
            }
            Self::Counters { width, depth, .. } => (
                (3.0 / f64::from(width)).sqrt(),
                (-f64::from(depth) / MEDIAN_ROWS).exp(),
                "the weights' L2 norm",
            ),
        };
        Bound { aggregate: aggregate.to_owned(), sketch: self.name(), epsilon, delta, measure }
    }

    /// About how large it is when full.
    pub(crate) fn bytes(self) -> f64 {
        /// Most measurements lie within a factor of `e` to this power.
        const SPREAD: f64 = 7.0;
        match self {
            Self::Kll { k } => 8.0 * 3.0 * f64::from(k),
            Self::Dd { error_ppm } => 4.0 * SPREAD / (2e-6 * f64::from(error_ppm)),
            Self::Hll { precision } => f64::from(precision).exp2(),
            Self::Counters { width, depth, heap, .. } => {
                8.0 * f64::from(width) * f64::from(depth) + 24.0 * f64::from(heap)
            }
        }
    }
}

impl fmt::Display for Sketch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Kll { k } => write!(out, "KLL (k = {k})"),
            Self::Dd { error_ppm } => write!(out, "DDSketch (alpha = {})", f64::from(error_ppm) / 1e6),
            Self::Hll { precision } => write!(out, "HyperLogLog (p = {precision})"),
            Self::Counters { is_signed, width, depth, heap } => {
                let name = if is_signed { "Count-Sketch" } else { "Count-Min" };
                write!(out, "{name} ({width} x {depth}) with a heap of {heap}")
            }
        }
    }
}

/// A normal variable is further than this many standard deviations from its mean with a chance below `delta`.
fn deviations(delta: f64) -> f64 {
    (2.0 * (2.0 / delta).ln()).sqrt()
}
