//! Rows as HTTP requests, in order: one envelope in each, or an array of up to `batch` of them.

use std::num::NonZeroUsize;

use async_trait::async_trait;
use url::Url;

use super::{Changes, Outlet, Revisions, Sink};
use crate::destination::Destination;
use crate::error::{Result, invalid};
use crate::http::{Poster, Request};
use crate::options::Options;
use crate::security::{Certificates, take_secret};

/// What the option of a header begins with.
const HEADER: &str = "header.";

struct Webhook {
    poster: Poster,
    url: Url,
    batch: Option<NonZeroUsize>,
    /// The envelopes that are in no request yet, with their keys.
    gathered: Vec<(Vec<u8>, Vec<u8>)>,
}

pub(super) fn declare(url: &str, options: &mut Options) -> Result<Sink> {
    let url = Url::parse(url).map_err(|error| invalid!("its URL cannot be read: {error}"))?;
    let batch = options.parsed("batch", "a number of rows, from 1")?;
    let headers = options.matching(|key| key.starts_with(HEADER)).into_iter();
    let headers = headers.map(|(key, value)| (key[HEADER.len()..].to_owned(), value)).collect();
    let poster = Poster::new(&url, take_secret(options, "token")?, headers, &Certificates::take(options))?;
    let place = (url.origin().ascii_serialization(), String::new());
    Ok(Sink::new(Webhook { poster, url, batch, gathered: Vec::new() }, Revisions::Ignore, place))
}

impl Outlet for Webhook {
    fn take(&mut self, changes: &Changes) -> Result<()> {
        let write_key = changes.keys();
        self.gathered.extend(changes.envelopes()?.enumerate().map(|(row, envelope)| {
            let mut key = Vec::new();
            write_key(row, &mut key);
            (key, envelope)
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
            let (key, envelope) = &rows[0];
            let key = String::from_utf8_lossy(key);
            let (key, body) = match self.batch {
                None => (key.into_owned(), envelope.clone()),
                Some(_) => {
                    let envelopes: Vec<_> = rows.iter().map(|(_, envelope)| &envelope[..]).collect();
                    (format!("{key}+{}", rows.len()), [b"[", &envelopes.join(&b',')[..], b"]"].concat())
                }
            };
            let (url, media_type) = (self.url.clone(), "application/json");
            self.poster.waiting.push_back(Request { url, media_type, key, body: body.into() });
        }
        self.poster.flush().await
    }
}
