//! Processes that end with their test.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use redis::{Connection, FromRedisValue};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Generous, because it only has to stop a test that hangs.
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The first of four free ports. They lie below the range that outgoing connections take theirs from,
/// so they stay free until the test binds them.
pub fn free_ports() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    eventually("free ports", || {
        let first = 20_000 + (std::process::id() % 25) as u16 * 400 + TAKEN.fetch_add(4, Relaxed) % 400;
        (first..first + 4).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()).then_some(first)
    })
}

/// A program that runs in a folder of its own, which also holds its output.
pub struct Process {
    child: Child,
    folder: TempDir,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let file = |name| fs::File::create(folder.path().join(name)).unwrap();
        command.current_dir(&folder).stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        Self { child: command.spawn().unwrap(), folder }
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap()).into_owned()
    }

    pub fn await_output(&self, name: &str, text: &str) {
        eventually(text, || self.read(name).contains(text).then_some(()));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn pause(&self, duration: Duration) {
        self.signal(Signal::STOP);
        thread::sleep(duration);
        self.signal(Signal::CONT);
    }

    /// Waits for the end, which must have this exit status.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> Self {
        let status = eventually("the process to end", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}", self.output());
        self
    }

    pub fn output(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.output().contains(text), "`{text}` is not in:\n{}", self.output());
        self
    }

    /// Standard output, which must be nothing but JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.read("stdout")).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `bifrons-bench` with these space-separated arguments, and none of the caller's settings.
pub fn bench_command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bifrons-bench"));
    command.env_clear().args(arguments.split_whitespace());
    command
}

/// The same with what it takes to find Python and the peers.
pub fn bench_with_peers(arguments: &str) -> Command {
    let mut command = bench_command(arguments);
    command.envs(std::env::vars_os());
    command
}

pub fn bench(arguments: &str) -> Process {
    Process::start(&mut bench_command(arguments))
}

pub fn write(folder: &TempDir, name: &str, content: &str) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    path
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

pub struct Redis {
    pub process: Process,
    pub port: u16,
}

impl Redis {
    pub fn start() -> Self {
        Self::with_options(free_ports(), "")
    }

    pub fn with_options(port: u16, options: &str) -> Self {
        let mut command = Command::new("redis-server");
        command
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .args(options.split_whitespace());
        let process = Process::start(&mut command);
        process.await_output("stdout", "Ready to accept connections");
        Self { process, port }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}/13", self.port)
    }

    pub fn connect(&self) -> Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect()).unwrap()
    }

    pub fn length(&self) -> u64 {
        self.query(&["LLEN", "queue:default"])
    }

    /// How often the server has run `command`, named in lower case.
    pub fn calls(&self, command: &str) -> u64 {
        let statistics: String = self.query(&["INFO", "commandstats"]);
        let calls = statistics
            .split_once(&format!("cmdstat_{command}:calls="))
            .and_then(|(_, rest)| rest.split_once(','));
        calls.map_or(0, |(calls, _)| calls.parse().unwrap())
    }

    pub fn await_calls(&self, command: &str, count: u64) {
        eventually(command, || (self.calls(command) >= count).then_some(()));
    }

    /// Starts trials on this server, with the JSON on standard output.
    pub fn trial(&self, arguments: &str) -> Process {
        bench(&format!("sidekiq --url {} --output - {arguments}", self.url()))
    }

    pub fn prefill(&self, arguments: &str) -> Process {
        bench(&format!("sidekiq prefill --url {} {arguments}", self.url()))
    }

    /// The commands that `MONITOR` shows during `action`, each as its words joined by spaces.
    pub fn monitor(&self, action: impl FnOnce()) -> Vec<String> {
        let mut monitor = self.connect();
        redis::cmd("MONITOR").exec(&mut monitor).unwrap();
        action();
        self.query::<String>(&["ECHO", "end"]);
        let next = || {
            let line: String = redis::from_redis_value(monitor.recv_response().unwrap()).unwrap();
            let words =
                serde_json::Deserializer::from_str(line.split_once("] ").unwrap().1).into_iter::<String>();
            words.map(Result::unwrap).collect::<Vec<_>>().join(" ")
        };
        std::iter::repeat_with(next).take_while(|command| command != "ECHO end").collect()
    }

    /// Runs one of Ruby's programs against this server.
    pub fn ruby(&self, program: &str, arguments: &[&str]) -> Process {
        let worker = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/bench/load_worker.rb");
        Process::start(
            Command::new(program)
                .env("REDIS_URL", self.url())
                .env_remove("REDIS_PROVIDER")
                .arg("-r")
                .arg(worker)
                .args(arguments),
        )
    }
}
