//! What a registered query relies on: its reach, and an evaluator that outlives its snapshot.

use anyhow::{Result, ensure};
use bifrons_engine::Span;
use bifrons_promql::Timing;

use crate::script::labels;
use crate::store::{Points, Store, agree};

pub const TESTS: &[crate::Test] = &[
    ("reach is what is read", reach_is_what_is_read),
    ("late samples and new series are seen", late_samples_and_new_series_are_seen),
    ("instants go on in silence", instants_go_on_in_silence),
    ("a series may span streams", a_series_may_span_streams),
];

/// The first and last millisecond that each query reads at the instant 1,000 s, with a step of 10 s.
fn reach_is_what_is_read() -> Result<()> {
    let cases: [(&str, &[(i64, i64)]); 8] = [
        ("m", &[(700_001, 1_000_000)]),
        ("rate(m[1m] offset 2m)", &[(820_001, 880_000)]),
        ("rate(m[1m] offset -1m)", &[(1_000_001, 1_060_000)]),
        ("rate(m[1m] @ 100 offset 10s)", &[(30_001, 90_000)]),
        ("max_over_time(rate(m[1m])[100s:10s] offset 20s)", &[(830_001, 980_000)]),
        ("max_over_time(rate(m[1m] @ 100)[100s:10s])", &[(40_001, 100_000)]),
        ("max_over_time(rate(m[1m])[100s:10s] @ 500)", &[(340_001, 500_000)]),
        ("usual(rate(m[1m]), 5m, 2)", &[(340_001, 400_000), (640_001, 700_000), (940_001, 1_000_000)]),
    ];
    for (text, expected) in cases {
        let compiled = Store::new().compile(text, Timing::Every { step_ms: 10_000 })?;
        let reads = compiled
            .plan()
            .reaches()
            .iter()
            .map(|reach| reach.window.reads(Span::through(1_000_000, 1_000_000)));
        let mut found: Vec<_> = reads.map(|times| (times.since, times.last())).collect();
        found.sort_unstable();
        ensure!(found == expected, "{text} reads {found:?}");
    }
    Ok(())
}

fn late_samples_and_new_series_are_seen() -> Result<()> {
    let texts = [
        "increase(c[1m])",
        "sum(resets(c[1m] @ 60))",
        "max_over_time(c[1m:10s] @ 60) + on (a) c",
        "topk(1, c)",
    ];
    for text in texts {
        let (store, span) = (Store::new(), Span::through(0, 120_000));
        let mut live = store.continuous(text, 30_000, true)?;
        let mut earlier = store.rows(&mut live, span)?;
        let arrivals = [
            ("c{a='1'}", vec![(10_000, 5.0), (50_000, 9.0)]),
            ("c{a='2'}", vec![(20_000, 20.0), (40_000, 10.0)]),
        ];
        for (series, samples) in arrivals.into_iter().chain([("c{a='1'}", vec![(30_000, 70.0)])]) {
            store.add([(labels(series)?, samples)])?;
            let (rows, fresh) = (store.rows(&mut live, span)?, store.over(text, 0, 120_000, 30_000)?);
            ensure!(
                rows == fresh && rows != earlier,
                "{text} gave {rows:?} after {earlier:?}, and not {fresh:?}"
            );
            earlier = rows;
        }
    }
    Ok(())
}

/// The minute of each query's last instant, when the only sample is at 0.
fn instants_go_on_in_silence() -> Result<()> {
    let store = Store::new();
    store.add([(labels("m")?, vec![(0, 1.0)])])?;
    let cases = [
        ("m > 2 * m offset 1w", 4),
        ("time() - scalar(m)", 4),
        ("count_over_time(m[5m]) or 0 * count_over_time(m[1h])", 119),
        ("m offset 10m unless m", 64),
        ("sum(absent_over_time(m[1m]))", 1440),
    ];
    for (text, minute) in cases {
        let compiled = store.compile(text, Timing::Every { step_ms: 60_000 })?;
        let extent = compiled.plan().schedule().extent(&store.snapshot())?;
        ensure!(extent == Some(Span::new(0, 60_000 * (minute + 1))), "{text} lasts {extent:?}");
    }
    Ok(())
}

/// The two halves interleave and share a sample, which counts once.
fn a_series_may_span_streams() -> Result<()> {
    let mut store = Store::new();
    store.add([(labels("c")?, vec![(1_000, 1.0), (3_000, 3.0)])])?;
    store.streams.push("more".to_owned());
    store.add([(labels("c")?, vec![(2_000, 5.0), (3_000, 3.0)])])?;
    let only = |name: &str, points: &[(i64, f64)]| Points::from([(name.to_owned(), points.to_vec())]);
    ensure!(store.at("c[1m]", 3_000)? == only("c", &[(1_000, 1.0), (2_000, 5.0), (3_000, 3.0)]));
    let found = store.at("10 * count_over_time(c[1m]) + resets(c[1m])", 3_000)?;
    ensure!(agree(&found, &only("{}", &[(3_000, 31.0)]), 0.0), "{found:?}");
    Ok(())
}
