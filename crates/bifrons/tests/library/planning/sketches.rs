//! Each sketch against the values themselves, in each language and from each kind of pane.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bifrons::planning::Bound;
use bifrons::{Language, Store};
use itertools::Itertools;

use super::{Event, MINUTE_MS, START_MS, Tests, events, load, minutes, options, rows};

pub const TESTS: Tests = &[
    ("quantiles_keep_their_bounds", quantiles_keep_their_bounds),
    ("distinct_counts_keep_their_bounds", distinct_counts_keep_their_bounds),
    ("the_heaviest_keep_their_bounds", the_heaviest_keep_their_bounds),
];

const EPSILON: f64 = 0.05;
const WINDOW: &str = "FROM NAMED WINDOW <urn:x:w> ON STREAM <graph> [RANGE PT50M STEP PT5M] WHERE { WINDOW <urn:x:w> { ?road <urn:x:speed> ?v } }";
const HOP: &str = "FROM HOP(traffic, time, INTERVAL '5' MINUTE, INTERVAL '50' MINUTE)";

/// Runs each plan of a query at the 55th minute: at first, and after late events and a restart. `check` gets the
/// bound, the events of the window, and the last two cells of each row.
fn each_plan(
    (language, text, roads): (Language, &str, u32),
    plans: &[&str],
    check: impl Fn(&Bound, &[Event], &[(&str, f64)]) -> Result<()>,
) -> Result<()> {
    let (folder, mut all, last) = (tempfile::tempdir()?, Vec::new(), (START_MS + 55 * MINUTE_MS).to_string());
    for more in [events(3, 0..60, 12_000, roads), events(4, 10..30, 3000, roads)] {
        let store = Store::open(&folder)?;
        load(&store, language, &more)?;
        all.extend(
            more.into_iter()
                .filter(|event| (5 * MINUTE_MS..55 * MINUTE_MS).contains(&(event.time_ms - START_MS))),
        );
        ensure!(
            store
                .prepare_in(language, text, &options(Some(plans[0]), None))?
                .run(minutes(55.0, 55.0))?
                .bounds()
                .is_empty()
        );
        for &plan in plans {
            let query = store.prepare_in(language, text, &options(Some(plan), Some(EPSILON)))?;
            // Panes are only rebuilt for several instants, and a query without instants reads its bounds.
            let first = if !query.is_continuous() {
                5.0
            } else if plan.contains("rebuilt") {
                50.0
            } else {
                55.0
            };
            let bounds = minutes(first, 55.0);
            let (run, mut rows, report) =
                (query.run(bounds)?, rows(&query, bounds)?, query.plan_report(bounds)?);
            let bound = run.bounds().first().with_context(|| format!("{plan} is exact:\n{report}"))?;
            ensure!(
                plan.split('+').all(|word| super::chosen(&report).join("+").contains(word))
                    && bound.epsilon <= EPSILON,
                "{report}"
            );
            rows.retain(|row| first != 50.0 || row.starts_with(&last));
            let cells = rows
                .iter()
                .filter_map(|row| row.rsplit_once(' '))
                .map(|(key, value)| Ok((key, value.trim_start_matches('~').parse()?)));
            let cells: Vec<_> = cells.collect::<Result<_>>()?;
            ensure!(!cells.is_empty());
            check(bound, &all, &cells).with_context(|| format!("{language} by {plan} gives {rows:?}"))?;
        }
        store.close()?;
    }
    Ok(())
}

/// The road that a row names.
fn road(key: &str) -> Result<u32> {
    let digits = key.rsplit('r').next().unwrap_or_default().chars().take_while(char::is_ascii_digit);
    Ok(digits.collect::<String>().parse()?)
}

