//! ASAPPlanner's examples under its own constants. The figures are those that it publishes, or that follow from them.

use anyhow::{Context, Result, ensure};
use bifrons::metrics::{Question, Timing, Value};
use bifrons::planning::{AlternativeReport, Phase, Report, plan_declared, read_costs};
use bifrons::{Goals, LoadOptions, Source, Store};
use itertools::Itertools;

use super::{Tests, chosen};
use crate::live::rig::block_on;

pub const TESTS: Tests = &[
    ("two_panels", two_panels),
    ("five_reports", five_reports),
    ("one_quantile", one_quantile),
    ("the_crossover", the_crossover),
    ("panes_give_the_whole_windows_answer", panes_give_the_whole_windows_answer),
    ("a_calibration_can_be_read_back", a_calibration_can_be_read_back),
    ("a_faulty_workload_is_refused", a_faulty_workload_is_refused),
];

const COSTS: &str = include_str!("../../../../../examples/planner/reference.toml");
const PANELS: &str = include_str!("../../../../../examples/planner/panels.toml");
const REPORTS: &str = include_str!("../../../../../examples/planner/reports.toml");
const QUANTILE: &str = include_str!("../../../../../examples/planner/quantile.toml");

fn plan(workload: &str) -> Result<Report> {
    Ok(plan_declared(workload, &read_costs(COSTS)?)?)
}

fn find<'a>(
    report: &'a Report,
    (query, aggregate): (usize, usize),
    name: &str,
) -> Result<&'a AlternativeReport> {
    let alternatives = &report.queries[query].aggregates[aggregate].alternatives;
    alternatives.iter().find(|one| one.name == name).with_context(|| format!("{name} is not in\n{report}"))
}

fn near(actual: impl Into<Option<f64>>, expected: f64) -> Result<()> {
    let actual = actual.into().unwrap_or(f64::NAN);
    ensure!((actual / expected - 1.0).abs() < 0.01, "{actual} is not {expected}");
    Ok(())
}

fn two_panels() -> Result<()> {
    let report = plan(PANELS)?;
    ensure!(
        report.is_optimal
            && report.summaries.is_empty()
            && chosen(&report) == ["exact+whole+shared", "exact+whole"],
        "{report}"
    );
    // The exact top-k is cheaper than any of the reference's candidates.
    near(report.cost_ms_per_s, 4.220)?;
    ensure!(
        find(&report, (1, 1), "count-sketch+whole")?
            .rejected
            .as_ref()
            .is_some_and(|why| why.ends_with("over the 100 ms latency bound"))
    );
    let sketched = plan(&format!("{PANELS}plan = \"count-min\""))?;
    near(sketched.cost_ms_per_s, 4.620)?;
    near(find(&sketched, (1, 0), "exact+whole")?.cost_ms_per_s, 7.340)?;
    near(find(&sketched, (1, 0), "exact+maintained")?.cost_ms_per_s, 47.407)
}

fn five_reports() -> Result<()> {
    for workload in [
        REPORTS.to_owned(),
        REPORTS.replace("mixed", "at_rest"),
        REPORTS.replace("epsilon", "every = \"30d\"\nepsilon"),
    ] {
        let report = plan(&workload)?;
        let firsts = report.queries.iter().map(|query| &*query.aggregates[0].alternatives[0].name);
        ensure!(firsts.dedup().eq(["kll+whole+shared"]) && report.summaries.is_empty(), "{report}");
    }
    Ok(())
}

fn one_quantile() -> Result<()> {
    let report = plan(QUANTILE)?;
    ensure!(chosen(&report) == ["kll+whole"], "{report}");
    near(report.cost_ms_per_s, 2.083)?;
    near(find(&report, (0, 0), "exact+whole")?.cost_ms_per_s, 2.400)?;
    near(find(&report, (0, 0), "kll+rebuilt")?.latency_ms, 130.0)?;
    near(find(&report, (0, 0), "kll+maintained")?.cost_ms_per_s, 768.58)?;
    let dense = plan(&QUANTILE.replace("66_667", "100_000").replace("1_000_000", "10"))?;
    ensure!(chosen(&dense) == ["kll+maintained"], "{dense}");
    near(dense.cost_ms_per_s, 0.728)?;
    near(find(&dense, (0, 0), "kll+whole")?.cost_ms_per_s, 3.100)
}

