//! The main job on two months of real traffic readings, from the command line.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use libtest_mimic::Trial;
use serde_json::Value;

use crate::rig::{Process, Rig};
use crate::{bifrons, project, stdout, suite, trial_needing};

pub fn trials() -> Vec<Trial> {
    let needed = || Ok((bifrons()?, suite("../aarhus/make.py")?));
    vec![
        trial_needing("aarhus::in_janus_ql", needed(), |needed| {
            main_job(needed, "slowdown.rq", "traffic.nq")
        }),
        trial_needing("aarhus::in_sql", needed(), |needed| main_job(needed, "slowdown.sql", "traffic.csv")),
    ]
}

fn main_job((bifrons, make): (PathBuf, PathBuf), query: &str, events: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    stdout(Command::new("python3").arg(make).arg(folder.path()))?;
    stdout(Command::new(&bifrons).args(["load", "traffic", events, "--data=store"]).current_dir(&folder))?;
    let run = |rig: Option<&Rig>| {
        let mut command = Command::new(&bifrons);
        command
            .arg("run")
            .arg(project().join("examples").join(query))
            .args(["--data=store", "--format=jsonl"]);
        command.args(rig.map(|rig| format!("--cluster={}", rig.address))).current_dir(&folder);
        command
    };
    let expected = rows(&stdout(&mut run(None))?)?;
    assert_eq!(expected.len(), 65_557);

    let rig = Rig::start()?;
    let executors = [rig.executor()?, rig.executor()?];
    ensure!(rows(&stdout(&mut run(Some(&rig)))?)? == expected, "two executors give other rows");
    executors.iter().try_for_each(|executor| executor.says("Finished task").map(drop))?;
    drop(executors);

    let rig = Rig::start()?;
    ensure!(
        rows(&rig.with_a_kill(2, || stdout(&mut run(Some(&rig))))?)? == expected,
        "a kill gives other rows"
    );

    // The job has succeeded once there is a row. The rest wait for the pipe, on the executor that is then killed.
    let rig = Rig::start()?;
    let victim = rig.executor()?;
    let mut client = Process::start(run(Some(&rig)).stdout(Stdio::piped()))?;
    let mut output = BufReader::new(client.child.stdout.take().context("a pipe")?);
    output.fill_buf()?;
    drop(victim);
    let _survivor = rig.executor()?;
    ensure!(rows(&std::io::read_to_string(output)?)? == expected, "a late kill gives other rows");
    Ok(())
}

/// The rows with their numbers rounded, sorted within their instants, which must be in order.
fn rows(lines: &str) -> Result<Vec<String>> {
    let rows: Vec<Value> = lines.lines().map(serde_json::from_str).try_collect()?;
    ensure!(rows.is_sorted_by_key(|row| row["window_end"].as_str()), "the instants are out of order");
    let cell =
        |value: &Value| value.as_f64().map_or_else(|| value.to_string(), |number| format!("{number:.8}"));
    let row = |row: &Value| {
        ["window_end", "road", "now", "usual", "readings"].map(|name| cell(&row[name])).join(" ")
    };
    Ok(rows.iter().map(row).sorted().collect())
}
