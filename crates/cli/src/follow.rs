//! `bifrons run --follow` without a server: live operation on a scratch store, fed by pipes or by another store.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use bifrons::follow::{Following, Mirror};
use bifrons::input::{self, BadInput, InputFormat, QuadBuilder, ReadError, ReadOptions, Timing};
use bifrons::live::{Append, Live};
use bifrons::output::Writer;
use bifrons::{Error, Result};
use futures::future::{pending, try_join_all};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::destination::Failure;
use crate::inputs::count;
use crate::signals::Interruptions;

const READ_BYTES: usize = 1 << 20;

/// Whether a path names something that gives its bytes over time: standard input, a pipe or a device.
pub fn is_pipe(path: &str) -> bool {
    path == "-" || Path::new(path).metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Event lines that are appended to a stream as they come.
pub struct Pipe {
    pub stream: String,
    pub path: String,
    pub skip_bad: bool,
}

/// What feeds a followed query.
pub struct Feeds {
    pub live: Live,
    pub pipes: Vec<Pipe>,
    pub mirror: Option<Mirror>,
}

impl Feeds {
    /// Writes each result at once, until the feeds end or the user interrupts.
    pub async fn follow(
        self,
        following: &mut Following,
        mut writer: Writer<&mut dyn Write>,
        mut interruptions: Interruptions,
    ) -> Result<(), Failure> {
        let mut feeding = std::pin::pin!(self.run());
        let has_ended = loop {
            tokio::select! {
                rows = following.next() => writer.write(&rows?).and_then(|()| writer.flush())?,
                outcome = &mut feeding => break outcome.map(|()| true)?,
                () = interruptions.next() => break false,
            }
        };
        while has_ended && let Some(rows) = following.next_stored().await? {
            writer.write(&rows)?;
        }
        writer.finish()?;
        Ok(())
    }

    /// Ends with the pipes, and then closes every window. A store is followed without end if there are no pipes.
    async fn run(self) -> Result<()> {
        let Self { live, pipes, mirror } = self;
        let has_end = !pipes.is_empty() || mirror.is_none();
        let mirroring = async {
            match mirror {
                Some(mirror) => mirror.run(&live).await,
                None => pending().await,
            }
        };
        let piping = try_join_all(pipes.into_iter().map(|pipe| pipe.feed(live.clone())));
        tokio::select! {
            Err(error) = mirroring => return Err(error),
            outcome = piping, if has_end => drop(outcome?),
        }
        for stream in live.streams() {
            live.flush(&stream.name).await?;
        }
        live.settle().await;
        Ok(())
    }
}

impl Pipe {
    /// On a thread that nobody joins, since a read from a silent pipe cannot be interrupted.
    async fn feed(self, live: Live) -> Result<()> {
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
        let (mut builder, mut buffer, mut text) = (QuadBuilder::new(), vec![0; READ_BYTES], Vec::new());
        let (mut lines, mut skipped) = (0, 0);
        loop {
            let length = reader.read(&mut buffer).map_err(unreadable)?;
            let line_end = memchr::memrchr2(b'\n', b'\r', &buffer[..length]).map(|at| text.len() + at + 1);
            text.extend_from_slice(&buffer[..length]);
            let is_overlong = text.len() > input::LINE_BYTES_MAX;
            let Some(whole) = line_end.or((length == 0 || is_overlong).then_some(text.len())) else {
                continue;
            };
            let locate = |bad: BadInput| BadInput {
                name: name.into(),
                line: bad.line.map(|line| lines + line),
                ..bad
            };
            let timing = Timing::Clock(live.clock().now_ms());
            let options = ReadOptions { timing, skip_bad: self.skip_bad, ..ReadOptions::default() };
            let summary = match builder.add(&text[..whole], InputFormat::EventLines, &options) {
                Err(ReadError::Bad(bad)) => Err(locate(*bad).into()),
                outcome => outcome,
            }?;
            if let Some(first) = summary.first_skipped.filter(|_| skipped == 0) {
                eprintln!("Skipping bad records. The first: {}", locate(*first));
            }
            skipped += summary.skipped;
            lines += memchr::memchr_iter(b'\n', &text[..whole]).count() as u64;
            text.drain(..whole);
            if !builder.is_empty() {
                let append =
                    Append { partition: name.into(), ..Append::new(&self.stream, vec![builder.finish()]) };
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
}
