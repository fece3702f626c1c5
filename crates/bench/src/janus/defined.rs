//! `query-defined-baseline`: what `DEFINE BASELINE` adds to a live query, which also runs alone as the control.
//!
//! Bifrons joins the baseline's rows as they are. It makes no quads of them and injects none, so those fields are 0.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, ensure};
use bifrons_load::report::Metadata;
use clap::value_parser;
use itertools::{Itertools, iproduct};
use serde_json::{Value, json};

use super::data::{Dataset, Layout, Series, Values};
use super::query::{Form, Hybrid, Lookup, SENTINEL_DELAY_MS, Select};
use super::results::{Results, Summary, csv, merged, show};
use super::rows::{Numbers::Shortest, canonical};
use super::system::{Deployment, Observed, Setup, System};
use super::{Mode, Output, count, now_ms};
use crate::output::warn;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "N", default_value_t = 0)]
    warmup_runs: u32,
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroU32,
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1000", value_parser = count)]
    historical_events: Vec<u64>,
    /// The numbers of sensors
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1", value_parser = count)]
    baseline_entities: Vec<u64>,
    #[arg(long, default_value = "accelerated")]
    live_replay_mode: Replay,
    /// In real time
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(i64).range(1..=1000))]
    live_rate_hz: i64,
    /// In real time
    #[arg(long, value_name = "S", default_value_t = 240, value_parser = value_parser!(i64).range(1..=10_000))]
    live_duration_seconds: i64,
    /// [default: 60, or 120 in real time]
    #[arg(long, value_name = "S", value_parser = value_parser!(i64).range(1..=86_400))]
    live_window_size_seconds: Option<i64>,
    /// [default: 1, or 60 in real time]
    #[arg(long, value_name = "S", value_parser = value_parser!(i64).range(1..=86_400))]
    live_window_slide_seconds: Option<i64>,
    /// A label for the results
    #[arg(long, value_name = "NAME", default_value = "smoke")]
    profile: String,
    /// Print the query and its plan
    #[arg(long)]
    debug_lowered_query: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Replay {
    /// One event for each sensor, published at once
    Accelerated,
    /// The sensors in turn, each event when it is due
    Realtime,
}

impl Arguments {
    pub fn run(self, metadata: &Metadata) -> Result<()> {
        ensure!(
            self.baseline_entities.iter().all(|sensors| *sensors <= 1_000_000),
            "the limit is 1M entities"
        );
        let results = Results::create("query_defined_baseline", &self.output, metadata)?;
        let mut groups = Vec::new();
        for (&events, &sensors) in iproduct!(&self.historical_events, &self.baseline_entities) {
            let (hybrid, began_ms) = (self.hybrid(events, sensors), now_ms());
            let mut setup =
                Setup::new(System::BifronsUnified, hybrid.past.history, Layout::EventLines, None, None)?;
            let generation_ms = now_ms() - began_ms;
            let deployment = setup.ready(Mode::Warm)?;
            if self.debug_lowered_query {
                explain(deployment, &hybrid)?;
            }
            let windows = hybrid.windows();
            let full_windows = windows.iter().filter(|window| hybrid.is_full(**window)).count();
            let case = json!({
                "historical_events": events,
                "baseline_entities": sensors,
                "warmup_runs": self.warmup_runs,
                "expected_emitted_windows": windows.len(),
                "expected_full_windows": full_windows,
                "warmup_window_count": windows.len() - full_windows,
                "historical_generation_ms": generation_ms,
                "storage_write_ms": deployment.load_ms,
            });
            let mut run = || Ok(merged([case.clone(), self.measure(deployment, &hybrid, &results)?]));
            (0..self.warmup_runs).try_for_each(|_| run().map(drop))?;
            groups.push((0..self.runs.get()).map(|_| run()).collect::<Result<Vec<_>>>()?);
        }
        let raw = json!({ "metadata": results.metadata(), "profile": self.profile, "runs": groups.concat() });
        results.narrate(format_args!("{raw:#}"));
        results.write(".raw.json", format!("{raw:#}\n"))?;
        let summary = groups.iter().map(|records| summary(records)).collect_vec();
        results.write(".summary.csv", csv(&summary))?;
        let times = ["baseline_eval_ms_mean", "startup_overhead_ms_mean", "first_result_overhead_ms_mean"];
        let table =
            show(&summary, &[["historical_events", "baseline_entities", "correctness_rate"], times].concat());
        results.write("_results.md", format!("# Query-defined baseline\n\n{table}"))?;
        results.finish()
    }

