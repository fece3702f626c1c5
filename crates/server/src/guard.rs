//! Who may ask. A server on loopback needs no token, so it must tell its user's programs from the web pages in
//! that user's browser: `Origin` gives away another site, and `Host` a name that was rebound to this address.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

use crate::config::Settings;
use crate::console;
use crate::error::{Refusal, Result, StartError};
use crate::extract::header_text;
use crate::values::{Origin, Token};

pub struct Guard {
    token: Option<Token>,
    origins: Vec<Origin>,
    hosts: Vec<String>,
    is_loopback: bool,
}

impl Guard {
    pub fn new(settings: &Settings, address: IpAddr) -> Result<Self, StartError> {
        let (token, is_loopback) = (settings.read_token()?, address.to_canonical().is_loopback());
        if token.is_none() && !is_loopback {
            return Err(StartError::Config(format!(
                "other machines can reach {address}, so the server needs a token: set BIFRONS_TOKEN, or give \
                 --token-file PATH"
            )));
        }
        let mut hosts = vec!["localhost".to_owned(), settings.host.to_ascii_lowercase()];
        for host in &settings.allow_hosts {
            let invalid =
                || StartError::Config(format!("\"{host}\" is no host name, such as bifrons.example"));
            hosts.push(host_name(host).ok_or_else(invalid)?);
        }
        Ok(Self { token, origins: settings.allow_origins.clone(), hosts, is_loopback })
    }

    /// Answers preflights, and marks replies as readable by the allowed origins.
    pub fn cors(self: &Arc<Self>) -> CorsLayer {
        let guard = Arc::clone(self);
        CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(move |origin, _| {
                origin.to_str().is_ok_and(|origin| guard.allows_origin(origin))
            }))
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .allow_private_network(true)
            .vary([header::ORIGIN])
            .max_age(Duration::from_secs(600))
    }

    fn allows_origin(&self, origin: &str) -> bool {
        self.origins.iter().any(|allowed| allowed.0 == "*" || allowed.0 == origin)
    }

    fn allows_host(&self, name: &str) -> bool {
        // An address cannot be rebound.
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| !self.is_loopback || address.to_canonical().is_loopback())
            || self.hosts.iter().any(|allowed| allowed == name || allowed == "*")
    }

    /// Why a request does not come from a place that may ask.
    fn objection(&self, headers: &HeaderMap, path: &str) -> Option<String> {
        let host = header_text(headers, header::HOST).unwrap_or_default();
        let Some(name) = host_name(host) else { return Some("the request has no valid Host header".into()) };
        if !self.allows_host(&name) {
            return Some(format!(
                "the host {name} is not allowed: start the server with --allow-host {name}"
            ));
        }
        let Some(origin) = headers.get(header::ORIGIN) else {
            // Images, scripts and links send no origin.
            let is_foreign =
                matches!(header_text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"));
            return (is_foreign && path != "/").then(|| "another site cannot embed or link to this".into());
        };
        let origin = origin.to_str().unwrap_or_default();
        let is_own = origin.split_once("://").is_some_and(|(_, place)| place.eq_ignore_ascii_case(host));
        (!is_own && !self.allows_origin(origin)).then(|| {
            format!("the origin {origin} is not allowed: start the server with --allow-origin {origin}")
        })
    }
}

fn host_name(text: &str) -> Option<String> {
    let authority: Authority = text.parse().ok().filter(|_| !text.contains('@'))?;
    Some(authority.host().trim_end_matches('.').to_ascii_lowercase())
}

pub async fn check_place(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Result<Response> {
    match guard.objection(request.headers(), request.uri().path()) {
        Some(objection) => Err(Refusal::new(StatusCode::FORBIDDEN, objection)),
        None => Ok(next.run(request).await),
    }
}

pub async fn check_token(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Result<Response> {
    if guard.token.is_none() || console::owns(request.uri().path()) {
        return Ok(next.run(request).await);
    }
    let message = match offered_token(&request) {
        Some(offered) if offered.parse().ok() == guard.token => return Ok(next.run(request).await),
        Some(_) => "the token is wrong",
        None => "this server needs its token: send the header Authorization: Bearer TOKEN",
    };
    Err(Refusal::new(StatusCode::UNAUTHORIZED, message))
}

fn offered_token(request: &Request) -> Option<String> {
    if let Some(credentials) = header_text(request.headers(), header::AUTHORIZATION) {
        let (scheme, token) = credentials.split_once(' ')?;
        return scheme.eq_ignore_ascii_case("bearer").then(|| token.to_owned());
    }
    // A browser cannot add a header to a WebSocket or an event stream.
    let is_for_results = request.method() == Method::GET && request.uri().path().ends_with("/results");
    let query = request.uri().query().filter(|_| is_for_results)?;
    let (_, token) =
        url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "access_token")?;
    Some(token.into_owned())
}
