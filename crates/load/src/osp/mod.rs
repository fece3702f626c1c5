//! OSPBench, for any engine on any Kafka: its generator of road traffic, and the evaluator of what the engine makes of it.
//!
//! The generator plays [`Readings`] into a flow topic and a speed topic. An engine runs the [`Job`] up to some stage and
//! writes to a third topic. The [`Evaluator`] times those records, and a [`Reference`] says which there should have been.

mod evaluator;
mod generator;
mod kafka;
mod readings;
mod reference;

use std::{fmt, str::FromStr};

pub use evaluator::{Evaluation, Evaluator};
pub use generator::{Generated, Generator, Shape};
pub use kafka::{FETCH_WAIT, Kafka, Topics};
pub use readings::Readings;
pub use reference::{Comparison, Reference, Sample};

use crate::{Error, Result};

/// The key and the value of the faulty event.
const FAULT: &str = "flowERROR";

/// Which of the two topics a reading goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Quantity {
    Flow,
    Speed,
}

/// The last stage of the pipeline, by OSPBench's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// One output for each input, with its time.
    Ingest = 0,
    /// The same with its fields.
    Parse = 1,
    /// Each lane's flow with its speed.
    Join = 2,
    /// The lanes of a location together, each second.
    Tumbling = 3,
    /// That, with its change over two lookbacks.
    Sliding = 4,
    /// As `Tumbling`, but as soon as all lanes are there, and else never.
    EarlyTumbling = 5,
    /// As `Sliding`, but at once for each of those.
    EarlySliding = 6,
    /// The flow of a location over a long sliding window.
    Incremental = 100,
    /// The same, folded from all its records when the window closes.
    NonIncremental = 101,
}

impl Stage {
    /// Whether the stage is one of the two that read only the flow topic.
    pub fn is_long_window(self) -> bool {
        self >= Self::Incremental
    }
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        use Stage::*;
        let all = [
            Ingest,
            Parse,
            Join,
            Tumbling,
            Sliding,
            EarlyTumbling,
            EarlySliding,
            Incremental,
            NonIncremental,
        ];
        let found = all.into_iter().find(|stage| stage.to_string() == text.trim());
        found.ok_or_else(|| Error::Usage("the stages are 0 to 6, 100 and 101".into()))
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", *self as u8)
    }
}

/// What the engine is to compute.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// Where it stops.
    pub stage: Stage,
    /// Whether flow and speed meet in tumbling windows of a second, in place of the interval join.
    pub has_tumbling_join: bool,
    /// The short and the long lookback of the sliding stages.
    pub lookbacks_s: [i64; 2],
    /// The size of the long window.
    pub window_s: i64,
    /// Its slide.
    pub slide_s: i64,
}
