//! Rows as HTTP requests, in order: one body in each, or an array of up to `batch` of them. A body is the row's
//! envelope, or what a template makes of it.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use async_trait::async_trait;
use bifrons::live::QueryStatus;
use itertools::Itertools;
use reqwest::StatusCode;
use url::Url;

use super::template::Template;
use super::{Changes, Outlet, Revisions, Sink};
use crate::destination::Destination;
use crate::error::{Result, invalid};
use crate::http::{Poster, Request};
use crate::options::Options;

struct Webhook {
    poster: Poster,
    url: Url,
    batch: Option<NonZeroUsize>,
    template: Option<Template>,
    /// The answers which say that a body will never be taken.
    refusals: Vec<StatusCode>,
    /// The bodies that wait, with their keys.
    gathered: VecDeque<(Vec<u8>, Vec<u8>)>,
    /// How many of them go one by one, since their batch was refused.
    singles: usize,
    /// Whether the first of them was.
    is_refused: bool,
}

pub(super) fn declare(url: &str, options: &mut Options) -> Result<Sink> {
    let url = Url::parse(url).map_err(|error| invalid!("its URL cannot be read: {error}"))?;
    let batch = options.parsed("batch", "a number of rows, from 1")?;
    let template = options.text("body").as_deref().map(Template::of_json).transpose()?;
    let refusals = options.text("reject_on").unwrap_or_else(|| "413, 422".into());
    let refusal = |code: &str| code.parse().ok().filter(StatusCode::is_client_error);
    let refusals =
        refusals.split([',', ' ']).filter(|code| !code.is_empty()).map(refusal).collect::<Option<_>>();
    let refusals = refusals.ok_or_else(|| invalid!("reject_on must list statuses from 400 to 499"))?;
    let poster = Poster::declare(&url, options)?;
    let place = (url.origin().ascii_serialization(), String::new());
    let (gathered, singles, is_refused) = Default::default();
    let webhook = Webhook { poster, url, batch, template, refusals, gathered, singles, is_refused };
    Ok(Sink::new(webhook, Revisions::Ignore, place))
}

impl Webhook {
    /// The request with the first `rows` bodies.
    fn request(&self, rows: usize) -> Request {
        let (key, body) = &self.gathered[0];
        let key = String::from_utf8_lossy(key);
        let (key, body) = match self.batch {
            None => (key.into_owned(), body.clone()),
            Some(_) => {
                let bodies = self.gathered.range(..rows).map(|(_, body)| &body[..]).collect_vec();
                (format!("{key}+{rows}"), [b"[", &bodies.join(&b',')[..], b"]"].concat())
            }
        };
        Request { url: self.url.clone(), media_type: "application/json", key, body: body.into() }
    }
}

impl Outlet for Webhook {
    fn check(&self, query: &QueryStatus) -> Result<()> {
        self.template.iter().try_for_each(|template| template.check(&query.schema))
    }

    fn take(&mut self, changes: &Changes) -> Result<()> {
        let bodies: Vec<_> = match &self.template {
            Some(template) => changes
                .parsed_envelopes()?
                .iter()
                .map(|envelope| template.fill(envelope).to_string().into())
                .collect(),
            None => changes.envelopes()?.collect(),
        };
        let write_key = changes.keys();
        self.gathered.extend(bodies.into_iter().enumerate().map(|(row, body)| {
            let mut key = Vec::new();
            write_key(row, &mut key);
            (key, body)
        }));
        Ok(())
    }

    fn batch_rows(&self) -> usize {
        self.batch.map_or(1, NonZeroUsize::get)
    }
}

#[async_trait]
impl Destination for Webhook {
    async fn flush(&mut self) -> Result<()> {
        while !self.gathered.is_empty() {
            let rows = if self.singles > 0 { 1 } else { self.batch_rows().min(self.gathered.len()) };
            let Err((status, error)) = self.poster.post(&self.request(rows)).await else {
                self.gathered.drain(..rows);
                self.singles = self.singles.saturating_sub(1);
                continue;
            };
            let is_refused = status.is_some_and(|status| self.refusals.contains(&status));
            if !is_refused || rows == 1 {
                self.is_refused = is_refused;
                return Err(error);
            }
            self.singles = rows;
        }
        Ok(())
    }

    fn take_refused(&mut self) -> Option<Vec<u8>> {
        let (_, body) = self.gathered.pop_front_if(|_| std::mem::take(&mut self.is_refused))?;
        self.singles = self.singles.saturating_sub(1);
        Some(body)
    }
}
