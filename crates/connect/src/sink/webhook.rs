//! Rows as HTTP requests, in order: one body in each, or an array of up to `batch` of them. A body is the row's
//! envelope, or what a template makes of it.

use std::num::NonZeroUsize;

use async_trait::async_trait;
use bifrons::live::QueryStatus;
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
    /// The bodies that are in no request yet, with their keys.
    gathered: Vec<(Vec<u8>, Vec<u8>)>,
}

pub(super) fn declare(url: &str, options: &mut Options) -> Result<Sink> {
    let url = Url::parse(url).map_err(|error| invalid!("its URL cannot be read: {error}"))?;
    let batch = options.parsed("batch", "a number of rows, from 1")?;
    let template = options.text("body").as_deref().map(Template::of_json).transpose()?;
    let poster = Poster::declare(&url, options)?;
    let place = (url.origin().ascii_serialization(), String::new());
    Ok(Sink::new(Webhook { poster, url, batch, template, gathered: Vec::new() }, Revisions::Ignore, place))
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
        for rows in std::mem::take(&mut self.gathered).chunks(self.batch_rows()) {
            let (key, body) = &rows[0];
            let key = String::from_utf8_lossy(key);
            let (key, body) = match self.batch {
                None => (key.into_owned(), body.clone()),
                Some(_) => {
                    let bodies: Vec<_> = rows.iter().map(|(_, body)| &body[..]).collect();
                    (format!("{key}+{}", rows.len()), [b"[", &bodies.join(&b',')[..], b"]"].concat())
                }
            };
            let (url, media_type) = (self.url.clone(), "application/json");
            self.poster.waiting.push_back(Request { url, media_type, key, body: body.into() });
        }
        self.poster.flush().await
    }
}
