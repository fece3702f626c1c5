//! `sustained-hybrid`: a hybrid query over minutes of live events, window by window.
//!
//! A window is in the horizon if its newest event is a whole range before the stream's end. The others are flush
//! windows, whose rows are checked but enter no statistic and no hash.

use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use bifrons_load::report::Metadata;
use clap::value_parser;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::data::{Layout, Series};
use super::query::{Hybrid, Window};
use super::results::{Results, Summary, mean, merged, percentile, show};
use super::rows::{Numbers::Shortest, Row, canonical, hash};
use super::system::{Answer, Observed, Setup, System, peers_for};
use super::{Protocol, count};
use crate::programs::Checkout;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "N", default_value = "10")]
    runs: NonZeroU32,
    #[arg(long, value_name = "N", default_value = "10000", value_parser = count)]
    historical_events: u64,
    #[arg(long, value_name = "S", default_value_t = 240, value_parser = value_parser!(i64).range(1..=86_400))]
    live_duration_seconds: i64,
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(i64).range(1..=1000))]
    event_rate_hz: i64,
    #[arg(long, value_name = "S", default_value_t = 120, value_parser = value_parser!(i64).range(1..=86_400))]
    window_size_seconds: i64,
    #[arg(long, value_name = "S", default_value_t = 60, value_parser = value_parser!(i64).range(1..=86_400))]
    window_slide_seconds: i64,
    #[arg(long, default_value = "virtual")]
    time_mode: TimeMode,
    #[arg(long, value_delimiter = ',', default_value = System::ALL)]
    systems: Vec<System>,
    #[command(flatten)]
    protocol: Protocol,
    #[command(flatten)]
    checkout: Checkout,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum TimeMode {
    /// Events are published as fast as they are taken
    Virtual,
    /// Each event is published when it is due
    #[value(alias = "wall_clock")]
    WallClock,
}

impl Arguments {
    pub fn run(self, metadata: &Metadata) -> Result<()> {
        let events = (self.live_duration_seconds * self.event_rate_hz).cast_unsigned();
        ensure!(events <= 10_000_000, "the duration and the rate make more than 10,000,000 live events");
        let results = Results::create("paper_sustained_hybrid", &self.protocol.output, metadata)?;
        let (peers, dataset) = (peers_for(&self.systems, &self.checkout)?, self.protocol.dataset);
        let live = Series { interval_ms: 1000 / self.event_rate_hz, ..dataset.live(events) };
        let history = dataset.history(self.historical_events);
        let hybrid = Hybrid::of(
            dataset,
            history,
            live,
            self.window_size_seconds * 1000,
            self.window_slide_seconds * 1000,
        );
        let expected = hybrid.expected();

        let mut groups = Vec::new();
        for &system in &self.systems {
            let mut setup = Setup::new(system, history, Layout::Quads, peers.as_deref(), None)?;
            groups.push(self.protocol.repeat(self.runs, &results, || {
                let observed =
                    setup.ready(self.protocol.mode)?.run(&hybrid, self.time_mode == TimeMode::WallClock)?;
                let found =
                    observed.answers.iter().map(|answer| canonical(&answer.rows, Shortest)).collect_vec();
                let expected = expected.iter().map(|rows| canonical(rows, Shortest)).collect_vec();
                let (_, is_right) = results.check(&found, &expected);
                let run = json!({ "system": system, "equivalent_to_baseline": is_right });
                Ok(merged([
                    run,
                    self.settings(&hybrid),
                    self.times(&observed),
                    self.windows(&hybrid, &observed),
                ]))
            })?);
        }
        let summary = groups.iter().map(|records| summary(records)).collect_vec();
        results.write_runs("", &groups, &summary)?;
        show(
            &summary,
            &[
                "system",
                "avg_completed_windows_in_horizon",
                "p50_window_hybrid_latency_ms",
                "equivalence_rate",
            ],
        );
        results.finish()
    }

    fn duration_ms(&self) -> i64 {
        self.live_duration_seconds * 1000
    }

    /// Janus's count of the windows in the horizon, which takes the newest event to be a second before a window's end.
    fn expected_windows(&self) -> usize {
        let spare = self.live_duration_seconds - (self.window_size_seconds + self.window_slide_seconds - 1);
        usize::try_from(1 + spare.div_euclid(self.window_slide_seconds)).unwrap_or(0)
    }

    fn settings(&self, hybrid: &Hybrid) -> Value {
        json!({
            "time_mode": self.time_mode,
            "uses_virtual_event_time": self.time_mode == TimeMode::Virtual,
            "historical_events": self.historical_events,
            "logical_live_duration_seconds": self.live_duration_seconds,
            "event_rate_hz": self.event_rate_hz,
            "event_interval_ms": hybrid.live.interval_ms,
            "expected_wall_clock_duration_ms": self.duration_ms(),
            "events_published": hybrid.live.count,
            "window_size_ms": hybrid.range_ms,
            "window_slide_ms": hybrid.step_ms,
            "expected_completed_windows": self.expected_windows(),
        })
    }

