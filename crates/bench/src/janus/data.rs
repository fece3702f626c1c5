//! Janus's generators. An event is a function of its index, so no history is ever held in memory.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};

use super::rows::hash;

/// The namespace of everything in the data.
pub const EX: &str = "http://example.org/";
const XSD: &str = "http://www.w3.org/2001/XMLSchema#";
const LIVE_START_MS: i64 = 1_900_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Dataset {
    /// Whole numbers at 64 or 256 junctions, from which the paper's first figures come
    Flow,
    /// Decimals at 8 junctions, which Janus generates now
    Congestion,
}

impl Dataset {
    pub fn history(self, count: u64) -> Series {
        let (values, predicate, interval_ms) = match self {
            Self::Flow => (Values::Cycle { sensors: 64, least: 40, spread: 17 }, "baselineFlow", 1),
            Self::Congestion => (Values::PastCongestion, "congestionLevel", 60),
        };
        Series::at_junctions(values, predicate, 1_800_000_000_000, interval_ms, count)
    }

    /// The history of the scaling benchmark.
    pub fn scaling(self, count: u64) -> Series {
        let (values, predicate) = match self {
            Self::Flow => (Values::Cycle { sensors: 256, least: 20, spread: 80 }, "trafficFlow"),
            Self::Congestion => (Values::PastCongestion, "congestionLevel"),
        };
        Series::at_junctions(values, predicate, 1_720_000_000_000, 1, count)
    }

    pub fn live(self, count: u64) -> Series {
        let (values, predicate, interval_ms) = match self {
            Self::Flow => (Values::Cycle { sensors: 64, least: 70, spread: 11 }, "trafficFlow", 1),
            Self::Congestion => (Values::LiveCongestion, "congestionLevel", 250),
        };
        Series::at_junctions(values, predicate, LIVE_START_MS, interval_ms, count)
    }
}

/// The sensor and the value of each event.
#[derive(Clone, Copy)]
pub enum Values {
    /// The sensors take turns, and so do `spread` values from `least` up.
    Cycle {
        sensors: u64,
        least: u64,
        spread: u64,
    },
    /// The sensors take turns, and each has one value, `step` above that of the one before.
    Levels {
        sensors: u64,
        least: u64,
        step: u64,
    },
    One {
        sensor: u64,
        value: u64,
    },
    PastCongestion,
    LiveCongestion,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub time_ms: i64,
    pub sensor: u64,
    pub value: u64,
}

/// Evenly spaced readings. The names are those within [`EX`].
#[derive(Clone, Copy)]
pub struct Series {
    pub values: Values,
    /// What the number of a sensor follows.
    pub subject: &'static str,
    pub predicate: &'static str,
    /// The graph of the events, and the name of the log that holds them.
    pub graph: &'static str,
    pub start_ms: i64,
    pub interval_ms: i64,
    pub count: u64,
}

/// How a file holds events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// A timestamp and a quad, as Janus and Bifrons read them.
    EventLines,
    /// N-Quads without the times. That is enough for a query over the whole history as a set.
    Quads,
    /// N-Quads in which each event is a graph, with a triple each for its time and its real graph.
    GraphPerEvent,
}

impl Series {
    fn at_junctions(
        values: Values,
        predicate: &'static str,
        start_ms: i64,
        interval_ms: i64,
        count: u64,
    ) -> Self {
        Self { values, subject: "junction/", predicate, graph: "citybench", start_ms, interval_ms, count }
    }

    pub fn event(&self, index: u64) -> Event {
        let (junction, round) = (index % 8, index / 8);
        let (sensor, value) = match self.values {
            Values::Cycle { sensors, least, spread } => (index % sensors, least + index % spread),
            Values::Levels { sensors, least, step } => (index % sensors, least + step * (index % sensors)),
            Values::One { sensor, value } => (sensor, value),
            Values::PastCongestion => (junction, 26 + 5 * junction + (7 * round + 3 * junction) % 9),
            Values::LiveCongestion => {
                let level = if junction % 2 == 0 { 36 } else { 20 };
                (junction, level + 5 * junction + (5 * round + junction) % 5)
            }
        };
        Event { time_ms: self.start_ms + self.interval_ms * index.cast_signed(), sensor, value }
    }

    /// The time of the last event.
    pub fn end_ms(&self) -> i64 {
        self.event(self.count.saturating_sub(1)).time_ms
    }

    /// The index of the first event at `time_ms` or later; `count` if there is none.
    pub fn index_at(&self, time_ms: i64) -> u64 {
        let elapsed_ms = u64::try_from(time_ms - self.start_ms).unwrap_or(0);
        elapsed_ms.div_ceil(self.interval_ms.cast_unsigned()).min(self.count)
    }

    pub fn sensor_iri(&self, sensor: u64) -> String {
        format!("{EX}{}{sensor}", self.subject)
    }

    fn is_decimal(&self) -> bool {
        matches!(self.values, Values::PastCongestion | Values::LiveCongestion)
    }

    pub fn write(&self, indexes: Range<u64>, layout: Layout, out: &mut impl Write) -> io::Result<()> {
        let Self { subject, predicate, graph, .. } = self;
        let ending = if self.is_decimal() { format!(".000\"^^<{XSD}decimal>") } else { "\"".into() };
        for index in indexes {
            let Event { time_ms, sensor, value } = self.event(index);
            let triple = format_args!("<{EX}{subject}{sensor}> <{EX}{predicate}> \"{value}{ending}");
            match layout {
                Layout::EventLines => writeln!(out, "{time_ms} {triple} <{EX}{graph}> .")?,
                Layout::Quads => writeln!(out, "{triple} <{EX}{graph}> .")?,
                Layout::GraphPerEvent => {
                    let event = format_args!("<{EX}event/{index}>");
                    writeln!(out, "{triple} {event} .")?;
                    writeln!(out, "{event} <{EX}timestamp> \"{time_ms}\"^^<{XSD}integer> .")?;
                    writeln!(out, "{event} <{EX}graph> <{EX}{graph}> .")?;
                }
            }
        }
        Ok(())
    }

    /// Some events as lines.
    pub fn lines(&self, indexes: Range<u64>) -> Vec<u8> {
        let mut lines = Vec::new();
        self.write(indexes, Layout::EventLines, &mut lines).expect("writing to memory succeeds");
        lines
    }

    pub fn save(&self, path: &Path, layout: Layout) -> Result<()> {
        let save = || {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            let mut file = BufWriter::new(File::create(path)?);
            self.write(0..self.count, layout, &mut file)?;
            file.flush()
        };
        save().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Janus's hash of its input: of `[subject, predicate, object, graph, timestamp]` for each event.
    pub fn hash(&self) -> String {
        let places = if self.is_decimal() { ".000" } else { "" };
        hash((0..self.count).map(|index| {
            let Event { time_ms, sensor, value } = self.event(index);
            let [predicate, graph] = [self.predicate, self.graph].map(|name| format!("{EX}{name}"));
            (self.sensor_iri(sensor), predicate, format!("{value}{places}"), graph, time_ms)
        }))
    }
}
