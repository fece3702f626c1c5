//! `kill -9` under load loses no acknowledged event, and neither loses nor repeats a result.
//!
//! One client appends, one loads small files and then sends enough ballast to bring on a checkpoint, which
//! compacts those files, and one reads a WebSocket. Every other kill is aimed at that checkpoint, and the rest fall
//! anywhere. `BIFRONS_KILLS` sets their number, and `BIFRONS_SEED` the moments.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use reqwest::Method;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::serve_janus::patient_server;
use crate::server::{PATIENCE, Server};

crate::server::tests! { nothing_is_lost_or_repeated, an_open_window_and_its_terms_survive }

/// Request `n` holds this many events in second `n`, each with the value `n`.
const EVENTS_EACH: u64 = 200;
const QUERY: &str = "SELECT (COUNT(?v) AS ?n) (SUM(?v) AS ?sum)
    FROM NAMED WINDOW <w> ON STREAM <in> [RANGE 3000 STEP 1000] { WINDOW <w> { ?s ?p ?v } }";

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// Whether the server lived to acknowledge it.
fn send(server: &Server, path: &str, key: Option<u64>, body: String) -> bool {
    let request = server.request(Method::POST, &format!("/api/streams/{path}?format=events")).body(body);
    let reply = key.into_iter().fold(request, |request, key| request.header("idempotency-key", key)).send();
    reply.inspect(|reply| assert_eq!(reply.status(), 200)).is_ok()
}

/// Sends request number `acknowledged`, which a kill may have left stored or not.
fn send_next(server: &Server, path: &str, acknowledged: &mut u64) -> bool {
    let n = *acknowledged;
    let lines =
        (0..EVENTS_EACH).map(|event| format!("{} <urn:s:{n}:{event}> <urn:p> \"{n}\"\n", n * 1000 + event));
    let is_done = send(server, path, Some(n), lines.collect());
    *acknowledged += u64::from(is_done);
    is_done
}

fn segments(server: &Server) -> BTreeSet<OsString> {
    server.path("store/segments").read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect()
}

/// A segment's footer names its stream.
fn segments_of_history(server: &Server) -> BTreeSet<OsString> {
    let read = |name: &OsString| std::fs::read(server.path("store/segments").join(name)).unwrap();
    segments(server)
        .into_iter()
        .filter(|name| memchr::memmem::rfind(&read(name), b"history").is_some())
        .collect()
}

#[derive(Default)]
struct Clients {
    appended: u64,
    loaded: u64,
    frames: Vec<Value>,
}

impl Clients {
    fn run_until_killed(&mut self, server: &Server, is_aimed: bool, delay: Duration) {
        let Self { appended, loaded, frames } = self;
        let mut socket = server.socket(&format!("/api/queries/q/results?revisions=1&after={}", frames.len()));
        let has_loaded = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| frames.extend(std::iter::from_fn(|| socket.read().ok())));
            scope.spawn(|| while send_next(server, "in", appended) {});
            scope.spawn(|| {
                let mut is_alive = (0..4).all(|_| send_next(server, "history/load", loaded));
                has_loaded.store(true, Ordering::Release);
                while is_alive {
                    is_alive = send(
                        server,
                        "ballast",
                        None,
                        format!("1 <urn:s> <urn:p> \"{}\"", "x".repeat(1 << 20)),
                    );
                }
            });
            let (start, mut before) = (Instant::now(), None);
            while is_aimed && start.elapsed() < PATIENCE {
                thread::sleep(Duration::from_micros(500));
                if has_loaded.load(Ordering::Acquire) {
                    let now = segments(server);
                    if !now.is_subset(before.get_or_insert_with(|| now.clone())) {
                        break;
                    }
                }
            }
            thread::sleep(delay);
            kill_process(server.process.id(), Signal::KILL).unwrap();
        });
    }
}

