//! The results of a registered query: as JSON Lines, as Server-Sent Events, or on a WebSocket.

use std::convert::Infallible;

use axum::body::Bytes;
use axum::extract::State;
use axum::extract::ws::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::http::{HeaderMap, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use bifrons::live::{QueryResult, Subscription};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::{Refusal, Result};
use crate::extract::{Name, Parameters, header_text};
use crate::frames::{self, Style, Terms};
use crate::limits::KEEP_ALIVE;
use crate::values::Flag;
use crate::{App, Shared, download, negotiate, socket};

/// Keeps nginx from holding back a reply that has no end.
const UNBUFFERED: (&str, &str) = ("x-accel-buffering", "no");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wanted {
    pub after: Option<u64>,
    pub terms: Option<Terms>,
    pub revisions: Option<Flag>,
    limit: Option<usize>,
    follow: Flag,
    /// The guard has read this.
    #[serde(rename = "access_token")]
    _token: IgnoredAny,
}

pub async fn read(
    State(app): Shared,
    Name(id): Name,
    Parameters(mut wanted): Parameters<Wanted>,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let query = app.live.query(&id)?;
    if let Some(seq) = header_text(&headers, "last-event-id").filter(|seq| !seq.is_empty()) {
        wanted.after = Some(seq.parse().map_err(|_| Refusal::bad_request("Last-Event-ID must be a seq"))?);
    }
    if let Some(after) = wanted.after.filter(|&after| after > query.last_seq) {
        return Err(Refusal::bad_request(format!(
            "there is no result {after} to resume after, for the latest is {}: was the query registered anew?",
            query.last_seq
        )));
    }
    if header_text(&headers, header::UPGRADE)
        .is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"))
    {
        let upgrade = upgrade.map_err(|error| Refusal::bad_request(error.body_text()))?;
        return socket::open(app, upgrade, &query, wanted);
    }
    let subscription = app.live.subscribe(&id, wanted.after.unwrap_or(0))?;
    let style = Style::new(query.shape, wanted.terms);
    if negotiate::accepted(&headers).first().is_some_and(|(range, _)| range == "text/event-stream") {
        return Ok(events(&app, subscription, style, wanted.limit));
    }
    let results = if wanted.follow.0 {
        download::until_shutdown(&app, subscription.into_stream()).left_stream()
    } else {
        stored(subscription, query.last_seq).right_stream()
    };
    let line = move |result: Result<QueryResult>| {
        let mut text = Vec::new();
        frames::stored(&result?, style, &mut text)?;
        text.push(b'\n');
        Ok(Bytes::from(text))
    };
    let lines = results.take(wanted.limit.unwrap_or(usize::MAX)).map(line);
    Ok(([("content-type", "application/x-ndjson"), UNBUFFERED], download::body(lines)).into_response())
}

/// Those up to `last_seq`, so that the reply ends however fast new ones come.
fn stored(subscription: Subscription, last_seq: u64) -> impl Stream<Item = Result<QueryResult>> {
    stream::unfold(subscription, move |mut subscription| async move {
        let next = subscription.next_stored().await?;
        (!next.as_ref().is_ok_and(|result| result.seq > last_seq)).then_some((next, subscription))
    })
    .err_into()
}

/// The stream ends after a failure, and the client then reconnects with the id of its latest event.
fn events(app: &App, subscription: Subscription, style: Style, limit: Option<usize>) -> Response {
    let event = move |result: Result<QueryResult>| {
        let (result, mut text) = (result?, Vec::new());
        frames::stored(&result, style, &mut text)?;
        Ok(Event::default().id(result.seq.to_string()).data(String::from_utf8_lossy(&text)))
    };
    let events = download::until_shutdown(app, subscription.into_stream())
        .take(limit.unwrap_or(usize::MAX))
        .map(event)
        .boxed();
    let events = stream::unfold(Some(events), async |events| {
        let mut events = events?;
        Some(match events.next().await? {
            Ok(event) => (event, Some(events)),
            Err::<_, Refusal>(refusal) => {
                (Event::default().event("failure").data(refusal.body().to_string()), None)
            }
        })
    });
    // Some clients and proxies show a reply only once its body has begun.
    let events = stream::iter([Event::DEFAULT_KEEP_ALIVE]).chain(events).map(Ok::<_, Infallible>);
    ([UNBUFFERED], Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE))).into_response()
}
