//! Checks the search against trying every combination of alternatives, on generated workloads.

use fastrand::Rng;
use itertools::Itertools;

use crate::tree::{Outcome, Tree};
use crate::*;

fn scan(random: &mut Rng, events_per_s: f64) -> Scan {
    Scan {
        stream: "events".into(),
        selection: String::new(),
        arrival: Arrival::Mixed,
        events_per_s,
        arriving_per_s: events_per_s,
        breadth: 1.0,
        row_bytes: 24.0,
        range_ms: [10_000, 60_000, 3_600_000][random.usize(..3)],
        offset_ms: [0, 0, 60_000][random.usize(..3)],
        extent_ms: 0,
        origin_ms: Some(0),
    }
}

/// An aggregate of events, under up to two others.
fn query(random: &mut Rng, events_per_s: f64, groups: f64) -> Query {
    let kind = [Kind::Accumulator, Kind::Accumulator, Kind::Quantile][random.usize(..3)];
    let keys = ["road", "lane"].into_iter().take(random.usize(1..=2)).map(String::from).collect();
    let shape =
        Shape { stream: "events".into(), rows: String::new(), keys, states: [format!("{kind:?}")].into() };
    let mut aggregates = vec![Aggregate {
        name: String::new(),
        kind,
        measures: 1,
        groups,
        inputs: Vec::new(),
        scans: vec![scan(random, events_per_s)],
        is_incremental: true,
        shape: Some((shape, Size { groups, group_bytes: 32.0, is_translated: false })),
    }];
    for input in 0..random.usize(..3) {
        let ranks_sums = aggregates[input].kind == Kind::Accumulator;
        let kind =
            [Kind::Quantile, Kind::Top { count: 1000, is_non_negative: true, ranks_sums }][random.usize(..2)];
        let (inputs, scans) = (vec![input], Vec::new());
        aggregates.push(Aggregate { kind, groups: 5.0, inputs, scans, shape: None, ..aggregates[0].clone() });
    }
    let every = Recurrence::Every { interval_ms: 10_000, has_phase: false };
    let recurrence = [every, every, Recurrence::Live(10_000), Recurrence::Rate(0.5), Recurrence::Once(2)]
        [random.usize(..5)];
    let goals = Goals {
        epsilon: random.bool().then_some(0.05),
        latency_ms: (random.u8(..3) == 0).then(|| 10_f64.powf(3.0 * random.f64())),
        ..Goals::default()
    };
    Query {
        name: String::new(),
        recurrence,
        is_predictable: random.u8(..4) > 0,
        range: None,
        goals,
        aggregates,
        scans: Vec::new(),
    }
}

/// Every way to compute a chain of aggregates up to the one at `index`, with at most so many `sketches`.
fn ways(tree: &Tree<'_>, index: Option<usize>, sketches: usize) -> Vec<Outcome> {
    let Some(index) = index else { return vec![Outcome::default()] };
    let mut all = Vec::new();
    for (pick, alternative) in
        tree.alternatives[index].iter().enumerate().filter(|(_, one)| one.rejected.is_none())
    {
        let Some(sketches) = sketches.checked_sub(alternative.choice.sketch.into_iter().count()) else {
            continue;
        };
        for mut way in ways(tree, index.checked_sub(1 + usize::from(alternative.choice.is_direct)), sketches)
        {
            way.picks.push((index, pick));
            way.latency_ms += alternative.latency_ms;
            all.push(way);
        }
    }
    all
}

#[test]
fn the_search_finds_what_trying_everything_does() {
    let (mut proven, mut sharing) = (0, 0);
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (events_per_s, groups) = (10_f64.powi(random.i32(2..6)), 10_f64.powi(random.i32(1..6)));
        let queries = (0..random.usize(1..=3)).map(|_| query(&mut random, events_per_s, groups)).collect();
        let workload = Workload { queries, ..Workload::default() };
        let costs = Costs { run_ns: 0.0, counter_ns: 8.0 * random.f64(), ..Costs::default() };
        let mut solution = plan(&workload, &costs);
        let found = solution.bill().cost(&costs);
        sharing += usize::from(
            !(0..workload.queries.len())
                .flat_map(|query| solution.choices(query))
                .filter_map(|choice| choice.unit)
                .all_unique(),
        );

        let within_bounds = |tree: &Tree<'_>| {
            let all = ways(tree, Some(tree.alternatives.len() - 1), 1);
            let fastest = all.iter().map(|way| way.latency_ms).fold(f64::INFINITY, f64::min);
            let bound = tree.latency_ms_max.unwrap_or(f64::INFINITY).max(fastest * (1.0 + 1e-12));
            all.into_iter().filter(|way| way.latency_ms <= bound).collect_vec()
        };
        let options = solution.trees.iter().map(within_bounds).collect_vec();
        if options.iter().map(Vec::len).product::<usize>() > 5000 {
            continue;
        }
        let mut least = f64::INFINITY;
        for outcomes in options.into_iter().multi_cartesian_product() {
            solution.outcomes = outcomes;
            least = least.min(solution.bill().cost(&costs));
        }
        assert!(found >= least * (1.0 - 1e-6), "seed {seed}: {found} is below all valid plans, at {least}");
        assert!(
            !solution.is_optimal || found <= least * (1.0 + 1e-6),
            "seed {seed}: {found}, but {least} is possible"
        );
        proven += usize::from(solution.is_optimal);
    }
    assert!(proven > 200 && sharing > 20, "only {proven} plans were compared, and {sharing} shared a unit");
}
