//! The main job on two months of real traffic readings. DuckDB computed the expected figures.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::{BIFRONS, project, stdout, suite, trial_needing};

pub fn trials() -> Vec<Trial> {
    vec![trial_needing("aarhus::main_job", suite("../aarhus/make.py"), main_job)]
}

fn main_job(make: PathBuf) -> Result<()> {
    let folder = tempfile::tempdir()?;
    stdout(Command::new("python3").arg(make).arg(folder.path()))?;
    let bifrons = |arguments: &[&str]| stdout(Command::new(BIFRONS).args(arguments).current_dir(&folder));
    let rows = |query: &str, source: [&str; 2]| -> Result<Vec<Value>> {
        let lines = bifrons(&["run", "-e", query, source[0], source[1], "--format", "jsonl"])?;
        Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    };
    let example = |name: &str| std::fs::read_to_string(project().join("examples").join(name));

    bifrons(&["load", "traffic", "traffic.nq", "--data", "store"])?;
    ensure!(bytes(&folder.path().join("store"))? <= 2 * 2_208_594, "the store takes over two bytes an event");
    check(&rows(&example("slowdown.rq")?, ["--data", "store"])?);
    check(&rows(&example("slowdown-sosa.rq")?, ["--input", "traffic=traffic-sosa.nq"])?);

    let distinct = rows(&example("slowdown.rq")?.replace("PT5M]", "PT5M DISTINCT]"), ["--data", "store"])?;
    assert_eq!((distinct.len(), sum(&distinct, "readings")), (62_058, 100_739.0));
    Ok(())
}

fn check(rows: &[Value]) {
    let instants: Vec<_> = rows.iter().map(|row| row["window_end"].as_str()).collect();
    assert!(instants.is_sorted());
    assert_eq!((rows.len(), instants.iter().collect::<BTreeSet<_>>().len()), (65_557, 14_829));
    assert_eq!(
        ["readings", "now", "usual"].map(|name| sum(rows, name)),
        [363_961.0, 1_359_500.861_9, 3_079_372.336_2]
    );
    let first = ["window_end", "road", "usual", "readings"].map(|name| rows[0][name].clone());
    assert_eq!(json!(first), json!(["2014-08-08T07:25:00Z", "https://example.org/road/186979", 58, 6]));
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
