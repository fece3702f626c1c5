//! Once input stops, the latest revisions equal a backtest: for every script, and for generated cases that
//! arrive out of order, from several sources, among flushes, silences and restarts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bifrons::input::InputFormat;
use bifrons::live::{Append, Definition, Start};
use bifrons::{Language, LoadOptions, Source};
use bifrons_janusql::Extent;
use bifrons_oracle::{event_lines, generate};
use itertools::Itertools;
use libtest_mimic::Trial;

use super::rig::{Rig, block_on, lines};
use crate::script::{Case, Events, contains, time};
use crate::trial;

const CASES: u64 = 100;

pub fn trials(scripts: &[Case]) -> Vec<Trial> {
    let mut trials = Vec::new();
    for case in scripts.iter().filter(|case| case.rows.is_some()) {
        let is_janus = case.query.language == Language::Sparql;
        let modes = [("live", Mode::Plain), ("restart", Mode::Restart), ("backwards", Mode::Backwards)];
        for (name, mode) in modes.into_iter().filter(|(_, mode)| !is_janus || *mode != Mode::Backwards) {
            let case = case.clone();
            trials.push(trial(format!("{name}::{}", case.name), move || script(&case, mode)));
        }
    }
    let cases = std::env::var("BIFRONS_CASES").ok().and_then(|cases| cases.parse().ok()).unwrap_or(CASES);
    trials.extend((0..cases).map(|seed| trial(format!("live::generated::{seed}"), move || generated(seed))));
    trials
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Plain,
    Restart,
    /// The last event comes first, so that all others are late.
    Backwards,
}

/// A stream, and one of its lines with its time.
type Event<'a> = (&'a Events, &'a (i64, String));

/// Starts the query, and returns the events that are left to send. Those in a fixed window are stored first,
/// since a change to one revises nothing.
fn begin<'a>(
    rig: &Rig,
    query: &Definition,
    streams: &'a [Events],
    from: Option<i64>,
) -> Result<Vec<Event<'a>>> {
    let is_janus = query.language == Language::Sparql;
    let windows = if is_janus { bifrons_janusql::parse(&query.text, None)?.windows } else { Vec::new() };
    let is_fixed = |(time_ms, _): &&(i64, String)| {
        let holds = |extent| matches!(extent, Extent::Fixed { start_ms, end_ms } if (start_ms..=end_ms).contains(time_ms));
        windows.iter().any(|window| holds(window.extent))
    };
    block_on(rig.live.register("q", query.clone()))?;
    let mut rest = Vec::new();
    for events in streams {
        let (fixed, others): (Vec<_>, _) = events.lines.iter().partition(is_fixed);
        if is_janus && events.format == InputFormat::EventLines {
            rig.send(&events.name, lines(&events.text(fixed)))?;
        }
        rest.push(others.into_iter().map(move |line| (events, line)));
    }
    block_on(rig.live.start_query("q", from.map_or(Start::Beginning, Start::At)))?;
    Ok(rest.into_iter().kmerge_by(|a, b| a.1.0 < b.1.0).collect())
}

fn finish(rig: &Rig) -> Result<()> {
    rig.live.streams().iter().try_for_each(|stream| rig.flush(&stream.name))?;
    rig.settle();
    Ok(())
}

fn script(case: &Case, mode: Mode) -> Result<()> {
    let restarts = mode == Mode::Restart;
    let mut rig = if restarts { Rig::durable()? } else { Rig::scratch()? };
    if !case.refused.is_empty() {
        case.load(rig.live.store())?;
        let refusal =
            block_on(rig.live.register("q", case.query.clone())).err().context("it was not refused")?;
        return contains(&refusal.to_string(), &case.refused);
    }
    case.load_static(rig.live.store())?;
    let mut events = begin(&rig, &case.query, &case.streams, case.bounds.from)?;
    if mode == Mode::Backwards {
        events.reverse();
    }
    for (index, &(stream, line)) in events.iter().enumerate() {
        if stream.format == InputFormat::Prometheus {
            stream.load(rig.live.store(), &line.1)?;
            rig.settle();
        } else {
            rig.append(rig.decode(&stream.name, &stream.text([line]), stream.format)?)?;
        }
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
    let status = rig.live.query("q")?;
    case.check_rows(rows, status.is_continuous)
        .with_context(|| format!("{:?}, {:?}", status.state, status.silence))
}

fn generated(seed: u64) -> Result<()> {
    let (case, mut random) = (generate::Case::new(seed), fastrand::Rng::with_seed(seed));
    let is_durable = seed.is_multiple_of(8);
    let mut rig = if is_durable { Rig::durable()? } else { Rig::scratch()? };
    let quads: String = case.data.graphs.iter().map(|quad| format!("{quad} .\n")).collect();
    let graphs = vec![(None, Source::reader("static", quads.as_bytes(), InputFormat::NQuads))];
    rig.live.store().load_graphs(graphs, &LoadOptions::default())?;
    let streams = case.data.streams.iter();
    let streams = streams
        .map(|(name, events)| Events::rdf(name, event_lines(events).split_inclusive('\n')))
        .collect_vec();
    let mut events = begin(&rig, &Definition::new(&case.query), &streams, case.options.from_ms)?;
    let disorder = random.choice([4, 16, usize::MAX]).context("a choice")?;
    events.chunks_mut(disorder).for_each(|events| random.shuffle(events));
    // Settling makes a revision of every late append. Without it, queries race the appends and must wake by
    // themselves for all that is left.
    let settles = !seed.is_multiple_of(3);
    for events in events.chunks(random.usize(3..12)) {
        for (stream, own) in events
            .iter()
            .map(|(it, (_, line))| (it.name.clone(), &**line))
            .into_group_map()
            .into_iter()
            .sorted()
        {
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