fn quantiles_keep_their_bounds() -> Result<()> {
    let sql = format!(
        "SELECT window_end, road, percentile_cont(0.9) WITHIN GROUP (ORDER BY speed + 0.0) {HOP} GROUP BY ALL"
    );
    let janus = format!(
        "SELECT ?road (<{}quantile>(?v, 0.9) AS ?q) {WINDOW} GROUP BY ?road",
        bifrons_janusql::FUNCTION_NAMESPACE
    );
    let queries = [
        (Language::Sql, &*sql, 4),
        (Language::Sparql, &janus, 4),
        (Language::Promql, "quantile_over_time(0.9, speed[50m])", 4),
    ];
    let plans =
        ["kll+whole", "kll+rebuilt", "kll+kept", "ddsketch+whole", "ddsketch+rebuilt", "ddsketch+kept"];
    let check = |bound: &Bound, events: &[Event], cells: &[(&str, f64)]| {
        for &(key, estimate) in cells {
            let road = road(key)?;
            let speeds = events
                .iter()
                .filter(|event| event.road == road)
                .map(|event| event.speed)
                .sorted()
                .collect_vec();
            let at = |rank: f64| f64::from(speeds[(rank * (speeds.len() - 1) as f64).round() as usize]);
            let (low, high) = match bound.sketch {
                "kll" => (at(0.9 - bound.epsilon), at(0.9 + bound.epsilon)),
                _ => (at(0.899) * (1.0 - bound.epsilon), at(0.901) * (1.0 + bound.epsilon)),
            };
            ensure!((low..=high).contains(&estimate), "{key} is not within {low} and {high}");
        }
        Ok(())
    };
    queries.into_iter().try_for_each(|query| each_plan(query, &plans, check))
}

fn distinct_counts_keep_their_bounds() -> Result<()> {
    let check = |bound: &Bound, events: &[Event], cells: &[(&str, f64)]| {
        let exact = events.iter().map(|event| event.road).unique().count() as f64;
        ensure!((cells[0].1 - exact).abs() <= bound.epsilon * exact, "there are {exact}");
        Ok(())
    };
    let sql = format!("SELECT window_end, count(DISTINCT road) {HOP} GROUP BY ALL");
    each_plan((Language::Sql, &sql, 100_000), &["hll+whole", "hll+rebuilt", "hll+kept"], check)?;
    let janus = format!("SELECT (COUNT(DISTINCT ?road) AS ?n) {WINDOW}");
    each_plan((Language::Sparql, &janus, 100_000), &["hll+whole", "hll+rebuilt"], check)
}

fn the_heaviest_keep_their_bounds() -> Result<()> {
    let sql = "SELECT road, count(*) AS n FROM traffic GROUP BY road ORDER BY n DESC LIMIT 3";
    let janus = format!("SELECT ?road (COUNT(?v) AS ?n) {WINDOW} GROUP BY ?road ORDER BY DESC(?n) LIMIT 3");
    let check = |bound: &Bound, events: &[Event], cells: &[(&str, f64)]| {
        let counts: BTreeMap<_, _> = events.iter().map(|event| event.road).counts().into_iter().collect();
        let power = if bound.sketch == "count-min" { 1.0 } else { 2.0 };
        let norm = counts.values().map(|&count| (count as f64).powf(power)).sum::<f64>().powf(1.0 / power);
        ensure!(
            cells.len() == 3 && cells.iter().any(|(key, _)| road(key).is_ok_and(|road| road == 1)),
            "the busiest road is missing"
        );
        for &(key, estimate) in cells {
            let exact = counts[&road(key)?] as f64;
            ensure!((estimate - exact).abs() <= bound.epsilon * norm, "{key} has {exact}");
        }
        Ok(())
    };
    let plans = ["count-min", "count-min+direct", "count-sketch+direct"];
    let queries = [
        (Language::Sql, sql, 2000),
        (Language::Sparql, &janus, 2000),
        (Language::Promql, "topk(3, count_over_time(speed[50m]))", 2000),
    ];
    queries.into_iter().try_for_each(|query| each_plan(query, &plans, check))
}
