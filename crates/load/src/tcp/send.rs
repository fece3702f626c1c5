//! The serving side: one listener, one client and one thread for each stream.
//!
//! The thread stamps the records that are due in place and writes them at once, so event times never
//! go backwards and nothing waits for a buffer to fill. Time spent waiting for room in the socket is
//! the reader's doing; all other lateness is the generator's own lag.

use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{sync::mpsc, thread, time::Duration};

use serde_json::json;
use socket2::{Domain, Socket, Type};

use super::Stream;
use crate::report::Run;
use crate::text::rounded;
use crate::{Error, Measurement, Pace, Pacer, Payloads, Result, Series, SocketStage, Window};
use crate::{clock, generator_fault};

/// Small enough to stay in the processor's cache from stamping to sending.
const BATCH_BYTES: f64 = 256.0 * 1024.0;

/// The ports of the ads and the checkouts of the node `rank`.
pub fn ports(begin: u16, rank: u16) -> Result<[u16; 2]> {
    let last = u16::try_from(u32::from(begin) + 2 * u32::from(rank) + 1);
    last.map(|last| [last - 1, last])
        .map_err(|_| Error::Usage(format!("the ports of rank {rank}, counted from {begin}, go past 65535")))
}

/// A port that takes one client.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// Listens on `address`. Port 0 picks a free one.
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let failure = |stage| move |cause| Error::Socket { stage, address, cause };
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None);
        let socket = socket.map_err(failure(SocketStage::Create))?;
        socket.set_reuse_address(true).map_err(failure(SocketStage::Create))?;
        socket.bind(&address.into()).map_err(failure(SocketStage::Bind))?;
        socket.listen(1).map_err(failure(SocketStage::Listen))?;
        let socket = TcpListener::from(socket);
        Ok(Self { address: socket.local_addr().map_err(failure(SocketStage::Listen))?, socket })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn accept(self) -> Result<TcpStream> {
        let accept = || {
            let (client, _) = self.socket.accept()?;
            client.set_nodelay(true)?;
            client.set_nonblocking(true)?;
            Ok(client)
        };
        accept().map_err(|cause| Error::Socket { stage: SocketStage::Accept, address: self.address, cause })
    }
}

/// A stream that is ready to be served.
#[derive(Debug)]
pub struct Source {
    /// Which stream it is.
    pub stream: Stream,
    /// Where its client connects.
    pub listener: Listener,
    /// Its records, which repeat if the run is longer.
    pub payloads: Payloads,
    /// Its rate and length.
    pub pace: Pace,
}

/// How far a stream has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The stream.
    pub stream: Stream,
    /// Records written to the socket.
    pub records: u64,
    /// Records that are due but not written.
    pub backlog: u64,
}

/// What one stream sent. The totals include the warm-up, and the measurements do not.
#[derive(Debug)]
pub struct Sent {
    /// The stream.
    pub stream: Stream,
    /// Records written to the socket.
    pub records: u64,
    /// Their size.
    pub bytes: u64,
    /// The system calls that wrote them.
    pub writes: u64,
    /// From the start of the schedule to the close.
    pub duration_s: f64,
    /// How much of that was spent waiting for the reader.
    pub blocked_s: f64,
    /// From each record's time until the socket took it: lag and backpressure together.
    pub delay: Measurement,
    /// The generator's own lag. Empty without a schedule.
    pub lag: Measurement,
    /// The write that ended the stream early.
    pub failure: Option<io::Error>,
}

impl Sent {
    /// The stream's part of a report. It is invalid if it broke off or lagged over `lag_max`.
    pub fn to_run(&self, lag_max: Duration) -> Run {
        let figures = json!({
            "records": self.records,
            "bytes": self.bytes,
            "duration_s": rounded(self.duration_s, 3),
            "records_per_sec": rounded(self.records as f64 / self.duration_s, 1),
            "megabytes_per_sec": rounded(self.bytes as f64 / 1e6 / self.duration_s, 3),
            "bytes_per_write": self.bytes / self.writes.max(1),
            "blocked_by_reader_s": rounded(self.blocked_s, 3),
        });
        let failure = self.failure.as_ref().map(|error| format!("the stream broke off: {error}"));
        Run {
            invalid: failure.or_else(|| generator_fault(&self.lag, lag_max)),
            series: vec![("send_delay", self.delay.clone()), ("generator_lag", self.lag.clone())],
            ..Run::new(self.stream.name(), figures)
        }
    }
}

