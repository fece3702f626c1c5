//! The planner's rules, one by one. Each test plans a small workload and reads the report.

use bifrons_planner::{
    Aggregate, AlternativeReport, Arrival, Costs, Deployment, Goals, Kind, Phase, Query, Range, Recurrence,
    Report, Scan, Shape, Size, Steps, Workload, plan,
};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// A sum by `keys` over the last hour of a busy stream, once a minute.
fn sum(keys: &[&str]) -> Query {
    let groups = 10_f64.powi(keys.len() as i32);
    let keys = keys.iter().map(|&key| key.into()).collect();
    let shape =
        Shape { stream: "events".into(), rows: String::new(), keys, states: ["sum(value)".into()].into() };
    let scan = Scan {
        stream: "events".into(),
        selection: String::new(),
        arrival: Arrival::Mixed,
        events_per_s: 1e4,
        arriving_per_s: 1e4,
        breadth: 1.0,
        row_bytes: 24.0,
        range_ms: HOUR,
        offset_ms: 0,
        extent_ms: 0,
        origin_ms: Some(0),
    };
    let aggregate = Aggregate {
        name: "sum(value)".into(),
        kind: Kind::Accumulator,
        measures: 1,
        groups,
        inputs: Vec::new(),
        scans: vec![scan],
        is_incremental: true,
        shape: Some((shape, Size { groups, group_bytes: 32.0, is_translated: false })),
    };
    Query {
        name: "sum".into(),
        recurrence: Recurrence::Every { interval_ms: MINUTE, has_phase: false },
        is_predictable: true,
        range: None,
        goals: Goals::default(),
        aggregates: vec![aggregate],
        scans: Vec::new(),
    }
}

fn changed(mut query: Query, change: impl FnOnce(&mut Query)) -> Query {
    change(&mut query);
    query
}

fn quantile(epsilon: Option<f64>) -> Query {
    changed(sum(&["road"]), |query| {
        (query.aggregates[0].kind, query.goals.epsilon) = (Kind::Quantile, epsilon)
    })
}

fn scan(query: &mut Query) -> &mut Scan {
    &mut query.aggregates[0].scans[0]
}

fn report_in(deployment: Deployment, queries: Vec<Query>) -> Report {
    let workload = Workload { queries, deployment, existing: Vec::new() };
    plan(&workload, &Costs::default()).report(0..workload.queries.len())
}

fn report(queries: Vec<Query>) -> Report {
    report_in(Deployment::default(), queries)
}

fn chosen(report: &Report, query: usize) -> &AlternativeReport {
    &report.queries[query].aggregates[0].alternatives[0]
}

fn reason<'a>(report: &'a Report, name: &str) -> &'a str {
    let alternatives = &report.queries[0].aggregates[0].alternatives;
    alternatives
        .iter()
        .find(|one| one.name == name)
        .and_then(|one| one.rejected.as_deref())
        .unwrap_or("not rejected")
}

#[test]
fn only_known_repeating_queries_over_arriving_events_are_maintained() {
    assert_eq!(chosen(&report(vec![sum(&[])]), 0).name, "exact+maintained");
    let why_not = |change: fn(&mut Query)| {
        reason(&report(vec![changed(sum(&[]), change)]), "exact+maintained").to_owned()
    };
    assert_eq!(why_not(|query| scan(query).arrival = Arrival::AtRest), "no events are known to arrive");
    assert_eq!(why_not(|query| scan(query).arrival = Arrival::Unknown), "no events are known to arrive");
    assert_eq!(why_not(|query| query.recurrence = Recurrence::Once(100)), "the query does not repeat");
    assert_eq!(why_not(|query| query.is_predictable = false), "the query is not known ahead");
}

#[test]
fn a_summary_that_both_phases_need_is_split() {
    let report = report(vec![sum(&[]), changed(sum(&[]), |query| query.is_predictable = false)]);
    // The second cannot depend on ingestion time, so that one copy at query time serves both.
    assert_eq!(report.summaries.iter().map(|summary| summary.phase).collect::<Vec<_>>(), [Phase::Query]);
    let hurried = changed(sum(&[]), |query| query.goals.latency_ms = Some(1.0));
    let report = self::report(vec![hurried, changed(sum(&[]), |query| query.is_predictable = false)]);
    assert_eq!(
        report.summaries.iter().map(|summary| summary.phase).collect::<Vec<_>>(),
        [Phase::Ingestion, Phase::Query]
    );
}

#[test]
fn coarse_groups_and_longer_windows_share_the_finest_panes() {
    let longer = changed(sum(&["road"]), |query| scan(query).range_ms = 2 * HOUR);
    let report = report(vec![sum(&[]), longer, sum(&["road", "lane"])]);
    let [summary] = &report.summaries[..] else { panic!("{report}") };
    assert_eq!(
        (&*summary.name, summary.retention_ms, summary.readers.len()),
        ("sum(value) by lane, road", 2 * HOUR, 3)
    );
    assert_eq!(summary.widths_ms, [MINUTE, 5 * MINUTE, 15 * MINUTE]);
    assert!(report.is_optimal);
}

