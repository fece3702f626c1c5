//! The planner at work: every plan gives the same rows, sketches keep their bounds, and repeats are learnt.

mod bucket;
mod candidates;
mod learning;
mod reference;
mod sketches;

use std::fmt::Write;

use anyhow::Result;
use bifrons::input::InputFormat;
use bifrons::planning::Report;
use bifrons::{Bounds, Goals, Language, LoadOptions, Query, QueryOptions, Source, Store};
use itertools::Itertools;
use libtest_mimic::Trial;

use crate::script::render;

/// When the events begin, on a whole hour.
const START_MS: i64 = 1_700_002_800_000;
const MINUTE_MS: i64 = 60_000;

pub fn trials() -> Vec<Trial> {
    let tests = [reference::TESTS, learning::TESTS, sketches::TESTS].concat().into_iter();
    tests
        .map(|(name, test)| crate::trial(format!("planning::{name}"), test))
        .chain(bucket::trials())
        .chain(candidates::trials())
        .collect()
}

type Tests = &'static [(&'static str, fn() -> Result<()>)];

#[derive(Clone, Copy)]
struct Event {
    time_ms: i64,
    road: u32,
    speed: u32,
}

/// About so many events over some minutes after the start, in order. No two have the same time if their `seed`s
/// are below 10. Low roads are far busier than high ones.
fn events(seed: i64, minutes: std::ops::Range<i64>, count: i64, roads: u32) -> Vec<Event> {
    let (mut random, gap) =
        (fastrand::Rng::with_seed(seed as u64), (minutes.end - minutes.start) * MINUTE_MS / 10 / count);
    let event = |index| Event {
        time_ms: START_MS + minutes.start * MINUTE_MS + 10 * (index * gap + random.i64(0..gap)) + seed,
        road: f64::from(roads + 1).powf(random.f64()) as u32,
        speed: random.u32(1..100) * random.u32(1..100),
    };
    (0..count).map(event).collect()
}

/// The events as the text of the table `traffic`, the RDF stream `graph`, or the metric `speed`.
fn text(language: Language, events: &[Event]) -> (&'static str, String, InputFormat) {
    let (stream, mut text, format) = match language {
        Language::Sql => ("traffic", "time,road,lane,speed\n".to_owned(), InputFormat::Csv),
        Language::Sparql => ("graph", String::new(), InputFormat::EventLines),
        _ => ("metrics", String::new(), InputFormat::Prometheus),
    };
    for &Event { time_ms, road, speed } in events {
        let lane = road % 3;
        let written = match language {
            Language::Sql => writeln!(text, "{time_ms},r{road},{lane},{speed}"),
            Language::Sparql => writeln!(text, "{time_ms} <urn:x:r{road}> <urn:x:speed> \"{speed}\" ."),
            _ => writeln!(text, "speed{{road=\"r{road}\",lane=\"{lane}\"}} {speed} {time_ms}"),
        };
        written.expect("a string takes any text");
    }
    (stream, text, format)
}

fn load(store: &Store, language: Language, events: &[Event]) -> Result<()> {
    let (stream, text, format) = text(language, events);
    store.load(stream, vec![Source::reader(stream, text.as_bytes(), format)], &LoadOptions::default())?;
    Ok(())
}

fn options(plan: Option<&str>, epsilon: Option<f64>) -> QueryOptions {
    QueryOptions {
        goals: Goals { plan: plan.map(String::from), epsilon, ..Goals::default() },
        ..QueryOptions::default()
    }
}

/// The rows of a run, sorted.
fn rows(query: &Query, bounds: Bounds) -> Result<Vec<String>> {
    let batches: Vec<_> = query.run(bounds)?.try_collect()?;
    Ok(batches.iter().flat_map(|batch| render(batch, query.shape())).sorted().collect())
}

/// The rows of a query, from its events alone.
fn plain_rows(
    store: &Store,
    language: Language,
    text: &str,
    step_ms: Option<u64>,
    bounds: Bounds,
) -> Result<Vec<String>> {
    rows(
        &store.overlay().prepare_in(language, text, &QueryOptions { step_ms, ..QueryOptions::default() })?,
        bounds,
    )
}

/// The name of the chosen alternative of each aggregate of the first query.
fn chosen(report: &Report) -> Vec<&str> {
    let alternatives =
        report.queries.iter().take(1).flat_map(|query| &query.aggregates).flat_map(|it| &it.alternatives);
    alternatives.filter(|alternative| alternative.chosen).map(|alternative| &*alternative.name).collect()
}

/// From one minute after the start to another.
fn minutes(from: f64, to: f64) -> Bounds {
    let time = |minutes: f64| Some(START_MS + (minutes * MINUTE_MS as f64) as i64);
    Bounds { from: time(from), to: time(to) }
}
