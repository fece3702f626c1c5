//! Tests that need a process of their own, to be killed or to run under a limit. It is this same program.

use std::env;
use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use bifrons_log::{Commit, Error, LoadOptions, Log, Options};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

const ROLE: &str = "BIFRONS_LOG_TEST_ROLE";

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        a_killed_load_leaves_no_trace,
        kills_lose_nothing_acknowledged,
        a_full_disk_refuses_writes_and_recovers,
        a_flush_without_space_ends_in_refusals_and_recovers,
        many_segments_need_few_descriptors,
    ]
}

/// Plays the role that [`spawn`] asked for, if this process is such a child.
pub fn run_as_child() -> bool {
    let (Ok(role), Some(store)) = (env::var(ROLE), env::args_os().nth(1)) else { return false };
    let store = Path::new(&store);
    match role.as_str() {
        "load" => load_until_killed(store),
        "append" => append_until_killed(store),
        "full" => write_to_a_full_disk(store),
        "backlog" => flush_to_a_full_disk(store),
        "descriptors" => read_many_segments(store),
        other => panic!("there is no role {other}"),
    }
    true
}

fn spawn(role: &str, store: impl AsRef<Path>) -> (Child, Lines<BufReader<ChildStdout>>) {
    // With the signal ignored, a write beyond the limit on file size fails as it does on a full disk.
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"trap '' XFSZ; exec "$0" "$1""#])
        .arg(env::current_exe().unwrap())
        .arg(store.as_ref());
    let mut child = command.env(ROLE, role).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines)
}

fn run(role: &str, store: impl AsRef<Path>) {
    assert!(spawn(role, store).0.wait().unwrap().success());
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Sets a limit of this process, or with `None` lifts it.
fn limit(resource: Resource, current: Option<u64>) {
    let maximum = getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: current.or(maximum), maximum }).unwrap();
}

fn load_until_killed(store: &Path) {
    let log = Log::open_with(store, SMALL).unwrap();
    let mut loaders = ["old", "new"].map(|name| log.loader(name, spec()));
    loaders.iter_mut().for_each(|loader| loader.push(batch(&events(0..1000))).unwrap());
    println!("loading");
    std::io::stdin().lines().next();
}

fn a_killed_load_leaves_no_trace() {
    let store = folder();
    append(&Log::open(&store).unwrap(), "old", &events(0..5));
    let before = files(&store, "segments");
    let (child, mut lines) = spawn("load", &store);
    lines.next().unwrap().unwrap();
    assert!(matches!(Log::open(&store), Err(Error::Locked(_))));
    kill(child);
    assert!(files(&store, "segments").len() > before.len());
    let log = Log::open(&store).unwrap();
    assert_eq!(stored(&log, "old"), events(0..5));
    assert!(log.snapshot().stream("new").is_none());
    assert_eq!(files(&store, "segments"), before);
}

/// Adds consecutive events by commits and loads, and prints how many are acknowledged.
fn append_until_killed(store: &Path) {
    let log = Log::open_with(store, Options { segment_rows: 2000, ..SMALL }).unwrap();
    let mut next = log.snapshot().stream("s").map_or(0, |stream| stream.next_position() as i64);
    for round in 1..1000 {
        let chunk = events(next..next + 60);
        if round % 7 == 0 {
            load(&log, "s", &chunk, LoadOptions::default());
        } else {
            append(&log, "s", &chunk);
        }
        next += 60;
        println!("{next}");
    }
}

fn kills_lose_nothing_acknowledged() {
    let (store, mut rng) = (folder(), fastrand::Rng::with_seed(9));
    for _ in 0..15 {
        let (child, mut lines) = spawn("append", &store);
        let line = lines.nth(rng.usize(..15)).unwrap();
        std::thread::sleep(std::time::Duration::from_micros(rng.u64(..20_000)));
        kill(child);
        let acknowledged: usize = lines.last().unwrap_or(line).unwrap().parse().unwrap();
        let found = stored(&Log::open_read_only(&store).unwrap(), "s");
        assert!(found.len() >= acknowledged && found.len().is_multiple_of(60));
        assert_eq!(found, events(0..found.len() as i64));
    }
}