fn the_crossover() -> Result<()> {
    let workload = QUANTILE
        .replace("66_667", "1_000")
        .replace("1_000_000", "1_000")
        .replace("[5m]", "[60m]")
        .replace("\"1m\"", "\"10m\"");
    let report = plan(&format!("[deployment]\nraw_bytes_per_event = 16\n{workload}"))?;
    ensure!(
        chosen(&report) == ["kll+maintained"] && report.summaries[0].phase == Phase::Ingestion,
        "{report}"
    );
    near(report.cost_ms_per_s, 0.902)?;
    near(find(&report, (0, 0), "kll+whole")?.cost_ms_per_s, 7.24)
}

/// Prometheus's range leaves out its first sample, and its quantile interpolates.
fn panes_give_the_whole_windows_answer() -> Result<()> {
    let samples = [("a", 0), ("b", 100)].into_iter().cartesian_product(0..20);
    let text = samples
        .map(|((name, base), index)| {
            format!("latency_ms{{series=\"{name}\"}} {} {}\n", base + index, 15_000 * index)
        })
        .join("");
    let store = Store::scratch();
    store.load(
        "metrics",
        vec![Source::reader("samples", text.as_bytes(), bifrons::input::InputFormat::Prometheus)],
        &LoadOptions::default(),
    )?;
    for plan in ["exact+whole", "kll+whole", "kll+kept"] {
        let goals = Goals { epsilon: Some(0.01), plan: Some(plan.into()), ..Goals::default() };
        let timing = Timing::Range { start_ms: 240_000, end_ms: 300_000, step_ms: 60_000 };
        let question = Question {
            text: "quantile_over_time(0.99, latency_ms[5m])".into(),
            timing,
            lookback_ms: None,
            goals,
        };
        let Value::Matrix(series) = block_on(store.promql(question))?.value else {
            anyhow::bail!("no matrix")
        };
        ensure!(
            series.iter().map(|series| format!("{:.2}", series.values[1])).eq(["18.82", "118.82"]),
            "{plan}: {series:?}"
        );
    }
    ensure!(store.plan_report().summaries.len() == 1);
    Ok(())
}

fn a_calibration_can_be_read_back() -> Result<()> {
    let costs = read_costs(&bifrons::planning::calibrate(100_000)?)?;
    ensure!(costs != Default::default() && costs.kll_row_ns > costs.measure_row_ns, "{costs:?}");
    Ok(())
}

fn a_faulty_workload_is_refused() -> Result<()> {
    let faults = [
        ("every", "evry", "unknown field `evry`"),
        ("\"1m\"", "\"0s\"", "no duration above 0"),
        ("66_667", "-1", "must be above 0"),
        ("epsilon = 0.01", "epsilon = 2", "in the query p99: epsilon must lie between 0 and 1"),
        ("epsilon = 0.01", "runs = 3", "only one of every, per_s, runs and live"),
        ("epsilon = 0.01", "plan = \"fast\"", "not \"fast\""),
        ("promql =", "sql = \"SELECT 1\"\npromql =", "exactly one of sql, promql and janusql"),
        ("[streams.latency_ms]", "[streams.one]\n[streams.two]", "no stream is declared for"),
    ];
    for (right, wrong, message) in faults {
        let error = plan(&QUANTILE.replace(right, wrong)).err().context(wrong)?;
        ensure!(error.to_string().contains(message), "{error}");
    }
    ensure!(read_costs("horizon_s = 0").is_err() && read_costs("pane_ns = -1").is_err());
    Ok(())
}