    fn times(&self, observed: &Observed) -> Value {
        let Observed { start_ms, registered_ms, history_done_ms, first_event_ms, end_ms, .. } = *observed;
        let first = |figure: &dyn Fn(&Answer) -> f64| observed.first().map(figure);
        let paced_ms = if self.time_mode == TimeMode::WallClock { self.duration_ms() as f64 } else { 0.0 };
        json!({
            "events_processed": observed.events_processed,
            "historical_start_at": registered_ms,
            "historical_ready_at": history_done_ms,
            "live_start_at": first_event_ms,
            "first_live_event_at": first_event_ms,
            "first_live_window_ready_at": first(&|first| first.engine_ms),
            "first_hybrid_result_at": first(&|first| first.client_ms),
            "historical_preparation_latency_ms": history_done_ms - registered_ms,
            "first_live_window_latency_ms": first(&|first| first.engine_ms - first_event_ms),
            "first_hybrid_result_latency_ms": first(&|first| first.client_ms - start_ms),
            "first_hybrid_result_wall_clock_ms": first(&|first| first.client_ms - first_event_ms),
            "readiness_gap_ms": first(&|first| first.engine_ms - history_done_ms),
            "hybrid_wait_after_inputs_ready_ms": first(&|first| first.client_ms - first.engine_ms),
            "wall_clock_benchmark_duration_ms": end_ms - start_ms,
            "wall_clock_overhead_ms": end_ms - start_ms - paced_ms,
        })
    }

    fn windows(&self, hybrid: &Hybrid, observed: &Observed) -> Value {
        let completed = observed.answers.iter().filter(|answer| !answer.rows.is_empty());
        let (within, flushed): (Vec<_>, Vec<_>) = completed.partition(|answer| {
            answer.window.newest_ms + hybrid.range_ms <= hybrid.live.start_ms + self.duration_ms()
        });
        let each = |figure: &dyn Fn(&Answer) -> f64| within.iter().map(|answer| figure(answer)).collect_vec();
        let latencies = each(&|answer| answer.client_ms - answer.closed_ms);
        let (offsets, joins) =
            (each(&|answer| answer.client_ms - observed.first_event_ms), each(&|answer| answer.join_ms));
        let named = |window: Window, rows: &[Row]| {
            (
                format!("{}-{}", window.newest_ms, window.newest_ms + hybrid.range_ms),
                canonical(rows, Shortest),
            )
        };
        let bytes = observed.history_bytes + observed.live_bytes;
        json!({
            "completed_windows_total": within.len() + flushed.len(),
            "completed_windows_in_horizon": within.len(),
            "flush_windows": flushed.len(),
            "missed_windows": self.expected_windows().saturating_sub(within.len()),
            "p50_window_hybrid_latency_ms": percentile(latencies.clone(), 0.5),
            "p95_window_hybrid_latency_ms": percentile(latencies.clone(), 0.95),
            "window_hybrid_latencies_ms": latencies,
            "p50_window_result_wall_clock_offset_ms": percentile(offsets.clone(), 0.5),
            "p95_window_result_wall_clock_offset_ms": percentile(offsets.clone(), 0.95),
            "window_result_wall_clock_offsets_ms": offsets,
            "external_join_latency_total_ms": joins.iter().fold(0.0, |total, join_ms| total + join_ms),
            "external_join_latency_avg_ms": mean(joins),
            "estimated_external_transfer_bytes_total": bytes,
            "estimated_external_transfer_bytes_per_window": bytes.checked_div(within.len()),
            "hybrid_result_count_total": within.iter().map(|answer| answer.rows.len()).sum::<usize>(),
            "hybrid_result_hash_total": hash(within.iter().map(|answer| named(answer.window, &answer.rows)).sorted()),
        })
    }
}

fn summary(records: &[Value]) -> Summary<'_> {
    Summary::of(records)
        .common(&["system", "mode", "time_mode"])
        .runs("runs")
        .common(&["historical_events", "logical_live_duration_seconds", "event_rate_hz", "event_interval_ms"])
        .common(&["expected_wall_clock_duration_ms", "window_size_ms", "window_slide_ms"])
        .averages(&["events_published", "events_processed"])
        .averages(&[
            "completed_windows_total",
            "completed_windows_in_horizon",
            "flush_windows",
            "missed_windows",
        ])
        .percentiles(&[
            "first_hybrid_result_latency_ms",
            "first_hybrid_result_wall_clock_ms",
            "window_hybrid_latency_ms=window_hybrid_latencies_ms",
            "window_result_wall_clock_offset_ms=window_result_wall_clock_offsets_ms",
        ])
        .averages(&[
            "historical_preparation_latency_ms",
            "first_live_window_latency_ms",
            "readiness_gap_ms",
            "hybrid_wait_after_inputs_ready_ms",
            "external_join_latency_total_ms",
            "external_join_latency_ms=external_join_latency_avg_ms",
            "estimated_external_transfer_bytes_total",
            "estimated_external_transfer_bytes_per_window",
            "hybrid_result_count_total",
            "wall_clock_benchmark_duration_ms",
            "wall_clock_overhead_ms",
        ])
        .common(&["uses_virtual_event_time"])
        .means(&["equivalence_rate=equivalent_to_baseline"])
}
