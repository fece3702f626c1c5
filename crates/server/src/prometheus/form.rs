//! The parameters of a request, from its form and its URL. An empty one counts as absent, and unknown ones are
//! ignored.

use std::ops::RangeInclusive;
use std::str::FromStr;

use axum::extract::{FromRequest, Request};
use axum::http::Method;
use bifrons::time::RANGE_MS;
use url::form_urlencoded;

use super::reply::{Failure, Result};
use super::upstream::FORWARDED;
use crate::extract::{body_text, content_type};

pub struct Form {
    pub method: Method,
    pub path: String,
    /// Those of the body first.
    pub pairs: Vec<(String, String)>,
    /// Whether another Bifrons has passed the request on, so that it must go no further.
    pub is_forwarded: bool,
}

impl<S: Sync> FromRequest<S> for Form {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let is_forwarded = request.headers().contains_key(FORWARDED);
        let has_form = content_type(request.headers()) == "application/x-www-form-urlencoded";
        let body = if has_form { body_text(request).await? } else { String::new() };
        let texts = [body.as_str(), uri.query().unwrap_or_default()];
        let pairs =
            texts.iter().flat_map(|text| form_urlencoded::parse(text.as_bytes()).into_owned()).collect();
        Ok(Self { method, path: uri.path().to_owned(), pairs, is_forwarded })
    }
}

impl Form {
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.pairs.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn get<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).next().filter(|value| !value.is_empty())
    }

    fn parse<T>(&self, name: &str, kind: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let invalid = |text| Failure::parameter(name, format!("cannot parse {text:?} to a valid {kind}"));
        self.get(name).map(|text| parse(text).ok_or_else(|| invalid(text))).transpose()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.parse(name, "number", |text| text.parse().ok())
    }

    /// Written as RFC 3339, or in seconds.
    pub fn time_ms(&self, name: &str) -> Result<Option<i64>> {
        self.parse(name, "timestamp", |text| match text {
            // Prometheus's own clients write the ends of time like this.
            "-292273086-05-16T16:47:06Z" => Some(*RANGE_MS.start()),
            "292277025-08-18T07:12:54.999999999Z" => Some(*RANGE_MS.end()),
            _ => milliseconds(text)
                .or_else(|| bifrons::time::parse(text).ok())
                .map(|time_ms| time_ms.clamp(*RANGE_MS.start(), *RANGE_MS.end())),
        })
    }

    /// Written as in PromQL, or in seconds.
    pub fn duration_ms(&self, name: &str) -> Result<Option<i64>> {
        self.parse(name, "duration", |text| milliseconds(text).or_else(|| bifrons::metrics::duration(text)))
    }

    /// From `start` to `end`, each of which may be absent.
    pub fn times_ms(&self) -> Result<RangeInclusive<i64>> {
        Ok(self.time_ms("start")?.unwrap_or(*RANGE_MS.start())
            ..=self.time_ms("end")?.unwrap_or(*RANGE_MS.end()))
    }

    /// The most results to give. 0 means all.
    pub fn limit(&self) -> Result<usize> {
        match self.number::<i64>("limit")?.unwrap_or(0) {
            ..0 => Err(Failure::parameter("limit", "limit must be non-negative")),
            0 => Ok(usize::MAX),
            limit => Ok(usize::try_from(limit).unwrap_or(usize::MAX)),
        }
    }
}

fn milliseconds(seconds: &str) -> Option<i64> {
    seconds
        .parse()
        .ok()
        .filter(|seconds: &f64| seconds.is_finite())
        .map(|seconds| (seconds * 1e3).round() as i64)
}
