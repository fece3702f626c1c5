//! A file of event lines or table rows that has been checked, and can be read again and again.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use bifrons::arrow::array::AsArray;
use bifrons::arrow::datatypes::TimestampMillisecondType;
use bifrons::input::{self, Input, InputFormat, ReadError, ReadOptions, TableOptions, Timing};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Event, rows};
use crate::error::{Error, Result, invalid};

/// In place of the time of a line that has none. No real time is this early.
pub(super) const UNTIMED: i64 = i64::MIN;
const CHUNK_BYTES: u64 = 1 << 20;
const CHUNK_ROWS: usize = 8192;
/// The pause between two passes over events that all have one time.
const DEFAULT_GAP_MS: i64 = 1000;

/// How to read a file.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Event lines or a table format. Without one, the file's extension tells, and else it is event lines.
    pub format: Option<InputFormat>,
    /// How to read a table.
    pub table: TableOptions,
    /// The column that gives each Kafka record its key.
    pub key: Option<String>,
}

/// The events of one file: plain, gzip or zstd.
pub struct Recording {
    name: String,
    file: File,
    format: InputFormat,
    options: ReadOptions,
    key: Option<String>,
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

    pub fn advance_ms(&self, pass: i64) -> i64 {
        self.period_ms().saturating_mul(pass)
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

/// An event of one pass over the file.
pub(super) struct Line {
    pub event: Event,
    /// Its time in the file, before any shift.
    pub time_ms: Option<i64>,
    /// Whether it is an event line without a timestamp.
    pub lacks_time: bool,
}

/// Some lines of one pass over the file.
pub(super) struct Chunk {
    pub pass: i64,
    pub lines: Vec<Line>,
}

impl Recording {
    /// Reads a whole file, or standard input for `-`, and refuses it if it has a bad line or no event. This blocks,
    /// until it is done or `stop` is cancelled.
    pub fn open(path: &Path, layout: Layout, stop: &CancellationToken) -> Result<Self> {
        if path == Path::new("-") {
            return Self::check("standard input", spool(io::stdin()), layout, stop);
        }
        let open = |file: File| if file.metadata()?.is_file() { Ok(file) } else { spool(file) };
        Self::check(&path.display().to_string(), File::open(path).and_then(open), layout, stop)
    }

    pub(super) fn check(
        name: &str,
        file: io::Result<File>,
        layout: Layout,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let Layout { format, table, key } = layout;
        let format =
            format.or(InputFormat::of_stream_path(Path::new(name)).ok()).unwrap_or(InputFormat::EventLines);
        if !format.is_table() && format != InputFormat::EventLines {
            return Err(invalid!(
                "{name} is {format}, and a replay sends event lines or rows: store it with `bifrons load`"
            ));
        }
        if !format.is_table() && key.is_some() {
            return Err(invalid!("{name} holds event lines, which have no column to take a key from"));
        }
        let file = file.map_err(|error| unreadable(name, error))?;
        let mut options = ReadOptions { timing: Timing::Clock(UNTIMED), table, ..ReadOptions::default() };
        let mut times = None;
        let summary = input::read(Input::new(name, &file), format, &options, |batch| {
            let column = batch[rows::TIME].as_primitive::<TimestampMillisecondType>();
            for &time_ms in column.values().iter().filter(|&&time_ms| time_ms != UNTIMED) {
                times = Some(Times::with(times, time_ms));
            }
            if stop.is_cancelled() { Err(invalid!("stopped while checking {name}")) } else { Ok(()) }
        })?;
        if summary.events == 0 {
            return Err(invalid!("{name} holds no event"));
        }
        // From now on, the first row has the same columns and types as the last.
        options.table.schema = summary.schema;
        Ok(Self { name: name.to_owned(), file, format, options, key, events: summary.events, times })
    }

    pub(super) fn media_type(&self) -> &'static str {
        if self.format.is_table() { "application/x-ndjson" } else { "application/n-quads" }
    }

    /// How many events it holds.
    pub fn events(&self) -> u64 {
        self.events
    }

    pub(super) fn times(&self) -> Option<Times> {
        self.times
    }

    /// Reads ahead on a thread of its own, once or for as long as anyone listens. All times move by `shift_ms`.
    pub(super) fn read(self, loops: bool, shift_ms: i64) -> mpsc::Receiver<Result<Chunk>> {
        let (sender, receiver) = mpsc::channel(4);
        std::thread::spawn(move || {
            let read_pass = |pass| {
                let moved_ms = shift_ms.saturating_add(self.times.map_or(0, |times| times.advance_ms(pass)));
                let send =
                    |lines| sender.blocking_send(Ok(Chunk { pass, lines })).map_err(|_| invalid!("stopped"));
                (&self.file).rewind().map_err(|error| unreadable(&self.name, error))?;
                if self.format.is_table() {
                    self.read_rows(moved_ms, send)
                } else {
                    self.read_lines(moved_ms, send)
                }
            };
            if let Err(error) = (0..=if loops { i64::MAX } else { 0 }).try_for_each(read_pass) {
                drop(sender.blocking_send(Err(error)));
            }
        });
        receiver
    }

    fn read_rows(&self, moved_ms: i64, send: impl Fn(Vec<Line>) -> Result<()>) -> Result<()> {
        let read = input::read(Input::new(&self.name, &self.file), self.format, &self.options, |batch| {
            (0..batch.num_rows()).step_by(CHUNK_ROWS).try_for_each(|start| {
                let chunk = batch.slice(start, CHUNK_ROWS.min(batch.num_rows() - start));
                send(rows::lines(&chunk, moved_ms, self.key.as_deref())?)
            })
        });
        read.map(drop)
    }

    fn read_lines(&self, moved_ms: i64, send: impl Fn(Vec<Line>) -> Result<()>) -> Result<()> {
        let unreadable = |error| unreadable(&self.name, error);
        let mut reader =
            BufReader::new(Input::new(&self.name, &self.file).decompressed().map_err(unreadable)?);
        let mut left = self.events;
        // Lines that were appended after the check are not sent.
        while left > 0 {
            let mut text = Vec::new();
            let read = reader.by_ref().take(CHUNK_BYTES).read_to_end(&mut text);
            read.and_then(|_| reader.read_until(b'\n', &mut text)).map_err(unreadable)?;
            if text.is_empty() {
                return Err(unreadable(io::Error::other("it has become shorter since it was checked")));
            }
            let text = Bytes::from(text);
            let lines = text.split(|&byte| matches!(byte, b'\n' | b'\r'));
            let lines = lines.filter_map(|line| Line::new(&text, line, moved_ms));
            let lines: Vec<_> =
                lines.take(usize::try_from(left).unwrap_or(usize::MAX)).collect::<Result<_>>()?;
            left -= lines.len() as u64;
            send(lines)?;
        }
        Ok(())
    }
}

impl Line {
    /// The event line that is this part of `chunk`, unless it is blank or a comment. It stays as it is written, unless
    /// its time moves.
    fn new(chunk: &Bytes, line: &[u8], moved_ms: i64) -> Option<Result<Self>> {
        let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line).trim_ascii();
        line.first().filter(|&&first| first != b'#')?;
        let (timestamp, statement) =
            line.split_at(line.iter().position(|byte| matches!(byte, b'<' | b'_')).unwrap_or(0));
        let timestamp = str::from_utf8(timestamp.trim_ascii()).ok().filter(|text| !text.is_empty());
        let time_ms = timestamp.and_then(|text| bifrons::time::parse(text).ok());
        let text = match time_ms.filter(|_| moved_ms != 0) {
            Some(time_ms) => moved(time_ms, moved_ms).map(|time_ms| stamped(time_ms, statement)),
            None => Ok(chunk.slice_ref(line)),
        };
        Some(text.map(|text| Self {
            event: Event { text, key: None },
            time_ms,
            lacks_time: time_ms.is_none(),
        }))
    }

    /// What is sent, with `stamp_ms` as its timestamp if it lacks one.
    pub fn event(&self, stamp_ms: Option<i64>) -> Event {
        match stamp_ms.filter(|_| self.lacks_time) {
            Some(time_ms) => Event { text: stamped(time_ms, &self.event.text), key: None },
            None => self.event.clone(),
        }
    }
}

fn stamped(time_ms: i64, statement: &[u8]) -> Bytes {
    [itoa::Buffer::new().format(time_ms).as_bytes(), b" ", statement].concat().into()
}

pub(super) fn moved(time_ms: i64, by_ms: i64) -> Result<i64> {
    let time_ms =
        Some(time_ms.saturating_add(by_ms)).filter(|time_ms| bifrons::time::RANGE_MS.contains(time_ms));
    time_ms.ok_or_else(|| invalid!("the replay has advanced its times beyond the year 9999"))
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
