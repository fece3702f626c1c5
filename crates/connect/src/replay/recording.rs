//! A file of event lines that has been checked, and can be read again and again.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use bifrons::arrow::array::AsArray;
use bifrons::arrow::datatypes::TimestampMillisecondType;
use bifrons::input::{self, Input, InputFormat, ReadError, ReadOptions, Timing};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result, invalid};

/// In place of the time of a line that has none. No real time is this early.
const UNTIMED: i64 = i64::MIN;
const CHUNK_BYTES: u64 = 256 << 10;
/// The pause between two passes over events that all have one time.
const DEFAULT_GAP_MS: i64 = 1000;

/// The events of one file: plain, gzip or zstd.
pub struct Recording {
    name: String,
    file: File,
    events: u64,
    times: Option<Times>,
}

/// The timestamps of a recording.
#[derive(Clone, Copy)]
pub(super) struct Times {
    pub earliest_ms: i64,
    pub latest_ms: i64,
    /// The shortest step from one line's time to another.
    gap_ms: Option<i64>,
    previous_ms: i64,
}

impl Times {
    /// How far each pass is ahead of the one before, so that regular readings keep their beat.
    pub fn period_ms(&self) -> i64 {
        self.latest_ms - self.earliest_ms + self.gap_ms.unwrap_or(DEFAULT_GAP_MS)
    }

    fn with(times: Option<Self>, time_ms: i64) -> Self {
        let first = Self { earliest_ms: time_ms, latest_ms: time_ms, gap_ms: None, previous_ms: time_ms };
        let Self { earliest_ms, latest_ms, gap_ms, previous_ms } = times.unwrap_or(first);
        let step_ms = Some((time_ms - previous_ms).abs()).filter(|&step_ms| step_ms > 0);
        Self {
            earliest_ms: earliest_ms.min(time_ms),
            latest_ms: latest_ms.max(time_ms),
            gap_ms: gap_ms.into_iter().chain(step_ms).min(),
            previous_ms: time_ms,
        }
    }
}

/// An event line, without the space around it.
pub(super) struct Line {
    pub text: Bytes,
    pub time_ms: Option<i64>,
    /// Where its subject begins.
    pub statement_at: usize,
}

/// Some lines of one pass over the file.
pub(super) struct Chunk {
    pub pass: i64,
    pub lines: Vec<Line>,
}

impl Recording {
    /// Reads a whole file, or standard input for `-`, and refuses it if it has a bad line or no event. This blocks,
    /// until it is done or `stop` is cancelled.
    pub fn open(path: &Path, stop: &CancellationToken) -> Result<Self> {
        if path == Path::new("-") {
            return Self::check("standard input", spool(io::stdin()), stop);
        }
        let open = |file: File| if file.metadata()?.is_file() { Ok(file) } else { spool(file) };
        Self::check(&path.display().to_string(), File::open(path).and_then(open), stop)
    }

    pub(super) fn check(name: &str, file: io::Result<File>, stop: &CancellationToken) -> Result<Self> {
        if let Ok(format) = InputFormat::of_stream_path(Path::new(name))
            && format != InputFormat::EventLines
        {
            return Err(invalid!(
                "{name} is {format}, and a replay sends event lines: store it with `bifrons load`"
            ));
        }
        let file = file.map_err(|error| unreadable(name, error))?;
        let options = ReadOptions { timing: Timing::Clock(UNTIMED), ..ReadOptions::default() };
        let mut times = None;
        let summary = input::read(Input::new(name, &file), InputFormat::EventLines, &options, |batch| {
            let column = batch.column(0).as_primitive::<TimestampMillisecondType>();
            for &time_ms in column.values().iter().filter(|&&time_ms| time_ms != UNTIMED) {
                times = Some(Times::with(times, time_ms));
            }
            if stop.is_cancelled() { Err(invalid!("stopped while checking {name}")) } else { Ok(()) }
        })?;
        if summary.events == 0 {
            return Err(invalid!("{name} holds no event"));
        }
        Ok(Self { name: name.to_owned(), file, events: summary.events, times })
    }

    /// How many events it holds.
    pub fn events(&self) -> u64 {
        self.events
    }

    pub(super) fn times(&self) -> Option<Times> {
        self.times
    }

    /// Reads ahead on a thread of its own, once or for as long as anyone listens.
    pub(super) fn read(self, loops: bool) -> mpsc::Receiver<Result<Chunk>> {
        let (sender, receiver) = mpsc::channel(4);
        std::thread::spawn(move || {
            let last = if loops { i64::MAX } else { 0 };
            if let Err(error) = (0..=last).try_for_each(|pass| self.read_pass(pass, &sender)) {
                drop(sender.blocking_send(Err(unreadable(&self.name, error))));
            }
        });
        receiver
    }

    fn read_pass(&self, pass: i64, sender: &mpsc::Sender<Result<Chunk>>) -> io::Result<()> {
        (&self.file).rewind()?;
        let mut reader = BufReader::new(Input::new(&self.name, &self.file).decompressed()?);
        let mut left = self.events;
        // Lines that were appended after the check are not sent.
        while left > 0 {
            let mut text = Vec::new();
            reader.by_ref().take(CHUNK_BYTES).read_to_end(&mut text)?;
            reader.read_until(b'\n', &mut text)?;
            if text.is_empty() {
                return Err(io::Error::other("it has become shorter since it was checked"));
            }
            let text = Bytes::from(text);
            let lines =
                text.split(|&byte| matches!(byte, b'\n' | b'\r')).filter_map(|line| Line::new(&text, line));
            let lines: Vec<_> = lines.take(usize::try_from(left).unwrap_or(usize::MAX)).collect();
            left -= lines.len() as u64;
            sender.blocking_send(Ok(Chunk { pass, lines })).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(())
    }
}

impl Line {
    /// The line that is this part of `chunk`, unless it is blank or a comment.
    fn new(chunk: &Bytes, line: &[u8]) -> Option<Self> {
        let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line).trim_ascii();
        line.first().filter(|&&first| first != b'#')?;
        let statement_at = line.iter().position(|byte| matches!(byte, b'<' | b'_')).unwrap_or(0);
        let timestamp =
            str::from_utf8(line[..statement_at].trim_ascii()).ok().filter(|text| !text.is_empty());
        let time_ms = timestamp.and_then(|text| bifrons::time::parse(text).ok());
        Some(Self { text: chunk.slice_ref(line), time_ms, statement_at })
    }
}

/// Copies what can be read only once.
fn spool(mut pipe: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut file)?;
    file.rewind().map(|()| file)
}

fn unreadable(name: &str, error: io::Error) -> Error {
    ReadError::Unreadable { name: name.to_owned(), error }.into()
}
