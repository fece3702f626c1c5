//! Lines from standard input or a pipe, appended to a stream as they come.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bifrons::arrow::array::RecordBatch;
use bifrons::input::{self, BadInput, Envelope, InputFormat, QuadBuilder, ReadError, ReadOptions};
use bifrons::input::{TableBuilder, Timing};
use bifrons::live::{Append, Live};
use bifrons::{Decoding, Error, Result, Store};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::inputs::{Reading, count};

const READ_BYTES: usize = 1 << 20;

/// Whether a path names something that gives its bytes over time: standard input, a pipe or a device.
pub fn is_pipe(path: &str) -> bool {
    path == "-" || Path::new(path).metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

pub struct Pipe {
    stream: String,
    path: String,
    format: InputFormat,
    options: ReadOptions,
}

enum Builder {
    Quads(Box<QuadBuilder>),
    Table(Box<TableBuilder>),
}

/// What some lines held: their events, how many of the lines were bad, and the first of those.
type Decoded = (Option<RecordBatch>, u64, Option<Box<BadInput>>);

impl Pipe {
    pub fn new(store: &Store, stream: &str, path: &str, reading: &Reading) -> Result<Self> {
        let format = reading.format(store, stream, Path::new(path))?;
        let Decoding { options, .. } = store.decoding(stream, reading.options(Some(format))?)?;
        let is_lines = matches!(format, InputFormat::EventLines | InputFormat::Csv | InputFormat::Json);
        if !is_lines || matches!(options.timing, Timing::Predicate(_)) {
            return Err(Error::Invalid(
                "only CSV, JSON Lines and event lines can be followed, since a document is not read before its end"
                    .into(),
            ));
        }
        Ok(Self { stream: stream.into(), path: path.into(), format, options })
    }

    /// On a thread that nobody joins, since a read from a silent pipe cannot be interrupted.
    pub async fn feed(self, live: Live) -> Result<()> {
        let ((sender, outcome), runtime) = (oneshot::channel(), Handle::current());
        std::thread::spawn(move || sender.send(self.read(&live, &runtime)));
        outcome.await.map_err(|panic| Error::Internal(panic.to_string()))?
    }

    fn read(&self, live: &Live, runtime: &Handle) -> Result<()> {
        let name = if self.path == "-" { "standard input" } else { &self.path };
        let unreadable = |error| ReadError::Unreadable { name: name.to_owned(), error };
        let mut reader: Box<dyn Read> = if self.path == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(name).map_err(unreadable)?)
        };
        let mut builder = if self.format.is_table() {
            Builder::Table(Box::new(TableBuilder::new(&self.options)?))
        } else {
            Builder::Quads(Box::default())
        };
        let (mut buffer, mut text, mut lines, mut skipped) = (vec![0; READ_BYTES], Vec::new(), 0, 0);
        loop {
            let length = reader.read(&mut buffer).map_err(unreadable)?;
            let line_end = memchr::memrchr2(b'\n', b'\r', &buffer[..length]).map(|at| text.len() + at + 1);
            text.extend_from_slice(&buffer[..length]);
            let is_overlong = text.len() > input::LINE_BYTES_MAX;
            let Some(whole) = line_end.or((length == 0 || is_overlong).then_some(text.len())) else {
                continue;
            };
            let (batch, bad_lines, first) =
                self.decode(&mut builder, &text[..whole], live.clock().now_ms())?;
            let locate = |bad: Box<BadInput>| BadInput {
                name: name.into(),
                line: bad.line.map(|line| lines + line),
                ..*bad
            };
            match first.map(locate) {
                Some(bad) if !self.options.skip_bad => return Err(ReadError::from(bad).into()),
                Some(bad) if skipped == 0 => eprintln!("Skipping bad records. The first: {bad}"),
                _ => {}
            }
            skipped += bad_lines;
            lines += count_lines(&text[..whole]);
            text.drain(..whole);
            if let Some(batch) = batch {
                let append = Append { partition: name.into(), ..Append::new(&self.stream, vec![batch]) };
                runtime.block_on(live.append(append))?;
            }
            if length == 0 {
                break;
            }
        }
        if skipped > 0 {
            eprintln!("Skipped {} in {}.", count(skipped, "bad record"), self.stream);
        }
        Ok(())
    }

    fn decode(&self, builder: &mut Builder, text: &[u8], now_ms: i64) -> Result<Decoded, ReadError> {
        match builder {
            Builder::Quads(builder) => {
                let options =
                    ReadOptions { timing: Timing::Clock(now_ms), skip_bad: true, ..ReadOptions::default() };
                let summary = builder.add(text, self.format, &options)?;
                Ok(((!builder.is_empty()).then(|| builder.finish()), summary.skipped, summary.first_skipped))
            }
            Builder::Table(builder) => {
                let (envelope, mut skipped, mut first) =
                    (Envelope { arrival_ms: now_ms, ..Envelope::default() }, 0, None);
                builder.add_lines(text, self.format, &envelope, |line, error| {
                    skipped += 1;
                    first.get_or_insert_with(|| (memchr::memmem::find(text, line).unwrap_or(0), error));
                });
                let first = match first {
                    Some((at, ReadError::Bad(bad))) => {
                        Some(Box::new(BadInput { line: Some(count_lines(&text[..at]) + 1), ..*bad }))
                    }
                    Some((_, error)) => return Err(error),
                    None => None,
                };
                Ok(((!builder.is_empty()).then(|| builder.finish()), skipped, first))
            }
        }
    }
}

fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}
