//! The commands on a store in a bucket, and `bifrons check`. A machine is a working folder.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use libtest_mimic::Trial;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::mqtt_broker::{folder_with, numbered, sum_query};
use crate::s3::{Fault, S3, SECRET, with_s3};
use crate::server::{Process, Server, command, eventually};
use crate::sinks::close_windows;
use crate::{project, stdout, trial};

pub fn trials() -> Vec<Trial> {
    vec![
        with_s3("bucket::answers_are_those_of_a_folder", answers_are_those_of_a_folder),
        with_s3("bucket::a_server_moves_to_another_machine", a_server_moves_to_another_machine),
        with_s3("bucket::a_kill_in_an_outage_loses_nothing", a_kill_in_an_outage_loses_nothing),
        with_s3("bucket::a_takeover_ends_the_old_server", a_takeover_ends_the_old_server),
        with_s3("bucket::a_follower_outlasts_an_outage", a_follower_outlasts_an_outage),
        with_s3("bucket::a_sink_sends_only_what_the_bucket_has", a_sink_sends_only_what_the_bucket_has),
        trial("bucket::check_names_each_damaged_segment", || {
            check_names_each_damaged_segment();
            Ok(())
        }),
    ]
}

const COUNT: &str = "SELECT count(*) AS n FROM readings";

/// The binary on a machine whose home is `folder`.
fn bifrons(s3: &S3, folder: &Path, arguments: &[&str]) -> Command {
    let mut command = command(folder);
    command.envs(s3.env()).env("HOME", folder).env_remove("XDG_STATE_HOME").env_remove("XDG_CACHE_HOME");
    command.args(arguments);
    command
}

fn serve(s3: &S3, flags: &[&str]) -> Server {
    let url = s3.url("store");
    let arguments = [&["--data", &url, "--local-dir", "local"], flags].concat();
    Server::start_with(TempDir::new().unwrap(), &arguments, s3.env())
}

/// The events that a new machine finds in the bucket.
fn published(s3: &S3) -> Option<u64> {
    let arguments = ["run", "-e", COUNT, "--data", &s3.url("store"), "--format", "jsonl"];
    let row = stdout(&mut bifrons(s3, TempDir::new().unwrap().path(), &arguments)).ok()?;
    serde_json::from_str::<Value>(&row).unwrap()["n"].as_u64()
}

#[track_caller]
fn refused(command: &mut Command, words: &str) -> Output {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(words), "{message}");
    assert!(!message.contains(SECRET), "{message}");
    output
}

fn answers_are_those_of_a_folder(s3: &S3) {
    let (writer, reader, url) = (TempDir::new().unwrap(), TempDir::new().unwrap(), s3.url("a store/é"));
    let (folder, examples) = (writer.path().join("store"), project().join("examples"));
    let example = |name: &str| examples.join(name).to_str().unwrap().to_owned();
    let (roads, sensors) = (format!("roads={}", example("roads.csv")), example("sensors.ttl"));
    let answers = [folder.to_str().unwrap(), &url].map(|store| {
        let run = |machine: &TempDir, arguments: &[&str]| {
            stdout(bifrons(s3, machine.path(), arguments).args(["--data", store])).unwrap()
        };
        run(&writer, &["load", "traffic", &example("traffic.nq"), "--table", &roads, "--graph", &sensors]);
        run(&writer, &["load", "metrics", &example("requests.om")]);
        [
            run(&reader, &["run", &example("slowdown.rq")]),
            run(&reader, &["run", "-e", "SELECT * FROM roads"]),
            run(&reader, &["run", "--lang", "sparql", "-e", "SELECT * { ?s ?p ?o } ORDER BY ?s ?p ?o"]),
            run(&reader, &["run", "--lang", "promql", "-e", "count({__name__=~'.+'})", "--step", "1m"]),
            run(&reader, &["explain", &example("slowdown.rq")]),
        ]
    });
    assert_eq!(answers[0], answers[1]);
    assert!(answers[1].iter().all(|answer| answer.lines().count() > 2), "{answers:?}");
    assert!(writer.path().join(".local/state/bifrons/stores").is_dir());
    assert!(reader.path().join(".cache/bifrons/pieces").is_dir() && !reader.path().join(".local").exists());

    let mut check = bifrons(s3, reader.path(), &["check", "--data", &url]);
    assert!(stdout(&mut check).unwrap().starts_with("The store is sound"));
    refused(check.env("AWS_SECRET_ACCESS_KEY", format!("{SECRET}-not")), "SignatureDoesNotMatch");
}

fn a_server_moves_to_another_machine(s3: &S3) {
    let mut first = serve(s3, &[]);
    first.run_query("sums", &sum_query("readings"));
    first.append("readings", numbered(9_990..10_010)).ok();
    let before = eventually("a result", || Some(first.results("sums")).filter(|all| !all.is_empty()));
    eventually("a reader to see the events", || published(s3).filter(|&count| count == 20));
    assert!(first.process.end(Signal::TERM).success(), "{}", first.log());

    let second = serve(s3, &[]);
    assert_eq!(second.results("sums")[0], before[0]);
    second.append("readings", numbered(20_000..20_001)).ok();
    let next = eventually("the query to go on", || second.results("sums").get(1).cloned());
    assert_eq!(next["rows"][0]["sum"], json!((10_000..10_010).sum::<u64>()));
}

