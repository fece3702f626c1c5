//! Once input stops, the latest revisions equal a backtest: for every script, and for generated cases that
//! arrive out of order, from several sources, among flushes, silences and restarts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bifrons::input::InputFormat;
use bifrons::live::{Append, Definition, Start};
use bifrons::{LoadOptions, Source};
use bifrons_janusql::Extent;
use bifrons_oracle::{event_lines, generate};
use itertools::Itertools;
use libtest_mimic::Trial;

use super::rig::{Rig, block_on, lines};
use crate::script::Case;
use crate::trial;

const CASES: u64 = 100;

pub fn trials(scripts: &[Case]) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (case, (name, restarts)) in scripts
        .iter()
        .filter(|case| case.rows.is_some())
        .cloned()
        .cartesian_product([("live", false), ("restart", true)])
    {
        trials.push(trial(format!("{name}::{}", case.name), move || script(&case, restarts)));
    }
    let cases = std::env::var("BIFRONS_CASES").ok().and_then(|cases| cases.parse().ok()).unwrap_or(CASES);
    trials.extend((0..cases).map(|seed| trial(format!("live::generated::{seed}"), move || generated(seed))));
    trials
}

/// A stream's name and an event line.
type Event = (String, String);

fn time(line: &str) -> i64 {
    line.split(' ').next().and_then(|time| time.parse().ok()).expect("a line begins with its time")
}

/// Starts the query, and returns the events that are left to send. Those in a fixed window are stored first,
/// since a change to one revises nothing.
fn begin(
    rig: &Rig,
    query: &str,
    streams: Vec<(String, Vec<String>)>,
    from: Option<i64>,
) -> Result<Vec<Event>> {
    let windows = bifrons_janusql::parse(query, None)?.windows;
    let is_fixed = |line: &String| {
        let holds = |extent| matches!(extent, Extent::Fixed { start_ms, end_ms } if (start_ms..=end_ms).contains(&time(line)));
        windows.iter().any(|window| holds(window.extent))
    };
    block_on(rig.live.register("q", Definition::new(query)))?;
    let mut rest = Vec::new();
    for (name, events) in streams {
        let (fixed, others): (Vec<_>, _) = events.into_iter().partition(is_fixed);
        rig.send(&name, lines(&fixed.concat()))?;
        rest.push(others.into_iter().map(|line| (name.clone(), line)).collect_vec());
    }
    block_on(rig.live.start_query("q", from.map_or(Start::Beginning, Start::At)))?;
    Ok(rest.into_iter().kmerge_by(|a, b| time(&a.1) < time(&b.1)).collect())
}

fn finish(rig: &Rig) -> Result<()> {
    rig.live.streams().iter().try_for_each(|stream| rig.flush(&stream.name))?;
    rig.settle();
    Ok(())
}

fn script(case: &Case, restarts: bool) -> Result<()> {
    let mut rig = if restarts { Rig::durable()? } else { Rig::scratch()? };
    case.load_graph(rig.live.store())?;
    let events = begin(&rig, &case.query, case.streams.clone(), case.bounds.from)?;
    for (index, (stream, line)) in events.iter().enumerate() {
        rig.send(stream, lines(line))?;
        if restarts && index == events.len() / 2 {
            rig.restart()?;
        }
    }
    finish(&rig)?;
    if restarts {
        let before = rig.results_after("q", 0)?;
        rig.restart()?;
        rig.settle();
        ensure!(rig.results_after("q", 0)? == before, "a restart has changed the results");
    }
    let mut rows = rig.latest("q")?;
    rows.retain(|row| case.bounds.to.is_none_or(|to| time(row) <= to));
    case.check_rows(rows, rig.live.query("q")?.last_instant_ms.is_some())
}

fn generated(seed: u64) -> Result<()> {
    let (case, mut random) = (generate::Case::new(seed), fastrand::Rng::with_seed(seed));
    let is_durable = seed.is_multiple_of(8);
    let mut rig = if is_durable { Rig::durable()? } else { Rig::scratch()? };
    let quads: String = case.data.graphs.iter().map(|quad| format!("{quad} .\n")).collect();
    let graphs = vec![(None, Source::reader("static", quads.as_bytes(), InputFormat::NQuads))];
    rig.live.store().load_graphs(graphs, &LoadOptions::default())?;
    let streams = case.data.streams.iter().map(|(name, events)| {
        (name.clone(), event_lines(events).split_inclusive('\n').map(String::from).collect())
    });
    let mut events = begin(&rig, &case.query, streams.collect(), case.options.from_ms)?;
    let disorder = random.choice([4, 16, usize::MAX]).context("a choice")?;
    events.chunks_mut(disorder).for_each(|events| random.shuffle(events));
    // Settling makes a revision of every late append. Without it, queries race the appends and must wake by
    // themselves for all that is left.
    let settles = !seed.is_multiple_of(3);
    for events in events.chunks(random.usize(3..12)) {
        for (stream, own) in events.iter().cloned().into_group_map().into_iter().sorted() {
            let partition = random.u8(..2).to_string();
            block_on(
                rig.live.append(Append { partition, ..Append::new(&stream, vec![lines(&own.concat())]) }),
            )?;
            match random.u8(..12) {
                0 => rig.flush(&stream)?,
                1 | 2 => rig.live.clock().advance(random.u64(..9_000)),
                3 if is_durable => rig.restart()?,
                4 if rig.live.query("q")?.last_instant_ms.is_some() => {
                    block_on(rig.live.stop_query("q"))?;
                    block_on(rig.live.start_query("q", Start::Resume))?;
                }
                _ => {}
            }
            if settles {
                rig.settle();
            }
        }
    }
    let check = || rig.agrees_with_backtest("q", case.options.from_ms).with_context(|| case.to_string());
    if settles {
        finish(&rig)?;
        return check();
    }
    rig.live.clock().advance(3_600_000);
    let deadline = Instant::now() + Duration::from_secs(30);
    while check().is_err() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(50));
    }
    check()
}
