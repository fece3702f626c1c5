//! A client that does nothing but count and time records, to find the generator's ceiling.

use std::io::{self, ErrorKind, Read};
use std::{net::TcpStream, thread, time::Duration};

use serde_json::json;

use crate::clock::{self, MILLISECOND_NS};
use crate::report::Run;
use crate::text::rounded;
use crate::{Error, Measurement, Recorder, Result, Series, Window};

const BUFFER_BYTES: usize = 2 << 20;
/// A comma, a Unix time in milliseconds and a line's end fit in this many bytes.
const TAIL_BYTES: usize = 16;

/// Connects to a generator, waiting up to `patience` for it to start listening.
pub fn connect(host: &str, port: u16, patience: Duration) -> Result<TcpStream> {
    let waiting = Window::starting_at(clock::now_ns()).lasting(patience);
    loop {
        match TcpStream::connect((host, port)) {
            Err(error)
                if error.kind() == ErrorKind::ConnectionRefused && waiting.contains(clock::now_ns()) =>
            {
                thread::sleep(Duration::from_millis(20));
            }
            result => return result.map_err(Error::io(format!("connect to port {port} of {host}"))),
        }
    }
}

/// What a client read. The totals include the warm-up, and the latency does not.
#[derive(Debug, Default)]
pub struct Received {
    /// Complete lines.
    pub records: u64,
    /// All bytes.
    pub bytes: u64,
    /// From the first byte to the close.
    pub duration_s: f64,
    /// From each record's `event_time` to the read that completed it. Lines without a time are errors.
    pub latency: Measurement,
    /// Whether the stream ended in the middle of a line.
    pub truncated: bool,
}

impl Received {
    /// `amount` per second of the run.
    pub fn per_second(&self, amount: u64) -> f64 {
        if self.duration_s > 0.0 { amount as f64 / self.duration_s } else { 0.0 }
    }

    /// The stream's part of a report.
    pub fn to_run(&self, name: impl Into<String>) -> Run {
        let figures = json!({
            "records": self.records,
            "bytes": self.bytes,
            "duration_s": rounded(self.duration_s, 3),
            "records_per_sec": rounded(self.per_second(self.records), 1),
            "megabytes_per_sec": rounded(self.per_second(self.bytes) / 1e6, 3),
        });
        let invalid = match (self.latency.errors, self.latency.latencies.negative_count()) {
            _ if self.truncated => Some("the stream ended in the middle of a record".to_owned()),
            (0, 0) => None,
            (0, early) => {
                Some(format!("{early} records came before their event_time, so the clocks disagree"))
            }
            (timeless, _) => Some(format!("{timeless} records do not end in an event_time")),
        };
        Run { invalid, series: vec![("event_time_latency", self.latency.clone())], ..Run::new(name, figures) }
    }
}

/// Reads `stream` to its end. Latencies count from `warmup` after the first byte.
pub fn receive(mut stream: impl Read, warmup: Duration) -> io::Result<Received> {
    // The end of each read is kept in front of the next, for the line that they share.
    let mut buffer = vec![b'\n'; TAIL_BYTES + BUFFER_BYTES];
    let mut length = read(&mut stream, &mut buffer[TAIL_BYTES..])?;
    let start_ns = clock::now_ns();
    let series = Series::new(Window::starting_at(start_ns).after(warmup));
    let mut recorder = series.recorder();
    let mut received = Received::default();
    while length > 0 {
        received.bytes += length as u64;
        received.records += record_lines(&buffer[..TAIL_BYTES + length], clock::now_ns(), &mut recorder);
        buffer.copy_within(length..length + TAIL_BYTES, 0);
        length = read(&mut stream, &mut buffer[TAIL_BYTES..])?;
    }
    let end_ns = clock::now_ns();
    drop(recorder);
    let truncated = buffer[TAIL_BYTES - 1] != b'\n';
    Ok(Received {
        duration_s: clock::seconds(end_ns - start_ns),
        latency: series.finish(end_ns),
        truncated,
        ..received
    })
}

fn read(stream: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match stream.read(buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Records the lines that end after the first [`TAIL_BYTES`] of `bytes`, and counts them.
///
/// Thousands of lines in a row share a time, so a time is parsed only when a line's end differs from
/// the last one's.
fn record_lines(bytes: &[u8], now_ns: i64, recorder: &mut Recorder) -> u64 {
    let mut record = |time_ns: Option<i64>, count| match time_ns {
        _ if count == 0 => {}
        Some(time_ns) => recorder.record(now_ns, now_ns - time_ns, count),
        None => recorder.record_errors(now_ns, count),
    };
    let (mut lines, mut run_start, mut run_time_ns) = (0, 0, None);
    let (mut run_tail, mut run_mask) = (1, 0);
    for end in memchr::memchr_iter(b'\n', &bytes[TAIL_BYTES..]) {
        let tail: &[u8; TAIL_BYTES] = bytes[end..].first_chunk().expect("a tail precedes every line's end");
        let packed = u128::from_le_bytes(*tail);
        if packed & run_mask != run_tail {
            record(run_time_ns, lines - run_start);
            let comma = tail.iter().rposition(|byte| *byte == b',');
            run_mask = u128::MAX << (8 * comma.unwrap_or(0));
            (run_start, run_tail) = (lines, packed & run_mask);
            run_time_ns = comma.and_then(|comma| parse_time_ns(&tail[comma + 1..]));
        }
        lines += 1;
    }
    record(run_time_ns, lines - run_start);
    lines
}

fn parse_time_ns(field: &[u8]) -> Option<i64> {
    let time_ms: u64 = str::from_utf8(field.strip_suffix(b"\r").unwrap_or(field)).ok()?.parse().ok()?;
    i64::try_from(time_ms).ok()?.checked_mul(MILLISECOND_NS)
}