/// Waits until every source has a client, then serves them all from one start, calling `progress` once a
/// second. A failed write ends every stream.
pub fn serve(
    sources: Vec<Source>,
    warmup: Duration,
    mut progress: impl FnMut(&[Progress]),
) -> Result<Vec<Sent>> {
    let failed = AtomicBool::new(false);
    let watched: Vec<_> =
        sources.iter().map(|source| (source.stream, source.pace.clone(), AtomicU64::new(0))).collect();
    let mut senders = Vec::new();
    for (Source { stream, listener, payloads, pace }, (.., records)) in sources.into_iter().zip(&watched) {
        let writer = Writer { socket: listener.accept()?, bytes: 0, writes: 0, blocked_ns: 0 };
        senders.push(Sender { stream, writer, payloads, pace, records, failed: &failed });
    }

    let start_ns = clock::now_ns();
    let (running, all_ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for sender in senders {
            let running = running.clone();
            threads.push(scope.spawn(move || {
                let _running = running;
                sender.run(start_ns, warmup)
            }));
        }
        drop(running);
        while all_ended.recv_timeout(Duration::from_secs(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
            let position = |(stream, pace, records): &(Stream, Pace, AtomicU64)| {
                let due = pace
                    .schedule
                    .as_ref()
                    .map_or(0, |schedule| schedule.count_before(clock::now_ns() - start_ns));
                let records = records.load(Relaxed);
                Progress { stream: *stream, records, backlog: due.min(pace.total()).saturating_sub(records) }
            };
            progress(&watched.iter().map(position).collect::<Vec<_>>());
        }
        Ok(threads.into_iter().map(crate::join).collect())
    })
}

struct Sender<'a> {
    stream: Stream,
    writer: Writer,
    payloads: Payloads,
    pace: Pace,
    records: &'a AtomicU64,
    failed: &'a AtomicBool,
}

impl Sender<'_> {
    fn run(self, start_ns: i64, warmup: Duration) -> Sent {
        let Self { stream, mut writer, mut payloads, pace, .. } = self;
        let window = Window::starting_at(start_ns).after(warmup);
        let (delay, lag) = (Series::new(window), Series::new(window));
        let (mut delays, mut pacer) = (delay.recorder(), Pacer::new(pace, start_ns, lag.recorder()));
        let batch_max = (BATCH_BYTES / payloads.mean_bytes()) as u64;
        let (mut records, mut runs, mut failure) = (0, Vec::new(), None);

        while !payloads.is_empty()
            && let Some(events) = pacer.wait(batch_max.min(payloads.remaining_in_cycle(records)))
        {
            for (run, time_ms) in pacer.milliseconds(events.clone()) {
                runs.push((pacer.time_ns(run.start), run.end - run.start));
                payloads.stamp(run, time_ms);
            }
            let written = if self.failed.load(Relaxed) {
                Err(io::Error::other("another stream failed"))
            } else {
                writer.write_all(payloads.bytes(events.clone()))
            };
            match written {
                Ok(blocked_ns) => pacer.excuse(blocked_ns),
                Err(error) => {
                    self.failed.store(true, Relaxed);
                    failure = Some(error);
                    break;
                }
            }
            let now_ns = clock::now_ns();
            runs.drain(..).for_each(|(time_ns, count)| delays.record(now_ns, now_ns - time_ns, count));
            records = events.end;
            self.records.store(records, Relaxed);
        }

        let Writer { socket, bytes, writes, blocked_ns } = writer;
        let end_ns = clock::now_ns();
        drop((socket, delays, pacer));
        let (duration_s, blocked_s) = (clock::seconds(end_ns - start_ns), clock::seconds(blocked_ns));
        let (delay, lag) = (delay.finish(end_ns), lag.finish(end_ns));
        Sent { stream, records, bytes, writes, duration_s, blocked_s, delay, lag, failure }
    }
}

/// A non-blocking socket that tells copying from waiting.
struct Writer {
    socket: TcpStream,
    bytes: u64,
    writes: u64,
    blocked_ns: i64,
}

impl Writer {
    /// Returns how long it waited for the reader.
    fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<i64> {
        let mut blocked_ns = 0;
        while !bytes.is_empty() {
            let written = match self.socket.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => written,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    // A blocking write of one byte is all waiting and no copying.
                    let since_ns = clock::now_ns();
                    self.socket.set_nonblocking(false)?;
                    self.socket.write_all(&bytes[..1])?;
                    self.socket.set_nonblocking(true)?;
                    blocked_ns += clock::now_ns() - since_ns;
                    1
                }
                Err(error) => return Err(error),
            };
            bytes = &bytes[written..];
            self.bytes += written as u64;
            self.writes += 1;
        }
        self.blocked_ns += blocked_ns;
        Ok(blocked_ns)
    }
}