#[test]
fn a_shared_sketch_has_the_size_of_its_strictest_reader() {
    assert_eq!(reason(&report(vec![quantile(None)]), "kll+whole"), "the query states no error");
    let report = report(vec![quantile(Some(0.05)), quantile(Some(0.01))]);
    assert_eq!(report.summaries.len(), 1, "{report}");
    assert!(
        report
            .queries
            .iter()
            .all(|query| query.aggregates[0].bound.as_ref().is_some_and(|bound| bound.epsilon <= 0.01))
    );
    let careful = changed(quantile(Some(0.01)), |query| query.goals.delta = Some(0.001));
    assert!(reason(&self::report(vec![careful]), "kll+whole").ends_with("over the delta of 0.001"));
}

#[test]
fn a_budget_is_kept() {
    let other = |index: usize| {
        changed(sum(&["road", "lane"]), |query| {
            query.aggregates[0].shape.as_mut().unwrap().0.rows = index.to_string()
        })
    };
    let queries: Vec<_> = (0..4).map(other).collect();
    let free = report(queries.clone());
    let within = |bytes: u64| {
        report_in(Deployment { memory_budget_bytes: bytes as f64, ..Deployment::default() }, queries.clone())
    };
    let half = within(free.memory_bytes * 3 / 5);
    assert!(
        half.memory_bytes <= free.memory_bytes * 3 / 5
            && half.cost_ms_per_s > free.cost_ms_per_s
            && !half.is_optimal
    );
    assert_eq!((free.summaries.len(), half.summaries.len()), (4, 2));
    assert!(reason(&within(1000), "exact+maintained").ends_with("of memory, over the budget of 1 kB"));
}

#[test]
fn many_sets_are_searched_greedily_and_say_so() {
    // Each key has a summary that two queries want, and the last query could read any of them.
    let with = |keys: &[&str]| {
        report(keys.iter().flat_map(|key| [sum(&[key]), sum(&[key])]).chain([sum(&[])]).collect())
    };
    assert!(with(&["a", "b", "c"]).is_optimal);
    let report = with(&["a", "b", "c", "d", "e"]);
    assert!(!report.is_optimal && report.to_string().contains("chosen greedily"));
    assert_eq!(report.summaries.len(), 5);
}

#[test]
fn a_latency_bound_rejects_or_moves_work_ahead() {
    let hurried =
        changed(sum(&[]), |query| (scan(query).range_ms, query.goals.latency_ms) = (MINUTE, Some(0.01)));
    let late = report(vec![hurried.clone()]);
    assert!(
        late.queries[0]
            .unmet
            .as_ref()
            .is_some_and(|reason| reason.ends_with("over the 0.01 ms latency bound"))
    );
    let aligned = changed(hurried, |query| {
        query.recurrence = Recurrence::Every { interval_ms: MINUTE, has_phase: true }
    });
    let ahead = report(vec![aligned.clone()]);
    assert_eq!(
        (ahead.queries[0].steps, &ahead.queries[0].unmet, chosen(&ahead, 0).phase),
        (Steps::Ahead, &None, Phase::Ingestion)
    );
    let merged = report(vec![changed(aligned, |query| scan(query).range_ms = HOUR)]);
    assert!(merged.queries[0].unmet.is_some(), "what reads a merge of panes stays at query time");
}

#[test]
fn a_long_scan_is_repeated_for_each_reader() {
    let reading = |range_ms| {
        changed(sum(&[]), |query| (scan(query).range_ms, query.aggregates[0].shape) = (range_ms, None))
    };
    assert_eq!(chosen(&report(vec![reading(MINUTE); 2]), 0).name, "exact+whole+shared");
    assert!(reason(&report(vec![reading(HOUR); 2]), "exact+whole+shared").contains("each reader repeats it"));
}

#[test]
fn a_panel_reuses_its_steps_and_a_live_query_holds_its_panes() {
    let panel =
        changed(sum(&[]), |query| query.range = Some(Range { step_ms: MINUTE, steps: 61.0, new_steps: 2.0 }));
    assert_eq!(report(vec![panel]).queries[0].steps, Steps::Reused);
    let live = changed(sum(&[]), |query| query.recurrence = Recurrence::Live(MINUTE));
    assert_eq!(chosen(&report(vec![live]), 0).name, "exact+held");
}

#[test]
fn names_stay_text_in_a_diagram() {
    let diagram = report(vec![changed(sum(&[]), |query| query.name = "a\"]] --> <b>\n".into())]).diagram();
    assert!(
        diagram.contains("q0[[\"a#34;]] --#62; #60;b#62; \"]]")
            && diagram.contains("e0 -->|ingestion time| s0"),
        "{diagram}"
    );
}
