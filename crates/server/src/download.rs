//! Replies that are written while they are computed.
//!
//! A failure before the first bytes is an ordinary refusal. After them, the reply gets a last line of
//! `{"error": …}` and is broken off. The line is for people, and for clients behind a proxy that hides the break.

use std::io::{self, Write};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bifrons::arrow::array::RecordBatch;
use bifrons::arrow::datatypes::SchemaRef;
use bifrons::output::{OutputFormat, Shape, Writer};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::App;
use crate::error::{Refusal, Result};
use crate::limits::READER_TIMEOUT;

/// Chunks that wait for the client. The query pauses while that many do.
const CHUNKS_AHEAD: usize = 4;
/// Further rows are worth the threads that write them on all cores.
const ONE_CORE_ROWS_MAX: usize = 1 << 15;
/// A break discards what is not yet sent, so the last line gets this head start.
const LAST_WORDS_TIME: Duration = Duration::from_millis(100);

/// A body that is broken off at the first failure.
pub fn body(chunks: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Body {
    Body::from_stream(chunks.flat_map(|chunk| match chunk {
        Ok(bytes) => stream::iter([Ok(bytes)]).left_stream(),
        Err(refusal) => {
            let line = Bytes::from(format!("\n{}\n", refusal.body()));
            let failure = async {
                tokio::time::sleep(LAST_WORDS_TIME).await;
                Err(io::Error::other("the reply failed midway"))
            };
            stream::iter([Ok(line)]).chain(stream::once(failure)).right_stream()
        }
    }))
}

/// Cuts short what would go on for ever. For the client a shutdown is a failure, since there will be more.
pub fn until_shutdown<T, S: Stream<Item = bifrons::Result<T>>>(
    app: &App,
    items: S,
) -> impl Stream<Item = Result<T>> + use<T, S> {
    let closing = app.closing.clone();
    let items = items.err_into().take_until(closing.clone().cancelled_owned());
    let failure = stream::once(async move { closing.is_cancelled().then(|| Err(Refusal::closing())) });
    items.chain(failure.filter_map(std::future::ready))
}

/// The rows of a query, and how to write them.
pub struct Download {
    pub rows: BoxStream<'static, Result<RecordBatch>>,
    pub schema: SchemaRef,
    pub shape: Shape,
    pub format: OutputFormat,
    /// How long the rows may take. Those of a followed query have no end: the reply starts at once, and holds
    /// none back.
    pub timeout: Option<Duration>,
    pub turn: OwnedSemaphorePermit,
}

impl Download {
    /// Writes on a thread of its own. When the client goes, the rows are dropped, which cancels the query.
    pub async fn reply(self) -> Result<Response> {
        let (sender, mut receiver) = mpsc::channel(CHUNKS_AHEAD);
        let (media_type, is_live, runtime) =
            (self.format.media_type(), self.timeout.is_none(), Handle::current());
        let writing = bifrons::offload(move || Ok(self.write(&Outlet { sender, runtime })));
        let outcome = stream::once(async { writing.await? });
        let failure = outcome.filter_map(async |outcome: Result<()>| outcome.err().map(Err));
        let mut chunks =
            stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure).boxed().fuse();
        let first = if is_live { None } else { chunks.next().await.transpose()? };
        let headers = [(header::CONTENT_TYPE, media_type), (header::VARY, "accept")];
        Ok((headers, body(stream::iter(first.map(Ok)).chain(chunks))).into_response())
    }

    fn write(mut self, outlet: &Outlet) -> Result<()> {
        let _turn = self.turn;
        let mut writer = Writer::new(outlet, self.format, self.shape, &self.schema)?;
        let timeout = self.timeout;
        let mut late = Box::pin(async move {
            let Some(timeout) = timeout else { return std::future::pending().await };
            tokio::time::sleep(timeout).await;
            let message =
                format!("the query ran past the limit of {timeout:?}; narrow it, or raise --query-timeout");
            Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, message)
        });
        let mut has_failed = false;
        let next = || {
            if has_failed {
                return None;
            }
            let next = outlet.runtime.block_on(async {
                tokio::select! {
                    refusal = &mut late => Some(Err(refusal)),
                    next = self.rows.next() => next,
                    () = outlet.sender.closed() => Some(Err(Refusal::bad_request("the client has gone"))),
                }
            });
            next.inspect(|batch| has_failed = batch.is_err())
        };
        let (mut batches, mut rows) = (std::iter::from_fn(next).fuse(), 0);
        while let Some(batch) = batches.next().transpose()? {
            rows += batch.num_rows();
            if timeout.is_none() {
                writer.follow(&batch)?
            } else {
                writer.write(&batch)?
            }
            if timeout.is_some() && rows > ONE_CORE_ROWS_MAX {
                writer.write_all(&mut batches)?;
            }
        }
        writer.finish()?;
        Ok(())
    }
}

struct Outlet {
    sender: mpsc::Sender<Bytes>,
    runtime: Handle,
}

impl Write for &Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent =
            self.runtime.block_on(self.sender.send_timeout(Bytes::copy_from_slice(bytes), READER_TIMEOUT));
        sent.map(|()| bytes.len()).map_err(|_| io::Error::other("the client stopped reading"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