fn write_to_a_full_disk(store: &Path) {
    let log = Log::open(store).unwrap();
    append(&log, "s", &events(0..10));
    let length = files(store, "wal")[0].metadata().unwrap().len();
    limit(Resource::Fsize, Some(length + 100));
    let refused =
        || commit("s", &events(10..20)).append("t", spec(), batch(&[])).put("k", "v").receipt("s", "r");
    for pending in [log.append(refused()), log.append(refused()), log.append(commit("s", &events(0..1)))] {
        assert!(matches!(pending.wait(), Err(Error::Full(_))));
    }
    let mut loader = log.loader("s", spec());
    loader.push(batch(&events(0..5000))).unwrap();
    assert!(matches!(loader.commit(LoadOptions::default()), Err(Error::Full(_))));
    assert_eq!(files(store, "segments").len(), 0);
    assert!(log.health().write_error.is_some() && log.health().rollbacks > 0);
    for snapshot in [log.snapshot(), log.snapshot_unsynced(), Log::open_read_only(store).unwrap().snapshot()]
    {
        assert_eq!((snapshot.streams().len(), snapshot.record("k")), (1, None));
        assert_eq!(snapshot.stream("s").unwrap().next_position(), 10);
    }

    limit(Resource::Fsize, None);
    assert_eq!(log.append(refused()).wait().unwrap().positions[0], 10..20);
    assert!(log.health().write_error.is_none());
    assert!(matches!(log.append(Commit::new().built_on(0)).wait(), Err(Error::RolledBack)));
    log.append(Commit::new().built_on(log.health().rollbacks)).wait().unwrap();
    // It ends without closing, so that the parent reads the repaired write-ahead log.
    std::process::exit(0);
}

fn a_full_disk_refuses_writes_and_recovers() {
    let store = folder();
    run("full", &store);
    assert_eq!(stored(&Log::open(&store).unwrap(), "s"), events(0..20));
}

fn flush_to_a_full_disk(store: &Path) {
    let log = Log::open_with(store, SMALL).unwrap();
    load(&log, "doomed", &events(0..10), LoadOptions::default());
    log.append(Commit::new().put("ballast", vec![0; 200_000])).wait().unwrap();
    log.flush().unwrap();
    let doomed = files(store, "segments").remove(0);
    // Commits still fit, but no manifest does.
    limit(Resource::Fsize, Some(150_000));
    let mut next = 0;
    let error = loop {
        match log.append(commit("s", &events(next..next + 1))).wait() {
            Ok(_) => next += 1,
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::Full(_)), "{error}");
    assert!(log.health().is_backlogged && log.health().flush_error.is_some());
    log.append(Commit::new().delete_stream("doomed")).wait().unwrap();
    eventually("the deletion frees space", || !doomed.exists());

    limit(Resource::Fsize, None);
    eventually("the flush succeeds", || log.health().flush_error.is_none());
    append(&log, "s", &events(next..50));
}

fn a_flush_without_space_ends_in_refusals_and_recovers() {
    let store = folder();
    run("backlog", &store);
    assert_eq!(stored(&Log::open(&store).unwrap(), "s"), events(0..50));
}

fn read_many_segments(store: &Path) {
    limit(Resource::Nofile, Some(100));
    let log = Log::open_with(store, Options { segment_rows: 2, ..SMALL }).unwrap();
    load(&log, "s", &events(0..600), LoadOptions::default());
    assert_eq!(stored(&log, "s"), events(0..600));
}

fn many_segments_need_few_descriptors() {
    let store = folder();
    run("descriptors", &store);
    assert_eq!(files(&store, "segments").len(), 300);
}
