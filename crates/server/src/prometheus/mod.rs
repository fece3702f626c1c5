//! Prometheus's HTTP API under `/api/v1`: remote write, queries, and what Grafana asks beside them.
//!
//! Parameters, replies and errors are those of Prometheus 3. With an upstream, history is copied from there, and
//! a request that the copy cannot answer in full is passed on.

mod backfill;
mod catalog;
mod coverage;
mod form;
mod json;
mod query;
mod reply;
mod upstream;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::routing::{MethodRouter, get, post};
use bifrons::live::Live;
use bifrons::metrics::{Intake, Taken};
use serde::Deserialize;

use self::upstream::Upstream;
use crate::App;
use crate::error::StartError;

/// `[prometheus]`: where remote write goes, and which Prometheus came before.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PrometheusSettings {
    /// The stream that takes the samples.
    pub stream: String,
    /// The label by which the members of a high-availability pair differ.
    pub replica_label: Option<String>,
    /// The URL of a Prometheus whose history is copied, and which answers until then.
    pub upstream: Option<String>,
}

impl Default for PrometheusSettings {
    fn default() -> Self {
        Self { stream: "metrics".into(), replica_label: None, upstream: None }
    }
}

pub fn routes() -> Vec<(&'static str, MethodRouter<Arc<App>>)> {
    vec![
        ("/api/v1/write", post(write::write)),
        ("/api/v1/query", get(query::instant).post(query::instant)),
        ("/api/v1/query_range", get(query::range).post(query::range)),
        ("/api/v1/series", get(catalog::series).post(catalog::series)),
        ("/api/v1/labels", get(catalog::names).post(catalog::names)),
        ("/api/v1/label/{name}/values", get(catalog::values).post(catalog::values)),
        ("/api/v1/metadata", get(catalog::metadata).post(catalog::metadata)),
        ("/api/v1/status/buildinfo", get(catalog::build).post(catalog::build)),
        ("/api/v1/query_exemplars", get(catalog::absent).post(catalog::absent)),
        ("/api/v1/rules", get(catalog::absent)),
        ("/api/v1/alerts", get(catalog::absent)),
        ("/api/v1/targets", get(catalog::absent)),
    ]
}

pub struct Prometheus {
    intake: Intake,
    upstream: Option<Upstream>,
    counters: Counters,
}

#[derive(Default)]
struct Counters {
    stored: AtomicU64,
    repeated: AtomicU64,
    from_standby: AtomicU64,
    native_histograms: AtomicU64,
    invalid: AtomicU64,
    forwarded: AtomicU64,
}

impl Prometheus {
    pub fn new(live: &Live, settings: &PrometheusSettings) -> Result<Self, StartError> {
        let intake = Intake::new(live, &settings.stream, settings.replica_label.clone())?;
        let upstream = settings.upstream.as_deref().map(Upstream::new).transpose()?;
        Ok(Self { intake, upstream, counters: Counters::default() })
    }

    /// Copies history from the upstream, if there is one, until the server closes.
    pub fn start(app: &Arc<App>) {
        tokio::spawn(app.closing.clone().run_until_cancelled_owned(backfill::run(Arc::clone(app))));
    }

    fn count(&self, taken: &Taken) {
        let Counters { stored, repeated, from_standby, native_histograms, invalid, .. } = &self.counters;
        stored.fetch_add(taken.stored, Relaxed);
        repeated.fetch_add(taken.repeated, Relaxed);
        from_standby.fetch_add(taken.from_standby, Relaxed);
        invalid.fetch_add(taken.left_out.invalid, Relaxed);
        let histograms = taken.left_out.native_histograms;
        if histograms > 0 && native_histograms.fetch_add(histograms, Relaxed) == 0 {
            tracing::warn!("Native histograms arrive, and are not stored: /metrics counts them");
        }
    }

    /// For `/metrics`: names, help and values.
    pub fn figures(&self) -> Vec<(&'static str, &'static str, f64)> {
        let Counters { stored, repeated, from_standby, native_histograms, invalid, forwarded } =
            &self.counters;
        let counters = [
            ("samples_total", "Samples that remote write and backfill stored.", stored),
            ("repeated_samples_total", "Samples that were stored already.", repeated),
            ("standby_samples_total", "Samples of a series that another replica supplies.", from_standby),
            ("native_histograms_total", "Native histogram samples, which are not stored.", native_histograms),
            ("invalid_samples_total", "Samples with invalid labels or times.", invalid),
            ("forwarded_requests_total", "Requests that the upstream answered.", forwarded),
        ];
        let counters = counters.map(|(name, help, count)| (name, help, count.load(Relaxed) as f64));
        counters
            .into_iter()
            .chain(self.upstream.iter().flat_map(|upstream| upstream.coverage.figures()))
            .collect()
    }
}
