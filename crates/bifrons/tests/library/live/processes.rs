//! `kill -9` and a full disk, in child processes: this program, started again with a role.

use std::collections::BTreeMap;
use std::env;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bifrons::live::{Append, Start};
use itertools::Itertools;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::rig::*;

const ROLE: &str = "BIFRONS_TEST_ROLE";
const KILLS: u64 = 8;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    super::trials![
        acknowledged_events_and_their_terms_outlive_a_kill,
        kills_neither_lose_nor_repeat_nor_change_a_result,
        a_full_disk_takes_back_events_with_their_results,
    ]
}

/// Plays the role that [`spawn`] asked for, if this process is such a child.
pub fn run_as_child() -> Result<bool> {
    let (Ok(role), Some(folder)) = (env::var(ROLE), env::args_os().nth(1)) else { return Ok(false) };
    let rig = Rig::open(Path::new(&folder))?;
    match &*role {
        "two" => send_two(&rig)?,
        "busy" => work_until_killed(&rig)?,
        "full" => fill_the_disk(&rig)?,
        _ => bail!("there is no role {role}"),
    }
    Ok(true)
}

fn spawn(role: &str, folder: &Path) -> Result<(Child, impl Iterator<Item = String> + use<>)> {
    // With the signal ignored, a write beyond the limit on file size fails as it does on a full disk.
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$0" "$1""#]).arg(env::current_exe()?).arg(folder);
    let mut child = command.env(ROLE, role).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(child.stdout.take().context("a pipe")?).lines().map_while(Result::ok);
    Ok((child, lines))
}

fn kill(mut child: Child) -> Result<()> {
    child.kill()?;
    Ok(child.wait().map(drop)?)
}

const MINUTE: &str = "FROM NAMED WINDOW :w ON STREAM :in [RANGE PT1M STEP PT1M]";

fn send_two(rig: &Rig) -> Result<()> {
    let extremes = format!(
        "SELECT (COUNT(?v) AS ?n) (MIN(?v) AS ?min) (MAX(?v) AS ?max) {MINUTE} {{ WINDOW :w {{ ?s :v ?v }} }}"
    );
    rig.run("extremes", &extremes, Start::default())?;
    rig.run("terms", &format!("SELECT * {MINUTE} {{ WINDOW :w {{ ?s :name ?name }} }}"), Start::default())?;
    for event in ["1000 :a :v 4", "2000 :a :v 6", "5 :b :name \"één\"@nl", "5 :c :name \"two\""] {
        block_on(rig.live.append(Append::new("in", vec![batch([event])])))?;
    }
    println!("acknowledged");
    std::io::stdin().lines().next();
    Ok(())
}

fn acknowledged_events_and_their_terms_outlive_a_kill() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (child, mut lines) = spawn("two", folder.path())?;
    lines.next().context("the child has failed")?;
    kill(child)?;
    let rig = Rig::open(folder.path())?;
    rig.send("in", batch(["3000 :a :v 11", "60000 :a :v 0"]))?;
    rig.expect("extremes", &["60000#0 3 4 11"]);
    rig.expect("terms", &["60000#0 :b \"één\"@nl, :c \"two\""]);
    Ok(())
}

/// The second query's rows could not be computed again, so they must be on disk before anyone sees them.
const QUERIES: [(&str, &str); 2] = [("sum", "(SUM(?v) AS ?sum)"), ("random", "(COUNT(?v) + RAND() AS ?sum)")];
const EVENTS_PER_APPEND: u64 = 20;

/// The events of one append, of which some are late.
fn numbered(number: u64) -> Append {
    let mut random = fastrand::Rng::with_seed(number);
    let event = |_| {
        let late_ms = if random.u8(..40) == 0 { random.u64(..500) } else { 0 };
        format!("{} :s{} :v {}", 1_000 + number * 30 - late_ms, random.u8(..3), random.u8(..))
    };
    Append::new("in", vec![batch((0..EVENTS_PER_APPEND).map(event))])
}

