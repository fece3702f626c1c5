//! `hybrid-scaling`: a hybrid query in real time, by the size of its history and the share of it that the query reads.
//!
//! The history's mean counts every event here. Its query is also timed alone, before each run.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use anyhow::Result;
use bifrons_load::report::Metadata;
use bifrons_load::usage::Usage;
use clap::value_parser;
use itertools::{Itertools, iproduct};
use serde::Serialize;
use serde_json::{Value, json};

use super::data::{Dataset, Layout, Series};
use super::query::{Form, Hybrid, READINGS, SENTINEL_DELAY_MS, Select};
use super::results::{Results, Summary, merged, show};
use super::rows::{Numbers::SixDecimals, canonical, hash, number};
use super::system::{Answer, Deployment, Observed, Setup, System, peers_for};
use super::{Mode, Output, count};
use crate::programs::Checkout;

const NAME: &str = "hybrid_scaling_combined";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "10k,50k,100k,500k", value_parser = count)]
    historical_sizes: Vec<u64>,
    /// How many of the last events the query reads [default: all]
    #[arg(long, value_delimiter = ',')]
    historical_query_types: Vec<QueryType>,
    #[arg(long, value_name = "N", default_value = "30")]
    iterations: NonZeroU32,
    #[arg(long, value_name = "MS", default_value_t = 20_000, value_parser = value_parser!(i64).range(1..=10_000_000))]
    live_duration_ms: i64,
    /// Live events a second
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(i64).range(1..=1000))]
    event_rate: i64,
    /// The time between them [default: 1000 divided by the rate]
    #[arg(long, value_name = "MS", value_parser = value_parser!(i64).range(1..=10_000_000))]
    event_interval_ms: Option<i64>,
    #[arg(long, value_name = "MS", default_value_t = 10_000, value_parser = value_parser!(i64).range(1..=86_400_000))]
    window_size_ms: i64,
    #[arg(long, value_name = "MS", default_value_t = 5_000, value_parser = value_parser!(i64).range(1..=86_400_000))]
    window_slide_ms: i64,
    #[arg(long, value_delimiter = ',', default_value = "bifrons_unified,decomposed_oxigraph")]
    systems: Vec<System>,
    #[arg(long, value_name = "MS", default_value = "100")]
    resource_sample_interval_ms: NonZeroU64,
    /// The generator
    #[arg(long, default_value = "congestion")]
    dataset: Dataset,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    checkout: Checkout,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
enum QueryType {
    #[serde(rename = "point_lookup")]
    #[value(name = "point_lookup", alias = "point-lookup")]
    Point,
    #[serde(rename = "fixed_60s")]
    #[value(name = "fixed_60s", alias = "fixed-60s")]
    Minute,
    #[serde(rename = "range_10_percent")]
    #[value(name = "range_10_percent", alias = "range-10-percent")]
    Tenth,
    #[serde(rename = "range_50_percent")]
    #[value(name = "range_50_percent", alias = "range-50-percent")]
    Half,
    #[serde(rename = "range_100_percent")]
    #[value(name = "range_100_percent", alias = "range-100-percent")]
    Whole,
}

impl Arguments {
    pub fn run(self, metadata: &Metadata) -> Result<()> {
        let results = Results::create(NAME, &self.output, metadata)?;
        let peers = peers_for(&self.systems, &self.checkout)?;
        let all = <QueryType as clap::ValueEnum>::value_variants();
        let query_types =
            if self.historical_query_types.is_empty() { all } else { &self.historical_query_types };
        let mut groups = Vec::new();
        for (&system, &size) in iproduct!(&self.systems, &self.historical_sizes) {
            let history = Series { start_ms: 1_800_500_000_000, ..self.dataset.history(size) };
            let mut setup = Setup::new(system, history, Layout::GraphPerEvent, peers.as_deref(), None)?;
            for &query_type in query_types {
                let hybrid = self.hybrid(history, query_type);
                let run = |iteration| {
                    let figures = self.measure(setup.ready(Mode::Warm)?, &hybrid, &results)?;
                    let place = json!({ "iteration": iteration, "metadata": results.metadata() });
                    Ok(merged([self.settings(system, query_type, &hybrid), figures, place]))
                };
                groups.push((1..=self.iterations.get()).map(run).collect::<Result<Vec<_>>>()?);
            }
        }
        let summary = groups.iter().map(|records| summary(records)).collect_vec();
        results.write_runs("", &groups, &summary)?;
        let figures = ["historical_lookup_mean_ms", "window_overhead_mean_ms", "equivalence_rate"];
        show(&summary, &[["historical_query_type", "historical_size_quads", "system"], figures].concat());
        results.finish()
    }

    fn hybrid(&self, history: Series, query_type: QueryType) -> Hybrid {
        let events = (self.live_duration_ms * self.event_rate / 1000).max(1).cast_unsigned();
        let interval_ms = self.event_interval_ms.unwrap_or(1000 / self.event_rate);
        let live = Series { interval_ms, ..self.dataset.live(events) };
        let read = match query_type {
            QueryType::Point => 1,
            QueryType::Minute => 1000,
            QueryType::Tenth => history.count / 10,
            QueryType::Half => history.count / 2,
            QueryType::Whole => history.count,
        };
        let mut hybrid = Hybrid::of(self.dataset, history, live, self.window_size_ms, self.window_slide_ms);
        (hybrid.form, hybrid.past.select) = (Form::Subquery, Select::Means);
        hybrid.past.events.start = history.count.saturating_sub(read.max(1));
        hybrid.sentinel_ms = live.end_ms().max(live.start_ms + self.live_duration_ms) + SENTINEL_DELAY_MS;
        hybrid
    }

