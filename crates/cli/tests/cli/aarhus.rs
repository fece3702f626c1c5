//! The main job on two months of real traffic readings. DuckDB computed the expected figures.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::server::{Server, command};
use crate::{BIFRONS, project, stdout, suite, trial_needing};

const IRI: &str = "https://example.org/road/186979";

pub fn trials() -> Vec<Trial> {
    vec![
        trial_needing("aarhus::main_job", suite("../aarhus/make.py"), main_job),
        trial_needing("aarhus::in_sql", suite("../aarhus/make.py"), in_sql),
    ]
}

fn main_job(make: PathBuf) -> Result<()> {
    let folder = tempfile::tempdir()?;
    stdout(Command::new("python3").arg(make).arg(folder.path()))?;
    let bifrons = |arguments: &[&str]| stdout(Command::new(BIFRONS).args(arguments).current_dir(&folder));
    let rows = |query: &str, source: [&str; 2]| -> Result<Vec<Value>> {
        let lines = bifrons(&["run", "-e", query, source[0], source[1], "--format", "jsonl"])?;
        Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    };
    let example = |name: &str| fs::read_to_string(project().join("examples").join(name));

    bifrons(&["load", "traffic", "traffic.nq", "--data", "store"])?;
    ensure!(bytes(&folder.path().join("store"))? <= 2 * 2_208_594, "the store takes over two bytes an event");
    check(&rows(&example("slowdown.rq")?, ["--data", "store"])?, IRI);
    check(&rows(&example("slowdown-sosa.rq")?, ["--input", "traffic=traffic-sosa.nq"])?, IRI);

    let distinct = rows(&example("slowdown.rq")?.replace("PT5M]", "PT5M DISTINCT]"), ["--data", "store"])?;
    assert_eq!((distinct.len(), sum(&distinct, "readings")), (62_058, 100_739.0));
    Ok(())
}

/// From each table format, as a backtest and live over HTTP.
fn in_sql(make: PathBuf) -> Result<()> {
    const LINES_EACH: usize = 20_000;
    let (folder, query) = (tempfile::tempdir()?, project().join("examples/slowdown.sql"));
    stdout(Command::new("python3").arg(make).arg(folder.path()))?;
    for (file, media_type, header_lines, road) in [
        ("traffic.csv", "text/csv", 1, json!(186_979)),
        ("traffic.jsonl", "application/x-ndjson", 0, json!("186979")),
    ] {
        let input = format!("traffic={file}");
        let lines =
            stdout(command(folder.path()).args(["run", "--input", &input, "-f", "jsonl"]).arg(&query))?;
        check(&lines.lines().map(serde_json::from_str).collect::<Result<Vec<_>, _>>()?, road.clone());

        let (server, text) = (Server::start(&[]), fs::read_to_string(folder.path().join(file))?);
        server.run_sql("q", &fs::read_to_string(&query)?);
        let lines: Vec<_> = text.lines().collect();
        let (header, events) = lines.split_at(header_lines);
        for request in events.chunks(LINES_EACH) {
            server.send_rows("traffic", media_type, [header, request].concat().join("\n")).ok();
        }
        server.flush("traffic");
        let results = server.results("q").into_iter();
        let latest: BTreeMap<_, _> =
            results.map(|mut it| (it["window_end"].to_string(), it["rows"].take())).collect();
        check(&latest.values().flat_map(|rows| rows.as_array().unwrap().clone()).collect::<Vec<_>>(), road);
    }
    Ok(())
}

fn check(rows: &[Value], first_road: impl Into<Value>) {
    let instants: Vec<_> = rows.iter().map(|row| row["window_end"].as_str()).collect();
    assert!(instants.is_sorted());
    assert_eq!((rows.len(), instants.iter().collect::<BTreeSet<_>>().len()), (65_557, 14_829));
    assert_eq!(
        ["readings", "now", "usual"].map(|name| sum(rows, name)),
        [363_961.0, 1_359_500.861_9, 3_079_372.336_2]
    );
    assert_eq!(
        json!([rows[0]["window_end"], rows[0]["road"]]),
        json!(["2014-08-08T07:25:00Z", first_road.into()])
    );
    assert_eq!(["usual", "readings"].map(|name| sum(&rows[..1], name)), [58.0, 6.0]);
}

/// To four places.
fn sum(rows: &[Value], name: &str) -> f64 {
    (rows.iter().filter_map(|row| row[name].as_f64()).sum::<f64>() * 1e4).round() / 1e4
}

fn bytes(path: &Path) -> Result<u64> {
    if path.is_dir() {
        path.read_dir()?.map(|entry| bytes(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}
