//! The main job, sent out of order over HTTP, gives a WebSocket client the rows of a backtest.
//!
//! This takes the first nine days of the readings. `BIFRONS_AARHUS_DAYS=99` takes them all.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use itertools::Itertools;
use libtest_mimic::Trial;
use serde_json::Value;

use crate::server::{Server, command};
use crate::{project, stdout, suite, trial_needing};

const HOUR_MS: i64 = 3_600_000;
const EVENTS_EACH: usize = 5000;

pub fn trials() -> Vec<Trial> {
    vec![trial_needing("serve_aarhus::out_of_order", suite("../aarhus/make.py"), out_of_order)]
}

fn out_of_order(make: PathBuf) -> Result<()> {
    let server = Server::start(&[]);
    stdout(Command::new("python3").arg(make).arg(server.path("")))?;
    let days: i64 = std::env::var("BIFRONS_AARHUS_DAYS").map_or(Ok(9), |days| days.parse())?;
    let lines = BufReader::new(File::open(server.path("traffic.nq"))?).lines().map(Result::unwrap);
    let mut events = lines.map(|line| (line[..13].parse::<i64>().unwrap(), line)).peekable();
    let end_ms = events.peek().unwrap().0 + days * 24 * HOUR_MS;
    let mut events = events.take_while(|(time_ms, _)| *time_ms < end_ms).collect_vec();
    fs::write(server.path("sent.nq"), events.iter().map(|(_, line)| line).join("\n"))?;

    // Each event is up to six hours late, and one in 2,000 up to eight days, so both windows get late events.
    let mut random = fastrand::Rng::with_seed(1);
    for (arrival_ms, _) in &mut events {
        let hours = if random.u32(..2000) == 0 { 8 * 24 } else { 6 };
        *arrival_ms += random.i64(0..hours * HOUR_MS);
    }
    events.sort();
    let query = fs::read_to_string(project().join("examples/slowdown.rq"))?;
    server.run_query("q", &query);
    let mut socket = server.socket("/api/queries/q/results?revisions=1&terms=json");
    for request in events.chunks(EVENTS_EACH) {
        server.append("traffic", request.iter().map(|(_, line)| line).join("\n")).ok();
    }
    server.flush("traffic");

    let (status, mut latest) = (server.get("/api/queries/q").ok(), BTreeMap::new());
    assert!(status["revisions"].as_u64() > Some(0) && status["unrevised_events"] == 0, "{status}");
    for seq in 1..=status["last_seq"].as_u64().unwrap() {
        let mut frame = socket.frame();
        assert_eq!(frame["seq"], seq);
        latest.insert(frame["window_end"].to_string(), frame["bindings"].take());
    }
    let key = |end: &str, row: &Value| {
        format!("{end} {}", ["road", "now", "usual", "readings"].map(|name| &row[name]).iter().join(" "))
    };
    let live = latest.iter().flat_map(|(end, rows)| rows.as_array().unwrap().iter().map(|row| key(end, row)));
    let backtest = stdout(command(&server.path("")).args([
        "run",
        "-e",
        &query,
        "--input",
        "traffic=sent.nq",
        "-f",
        "jsonl",
    ]))?;
    let backtest = backtest.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let backtest = backtest.map(|row| key(&row["window_end"].to_string(), &row)).sorted().collect_vec();
    assert!(backtest.len() > 100);
    itertools::assert_equal(live.sorted(), backtest.iter().cloned());
    eprintln!("{} events, {} rows, {} revisions", events.len(), backtest.len(), status["revisions"]);
    Ok(())
}
