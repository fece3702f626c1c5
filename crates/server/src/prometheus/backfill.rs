//! Copies the upstream's samples by remote read: its history, newest first, and what remote write does not bring.
//!
//! It makes one request at a time, and starts small, so as not to strain the upstream. The stream ignores repeats,
//! so a stretch that a failure or a crash interrupts is simply read again.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, header};
use bifrons::metrics::{Message, read_request};
use bifrons::time::format;
use itertools::Itertools;
use serde::Deserialize;

use super::coverage::{Copied, LAG_MS};
use super::upstream::{Upstream, cause};
use crate::App;

const VERSION: u32 = 1;
const PAUSE: Duration = Duration::from_millis(LAG_MS as u64);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// Progress is stored after each stretch. They grow with what has been copied.
const STRETCHES_MS: RangeInclusive<i64> = 3_600_000..=24 * 3_600_000;
/// A request is for this many metrics. Its period grows until it brings about this many samples.
const REQUEST_NAMES: usize = 32;
const REQUEST_SAMPLES: u64 = 1 << 20;
const FIRST_PERIOD_MS: i64 = 120_000;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub async fn run(app: Arc<App>) {
    let Some(upstream) = &app.prometheus.upstream else { return };
    let (backfill, mut latest_fault) = (Backfill { app: &app, upstream }, String::new());
    loop {
        match backfill.advance().await {
            Ok(true) => latest_fault.clear(),
            Ok(false) => _ = tokio::time::timeout(PAUSE, upstream.coverage.began.notified()).await,
            Err(fault) => {
                if std::mem::replace(&mut latest_fault, fault.to_string()) != latest_fault {
                    tracing::warn!("Cannot copy from the upstream, and will keep trying: {fault}");
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}

struct Backfill<'a> {
    app: &'a App,
    upstream: &'a Upstream,
}

impl Backfill<'_> {
    /// Brings the copy up to the present, and takes it one stretch further back. Says whether there is more.
    async fn advance(&self) -> Result<bool> {
        let (live, intake) = (&self.app.live, &self.app.prometheus.intake);
        let (mut copied, now_ms) = (self.resume().await?, live.clock().now_ms());
        if let Some(written_ms) = self.upstream.coverage.written_ms(&copied, now_ms) {
            copied.until_ms = copied.until_ms.max(written_ms - LAG_MS);
        } else {
            self.copy(copied.until_ms - LAG_MS..=now_ms).await?;
            copied.until_ms = now_ms;
        }
        self.save(copied).await?;
        let retention_ms = live.store().settings(intake.stream())?.retention_ms;
        let oldest_ms =
            retention_ms.map_or(i64::MIN, |retention_ms| now_ms.saturating_sub_unsigned(retention_ms));
        if copied.is_whole || copied.from_ms <= oldest_ms {
            return Ok(false);
        }
        let length_ms = (now_ms - copied.from_ms).clamp(*STRETCHES_MS.start(), *STRETCHES_MS.end());
        let from_ms = oldest_ms.max(copied.from_ms - length_ms);
        self.copy(from_ms..=copied.from_ms).await?;
        (copied.from_ms, copied.is_whole) =
            (from_ms, from_ms < 0 || self.names(0..=from_ms).await?.is_empty());
        self.save(copied).await?;
        if copied.is_whole {
            tracing::info!("Copied all of the upstream's history, back to {}", format(from_ms));
        }
        Ok(true)
    }

    fn note(&self) -> String {
        format!("backfill/{}", self.app.prometheus.intake.stream())
    }

    async fn resume(&self) -> Result<Copied> {
        let (live, intake) = (&self.app.live, &self.app.prometheus.intake);
        if intake.extent().is_none() {
            live.configure(intake.stream(), live.store().settings(intake.stream())?).await?;
        }
        let ((stream_id, _), now_ms) =
            (intake.extent().ok_or("the stream was deleted")?, live.clock().now_ms());
        let stored = live.note(&self.note()).and_then(|note| serde_json::from_slice::<Copied>(&note).ok());
        let stored = stored.filter(|stored| stored.version == VERSION && stored.stream_id == stream_id);
        *self.upstream.coverage.copied.lock() = stored;
        Ok(stored.unwrap_or(Copied {
            version: VERSION,
            stream_id,
            from_ms: now_ms,
            until_ms: now_ms,
            is_whole: false,
        }))
    }

    async fn save(&self, copied: Copied) -> Result<()> {
        self.app.live.save_note(&self.note(), Some(serde_json::to_vec(&copied)?)).await?;
        *self.upstream.coverage.copied.lock() = Some(copied);
        Ok(())
    }

    async fn copy(&self, times_ms: RangeInclusive<i64>) -> Result<()> {
        for names in self.names(times_ms.clone()).await?.chunks(REQUEST_NAMES) {
            let pattern = names.iter().map(|name| regex_syntax::escape(name)).join("|");
            let (mut start_ms, mut period_ms) = (*times_ms.start(), FIRST_PERIOD_MS);
            while start_ms <= *times_ms.end() {
                let end_ms = (start_ms + period_ms - 1).min(*times_ms.end());
                match self.read(&pattern, start_ms..=end_ms).await? {
                    Some(samples) => {
                        start_ms = end_ms + 1;
                        period_ms = (period_ms as u64 * REQUEST_SAMPLES / samples.max(REQUEST_SAMPLES / 8))
                            .max(1000) as i64;
                    }
                    None if period_ms > 1000 => period_ms /= 8,
                    None => return Err("one second of its samples is too much for one reply".into()),
                }
            }
        }
        Ok(())
    }

    /// The metrics that may have samples within `times_ms`.
    async fn names(&self, times_ms: RangeInclusive<i64>) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Names {
            data: Option<Vec<String>>,
        }
        let bounds = [("start", format(*times_ms.start())), ("end", format(*times_ms.end()))];
        let request = self.upstream.request(Method::GET, "/api/v1/label/__name__/values").query(&bounds);
        let answer = request.send().await.and_then(reqwest::Response::error_for_status).map_err(cause)?;
        Ok(answer.json::<Names>().await.map_err(cause)?.data.unwrap_or_default())
    }

    /// Stores the samples of one request, and counts them. `None` means that they are too many.
    async fn read(&self, pattern: &str, times_ms: RangeInclusive<i64>) -> Result<Option<u64>> {
        let request =
            (self.upstream.request(Method::POST, "/api/v1/read").body(read_request(pattern, times_ms)?))
                .header(header::CONTENT_TYPE, "application/x-protobuf")
                .header(header::CONTENT_ENCODING, "snappy")
                .header("x-prometheus-remote-read-version", "0.1.0");
        let (mut answer, mut body) = (request.send().await.map_err(cause)?, Vec::new());
        while let Some(chunk) = answer.chunk().await.map_err(cause)? {
            body.extend_from_slice(&chunk);
            if body.len() > Message::History.bytes_max() {
                return Ok(None);
            }
        }
        if !answer.status().is_success() {
            let text = String::from_utf8_lossy(&body);
            let refusal = format!(
                "remote read answered {}: {:.200}",
                answer.status(),
                text.trim().escape_debug().to_string()
            );
            return if text.contains("exceeded sample limit") { Ok(None) } else { Err(refusal.into()) };
        }
        if !Message::History.fits(&body) {
            return Ok(None);
        }
        let (taken, acknowledgement) = self.app.prometheus.intake.submit(Message::History, body).await?;
        acknowledgement.await?;
        self.app.prometheus.count(&taken);
        Ok(Some(taken.stored + taken.repeated))
    }
}
