//! Appends events to the streams of a Bifrons server, which stores a request that is sent again only once.

use async_trait::async_trait;
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Audience, Event, names};
use crate::config::Secret;
use crate::destination::Destination;
use crate::error::{Result, invalid};
use crate::http::{Poster, Request};
use crate::security::Certificates;

const STREAMS_PATH: &str = "/api/streams";

pub(super) struct Http {
    poster: Poster,
    streams: Vec<Url>,
}

impl Http {
    pub fn new(url: &str, streams: &[String], token: Option<Secret>) -> Result<Self> {
        let is_plain =
            |url: &Url| matches!(url.scheme(), "http" | "https") && !url.as_str().contains(['@', '?', '#']);
        let server = Url::parse(url).ok().filter(is_plain).ok_or_else(|| {
            invalid!(
                "a server's URL is http://HOST[:PORT][{STREAMS_PATH}/NAME] or https://, without credentials"
            )
        })?;
        let (prefix, in_url) = server.path().split_once(STREAMS_PATH).unwrap_or((server.path(), ""));
        let address = |name: String| {
            let mut url = server.clone();
            url.set_path(&format!("{}{STREAMS_PATH}", prefix.trim_end_matches('/')));
            url.path_segments_mut().expect("an HTTP URL has a path").push(&name);
            url
        };
        let in_url = percent_decode_str(in_url.trim_matches('/')).decode_utf8_lossy();
        Ok(Self {
            poster: Poster::new(&server, token, Vec::new(), &Certificates::default())?,
            streams: names(&in_url, streams).into_iter().map(address).collect(),
        })
    }
}

impl Audience for Http {
    fn push(&mut self, events: Vec<Event>, media_type: &'static str) {
        let body = Bytes::from(events.iter().map(|event| &event.text[..]).collect::<Vec<_>>().join(&b'\n'));
        self.poster.waiting.extend(self.streams.iter().map(|url| {
            let key = format!("{:032x}", fastrand::u128(..));
            Request { url: url.clone(), media_type, key, body: body.clone() }
        }));
    }
}

#[async_trait]
impl Destination for Http {
    async fn flush(&mut self) -> Result<()> {
        self.poster.flush().await
    }
}
