//! Runs Mosquitto on a free loopback port, with its own clients as the publishers and subscribers.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use libtest_mimic::Trial;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::server::{Process, Server, eventually};
use crate::trial_needing;

/// The programs that these tests need, from Debian's `mosquitto`, `mosquitto-clients` and `openssl`.
const PROGRAMS: [&str; 5] = ["mosquitto", "mosquitto_passwd", "mosquitto_pub", "mosquitto_sub", "openssl"];
pub const VERSIONS: [&str; 2] = ["5", "3.1.1"];

/// Debian keeps the broker outside a user's `PATH`.
pub fn program(name: &str) -> anyhow::Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates =
        std::env::split_paths(&path).chain(["/usr/sbin".into()]).map(|folder| folder.join(name));
    candidates.find(|path| path.is_file()).with_context(|| format!("install {name}"))
}

/// A test that needs Mosquitto.
pub fn with_mosquitto(name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    trial_needing(name, PROGRAMS.into_iter().try_for_each(|name| program(name).map(drop)), |()| {
        test();
        Ok(())
    })
}

/// The same, once for each version of the protocol.
pub fn in_both_versions(name: &str, test: fn(&str)) -> [Trial; 2] {
    VERSIONS.map(|version| with_mosquitto(&format!("{name}::{version}"), move || test(version)))
}

pub struct Mosquitto {
    pub port: u16,
    process: Option<Process>,
    folder: TempDir,
}

impl Mosquitto {
    pub fn start() -> Self {
        Self::start_in(TempDir::new().unwrap(), "allow_anonymous true")
    }

    /// Starts in a folder that holds the files which `settings` names.
    pub fn start_in(folder: TempDir, settings: &str) -> Self {
        let mut broker = Self { port: 0, process: None, folder };
        eventually("Mosquitto to get a port", || {
            // Below the range from which connections take their ports, so that it is still free after a restart.
            broker.port = TcpListener::bind(("127.0.0.1", fastrand::u16(12_000..32_000)))
                .ok()?
                .local_addr()
                .ok()?
                .port();
            let common = "user root\npersistence true\nmax_queued_messages 1000000\nlog_type all";
            let configuration = format!("{common}\nlistener {} 127.0.0.1\n{settings}\n", broker.port);
            fs::write(broker.path("mosquitto.conf"), configuration).unwrap();
            broker.launch().then_some(())
        });
        broker
    }

    fn launch(&mut self) -> bool {
        let log = File::create(self.path("mosquitto.log")).unwrap();
        let mut command = Command::new(program("mosquitto").unwrap());
        command.args(["-c", "mosquitto.conf"]).current_dir(&self.folder).stderr(log);
        let mut process = Process(command.spawn().unwrap());
        let is_up = eventually("Mosquitto to listen", || {
            let has_ended = process.0.try_wait().unwrap().is_some();
            (has_ended || self.log().contains(" running")).then_some(!has_ended)
        });
        self.process = Some(process);
        is_up && TcpStream::connect(("127.0.0.1", self.port)).is_ok()
    }

    /// Shuts it down, which saves its sessions and retained messages.
    pub fn stop(&mut self) {
        self.process.take().unwrap().end(Signal::TERM);
    }

