//! Remote write 1.0. A sender repeats a request after a 5xx, and drops it after a 4xx.

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use bifrons::metrics::{LeftOut, Message};

use crate::Shared;
use crate::error::{Refusal, Result};
use crate::extract::{content_type, header_text};
use crate::limits::HELD_BODY_BYTES_MAX;
use crate::upload::Upload;

pub async fn write(State(app): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode> {
    check_type(&headers).map_err(|message| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message))?;
    let upload = Upload::hold(body, &headers, &app.limits).await?;
    let too_large = || {
        let message =
            format!("the body is over {} MiB: lower max_samples_per_send", HELD_BODY_BYTES_MAX >> 20);
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let mut held = upload.whole().ok_or_else(too_large)?;
    let mut body = Vec::with_capacity(held.bytes);
    std::io::copy(&mut held, &mut body).map_err(Refusal::internal)?;

    let parser = app.limits.parsers.take(1).await;
    let (taken, acknowledgement) = app.prometheus.intake.submit(Message::Write, body).await?;
    drop((upload, parser));
    acknowledgement.await?;
    app.prometheus.count(&taken);
    if let Some((upstream, newest_ms)) = app.prometheus.upstream.as_ref().zip(taken.newest_ms) {
        upstream.coverage.note_write(newest_ms, app.live.clock().now_ms());
    }
    // The sender will not try again, so refusing the whole request would lose its good samples too.
    let LeftOut { native_histograms, invalid, first: Some(first) } = taken.left_out else {
        return Ok(StatusCode::NO_CONTENT);
    };
    Err(Refusal::bad_request(format!(
        "{native_histograms} native histogram samples and {invalid} invalid samples were left out, and all others \
         are stored; the first was {first}"
    )))
}

/// A sender of version 2.0 falls back to 1.0 on a 415. Old senders leave these headers out.
fn check_type(headers: &HeaderMap) -> Result<(), String> {
    let parameters = header_text(headers, header::CONTENT_TYPE).unwrap_or_default().split(';').skip(1);
    let mut parameters = parameters.filter_map(|parameter| parameter.split_once('='));
    let message =
        parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("proto")).map(|(_, value)| value);
    let encoding = header_text(headers, header::CONTENT_ENCODING).unwrap_or("snappy");
    if message.is_some_and(|message| message.trim_matches([' ', '"']) != "prometheus.WriteRequest") {
        Err("only remote write 1.0 is supported: set protobuf_message to prometheus.WriteRequest".into())
    } else if !matches!(content_type(headers).as_str(), "" | "application/x-protobuf") {
        Err("remote write has the Content-Type application/x-protobuf".into())
    } else if !encoding.eq_ignore_ascii_case("snappy") {
        Err("remote write has the Content-Encoding snappy".into())
    } else {
        Ok(())
    }
}