fn start_queries(rig: &Rig) -> Result<()> {
    QUERIES.iter().try_for_each(|(id, value)| {
        let window = "FROM NAMED WINDOW :w ON STREAM :in [RANGE 100 STEP 50]";
        rig.run(
            id,
            &format!("SELECT ?s {value} {window} {{ WINDOW :w {{ ?s :v ?v }} }} GROUP BY ?s"),
            Start::default(),
        )
    })
}

/// Prints each acknowledgement and each result as it sees them.
fn work_until_killed(rig: &Rig) -> Result<()> {
    for (id, _) in QUERIES {
        let mut results = rig.live.subscribe(id, rig.live.query(id)?.last_seq)?;
        std::thread::spawn(move || {
            while let Some(Ok(result)) = block_on(results.next()) {
                println!("{id} {} {}", result.seq, show(&result));
            }
        });
    }
    let first = rig.live.stream("in")?.events / EVENTS_PER_APPEND;
    for number in first..first + 100_000 {
        block_on(rig.live.append(numbered(number)))?;
        println!("events {} acknowledged", (number + 1) * EVENTS_PER_APPEND);
    }
    Ok(())
}

fn kills_neither_lose_nor_repeat_nor_change_a_result() -> Result<()> {
    let (folder, mut random, mut seen) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1), BTreeMap::new());
    let rig = Rig::open(folder.path())?;
    start_queries(&rig)?;
    block_on(rig.live.shutdown())?;
    for _ in 0..env::var("BIFRONS_KILLS").map_or(Ok(KILLS), |kills| kills.parse())? {
        let (child, mut lines) = spawn("busy", folder.path())?;
        let early = lines.by_ref().take(random.usize(1..150)).collect_vec();
        std::thread::sleep(Duration::from_micros(random.u64(..5_000)));
        kill(child)?;
        for line in early.into_iter().chain(lines) {
            let (name, number, text) = line.splitn(3, ' ').collect_tuple().context("three fields")?;
            let earlier = seen.insert((name.to_owned(), number.parse::<usize>()?), text.to_owned());
            ensure!(earlier.is_none(), "{line} came twice");
        }
    }
    let rig = Rig::open(folder.path())?;
    rig.flush("in")?;
    let stored: BTreeMap<_, _> = QUERIES.map(|(id, _)| (id, rig.results_after(id, 0).unwrap())).into();
    ensure!(seen.keys().map(|(name, _)| name).dedup().count() == 3, "the children saw no results");
    for ((name, number), text) in seen {
        match stored.get(&*name) {
            Some(results) => assert_eq!(show(&results[number - 1]), text),
            None => assert!(rig.live.stream("in")?.events >= number as u64),
        }
    }
    rig.agrees_with_backtest("sum", None)
}

/// Every few appends find no room, at a different point of the commits each time, and are sent again.
fn fill_the_disk(rig: &Rig) -> Result<()> {
    let folder = Path::new(&env::args_os().nth(1).context("a folder")?).join("wal");
    let maximum = getrlimit(Resource::Fsize).maximum;
    start_queries(rig)?;
    for number in 0..120 {
        if number % 4 == 1 {
            let bytes = folder.read_dir()?.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).max();
            setrlimit(Resource::Fsize, Rlimit { current: bytes.map(|bytes| bytes + number * 90), maximum })?;
        }
        let watermark_ms = rig.live.stream("in")?.watermark_ms;
        let outcome = rig.append(numbered(number));
        setrlimit(Resource::Fsize, Rlimit { current: maximum, maximum })?;
        if let Err(error) = outcome {
            ensure!(error.to_string().contains("no space"), "{error}");
            ensure!(
                rig.live.stream("in")?.watermark_ms == watermark_ms,
                "lost events have moved the watermark"
            );
            rig.append(numbered(number))?;
        }
    }
    rig.flush("in")?;
    ensure!(rig.live.metrics().failed_syncs > 10 && rig.live.health().storage_error.is_none());
    ensure!(rig.live.stream("in")?.events == 120 * EVENTS_PER_APPEND);
    rig.agrees_with_backtest("sum", None)
}

fn a_full_disk_takes_back_events_with_their_results() -> Result<()> {
    let folder = tempfile::tempdir()?;
    ensure!(spawn("full", folder.path())?.0.wait()?.success());
    Rig::open(folder.path())?.agrees_with_backtest("sum", None)
}
