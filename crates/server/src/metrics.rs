//! `/metrics`, in Prometheus's text format.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use bifrons::live::{QueryState, QueryStatus, StreamStatus};
use bifrons_connect::{SinkStatus, SourceStatus};
use itertools::Itertools;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{App, Shared};

/// How many replies there were of each class, from 1xx to 5xx.
#[derive(Default)]
pub struct Replies([AtomicU64; 5]);

impl Replies {
    pub fn count(&self, status: StatusCode) {
        if let Some(count) = self.0.get(usize::from(status.as_u16() / 100 - 1)) {
            count.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// A name, its help, and its value for one item. A name that ends in `_total` is a counter.
type Family<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const STREAMS: &[Family<StreamStatus>] = &[
    ("stream_events", "Events that the stream holds.", |stream| Some(stream.events as f64)),
    ("stream_segment_bytes", "Size of its Parquet files.", |stream| Some(stream.segment_bytes as f64)),
    ("stream_watermark_seconds", "Its watermark, as Unix time.", |stream| stream.watermark_ms.map(seconds)),
    ("stream_active_sources", "Its sources that are not idle.", |stream| Some(stream.active_sources as f64)),
    ("stream_future_events_total", "Its events that were over a minute ahead of the clock.", |stream| {
        Some(stream.future_events as f64)
    }),
];

const QUERIES: &[Family<QueryStatus>] = &[
    ("query_running", "Whether the query runs.", |query| Some(query.state.is_running().into())),
    ("query_failed", "Whether it has failed.", |query| {
        Some(matches!(query.state, QueryState::Failed(_)).into())
    }),
    ("query_results_total", "Its results, revisions included.", |query| Some(query.last_seq as f64)),
    ("query_revisions_total", "Its revisions.", |query| Some(query.revisions as f64)),
    ("query_unrevised_events_total", "Events too late for it to revise.", |query| {
        Some(query.unrevised_events as f64)
    }),
    ("query_window_end_seconds", "Its latest instant, as Unix time.", |query| {
        query.last_instant_ms.map(seconds)
    }),
];

const SOURCES: &[Family<SourceStatus>] = &[
    ("source_subscribed", "Whether the source is subscribed.", |source| Some(source.is_subscribed.into())),
    ("source_messages_total", "Messages that it received.", |source| Some(source.messages as f64)),
    ("source_rejects_total", "Records that it rejected.", |source| Some(source.rejects as f64)),
];

const SINKS: &[Family<SinkStatus>] = &[
    ("sink_connected", "Whether the sink is connected.", |sink| Some(sink.is_connected.into())),
    ("sink_messages_total", "Messages that it sent.", |sink| Some(sink.messages as f64)),
    ("sink_seq", "The latest result that it delivered.", |sink| Some(sink.seq as f64)),
];

fn seconds(time_ms: i64) -> f64 {
    time_ms as f64 / 1e3
}

pub async fn show(State(app): Shared) -> impl IntoResponse {
    let (mut page, connectors) = (Page::default(), app.connectors.status());
    page.totals(&app);
    page.process();
    for (name, help, value) in app.prometheus.figures() {
        page.family(&format!("bifrons_prometheus_{name}"), help, [(String::new(), value)]);
    }
    let replies = (1..).zip(&app.replies.0).map(|(class, count)| {
        (labels(&[("code", &format!("{class}xx"))]), count.load(Ordering::Relaxed) as f64)
    });
    page.family("bifrons_http_requests_total", "Requests, by the class of their status.", replies);
    page.families(STREAMS, &app.live.streams(), |stream| labels(&[("stream", &stream.name)]));
    page.families(QUERIES, &app.live.queries(), |query| labels(&[("query", &query.id)]));
    page.families(SOURCES, &connectors.sources, |source| {
        labels(&[("broker", &source.broker), ("topic", &source.topic), ("stream", &source.stream)])
    });
    page.families(SINKS, &connectors.sinks, |sink| {
        labels(&[
            ("sink", &sink.name),
            ("broker", &sink.broker),
            ("topic", &sink.topic),
            ("query", &sink.query),
        ])
    });
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0)
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{{{}}}", pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).join(","))
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in samples {
            _ = writeln!(self.0, "{name}{labels} {value}");
        }
    }

    fn families<T>(&mut self, families: &[Family<T>], items: &[T], labels: fn(&T) -> String) {
        for (name, help, value) in families {
            let samples = items.iter().filter_map(|item| Some((labels(item), value(item)?)));
            self.family(&format!("bifrons_{name}"), help, samples);
        }
    }

    fn totals(&mut self, app: &App) {
        let (totals, health) = (app.live.metrics(), app.live.health());
        for (name, help, value) in [
            ("events_total", "Events that appends stored.", totals.events as f64),
            ("repeated_events_total", "Events that were ignored as repeats.", totals.repeated_events as f64),
            ("rejects_total", "Records that went to the rejects stream.", totals.rejects as f64),
            ("results_total", "Results that were published.", totals.results as f64),
            (
                "evaluation_seconds_total",
                "Time in registered queries.",
                totals.evaluation_time_us as f64 / 1e6,
            ),
            ("syncs_total", "Group commits.", totals.syncs as f64),
            ("failed_syncs_total", "Group commits that failed.", totals.failed_syncs as f64),
            ("unflushed_bytes", "Commits that a restart would replay.", totals.unflushed_bytes as f64),
            ("storage_healthy", "Whether the store is sound.", health.storage_error.is_none().into()),
            ("storage_backlogged", "Whether appends wait for the disk.", health.is_backlogged.into()),
            ("query_memory_bytes", "Memory in the tables of queries.", totals.query_memory_bytes as f64),
            ("query_memory_limit_bytes", "The limit on that.", app.limits.memory_bytes as f64),
            ("one_shot_queries", "One-shot and followed queries under way.", app.limits.downloads() as f64),
            ("http_connections", "Open connections and WebSockets.", app.clients.len() as f64),
        ] {
            self.family(&format!("bifrons_{name}"), help, [(String::new(), value)]);
        }
    }

    fn process(&mut self) {
        let (Ok(id), Ok(mut system)) = (sysinfo::get_current_pid(), System::new()) else { return };
        let wanted = ProcessRefreshKind::nothing().with_memory().with_cpu().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, wanted);
        let Some(process) = system.process(id) else { return };
        for (name, help, value) in [
            ("process_resident_memory_bytes", "Resident memory.", process.memory() as f64),
            ("process_cpu_seconds_total", "Processor time.", process.accumulated_cpu_time() as f64 / 1e3),
            ("process_start_time_seconds", "The start, as Unix time.", process.start_time() as f64),
        ] {
            self.family(name, help, [(String::new(), value)]);
        }
    }
}
