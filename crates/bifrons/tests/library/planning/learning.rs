//! What is learnt from repeats with no setting, what else it serves, and that it is forgotten.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bifrons::live::Start;
use bifrons::metrics::{Question, Timing};
use bifrons::planning::{Costs, PlanningOptions, Steps};
use bifrons::{Bounds, Goals, Language, QueryOptions, Store};

use super::{MINUTE_MS, START_MS, Tests, chosen, events, load, minutes, plain_rows, rows};
use crate::live::rig::{Rig, block_on};

pub const TESTS: Tests = &[
    ("a_repeat_is_learnt_by_its_shape_and_forgotten", a_repeat_is_learnt_by_its_shape_and_forgotten),
    ("arriving_events_are_summarised_without_a_query", arriving_events_are_summarised_without_a_query),
    ("other_label_values_share_a_summary", other_label_values_share_a_summary),
    ("a_panel_reuses_its_steps", a_panel_reuses_its_steps),
    ("a_live_plan_changes_without_a_gap", a_live_plan_changes_without_a_gap),
];

/// Makes events as dear as a thousand times as many would be.
pub fn busy(store: Store, forget_after: Duration) -> Store {
    store.with_planning(PlanningOptions {
        costs: Costs { scan_row_ns: 5000.0, ..Costs::default() },
        forget_after,
        ..PlanningOptions::default()
    })
}

/// Runs SQL, checks its rows, and gives its plan.
pub fn ask(store: &Store, text: &str, bounds: Bounds) -> Result<String> {
    let query = store.prepare_in(Language::Sql, text, &QueryOptions::default())?;
    ensure!(
        rows(&query, bounds)? == plain_rows(store, Language::Sql, text, None, bounds)?,
        "{text} is wrong"
    );
    Ok(chosen(&query.plan_report(bounds)?).join(" "))
}

pub fn wait_until(what: &str, is_done: impl Fn() -> bool) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        ensure!(Instant::now() < deadline, "it never happens that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// The bytes of each summary in a store's folder.
fn files(folder: &tempfile::TempDir) -> Vec<u64> {
    let entries = folder.path().join("summaries").read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| Some(entry.metadata().ok()?.len())).collect()
}

fn a_repeat_is_learnt_by_its_shape_and_forgotten() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = busy(Store::open(&folder)?, Duration::from_secs(3));
    load(&store, Language::Sql, &events(0, 0..600, 20_000, 6))?;
    let mean = |road| format!("SELECT lane, avg(speed) FROM traffic WHERE road = 'r{road}' GROUP BY lane");
    ensure!(ask(&store, &mean(1), minutes(1.5, 590.2))? == "exact+whole" && files(&folder).is_empty());
    ask(&store, &mean(2), minutes(7.7, 555.5))?;
    ensure!(ask(&store, &mean(3), minutes(0.1, 599.9))? == "exact+kept");
    let others = [
        &mean(4),
        "SELECT avg(speed) FROM traffic",
        "SELECT road, avg(speed) AS other FROM traffic AS t WHERE lane IN (1, 2) GROUP BY road",
        "SELECT lane, avg(speed) FROM traffic
         WHERE time > '2023-11-15T00:12:34Z' AND time < '2023-11-15T05:43:21Z' GROUP BY date_bin(INTERVAL '2' HOUR, time), lane",
    ];
    for text in others {
        ensure!(ask(&store, text, minutes(100.4, 420.0))? == "exact+kept", "{text} reads no summary");
    }
    let report = store.plan_report();
    ensure!(
        files(&folder).len() == 1 && report.queries.len() == 1 && report.queries[0].measured_ms.is_some(),
        "{report}"
    );
    wait_until("the summary is removed", || {
        files(&folder).is_empty() && store.plan_report().queries.is_empty()
    })
}

fn arriving_events_are_summarised_without_a_query() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (store, text) = (
        busy(Store::open(&folder)?, Duration::from_secs(600)),
        "SELECT road, max(speed) FROM traffic GROUP BY road",
    );
    let mut plan = String::new();
    for hour in 0..3 {
        load(&store, Language::Sql, &events(0, 60 * hour..60 * hour + 60, 5000, 6))?;
        plan = ask(&store, text, Bounds::default())?;
    }
    ensure!(plan == "exact+maintained", "{}", store.plan_report());
    let before = files(&folder);
    load(&store, Language::Sql, &events(1, 100..240, 5000, 9))?;
    wait_until("the summary grows", || files(&folder) > before)?;
    ask(&store, text, Bounds::default()).map(drop)
}

