//! The client of a server, for `--url`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use bifrons::output::WriteError;
use bifrons::{Error, QueryError, Result};
use clap::Args;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{self, Runtime};

use crate::destination::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Holds the last line of a reply that failed midway.
const TAIL_BYTES: usize = 4096;

/// The token of a server.
#[derive(Args)]
pub struct Credentials {
    /// The server's bearer token. Other users of this machine can see flags, so prefer the variable or a file
    #[arg(long, env = "BIFRONS_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, value_name = "PATH")]
    token_file: Option<PathBuf>,
}

impl Credentials {
    pub fn token(&self) -> Result<Option<String>> {
        let read = |path: &PathBuf| {
            std::fs::read_to_string(path).map_err(|error| {
                Error::Invalid(format!("cannot read the token in {}: {error}", path.display()))
            })
        };
        let token = self.token_file.as_ref().map(read).transpose()?.or_else(|| self.token.clone());
        Ok(token.map(|token| token.trim_start_matches('\u{FEFF}').trim().to_owned()))
    }
}

/// Its calls block. Reqwest's own blocking client would hand a body from thread to thread in pieces of 8 KB.
pub struct Remote {
    runtime: Runtime,
    client: Client,
    base: Url,
    token: Option<String>,
}

/// The body of a refusal.
#[derive(Deserialize)]
struct Refusal {
    error: String,
    span: Option<[usize; 2]>,
    cause: Option<String>,
    help: Option<String>,
}

impl Remote {
    pub fn new(url: &str, credentials: &Credentials) -> Result<Self> {
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.filter(|url| url.username().is_empty() && url.password().is_none());
        let advice = "write --url like http://127.0.0.1:8080, and give a token in BIFRONS_TOKEN";
        let base = base.ok_or_else(|| Error::Invalid(advice.into()))?;
        // It is no error if another part of the program has chosen already.
        #[allow(deprecated, reason = "the alternative to ring needs more than a C compiler to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = Client::builder().connect_timeout(CONNECT_TIMEOUT);
        if matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            client = client.no_proxy();
        }
        if base.scheme() == "http" {
            // Plain HTTP must work on a machine that has no certificates.
            client = client.tls_certs_only([]);
        }
        let client = client.redirect(redirect::Policy::none()).build();
        let client = client.map_err(|error| Error::Invalid(root_cause(&error)))?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::Internal(error.to_string()))?;
        Ok(Self { runtime, client, base, token: credentials.token()? })
    }

    /// A request to the route under `/api` that has these parts.
    pub fn request(&self, method: Method, parts: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("api").extend(parts);
        }
        self.token.iter().fold(self.client.request(method, url), RequestBuilder::bearer_auth)
    }

    /// The reply, if it is a success. A refusal that points into `query` does so here too.
    pub fn send(&self, request: RequestBuilder, query: &str) -> Result<Response> {
        let response =
            self.runtime.block_on(async { request.send().await }).map_err(|error| self.failure(&error))?;
        let status = response.status();
        match status {
            StatusCode::OK => Ok(response),
            StatusCode::UNAUTHORIZED if self.token.is_none() => Err(Error::Invalid(format!(
                "the server at {} needs its token: set BIFRONS_TOKEN, or give --token-file PATH",
                self.base
            ))),
            _ => Err(match self.runtime.block_on(response.json()) {
                Ok(Refusal { span: Some([start, end]), cause: Some(cause), help, .. }) => {
                    QueryError::at(query, start..end, cause, help).into()
                }
                Ok(Refusal { error, .. }) if status == StatusCode::NOT_FOUND => Error::NotFound(error),
                Ok(Refusal { error, .. }) => Error::Invalid(error),
                Err(_) => Error::Invalid(format!("{} answered {status}: is it a Bifrons server?", self.base)),
            }),
        }
    }

    pub fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.runtime.block_on(self.send(request, "")?.json()).map_err(|error| self.failure(&error))
    }

    /// Passes a reply on as it comes, and fails if it is broken off.
    pub fn copy(&self, mut response: Response, destination: &mut dyn Write) -> Result<(), Failure> {
        let mut tail = Vec::new();
        loop {
            let bytes = match self.runtime.block_on(response.chunk()) {
                Ok(None) => return Ok(()),
                Ok(Some(bytes)) => bytes,
                Err(error) => {
                    let line = tail.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
                    let cause = serde_json::from_slice(line)
                        .map_or_else(|_| root_cause(&error), |last: Refusal| last.error);
                    return Err(Error::Invalid(format!("the result is incomplete: {cause}")).into());
                }
            };
            destination.write_all(&bytes).and_then(|()| destination.flush()).map_err(WriteError::Io)?;
            tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        }
    }

    fn failure(&self, error: &reqwest::Error) -> Error {
        let what = if error.is_connect() { "cannot reach the server at" } else { "no answer came from" };
        Error::Invalid(format!("{what} {}: {}", self.base, root_cause(error)))
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
