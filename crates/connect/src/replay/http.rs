//! Appends event lines to the streams of a Bifrons server. Each request has an `Idempotency-Key`, so one that is sent
//! again after a lost reply is stored once.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use percent_encoding::percent_decode_str;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode};
use url::Url;

use super::names;
use crate::config::Secret;
use crate::destination::Destination;
use crate::error::{Error, Result, invalid};

const STREAMS_PATH: &str = "/api/streams";
const REPLY_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Http {
    client: Client,
    streams: Vec<Url>,
    token: Option<Secret>,
    waiting: VecDeque<Request>,
}

struct Request {
    stream: usize,
    key: u128,
    body: Bytes,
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
        // A provider that is installed already will do as well.
        #[allow(deprecated, reason = "the alternative to ring needs more than a C compiler to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // Only the host that was named is contacted, and plain HTTP works on a machine without certificates.
        let client =
            Client::builder().timeout(REPLY_WAIT).no_proxy().redirect(reqwest::redirect::Policy::none());
        let client = if server.scheme() == "http" { client.tls_certs_only([]) } else { client };
        Ok(Self {
            client: client.build().map_err(|error| invalid!("cannot set up HTTP: {}", root_cause(&error)))?,
            streams: names(&in_url, streams).into_iter().map(address).collect(),
            token,
            waiting: VecDeque::new(),
        })
    }

    async fn post(&self, request: &Request) -> Result<()> {
        let url = &self.streams[request.stream];
        let mut post = self.client.post(url.clone()).header(CONTENT_TYPE, "application/n-quads");
        if let Some(token) = &self.token {
            post = post.bearer_auth(token.reveal());
        }
        let post = post.header("Idempotency-Key", format!("{:032x}", request.key)).body(request.body.clone());
        let unreachable = |error| Error::Unreachable(format!("cannot reach {url}: {}", root_cause(&error)));
        let reply = post.send().await.map_err(unreachable)?;
        let (status, body) = (reply.status(), reply.bytes().await.map_err(unreachable)?);
        if status.is_success() {
            return Ok(());
        }
        let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let reason = reply["error"].as_str().map(|reason| format!(": {reason}")).unwrap_or_default();
        let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Err(if is_passing { Error::Unreachable } else { Error::Invalid }(format!(
            "{url} answered {status}{reason}"
        )))
    }
}

impl Destination for Http {
    fn push(&mut self, messages: Vec<Bytes>) {
        let body = Bytes::from(messages.join(&b'\n'));
        let request = |stream| Request { stream, key: fastrand::u128(..), body: body.clone() };
        self.waiting.extend((0..self.streams.len()).map(request));
    }

    async fn flush(&mut self) -> Result<()> {
        while let Some(request) = self.waiting.front() {
            self.post(request).await?;
            self.waiting.pop_front();
        }
        Ok(())
    }
}

fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