    pub fn resume(&mut self) {
        assert!(self.launch(), "{}", self.log());
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.process.as_ref().unwrap().id(), signal).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Every packet since its latest start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("mosquitto.log")).unwrap()
    }

    pub fn url(&self) -> String {
        format!("mqtt://127.0.0.1:{}", self.port)
    }

    /// Starts Bifrons with this as its default broker. `settings` goes on in that table of `bifrons.toml`.
    pub fn serve(&self, version: &str, settings: &str) -> Server {
        serve(&format!("[mqtt.default]\nurl = '{}'\nversion = '{version}'\n{settings}", self.url()))
    }

    /// One of Mosquitto's clients, at QoS 1 and without the user's own settings.
    pub fn client(&self, name: &str, topic: &str) -> Command {
        let mut command = Command::new(name);
        command.current_dir(&self.folder).env("XDG_CONFIG_HOME", self.folder.path());
        command.args(["-h", "127.0.0.1", "-p", &self.port.to_string(), "-q", "1", "-t", topic]);
        command
    }

    #[track_caller]
    pub fn publish_with(&self, topic: &str, flags: &[&str], input: &[u8]) {
        let mut publisher =
            self.client("mosquitto_pub", topic).args(flags).stdin(Stdio::piped()).spawn().unwrap();
        publisher.stdin.take().unwrap().write_all(input).unwrap();
        assert!(publisher.wait().unwrap().success());
    }

    /// Publishes one message.
    #[track_caller]
    pub fn publish(&self, topic: &str, message: &str) {
        self.publish_with(topic, &["-s"], message.as_bytes());
    }

    /// Publishes each line as a message.
    #[track_caller]
    pub fn publish_lines(&self, topic: &str, lines: &str) {
        self.publish_with(topic, &["-l"], lines.as_bytes());
    }

    /// Opens a persistent session, in which messages gather until [`Self::collect`].
    pub fn subscribe(&self, topic: &str) {
        assert!(
            self.client("mosquitto_sub", topic).args(["-c", "-i", topic, "-E"]).status().unwrap().success()
        );
    }

    /// The first `count` messages of that session.
    #[track_caller]
    pub fn collect(&self, topic: &str, count: usize) -> Vec<String> {
        let flags = ["-c", "-i", topic, "-W", "120", "-C", &count.to_string()];
        let output = self.client("mosquitto_sub", topic).args(flags).output().unwrap();
        let messages: Vec<_> = String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect();
        assert_eq!(messages.len(), count, "{messages:?}");
        messages
    }
}

pub fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        fs::create_dir_all(folder.path().join(Path::new(name).parent().unwrap())).unwrap();
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

/// Starts Bifrons with this `bifrons.toml`.
pub fn serve(configuration: &str) -> Server {
    Server::start_in(folder_with(&[("bifrons.toml", configuration)]), &[])
}

/// Event lines that have their number as their time and as their value.
pub fn numbered(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("{number} <urn:s> <urn:p> \"{number}\" .\n")).collect()
}

/// Sums the values of a stream for each 10 seconds.
pub fn sum_query(iri: &str) -> String {
    format!(
        "SELECT (SUM(?v) AS ?sum) FROM NAMED WINDOW <urn:w> ON STREAM <{iri}> [RANGE 10000 STEP 10000]
         WHERE {{ WINDOW <urn:w> {{ ?s <urn:p> ?v }} }}"
    )
}

impl Server {
    /// The `sources` or `sinks` of `/ops/status`.
    pub fn connectors(&self, kind: &str) -> Vec<Value> {
        self.get("/ops/status").ok()[kind].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn await_subscriptions(&self) {
        let is_ready = |sources: Vec<Value>| {
            !sources.is_empty() && sources.iter().all(|source| source["is_subscribed"] == true)
        };
        eventually("the subscriptions", || is_ready(self.connectors("sources")).then_some(()));
    }

    /// Waits until the first source or sink reports an error that holds `words`.
    #[track_caller]
    pub fn await_error(&self, kind: &str, words: &str) {
        eventually(words, || self.connectors(kind)[0]["error"].as_str()?.contains(words).then_some(()));
    }

    pub fn events_in(&self, stream: &str) -> u64 {
        let streams = self.get("/api/streams").ok();
        let found = streams["streams"].as_array().unwrap().iter().find(|found| found["name"] == stream);
        found.map_or(0, |found| found["events"].as_u64().unwrap())
    }

    /// Waits until a stream has `count` events, and checks that it has no more.
    #[track_caller]
    pub fn await_events(&self, stream: &str, count: u64) {
        assert_eq!(
            eventually("the events", || Some(self.events_in(stream)).filter(|&found| found >= count)),
            count
        );
    }

    /// Evaluates a query over all that a stream holds.
    #[track_caller]
    pub fn select(&self, stream: &str, columns: &str, pattern: &str, modifiers: &str) -> Vec<Value> {
        let mut rows = self.query(&format!(
            "PREFIX fn: <https://janus.rs/fn#> PREFIX sosa: <http://www.w3.org/ns/sosa/>
             SELECT {columns} FROM NAMED WINDOW <urn:w> ON LOG <{stream}> [START 0 END 9999999999999]
             WHERE {{ WINDOW <urn:w> {{ {pattern} }} }} {modifiers}"
        ));
        rows.iter_mut().for_each(|row| drop(row.as_object_mut().unwrap().remove("window_end")));
        rows
    }
}