    fn settings(&self, system: System, query_type: QueryType, hybrid: &Hybrid) -> Value {
        let ([start_ms, end_ms], size) = (hybrid.past.bounds_ms(), hybrid.past.history.count);
        let (backend, language) =
            if system == System::BifronsUnified { ("bifrons", "janus-ql") } else { ("oxigraph", "sparql") };
        json!({
            "benchmark_name": NAME,
            "system": system,
            "historical_size_quads": size,
            "target_historical_quads": size,
            "actual_historical_quads": size,
            "historical_query_type": query_type,
            "historical_query_start_ms": start_ms,
            "historical_query_end_ms": end_ms,
            "historical_query_span_ms": end_ms - start_ms,
            "historical_backend": backend,
            "historical_query_language": language,
            "live_duration_ms": self.live_duration_ms,
            "event_rate_per_second": self.event_rate,
            "event_interval_ms": hybrid.live.interval_ms,
            "total_live_events": hybrid.live.count,
            "window_size_ms": hybrid.range_ms,
            "window_slide_ms": hybrid.step_ms,
            "query_name": hybrid.column,
            "resource_sample_interval_ms": self.resource_sample_interval_ms,
        })
    }

    fn measure(&self, deployment: &mut Deployment, hybrid: &Hybrid, results: &Results) -> Result<Value> {
        let sampler = deployment.sampler(Duration::from_millis(self.resource_sample_interval_ms.get()))?;
        let (means, lookup_ms) = deployment.look_up(&hybrid.past)?;
        let observed = deployment.run(hybrid, true)?;
        let usage = sampler.finish();

        let readings = means.iter().filter_map(|row| number(row, READINGS)).sum::<f64>() as u64;
        let expected_readings = hybrid.past.events.end - hybrid.past.events.start;
        let (_, is_history_right) =
            results.check(&canonical(&means, SixDecimals), &canonical(&hybrid.past.expected(), SixDecimals));
        let expected = canonical(hybrid.expected().iter().flatten(), SixDecimals);
        let (result_hash, is_right) = results.check(&canonical(observed.rows(), SixDecimals), &expected);
        let faults =
            [(is_history_right, "the historical means differ"), (is_right, "the hybrid rows differ")];
        let answers = json!({
            "expected_historical_result_count": expected_readings,
            "historical_result_count": readings,
            "historical_result_count_matches_expected": readings == expected_readings,
            "historical_load_ms": deployment.load_ms,
            "historical_lookup_ms": lookup_ms,
            "result_count": observed.rows().count(),
            "result_hash": result_hash,
            "matching_reference_hash": hash(&expected),
            "result_equivalence": is_right && is_history_right,
            "mismatch_reason": faults.iter().find(|(is_right, _)| !is_right).map(|(_, reason)| reason),
        });
        Ok(merged([answers, times(hybrid, &observed), resources(usage)]))
    }
}

/// The times of results count from the first live event. The main window is the first full one.
fn times(hybrid: &Hybrid, observed: &Observed) -> Value {
    let (first, main) =
        (observed.first(), observed.answers.iter().find(|answer| hybrid.is_full(answer.window)));
    let result_ms = |answer: &Answer| answer.client_ms - observed.first_event_ms;
    // The sentinel may close a window before its time.
    let overhead_ms = |answer: &Answer| {
        (result_ms(answer) - (answer.window.end_ms - hybrid.live.start_ms) as f64)
            .max(answer.client_ms - answer.closed_ms)
    };
    json!({
        "timestamp": observed.start_ms as i64,
        "registration_ms": observed.registered_ms - observed.start_ms,
        "historical_query_ms": observed.history_done_ms - observed.registered_ms,
        "first_live_window_result_ms": observed.answers.first().map(|first| first.engine_ms - observed.first_event_ms),
        "first_hybrid_result_ms": first.map(result_ms),
        "main_window_result_ms": main.map(result_ms),
        "first_hybrid_window_adjusted_overhead_ms": first.map(overhead_ms),
        "main_window_adjusted_overhead_ms": main.map(overhead_ms),
        "window_processing_overhead_ms": main.map(|main| main.engine_ms - main.closed_ms),
        "post_trigger_result_observation_delay_ms": main.map(|main| main.client_ms - main.closed_ms),
        "external_merge_ms": observed.answers.iter().fold(0.0, |total, answer| total + answer.join_ms),
        "total_run_ms": observed.end_ms - observed.start_ms,
    })
}

fn resources(usage: Usage) -> Value {
    json!({
        "rss_start_mb": usage.rss_start_mb,
        "rss_end_mb": usage.rss_end_mb,
        "peak_rss_mb": usage.rss_peak_mb,
        "rss_delta_mb": usage.rss_peak_mb - usage.rss_start_mb,
        "mean_cpu_percent": usage.cpu_mean_percent,
        "peak_cpu_percent": usage.cpu_peak_percent,
        "resource_sample_count": usage.samples,
    })
}

fn summary(records: &[Value]) -> Summary<'_> {
    let times = [
        "first_hybrid_result=first_hybrid_result_ms",
        "main_window_result=main_window_result_ms",
        "historical_lookup=historical_lookup_ms",
        "window_overhead=window_processing_overhead_ms",
        "external_merge=external_merge_ms",
    ];
    let resources = [
        "peak_rss=peak_rss_mb",
        "rss_delta=rss_delta_mb",
        "mean_cpu=mean_cpu_percent",
        "peak_cpu=peak_cpu_percent",
    ];
    Summary::of(records)
        .common(&["historical_query_type", "historical_size_quads", "system"])
        .spreads(&times, "_ms")
        .means(&["equivalence_rate=result_equivalence"])
        .spreads(&resources, "")
}
