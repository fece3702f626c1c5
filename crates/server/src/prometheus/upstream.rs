//! The Prometheus that came before, and the requests that are passed on to it.
//!
//! It gets a request's parameters and nothing else, so never a client's token. No proxy is used, no
//! redirection followed, and no message shows its password.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, Method, header};
use axum::response::Response;
use bifrons::metrics::Basis;
use reqwest::{Client, RequestBuilder, redirect};
use url::{Url, form_urlencoded};

use super::coverage::Coverage;
use super::form::Form;
use super::reply::{Notes, reply};
use crate::App;
use crate::error::StartError;

/// The header that marks a request which was passed on, and the reply to it.
pub const FORWARDED: &str = "bifrons-forwarded";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Upstream {
    client: Client,
    base: Url,
    pub coverage: Coverage,
}

impl Upstream {
    pub fn new(url: &str) -> Result<Self, StartError> {
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base =
            base.ok_or_else(|| StartError::Config("write the upstream like http://localhost:9090".into()))?;
        #[allow(deprecated, reason = "the alternative to ring needs more than a C compiler to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client =
            Client::builder().no_proxy().connect_timeout(CONNECT_TIMEOUT).redirect(redirect::Policy::none());
        if base.scheme() == "http" {
            // Plain HTTP must work on a machine that has no certificates.
            client = client.tls_certs_only([]);
        }
        let client = client.timeout(super::query::TIMEOUT).build();
        Ok(Self {
            client: client.map_err(|error| StartError::Config(cause(error)))?,
            base,
            coverage: Coverage::default(),
        })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        self.client.request(method, url).header(FORWARDED, "1")
    }
}

pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// The upstream's reply, if there is one, it is needed and it is a success. If it is missed, `notes` say so.
pub async fn forward(app: &App, form: &Form, basis: Basis, notes: &mut Notes) -> Option<Response> {
    let upstream = app.prometheus.upstream.as_ref().filter(|_| !form.is_forwarded)?;
    match &basis {
        Basis::Times(times_ms)
            if upstream.coverage.has(times_ms, &app.prometheus.intake, app.live.clock().now_ms()) =>
        {
            return None;
        }
        Basis::Nothing => return None,
        Basis::Times(_) | Basis::Unknown => {}
    }
    // Prometheus takes some of these routes by GET only.
    let has_body =
        form.method == Method::POST && !form.path.ends_with("/values") && !form.path.ends_with("/metadata");
    let request = if has_body {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(&form.pairs).finish();
        upstream
            .request(Method::POST, &form.path)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(body)
    } else {
        upstream.request(Method::GET, &form.path).query(&form.pairs)
    };
    let fault = match request.send().await {
        Ok(answer) if answer.status().is_success() => {
            app.prometheus.counters.forwarded.fetch_add(1, Relaxed);
            let mut response = reply(Body::from_stream(answer.bytes_stream()));
            response.headers_mut().insert(FORWARDED, HeaderValue::from_static("1"));
            return Some(response);
        }
        Ok(answer) => format!("it answered {}", answer.status()),
        Err(error) => cause(error),
    };
    if let Basis::Times(_) = basis {
        notes
            .warnings
            .push(format!("this may lack samples that only the upstream Prometheus has, but {fault}"));
    }
    None
}
