//! Oxigraph or rsp-rs in a process of its own. `benchmarks/peers/src/decomposed.rs` is the other end of the pipes.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::rows::{Row, json_text};
use super::system::Engine;

pub struct Peer {
    process: Child,
    requests: BufWriter<ChildStdin>,
    replies: BufReader<ChildStdout>,
    /// Since the last query: the bytes that have crossed the pipes after its text, and the events among them.
    bytes: usize,
    events: u64,
}

impl Peer {
    /// Returns when the peer is ready.
    pub fn start(program: &Path, arguments: &[&OsStr]) -> Result<Self> {
        let process =
            Command::new(program).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.with_context(|| format!("cannot run {}", program.display()))?;
        let (requests, replies) = process.stdin.take().zip(process.stdout.take()).expect("both are piped");
        let (requests, replies) = (BufWriter::new(requests), BufReader::new(replies));
        let mut peer = Self { process, requests, replies, bytes: 0, events: 0 };
        peer.reply()?;
        Ok(peer)
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Has Oxigraph answer a query, or rsp-rs register one.
    pub fn query(&mut self, text: &str) -> Result<Vec<Row>> {
        writeln!(self.requests, "{}", json_text(&text))?;
        (self.bytes, self.events) = (0, 0);
        self.reply()
    }

    fn reply(&mut self) -> Result<Vec<Row>> {
        let mut line = String::new();
        let is_alive = self.requests.flush().is_ok() && self.replies.read_line(&mut line)? > 0;
        ensure!(is_alive, "a peer has ended ({})", self.process.wait()?);
        self.bytes += line.len();
        serde_json::from_str(&line).context("a peer has replied with something other than rows")
    }
}

impl Engine for Peer {
    fn closing_ms(&self, end_ms: i64) -> i64 {
        end_ms + 1
    }

    fn publish(&mut self, lines: &[u8]) -> Result<()> {
        self.bytes += lines.len();
        self.events += lines.iter().filter(|byte| **byte == b'\n').count() as u64;
        self.requests.write_all(lines)?;
        Ok(self.requests.flush()?)
    }

    fn rows_at(&mut self, _end_ms: i64) -> Result<Vec<Row>> {
        writeln!(self.requests)?;
        self.reply()
    }

    /// Requests are served in order, so one more reply vouches for all events.
    fn finish(&mut self) -> Result<u64> {
        self.rows_at(i64::MAX).map(|_| self.events)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
