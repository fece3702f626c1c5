//! Bodies of events on their way in. A body that is cut off or stalls is an error, and never a shorter body.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use bifrons::input::{InputFormat, ReadError};
use bytes::Buf;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::error::{Refusal, Result};
use crate::extract::{content_type, header_text};
use crate::limits::{BODY_TIMEOUT, HELD_BODY_BYTES_MAX, Limits};

/// What errors call a body.
pub const NAME: &str = "the body";
/// This much of a body is read without queueing for memory.
pub const SMALL_BYTES: usize = 64 << 10;
const DISCARD_TIME: Duration = Duration::from_secs(10);

/// Puts a time limit on each read of the body.
pub async fn watch(request: Request) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    request.map(|body| {
        Body::from_stream(stream::try_unfold(Unread(Some(body.into_data_stream())), async |mut unread| {
            Ok::<_, io::Error>(unread.next().await?.map(|chunk| (chunk, unread)))
        }))
    })
}

/// The rest of a body. If it is dropped, the rest is discarded for a while: closing a connection on which the
/// client still sends would reset it, and lose the reply that says why.
struct Unread(Option<BodyDataStream>);

impl Unread {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let Some(mut chunks) = self.0.take() else { return Ok(None) };
        let chunk = timeout(BODY_TIMEOUT, chunks.try_next()).await?.map_err(io::Error::other)?;
        self.0 = chunk.is_some().then_some(chunks);
        Ok(chunk)
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if let (Some(chunks), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(timeout(DISCARD_TIME, chunks.try_for_each(async |_| Ok(()))));
        }
    }
}

/// The format that the URL has `named`, or else the body's type. One that is `declared` for the stream comes last,
/// but before plain text.
pub fn format(
    headers: &HeaderMap,
    named: Option<InputFormat>,
    declared: Option<InputFormat>,
) -> Result<InputFormat> {
    let refusal = |message: String| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message);
    let encoding = header_text(headers, header::CONTENT_ENCODING).unwrap_or("identity").to_ascii_lowercase();
    if !matches!(encoding.as_str(), "identity" | "gzip" | "x-gzip" | "zstd") {
        return Err(refusal(format!(
            "the Content-Encoding is {encoding}: send the body plain, or in gzip or zstd"
        )));
    }
    let media_type = content_type(headers);
    let stated = InputFormat::from_media_type(&media_type)
        .filter(|_| media_type != "text/plain" || declared.is_none());
    named.or(stated).or(declared).ok_or_else(|| {
        refusal(format!(
            "the Content-Type is \"{media_type}\": send application/json, application/x-ndjson, text/csv, \
             application/vnd.apache.parquet, application/n-quads, application/n-triples, text/turtle, \
             application/trig, application/rdf+xml or application/ld+json"
        ))
    })
}

/// A body, of which the beginning may be in memory.
pub struct Upload {
    held: Held,
    rest: Option<BodyDataStream>,
    _memory: Option<OwnedSemaphorePermit>,
}

impl Upload {
    pub fn new(body: Body) -> Self {
        Self { held: Held::default(), rest: Some(body.into_data_stream()), _memory: None }
    }

    /// Reads the body into memory, once there is room, and stops if it is too long for that.
    pub async fn hold(body: Body, headers: &HeaderMap, limits: &Limits) -> Result<Self> {
        let stated = header_text(headers, header::CONTENT_LENGTH).and_then(|length| length.parse().ok());
        let mut upload = Self::new(body);
        if stated.is_none_or(|bytes| bytes <= HELD_BODY_BYTES_MAX) {
            upload.read_beyond(SMALL_BYTES).await?;
            if upload.rest.is_some() {
                upload._memory = Some(limits.held_bytes.take(stated.unwrap_or(HELD_BODY_BYTES_MAX)).await);
                upload.read_beyond(HELD_BODY_BYTES_MAX).await?;
            }
        }
        Ok(upload)
    }

    async fn read_beyond(&mut self, bytes: usize) -> Result<(), ReadError> {
        while let Some(rest) = self.rest.as_mut().filter(|_| self.held.bytes <= bytes) {
            let chunk = rest.try_next().await;
            match chunk.map_err(|error| ReadError::Unreadable { name: NAME.into(), error: cause(error) })? {
                Some(chunk) => self.held.push(chunk),
                None => self.rest = None,
            }
        }
        Ok(())
    }

    /// The body, if all of it is in memory.
    pub fn whole(&self) -> Option<Held> {
        self.rest.is_none().then(|| self.held.clone())
    }

    /// The body, for a thread that may block. What is held no longer counts, so have a turn to load first.
    pub fn into_reader(self) -> impl Read + Send {
        let rest = stream::iter(self.rest).flatten().map_err(cause);
        Read::chain(self.held, SyncIoBridge::new(StreamReader::new(rest)))
    }
}

/// Each layer around a body wraps its errors once more.
fn cause(error: axum::Error) -> io::Error {
    match error.into_inner().downcast::<axum::Error>() {
        Ok(inner) => cause(*inner),
        Err(error) => error.downcast().map_or_else(io::Error::other, |error| *error),
    }
}

/// Chunks as they came from the socket. Clones share them.
#[derive(Clone, Default)]
pub struct Held {
    chunks: VecDeque<Bytes>,
    pub bytes: usize,
}

impl Held {
    fn push(&mut self, chunk: Bytes) {
        /// A chunk keeps the connection's whole buffer alive, so short ones are copied together.
        const SHORT_BYTES: usize = 4 << 10;
        self.bytes += chunk.len();
        if chunk.len() >= SHORT_BYTES {
            self.chunks.push_back(chunk);
        } else if !chunk.is_empty() {
            let short = self.chunks.pop_back_if(|last| last.len() < SHORT_BYTES).unwrap_or_default();
            self.chunks.push_back([short, chunk].concat().into());
        }
    }
}

impl Read for Held {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.chunks.front_mut().map_or(Ok(0), |chunk| chunk.reader().read(buffer))?;
        self.chunks.pop_front_if(|chunk| chunk.is_empty());
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;

    use super::*;

    #[test]
    fn a_body_that_timed_out_says_so_through_any_layers() {
        let wrapped = axum::Error::new(axum::Error::new(io::Error::from(io::ErrorKind::TimedOut)));
        let refusal = Refusal::from(ReadError::Unreadable { name: NAME.into(), error: cause(wrapped) });
        assert_eq!(refusal.into_response().status(), StatusCode::REQUEST_TIMEOUT);
    }
}
