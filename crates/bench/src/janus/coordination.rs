//! `hybrid-coordination`: the time from registering a hybrid query to its first result, and where it goes.

use std::num::NonZeroU32;

use anyhow::Result;
use bifrons_load::report::Metadata;
use serde_json::{Value, json};

use super::data::Layout;
use super::query::Hybrid;
use super::results::{Results, Summary, merged, show};
use super::rows::{Numbers::Shortest, canonical, hash};
use super::system::{Answer, Observed, Setup, System, peers_for};
use super::{Protocol, count};
use crate::programs::Checkout;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "N", default_value = "10")]
    runs: NonZeroU32,
    #[arg(long, value_name = "N", default_value = "10000", value_parser = count)]
    historical_events: u64,
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    live_events: u64,
    #[arg(long, value_delimiter = ',', default_value = System::ALL)]
    systems: Vec<System>,
    #[command(flatten)]
    protocol: Protocol,
    #[command(flatten)]
    checkout: Checkout,
}

impl Arguments {
    pub fn run(self, metadata: &Metadata) -> Result<()> {
        let results = Results::create("paper_hybrid_coordination", &self.protocol.output, metadata)?;
        let (peers, dataset) = (peers_for(&self.systems, &self.checkout)?, self.protocol.dataset);
        let (history, live) = (dataset.history(self.historical_events), dataset.live(self.live_events));
        let hybrid = Hybrid::of(dataset, history, live, 10_000, 1_000);
        let inputs = json!({
            "historical_events": history.count,
            "live_events": live.count,
            "historical_input_hash": history.hash(),
            "live_input_hash": live.hash(),
            "live_events_published": live.count,
            "live_window_size": hybrid.range_ms,
            "live_window_slide": hybrid.step_ms,
        });
        let mut groups = Vec::new();
        for &system in &self.systems {
            let mut setup = Setup::new(system, history, Layout::Quads, peers.as_deref(), None)?;
            groups.push(self.protocol.repeat(self.runs, &results, || {
                let observed = setup.ready(self.protocol.mode)?.run(&hybrid, false)?;
                let (name, answers) = (json!({ "system": system }), answers(&hybrid, &observed, &results));
                Ok(merged([name, inputs.clone(), times(&observed), system.topology(), answers]))
            })?);
        }
        let summary: Vec<_> = groups.iter().map(|records| summary(records)).collect();
        results.write_runs("", &groups, &summary)?;
        show(&summary, &["system", "p50_e2e_latency_ms", "p95_e2e_latency_ms", "hybrid_equivalence_rate"]);
        results.finish()
    }
}

fn times(observed: &Observed) -> Value {
    let Observed { start_ms, registered_ms, history_done_ms, first_event_ms, .. } = *observed;
    let first = |figure: &dyn Fn(&Answer) -> f64| observed.first().map(figure);
    let useful_ms = |first: &Answer| (history_done_ms - registered_ms) + (first.engine_ms - first_event_ms);
    json!({
        "client_start": start_ms,
        "query_registered": registered_ms,
        "historical_start": registered_ms,
        "historical_done": history_done_ms,
        "live_ready": first_event_ms,
        "first_event_published": first_event_ms,
        "first_result_engine": first(&|first| first.engine_ms),
        "first_result_client": first(&|first| first.client_ms),
        "e2e_latency_ms": first(&|first| first.client_ms - start_ms),
        "estimated_useful_engine_work_ms": first(&useful_ms),
        "estimated_coordination_overhead_ms": first(&|first| first.client_ms - start_ms - useful_ms(first)),
        "live_query_registered_at": registered_ms,
        "live_first_event_at": first_event_ms,
        "live_first_window_result_at": first(&|first| first.engine_ms),
        "live_stream_processing_latency_ms": first(&|first| first.engine_ms - first_event_ms),
        "external_join_latency_ms": first(&|first| first.join_ms),
        "first_hybrid_result_latency_ms": first(&|first| first.client_ms - first_event_ms),
    })
}

fn answers(hybrid: &Hybrid, observed: &Observed, results: &Results) -> Value {
    let (history, rows) = (canonical(&observed.history, Shortest), canonical(observed.rows(), Shortest));
    let (history_hash, is_history_right) =
        results.check(&history, &canonical(&hybrid.past.expected(), Shortest));
    let (result_hash, is_right) =
        results.check(&rows, &canonical(hybrid.expected().iter().flatten(), Shortest));
    // A unified system never shows the live half alone, so its rows stand for it, without the other columns.
    let mut live: Vec<_> = observed.answers.iter().flat_map(|answer| answer.live.clone()).collect();
    live.iter_mut().for_each(|row| row.retain(|name, _| name == "sensor" || name == hybrid.column));
    json!({
        "historical_intermediate_bytes": observed.history_bytes,
        "live_intermediate_bytes": observed.live_bytes,
        "estimated_external_transfer_bytes": observed.history_bytes + observed.live_bytes,
        "final_result_bytes": observed.answers.iter().map(|answer| answer.bytes).sum::<usize>(),
        "live_events_processed": observed.events_processed,
        "result_count": rows.len(),
        "result_hash": result_hash,
        "equivalent_to_baseline": is_right && is_history_right,
        "historical_result_count": history.len(),
        "historical_result_hash": history_hash,
        "live_result_count": live.len(),
        "live_result_hash": hash(canonical(&live, Shortest)),
        "hybrid_result_count": rows.len(),
        "hybrid_result_hash": result_hash,
        "historical_equivalent_to_baseline": is_history_right,
        "hybrid_equivalent_to_baseline": is_right,
    })
}

fn summary(records: &[Value]) -> Summary<'_> {
    Summary::of(records)
        .common(&["system", "mode"])
        .runs("runs")
        .common(&["components", "process_boundaries", "serialization_steps"])
        .percentiles(&["e2e_latency_ms"])
        .averages(&[
            "useful_engine_work_ms=estimated_useful_engine_work_ms",
            "coordination_overhead_ms=estimated_coordination_overhead_ms",
            "external_transfer_bytes=estimated_external_transfer_bytes",
            "final_result_bytes",
            "result_count",
            "live_events_published",
            "live_events_processed",
            "live_stream_processing_latency_ms",
            "external_join_latency_ms",
            "first_hybrid_result_latency_ms",
            "historical_result_count",
            "live_result_count",
            "hybrid_result_count",
        ])
        .means(&[
            "historical_equivalence_rate=historical_equivalent_to_baseline",
            "hybrid_equivalence_rate=hybrid_equivalent_to_baseline",
        ])
}
