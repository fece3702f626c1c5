//! The messages of alerts as alerts of Prometheus's Alertmanager.
//!
//! Alertmanager goes by the clock, and forgets its alerts when it restarts. So one that fires is given a day to live,
//! which outlasts an outage of Bifrons, and is sent again at intervals. One that is resolved is given an end in the
//! past, whatever its event time: an end that Alertmanager's clock has not reached would lose to the earlier, later one.

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use bifrons::alerts::{ALL, LABEL};
use bifrons::live::{Clock, Live, QueryStatus};
use bifrons::time;
use serde_json::{Map, Value, json};
use url::Url;

use super::template::Template;
use super::{Changes, Outlet, Revisions, Sink};
use crate::destination::Destination;
use crate::error::{Result, invalid};
use crate::http::{Poster, Request};
use crate::options::{Options, scheme};

const LIFETIME_MS: i64 = 24 * 60 * 60 * 1000;
/// How far Alertmanager's clock may be behind.
const SKEW_MS: i64 = 60 * 1000;
const RESEND: Duration = Duration::from_secs(60);
const REQUEST_ALERTS_MAX: usize = 1000;

struct Alertmanager {
    poster: Poster,
    url: Url,
    labels: Map<String, Value>,
    annotations: Template,
    resend: Duration,
    /// The episodes that have ended since the latest reminder. The status of an alert can lag behind its messages.
    ended: HashSet<String>,
    /// The alerts that are in no request yet.
    gathered: Vec<Value>,
}

pub(super) fn declare(target: &str, options: &mut Options) -> Result<Sink> {
    let web = if scheme(target).as_deref() == Some("alertmanagers") { "https" } else { "http" };
    let place = target.split_once("://").map_or("", |(_, place)| place).trim_end_matches('/');
    let url = Url::parse(&format!("{web}://{}/api/v2/alerts", place.trim_end_matches("/api/v2/alerts")));
    let url = url.map_err(|error| invalid!("its URL cannot be read: {error}"))?;
    let mut named = |prefix| {
        let given = options.prefixed(prefix).into_iter();
        given.map(|(name, value)| (valid_name(&name), value.reveal().into())).collect::<Map<_, _>>()
    };
    let (labels, mut annotations) = (named("label."), named("annotation."));
    for score in ["value", "peak"] {
        annotations.entry(score).or_insert(format!("{{{{{score}}}}}").into());
    }
    let resend = options.period("resend")?.unwrap_or(RESEND);
    let (poster, annotations) = (Poster::declare(&url, options)?, Template::new(annotations.into())?);
    let place = (url.origin().ascii_serialization(), String::new());
    let outlet = Alertmanager {
        poster,
        url,
        labels,
        annotations,
        resend,
        ended: HashSet::new(),
        gathered: Vec::new(),
    };
    Ok(Sink::new(outlet, Revisions::Ignore, place))
}

/// As Prometheus has the names of labels.
fn valid_name(name: &str) -> String {
    let valid = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    if valid.starts_with(|first: char| !first.is_ascii_digit()) { valid } else { format!("_{valid}") }
}

fn episode_of(message: &Value) -> String {
    json!([message["alert"], message["labels"], message["start"]]).to_string()
}

impl Alertmanager {
    /// `envelope` has a message of an alert as its row.
    fn gather(&mut self, envelope: &Value) {
        let (message, mut labels) = (&envelope["row"], self.labels.clone());
        labels.entry("alertname").or_insert(message["alert"].clone());
        for (name, value) in message["labels"].as_object().into_iter().flatten() {
            // No label of the key may be lost, or two keys would be one alert.
            let mut name = valid_name(name);
            while labels.contains_key(&name) {
                name.insert_str(0, "exported_");
            }
            labels.insert(name, value.clone());
        }
        let now_ms = Clock::system().now_ms();
        let time_ms =
            |column: &str| message[column].as_str().and_then(|text| time::parse(text).ok()).unwrap_or(now_ms);
        let ends_ms = if message["state"] == "firing" {
            now_ms + LIFETIME_MS
        } else {
            time_ms("end").min(now_ms - SKEW_MS)
        };
        self.gathered.push(json!({
            "labels": labels,
            "annotations": self.annotations.fill(envelope),
            "startsAt": time::format(time_ms("start").min(now_ms).min(ends_ms)),
            "endsAt": time::format(ends_ms),
        }));
    }
}

impl Outlet for Alertmanager {
    fn check(&self, query: &QueryStatus) -> Result<()> {
        if !query.definition.labels.contains_key(LABEL) {
            return Err(invalid!(
                "Alertmanager takes an alert or \"{ALL}\", and \"{}\" is neither",
                query.id
            ));
        }
        self.annotations.check(&query.schema)
    }

    fn take(&mut self, changes: &Changes) -> Result<()> {
        for envelope in changes.parsed_envelopes()? {
            self.gather(&envelope);
            self.ended.extend((envelope["row"]["state"] != "firing").then(|| episode_of(&envelope["row"])));
        }
        Ok(())
    }

    fn reminder_period(&self) -> Option<Duration> {
        Some(self.resend)
    }

    fn remind(&mut self, live: &Live, query: &str) {
        let ended = std::mem::take(&mut self.ended);
        for alert in live.alerts().into_iter().filter(|alert| query == ALL || query == alert.name) {
            for episode in alert.episodes.into_iter().filter(|episode| episode.is_firing) {
                let labels: Value = episode.labels.into_iter().collect();
                let row = json!({
                    "time": time::format(episode.last_ms), "alert": alert.name, "state": "firing", "labels": labels,
                    "start": time::format(episode.start_ms), "value": episode.value, "peak": episode.peak,
                });
                if !ended.contains(&episode_of(&row)) {
                    self.gather(&json!({"query": query, "row": row}));
                }
            }
        }
    }
}

#[async_trait]
impl Destination for Alertmanager {
    async fn flush(&mut self) -> Result<()> {
        for alerts in std::mem::take(&mut self.gathered).chunks(REQUEST_ALERTS_MAX) {
            let (url, body) = (self.url.clone(), json!(alerts).to_string().into());
            let key = format!("{:032x}", fastrand::u128(..));
            self.poster.waiting.push_back(Request { url, media_type: "application/json", key, body });
        }
        self.poster.flush().await
    }
}