fn nothing_is_lost_or_repeated() {
    let (kills, seed) = (variable("BIFRONS_KILLS").unwrap_or(4), variable("BIFRONS_SEED").unwrap_or(1));
    let (mut server, mut random) = (patient_server(&[]), fastrand::Rng::with_seed(seed));
    let (mut clients, mut interrupted) = (Clients::default(), 0);
    server.run_query("q", QUERY);
    server.append("history", "").ok();
    for kill in 0..kills {
        let is_aimed = kill % 2 == 0;
        let delay = Duration::from_micros(random.u64(..if is_aimed { 15_000 } else { 400_000 }));
        clients.run_until_killed(&server, is_aimed, delay);
        server.kill();
        // The loads were over, so a file of their stream that a restart removes is one that compaction wrote or replaced.
        let left = if is_aimed { segments_of_history(&server) } else { BTreeSet::new() };
        server.restart();
        interrupted += u64::from(!left.is_subset(&segments(&server)));
        for (stream, acknowledged) in [("in", clients.appended), ("history", clients.loaded)] {
            let events = server.get(&format!("/api/streams/{stream}")).ok()["events"].as_u64().unwrap();
            let possible = [acknowledged, acknowledged + 1].map(|requests| requests * EVENTS_EACH);
            assert!(
                possible.contains(&events),
                "{stream} has {events} events after kill {kill}, not {possible:?}"
            );
        }
        server.delete("/api/streams/ballast");
    }
    let Clients { mut appended, mut loaded, mut frames } = clients;
    assert!(send_next(&server, "in", &mut appended) && send_next(&server, "history/load", &mut loaded));
    server.flush("in");

    let expected = |requests: u64| {
        (1..requests + 3).map(move |end| {
            let seconds = end.saturating_sub(3)..end.min(requests);
            json!([seconds.clone().count() as u64 * EVENTS_EACH, seconds.sum::<u64>() * EVENTS_EACH])
        })
    };
    for (stream, requests) in [("<in>", appended), ("<history>", loaded)] {
        let backtest = server.query(&QUERY.replace("<in>", stream));
        assert!(backtest.iter().map(|row| json!([row["n"], row["sum"]])).eq(expected(requests)), "{stream}");
    }
    let results = server.results("q");
    let mut socket = server.socket(&format!("/api/queries/q/results?revisions=1&after={}", frames.len()));
    frames.resize_with(results.len().max(frames.len()), || socket.frame());
    assert_eq!([results.len(), frames.len()], [expected(appended).count(); 2]);
    for (seq, row, result, frame) in itertools::izip!(1_u64.., expected(appended), results, frames) {
        assert_eq!(
            json!([result["seq"], result["revision"], result["rows"]]),
            json!([seq, 0, [{"n": row[0], "sum": row[1]}]])
        );
        let bindings = json!([{"n": row[0].to_string(), "sum": row[1].to_string()}]);
        assert_eq!(
            json!([frame["seq"], frame["timestamp"], frame["bindings"]]),
            json!([seq, seq * 1000, bindings])
        );
    }
    eprintln!(
        "{kills} kills, {interrupted} certainly within a compaction; {appended} appends and {loaded} loads"
    );
}

fn an_open_window_and_its_terms_survive() {
    let mut server = patient_server(&[]);
    server.run_query(
        "q",
        "SELECT (COUNT(?v) AS ?n) (MIN(?v) AS ?least) (MAX(?v) AS ?most) (MIN(?s) AS ?first) (MAX(?s) AS ?last)
        FROM NAMED WINDOW <w> ON STREAM <in> [RANGE PT1M STEP PT1M] { WINDOW <w> { ?s <urn:p> ?v } }",
    );
    server.append("in", "1000 <urn:a> <urn:p> \"4\"").ok();
    server.append("in", "1000 <urn:z> <urn:p> \"6\"").ok();
    server.restart();
    let mut socket = server.socket("/api/queries/q/results?terms=json");
    server.append("in", "3000 <urn:m> <urn:p> \"11\"\n60000 <urn:m> <urn:p> \"0\"").ok();
    let row = json!({"n": 3, "least": 4, "most": 11, "first": "urn:a", "last": "urn:z"});
    assert_eq!(socket.frame()["bindings"], json!([row]));
}