fn a_kill_in_an_outage_loses_nothing(s3: &S3) {
    let mut server = serve(s3, &[]);
    server.run_query("sums", &sum_query("readings"));
    let mut outage = |events: std::ops::Range<u64>, is_killed: bool| {
        s3.interfere(|_| Fault::Refuse(503));
        server.append("readings", numbered(events.clone())).ok();
        eventually("the outage to show", || (server.get("/health").status == 503).then_some(()));
        assert_eq!(server.events_in("readings"), events.end);
        is_killed.then(|| server.kill());
        s3.behave();
        is_killed.then(|| server.restart());
        eventually("the bucket to catch up", || published(s3).filter(|&count| count == events.end));
        eventually("the server to be well", || (server.get("/health").status == 200).then_some(()));
    };
    outage(0..100, false);
    outage(100..200, true);
    server.flush("readings");
    let result = eventually("the result", || server.results("sums").pop());
    assert_eq!(result["rows"][0]["sum"], json!((0..200).sum::<u64>()));
}

fn a_takeover_ends_the_old_server(s3: &S3) {
    let mut old = serve(s3, &[]);
    old.append("readings", numbered(0..10)).ok();
    eventually("the events to be published", || published(s3));
    let other = folder_with(&[("more.nq", &numbered(10..15))]);
    let mut load = bifrons(s3, other.path(), &["load", "readings", "more.nq", "--data", &s3.url("store")]);
    refused(&mut load, "--take-over");
    stdout(load.arg("--take-over")).unwrap();
    let status = eventually("the old server to end", || old.process.0.try_wait().unwrap());
    assert!(!status.success() && old.log().contains("has taken over"), "{}", old.log());
    assert_eq!(published(s3), Some(15));
}

fn a_follower_outlasts_an_outage(s3: &S3) {
    let (server, machine) = (serve(s3, &[]), TempDir::new().unwrap());
    server.send_rows("readings", "text/csv", "time,v\n1700000000000,0\n").ok();
    eventually("the event to be published", || published(s3));
    let (rows, log) = (machine.path().join("rows"), machine.path().join("log"));
    let arguments = ["run", "-e", "SELECT v FROM readings", "--follow", "--data", &s3.url("store")];
    let mut follow = bifrons(s3, machine.path(), &arguments);
    follow.stdout(fs::File::create(&rows).unwrap()).stderr(fs::File::create(&log).unwrap());
    let _follower = Process(follow.spawn().unwrap());
    let has = |path: &Path, words: &str| fs::read_to_string(path).unwrap().contains(words).then_some(());
    // It starts at the live end, wherever that is by then.
    eventually("a row", || {
        server.send_rows("readings", "text/csv", "time,v\n1700000001000,111\n").ok();
        has(&rows, "111")
    });
    s3.interfere(|_| Fault::Refuse(403));
    server.send_rows("readings", "text/csv", "time,v\n1700000002000,222\n").ok();
    eventually("the outage to show", || has(&log, "trying again"));
    s3.behave();
    eventually("the next row", || has(&rows, "222"));
}

fn a_sink_sends_only_what_the_bucket_has(s3: &S3) {
    let folder = folder_with(&[("bifrons.toml", "[sinks.out]\nquery = 'q'\ntarget = 'out.csv'")]);
    let server = Server::start_with(folder, &["--data", &s3.url("store"), "--local-dir", "local"], s3.env());
    server.run_query("q", &sum_query("heat"));
    s3.interfere(|_| Fault::Refuse(403));
    close_windows(&server, 0..2);
    server.await_error("sinks", "403");
    assert!(!server.path("out.csv").exists());
    s3.behave();
    server.await_seq(2);
}

fn check_names_each_damaged_segment() {
    let folder = folder_with(&[("a", &numbered(0..5)), ("b", &numbered(5..7)), ("c", &numbered(7..9))]);
    let on_store = |arguments: &[&str]| {
        let mut command = command(folder.path());
        command.args(arguments).args(["--data", "store"]);
        command
    };
    refused(&mut on_store(&["check"]), "there is no store");
    for name in ["a", "b", "c"] {
        stdout(&mut on_store(&["load", name, name, "--input-format", "events"])).unwrap();
    }
    assert!(stdout(&mut on_store(&["check"])).unwrap().starts_with("The store is sound: 3 segments"));

    let segment = |number| folder.path().join(format!("store/segments/{number:012}.parquet"));
    let mut bytes = fs::read(segment(1)).unwrap();
    bytes[10] ^= 1;
    fs::write(segment(1), bytes).unwrap();
    fs::remove_file(segment(3)).unwrap();
    let report = String::from_utf8(refused(&mut on_store(&["check"]), "2 of 3 segments").stdout).unwrap();
    let [first, second] = report.lines().collect::<Vec<_>>()[..] else { panic!("{report}") };
    assert!(first.contains("1.parquet is damaged") && first.contains("5 events of \"a\""), "{first}");
    assert!(second.contains("3.parquet is damaged: it is missing"), "{second}");
    refused(&mut on_store(&["run", "-e", "SELECT * FROM a"]), "1.parquet is damaged");
    refused(&mut on_store(&["run", "-e", "SELECT count(object) FROM c"]), "3.parquet is damaged");
}