    fn hybrid(&self, events: u64, sensors: u64) -> Hybrid {
        let values = Values::Levels { sensors, least: 10, step: 1 };
        let (subject, predicate, graph) = ("sensor", "hasValue", "stream");
        let history =
            Series { values, subject, predicate, graph, start_ms: 10, interval_ms: 10, count: events };
        let values = Values::Levels { sensors, least: 20, step: 10 };
        let (live, size_s, slide_s, sentinel_ms) = if self.live_replay_mode == Replay::Realtime {
            let count = (self.live_duration_seconds * self.live_rate_hz).cast_unsigned();
            let (start_ms, interval_ms) = (Dataset::Flow.live(count).start_ms, 1000 / self.live_rate_hz);
            let live = Series { values, start_ms, interval_ms, count, ..history };
            (live, 120, 60, live.end_ms() + SENTINEL_DELAY_MS)
        } else {
            let live = Series { values, start_ms: 1000, count: sensors, ..history };
            (live, 60, 1, (live.end_ms() + 2000).max(10_000))
        };
        Hybrid {
            past: Lookup { history, events: 0..events, select: Select::Means, column: "dayAvgValue" },
            form: Form::Defined,
            live,
            range_ms: self.live_window_size_seconds.unwrap_or(size_s) * 1000,
            step_ms: self.live_window_slide_seconds.unwrap_or(slide_s) * 1000,
            sentinel_ms,
            column: "minuteAvgValue",
            difference: Some("difference"),
        }
    }

    fn measure(&self, deployment: &mut Deployment, hybrid: &Hybrid, results: &Results) -> Result<Value> {
        let in_real_time = self.live_replay_mode == Replay::Realtime;
        let sampler = deployment.sampler(Duration::from_millis(100))?;
        let (bindings, eval_ms) = deployment.look_up(&hybrid.past)?;
        let joined = deployment.run(hybrid, in_real_time)?;
        let alone =
            deployment.run_on_bifrons(&hybrid.live_only(&hybrid.as_in_janus()), hybrid, in_real_time)?;
        let usage = sampler.finish();

        let expected_alone =
            hybrid.windows().into_iter().flat_map(|window| hybrid.expected_live(window)).collect_vec();
        let found = [
            canonical(&bindings, Shortest),
            canonical(joined.rows(), Shortest),
            canonical(alone.rows(), Shortest),
        ];
        let expected = [hybrid.past.expected(), hybrid.expected().concat(), expected_alone];
        let (_, is_right) = results.check(&found, &expected.map(|rows| canonical(&rows, Shortest)));
        let startup_ms = |run: &Observed| run.history_done_ms - run.start_ms;
        let first_ms = |run: &Observed| run.first().map(|first| first.client_ms - run.first_event_ms);
        Ok(json!({
            "correct": is_right,
            "observed_emitted_windows": joined.answers.iter().filter(|answer| !answer.rows.is_empty()).count(),
            "baseline_binding_count": bindings.len(),
            "materialized_quad_count": 0,
            "baseline_result_count": joined.rows().count(),
            "live_only_result_count": alone.rows().count(),
            "baseline_eval_ms": eval_ms,
            "materialization_ms": 0.0,
            "static_injection_ms": 0.0,
            "baseline_first_result_ms": first_ms(&joined),
            "live_only_first_result_ms": first_ms(&alone),
            "startup_overhead_ms": startup_ms(&joined) - startup_ms(&alone),
            "first_result_overhead_ms": first_ms(&joined).zip(first_ms(&alone)).map(|(joined, alone)| joined - alone),
            "peak_rss_mb": usage.rss_peak_mb,
            "mean_rss_mb": usage.rss_mean_mb,
            "peak_cpu_percent": usage.cpu_peak_percent,
            "mean_cpu_percent": usage.cpu_mean_percent,
        }))
    }
}

fn explain(deployment: &Deployment, hybrid: &Hybrid) -> Result<()> {
    let (store, text) = (deployment.store.overlay(), hybrid.janus_ql());
    let events = hybrid.live.lines(0..hybrid.live.count);
    let source = bifrons::Source::reader("live", &events[..], bifrons::input::InputFormat::EventLines);
    store.load("live", vec![source], &bifrons::LoadOptions::default())?;
    warn(format_args!("{text}\n\n{}", store.prepare(&text, None)?.explain(bifrons::Bounds::default())?));
    Ok(())
}

fn summary(records: &[Value]) -> Summary<'_> {
    let observed = [
        "observed_emitted_windows",
        "observed_baseline_rows=baseline_result_count",
        "observed_live_only_rows=live_only_result_count",
    ];
    Summary::of(records)
        .common(&["historical_events", "baseline_entities"])
        .runs("measured_runs")
        .common(&["warmup_runs"])
        .means(&["correctness_rate=correct"])
        .common(&["expected_emitted_windows", "expected_full_windows", "warmup_window_count"])
        .spreads(&observed, "")
        .means(&[
            "baseline_binding_count_mean=baseline_binding_count",
            "materialized_quad_count_mean=materialized_quad_count",
            "baseline_result_count_mean=baseline_result_count",
            "live_only_result_count_mean=live_only_result_count",
        ])
        .spreads(&["baseline_eval_ms", "materialization_ms", "static_injection_ms"], "")
        .spreads(&["baseline_first_result_ms", "live_only_first_result_ms"], "")
        .spreads(
            &[
                "startup_overhead_ms",
                "first_result_overhead_ms",
                "historical_generation_ms",
                "storage_write_ms",
            ],
            "",
        )
        .spreads(&["peak_rss_mb", "mean_rss_mb", "peak_cpu_percent", "mean_cpu_percent"], "")
}