/// No selector is asked for twice, so only a summary of the whole metric can be learnt.
fn other_label_values_share_a_summary() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = busy(Store::open(&folder)?, Duration::from_secs(600));
    load(&store, Language::Promql, &events(0, 0..600, 30_000, 8))?;
    let ask = |picks: &str, minute: i64| {
        let question = Question {
            text: format!("max by (lane) (avg_over_time(speed{{{picks}}}[8h]))"),
            timing: Timing::Instant(START_MS + minute * MINUTE_MS + 1234),
            lookback_ms: None,
            goals: Goals::default(),
        };
        let (answer, plain) =
            (block_on(store.promql(question.clone()))?, block_on(store.overlay().promql(question))?);
        ensure!(answer == plain, "{picks}: {answer:?} is not {plain:?}");
        Ok(())
    };
    (1..4).try_for_each(|road| ask(&format!("road='r{road}'"), 590 + road))?;
    let report = store.plan_report();
    ensure!(
        report.queries[0].name.ends_with("for any road") && chosen(&report)[0] == "exact+kept",
        "{report}"
    );
    load(&store, Language::Promql, &events(1, 300..301, 50, 12))?;
    for picks in ["road='r4'", "road='r11'", "road=~'r[25]'", "road!='r1'", "road='none'"] {
        ask(picks, 595)?;
    }
    ensure!(files(&folder).len() == 1 && store.plan_report().queries.len() == 1, "{}", store.plan_report());
    Ok(())
}

fn a_panel_reuses_its_steps() -> Result<()> {
    let store = Store::scratch();
    load(&store, Language::Promql, &events(0, 0..60, 3000, 20))?;
    let refresh = |from: i64, to: i64, step: i64| {
        let [start_ms, end_ms] = [from, to].map(|minutes| START_MS + minutes * MINUTE_MS);
        let timing = Timing::Range { start_ms, end_ms, step_ms: step * MINUTE_MS };
        let question = Question {
            text: "quantile by (lane) (0.9, speed)".into(),
            timing,
            lookback_ms: None,
            goals: Goals::default(),
        };
        let (answer, plain) =
            (block_on(store.promql(question.clone()))?, block_on(store.overlay().promql(question))?);
        ensure!(answer == plain, "from {from} to {to} by {step}");
        Ok(())
    };
    for minute in 60..66 {
        refresh(minute - 50, minute, 1)?;
        load(&store, Language::Promql, &events(0, minute..minute + 1, 50, 25))?;
    }
    ensure!(store.plan_report().queries[0].steps == Steps::Reused);
    load(&store, Language::Promql, &events(1, 30..31, 50, 30))?;
    [(16, 66, 1), (40, 50, 1), (0, 70, 1), (10, 60, 5), (11, 61, 2)]
        .into_iter()
        .try_for_each(|(from, to, step)| refresh(from, to, step))
}

/// A day's window is cheapest in held panes at first, and in a summary that is there anyway later.
fn a_live_plan_changes_without_a_gap() -> Result<()> {
    let costs = Costs { scan_row_ns: 5000.0, merge_state_ns: 400.0, ..Costs::default() };
    let rig =
        Rig::over(Store::scratch().with_planning(PlanningOptions { costs, ..PlanningOptions::default() }))?;
    let send = |minute: i64| {
        let (stream, text, format) = super::text(Language::Sql, &events(0, minute..minute + 30, 3000, 6));
        rig.append(rig.decode(stream, &text, format)?)
    };
    send(0)?;
    let live = "SELECT window_end, road, sum(speed) FROM HOP(traffic, time, INTERVAL '1' MINUTE, INTERVAL '2' HOUR) GROUP BY ALL";
    rig.run_sql("sums", live, Start::Beginning)?;
    let plan = || anyhow::Ok(chosen(&rig.live.plan_report("sums")?).join(" "));
    ensure!(plan()? == "exact+held", "{}", rig.live.plan_report("sums")?);
    for minute in [30, 60, 90, 120] {
        send(minute)?;
        ask(rig.live.store(), &live.replace("'2' HOUR", "'3' HOUR"), Bounds::default())?;
    }
    wait_until("the plan changes", || plan().is_ok_and(|plan| plan == "exact+maintained"))?;
    send(150)?;
    rig.flush("traffic")?;
    rig.agrees_with_backtest("sums", None)
}
