//! `/metrics`, in Prometheus's text format.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use bifrons::live::{Health, Live, Metrics, QueryState, QueryStatus, StreamStatus};
use bifrons_connect::{Connectors, SinkStatus, SourceStatus};
use itertools::Itertools;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::Shared;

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

const TOTALS: &[Family<Metrics>] = &[
    ("events_total", "Events that appends stored.", |all| Some(all.events as f64)),
    ("repeated_events_total", "Events that were ignored as repeats.", |all| Some(all.repeated_events as f64)),
    ("rejects_total", "Records that went to the rejects stream.", |all| Some(all.rejects as f64)),
    ("results_total", "Results that were published.", |all| Some(all.results as f64)),
    ("evaluation_seconds_total", "Time in registered queries.", |all| {
        Some(all.evaluation_time_us as f64 / 1e6)
    }),
    ("syncs_total", "Group commits.", |all| Some(all.syncs as f64)),
    ("failed_syncs_total", "Group commits that failed.", |all| Some(all.failed_syncs as f64)),
    ("unflushed_bytes", "Commits that a restart would replay.", |all| Some(all.unflushed_bytes as f64)),
];

const HEALTH: &[Family<Health>] = &[
    ("storage_healthy", "Whether the store is sound.", |health| Some(health.storage_error.is_none().into())),
    ("storage_backlogged", "Whether appends wait for the disk.", |health| Some(health.is_backlogged.into())),
];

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
    let mut page = Page::default();
    page.stores(&[Shown { partition: None, live: &app.live, connectors: &app.connectors }]);
    for (name, help, value) in [
        ("query_memory_limit_bytes", "The limit on the memory of queries.", app.limits.memory_bytes as f64),
        ("one_shot_queries", "One-shot and followed queries under way.", app.limits.downloads() as f64),
        ("http_connections", "Open connections and WebSockets.", app.clients.len() as f64),
    ] {
        page.family(&format!("bifrons_{name}"), help, [(String::new(), value)]);
    }
    for (name, help, value) in app.prometheus.figures() {
        page.family(&format!("bifrons_prometheus_{name}"), help, [(String::new(), value)]);
    }
    let replies = (1..).zip(&app.replies.0).map(|(class, count)| {
        (labels(None, &[("code", &format!("{class}xx"))]), count.load(Ordering::Relaxed) as f64)
    });
    page.family("bifrons_http_requests_total", "Requests, by the class of their status.", replies);
    page.finish()
}

pub fn labels(partition: Option<i32>, pairs: &[(&str, &str)]) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs = pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value)));
    let all = partition.map(|number| format!("partition=\"{number}\"")).into_iter().chain(pairs).join(",");
    if all.is_empty() { all } else { format!("{{{all}}}") }
}

/// A server's one store, or that of a member's partition.
pub struct Shown<'a> {
    pub partition: Option<i32>,
    pub live: &'a Live,
    pub connectors: &'a Connectors,
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in samples {
            _ = writeln!(self.0, "{name}{labels} {value}");
        }
    }

    pub fn stores(&mut self, stores: &[Shown<'_>]) {
        self.families(TOTALS, stores, |it| vec![it.live.metrics()], |_| Vec::new());
        self.families(HEALTH, stores, |it| vec![it.live.health()], |_| Vec::new());
        // They all have the same pool.
        let memory = stores.first().map(|it| (String::new(), it.live.metrics().query_memory_bytes as f64));
        self.family("bifrons_query_memory_bytes", "Memory in the tables of queries.", memory);
        self.families(STREAMS, stores, |it| it.live.streams(), |stream| vec![("stream", &stream.name)]);
        self.families(QUERIES, stores, |it| it.live.queries(), |query| vec![("query", &query.id)]);
        let sources = |it: &Shown<'_>| it.connectors.status().sources;
        self.families(SOURCES, stores, sources, |source| {
            vec![("broker", &source.broker), ("topic", &source.topic), ("stream", &source.stream)]
        });
        let sinks = |it: &Shown<'_>| it.connectors.status().sinks;
        self.families(SINKS, stores, sinks, |sink| {
            vec![
                ("sink", &sink.name),
                ("broker", &sink.broker),
                ("topic", &sink.topic),
                ("query", &sink.query),
            ]
        });
    }

    pub fn finish(mut self) -> impl IntoResponse {
        self.process();
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], self.0)
    }

    fn families<T>(
        &mut self,
        families: &[Family<T>],
        stores: &[Shown<'_>],
        items: fn(&Shown<'_>) -> Vec<T>,
        pairs: fn(&T) -> Vec<(&'static str, &str)>,
    ) {
        let labelled = |store: &Shown<'_>| {
            items(store).into_iter().map(|item| (labels(store.partition, &pairs(&item)), item)).collect_vec()
        };
        let items = stores.iter().flat_map(labelled).collect_vec();
        for (name, help, value) in families {
            let samples = items.iter().filter_map(|(labels, item)| Some((labels.clone(), value(item)?)));
            self.family(&format!("bifrons_{name}"), help, samples);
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
