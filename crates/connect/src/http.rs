//! Posts to one server, for webhooks and replays. Each request has an `Idempotency-Key`, by which the server can drop
//! one that is sent again after a lost reply.
//!
//! Only the host that was named is contacted: no proxy is used, and no redirection followed. A webhook's path is often
//! its secret, so errors name only the server.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode};
use url::Url;

use crate::config::Secret;
use crate::destination::Destination;
use crate::error::{Error, Result, invalid};
use crate::options::Options;
use crate::security::{Certificates, take_secret};

const REPLY_WAIT: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is heeded in full.
const PAUSE_MAX: Duration = Duration::from_secs(3600);
/// How much of a reply is read.
const REPLY_BYTES_MAX: usize = 16 << 10;

#[derive(Clone)]
pub(crate) struct Request {
    pub url: Url,
    pub media_type: &'static str,
    pub key: String,
    pub body: Bytes,
}

/// Sends its requests one after another.
pub(crate) struct Poster {
    client: Client,
    /// Until when the server has asked to be left alone, and what it answered.
    pause: Option<(Instant, String)>,
    pub waiting: VecDeque<Request>,
}

impl Poster {
    /// Takes the options of a connection.
    pub fn declare(server: &Url, options: &mut Options) -> Result<Self> {
        Self::new(
            server,
            take_secret(options, "token")?,
            options.prefixed("header."),
            &Certificates::take(options),
        )
    }

    /// `token` is a bearer token.
    pub fn new(
        server: &Url,
        token: Option<Secret>,
        headers: Vec<(String, Secret)>,
        certificates: &Certificates,
    ) -> Result<Self> {
        let bearer =
            token.map(|token| (AUTHORIZATION.to_string(), format!("Bearer {}", token.reveal()).into()));
        let header = |(name, value): (String, Secret)| {
            let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value.reveal()).ok());
            header.ok_or_else(|| invalid!("the header {name:?} has a character that HTTP does not allow"))
        };
        let headers: HeaderMap = headers.into_iter().chain(bearer).map(header).collect::<Result<_>>()?;
        let is_tls = server.scheme() == "https";
        certificates.check_use(is_tls, "https")?;
        // A provider that is installed already will do as well.
        #[allow(deprecated, reason = "the alternative to ring needs more than a C compiler to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client =
            Client::builder().timeout(REPLY_WAIT).no_proxy().redirect(reqwest::redirect::Policy::none());
        let client =
            client.user_agent(concat!("bifrons/", env!("CARGO_PKG_VERSION"))).default_headers(headers);
        // Plain HTTP works on a machine without certificates.
        let client = match is_tls {
            true => client.tls_backend_preconfigured(certificates.client_config()?),
            false => client.tls_certs_only([]),
        };
        let client = client.build().map_err(|error| invalid!("cannot set up HTTP: {}", root_cause(error)))?;
        Ok(Self { client, pause: None, waiting: VecDeque::new() })
    }

    /// Sends one request, past those that wait. An error comes with the status, if there was a reply.
    pub async fn post(
        &mut self,
        Request { url, media_type, key, body }: &Request,
    ) -> Result<(), (Option<StatusCode>, Error)> {
        if let Some((_, answer)) = self.pause.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err((None, Error::Unreachable(answer.clone())));
        }
        let server = || url.origin().ascii_serialization();
        let post =
            self.client.post(url.clone()).header(CONTENT_TYPE, *media_type).header("Idempotency-Key", key);
        let mut reply = (post.body(body.clone()).send().await).map_err(|error| {
            (None, Error::Unreachable(format!("cannot reach {}: {}", server(), root_cause(error))))
        })?;
        // A connection is used again only if its reply has been read.
        let mut text = Vec::new();
        while text.len() < REPLY_BYTES_MAX
            && let Ok(Some(chunk)) = reply.chunk().await
        {
            text.extend(chunk);
        }
        let status = reply.status();
        if status.is_success() {
            return Ok(());
        }
        let pause = reply.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let reply: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        let reason = reply["error"].as_str().map(|reason| format!(": {reason}")).unwrap_or_default();
        let answer = format!("{} answered {status}{reason}", server());
        self.pause = pause
            .map(|seconds| (Instant::now() + Duration::from_secs(seconds).min(PAUSE_MAX), answer.clone()));
        let is_passing = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        Err((Some(status), if is_passing { Error::Unreachable(answer) } else { Error::Invalid(answer) }))
    }
}

#[async_trait]
impl Destination for Poster {
    async fn flush(&mut self) -> Result<()> {
        while let Some(request) = self.waiting.front().cloned() {
            self.post(&request).await.map_err(|(_, error)| error)?;
            self.waiting.pop_front();
        }
        Ok(())
    }
}

fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
