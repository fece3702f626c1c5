//! `--url` and `--follow`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::mpsc;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::serve_janus::{MEAN, patient_server};
use crate::serve_results::{READINGS, store_what_xml_cannot_hold};
use crate::server::{PATIENCE, Process, Server, command, eventually};

crate::server::tests! {
    a_server_gives_what_a_store_gives,
    a_file_that_has_grown_gives_its_further_rows,
    a_server_backtests_the_alert_of_a_file,
    a_failure_on_the_server_fails_the_command,
    following_a_server_leaves_nothing_behind,
    following_a_mistyped_stream_warns_and_leaves_none,
    following_a_store_works_beside_its_writer,
    following_standard_input_gives_each_result_at_once,
    following_standard_input_names_a_bad_line,
}

/// Whether it succeeded, and what it wrote to standard output and to standard error.
fn run(folder: &Path, arguments: &[&str]) -> (bool, String, String) {
    let output = command(folder).args(arguments).env("BIFRONS_TOKEN", "word").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.success(), text(output.stdout), text(output.stderr))
}

fn a_server_gives_what_a_store_gives() {
    let server = Server::start(&["--token", "word"]);
    let write = |name, text: &[u8]| fs::write(server.path(name), text).unwrap();
    write("1.nq", READINGS.as_bytes());
    write("2.nq.zst", &zstd::encode_all(&b"2 <urn:b> <urn:temp> \"7\"\noops"[..], 1).unwrap());
    write("a.ttl", b"[] <urn:p> 1.50, 'x'@en, <relative> .");
    write("b.ttl", b"[] <urn:p> 2e0 .");
    write("empty.ttl", b"");
    let graphs = "SELECT ?g (COUNT(DISTINCT ?s) AS ?n) (MIN(?o) AS ?o1) (MAX(?o) AS ?o2) { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } } GROUP BY ?g ORDER BY ?g";
    for (arguments, succeeds) in [
        (&["load", "in", "2.nq.zst"][..], false),
        (&["load", "in", "*.nq*", "--skip-bad"], true),
        (&["load", "in", "1.nq"], true),
        (
            &[
                "load",
                "--graph",
                "a.ttl",
                "--graph",
                "b.ttl",
                "--graph",
                "urn:g=b.ttl",
                "--graph",
                "urn:h=b.ttl",
            ],
            true,
        ),
        (&["load", "--graph", "urn:h=empty.ttl"], true),
        // This comes before the runs, since a server also tells how long those took.
        (&["explain", "-e", MEAN], true),
        (&["run", "-e", graphs], true),
        (&["run", "-e", MEAN], true),
        (&["run", "-e", MEAN, "--from", "2000", "--format", "sparql-json"], true),
        (&["run", "-e", "CONSTRUCT { <urn:a> <urn:b> 1 } {}"], true),
        (&["run", "-e", "SELECT * FROM <urn:none> {}"], false),
        (&["run", "-e", "SELECT * { ?s ?p }"], false),
    ] {
        let [local, remote] = [["--data", "local"], ["--url", &server.url]]
            .map(|place| run(&server.path(""), &[arguments, &place].concat()));
        assert_eq!((remote.0, &remote), (succeeds, &local), "{arguments:?}");
    }
}

fn a_file_that_has_grown_gives_its_further_rows() {
    let server = Server::start(&[]);
    for place in [["--data", "local"], ["--url", &server.url]] {
        let run = |arguments: &[&str]| run(&server.path(""), &[arguments, &place].concat());
        for (values, stored) in
            [(&[1][..], 1), (&[1, 2, 4], 2), (&[1, 2, 4], 0), (&[1, 2, 4, 8], 1), (&[16], 1)]
        {
            let rows = values.iter().map(|value| format!("{},{value}\n", 1_700_000_000 + value));
            fs::write(server.path("t.csv"), format!("time,v\n{}", rows.collect::<String>())).unwrap();
            let (_, _, said) = run(&["load", "t", "t.csv"]);
            assert!(said.contains(&format!("Stored {stored} event")), "{place:?}, {values:?}: {said}");
        }
        assert_eq!(run(&["run", "-f", "csv", "-e", "SELECT sum(v) AS n FROM t"]).1, "n\n31\n");

        let write = |name, rows: &str| fs::write(server.path(name), format!("time,v\n{rows}")).unwrap();
        write("u.csv", "1700000000,1\n");
        assert!(run(&["load", "u", "u.csv"]).0);
        // It is renamed, loaded beside another, and then grows and is spelt another way.
        fs::rename(server.path("u.csv"), server.path("v.csv")).unwrap();
        write("w.csv", "1700000001,2\n");
        assert!(run(&["load", "u", "w.csv", "v.csv"]).0);
        write("v.csv", "1700000000,1\n1700000002,4");
        assert!(run(&["load", "u", "local/../v.csv"]).0);
        write("v.csv", "1700000000,1\n1700000002,42\n");
        assert!(run(&["load", "u", "v.csv"]).2.contains("incomplete"));
        assert_eq!(run(&["run", "-f", "csv", "-e", "SELECT sum(v) AS n FROM u"]).1, "n\n7\n");
    }
}

fn a_server_backtests_the_alert_of_a_file() {
    let (server, examples) = (Server::start(&[]), crate::project().join("examples"));
    assert!(run(&examples, &["load", "traffic", "traffic.csv", "--url", &server.url]).0);
    let remote = run(&examples, &["run", "jam-alert.sql", "--url", &server.url]);
    assert_eq!(remote, run(&examples, &["run", "jam-alert.sql", "--input", "traffic=traffic.csv"]));
    assert!(remote.1.contains("bridge"), "{remote:?}");
}

fn a_failure_on_the_server_fails_the_command() {
    let mut server = Server::start(&["--token", "word"]);
    server.token = Some("word".into());
    let (query, folder, url) = (store_what_xml_cannot_hold(&server), server.path(""), server.url.clone());
    let fails = |arguments: &[&str], words: &str| {
        let (succeeded, _, errors) = run(&folder, &[&["run", "-e", query], arguments].concat());
        assert!(!succeeded && errors.contains(words) && !errors.contains("hidden"), "{errors}");
    };
    fails(&["--url", &url, "--output", "out.srx"], "incomplete: XML cannot hold");
    assert!(!server.path("out.srx").exists());
    fails(&["--url", &url, "--token", "hidden"], "the token is wrong");
    fails(&["--url", &url.replace("//", "//user:hidden@")], "BIFRONS_TOKEN");
    fails(&["--url", &url, "--follow", "--output", "out.parquet"], "jsonl or csv");
    eventually("the query to go", || (server.get("/api/queries").ok()["total"] == 0).then_some(()));
}

struct Follower {
    process: Process,
    rows: mpsc::Receiver<Value>,
}

impl Follower {
    fn start(folder: &Path, arguments: &[&str]) -> Self {
        let mut command = command(folder);
        command.args(["run", "-e", MEAN, "--follow", "--format", "jsonl"]).args(arguments);
        let mut process = Process(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
        );
        let ((sender, rows), lines) =
            (mpsc::channel(), BufReader::new(process.0.stdout.take().unwrap()).lines());
        std::thread::spawn(move || {
            lines
                .map_while(|line| serde_json::from_str(&line.ok()?).ok())
                .try_for_each(|row| sender.send(row))
        });
        Self { process, rows }
    }

    fn send(&mut self, text: &str) {
        self.process.0.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The second of the next row's `window_end`, its mean and its revision.
    #[track_caller]
    fn next(&self) -> Value {
        let row = self.rows.recv_timeout(PATIENCE).unwrap();
        json!([row["window_end"].as_str().unwrap()[17..19], row["m"], row["revision"]])
    }

    /// Closes its input, and gives whether it then succeeded, and its standard error.
    fn finish(&mut self) -> (bool, String) {
        drop(self.process.0.stdin.take());
        let status = eventually("the end", || self.process.0.try_wait().unwrap());
        (status.success(), std::io::read_to_string(self.process.0.stderr.take().unwrap()).unwrap())
    }
}

fn following_a_server_leaves_nothing_behind() {
    let mut server = patient_server(&[]);
    server.append("in", READINGS).ok();
    let follow =
        |server: &Server| Follower::start(&server.path(""), &["--url", &server.url, "--from", "2000"]);
    let mut follower = follow(&server);
    assert_eq!(follower.next(), json!(["02", 2.5, null]));
    server.append("in", "3000 <urn:a> <urn:temp> \"9\"").ok();
    assert_eq!(follower.next(), json!(["03", 3, null]));
    follower.process.end(Signal::KILL);
    eventually("the query to go", || (server.get("/api/queries").ok()["total"] == 0).then_some(()));

    let mut follower = follow(&server);
    follower.next();
    server.restart();
    assert!(matches!(follower.finish(), (false, errors) if errors.contains("incomplete")));
    assert_eq!(server.get("/api/queries").ok()["total"], 0);
    assert_eq!(server.get("/api/streams/in").ok()["events"], 4);
}

fn following_a_mistyped_stream_warns_and_leaves_none() {
    let server = Server::start(&[]);
    let mut follower = Follower::start(&server.path(""), &["--url", &server.url]);
    let warning = BufReader::new(follower.process.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(warning, "Waiting for the stream \"in\", which has had no event.");
    follower.process.end(Signal::KILL);
    eventually("the stream to go", || (server.get("/api/streams/in").status == 404).then_some(()));
}

fn following_a_store_works_beside_its_writer() {
    let server = patient_server(&[]);
    server.append("in", READINGS).ok();
    let mut follower = Follower::start(&server.path(""), &["--data", "store", "--from", "2000"]);
    assert_eq!(follower.next(), json!(["02", 2.5, null]));
    server.append("in", "3500 <urn:a> <urn:temp> \"9\"\n4000 <urn:a> <urn:temp> \"1\"").ok();
    assert_eq!([follower.next(), follower.next()], [json!(["03", 3, null]), json!(["04", 9, null])]);
    assert!(follower.process.end(Signal::INT).success());

    // Standard input continues the stored stream, which stays as it is.
    let mut follower = Follower::start(&server.path(""), &["--data", "store", "--input", "in=-"]);
    follower.send("4001 <urn:a> <urn:temp> \"2\"");
    assert!(follower.finish().0);
    assert_eq!(follower.rows.iter().last().unwrap()["m"], 1.5);
    assert_eq!(server.get("/api/streams/in").ok()["events"], 5);
}

fn following_standard_input_gives_each_result_at_once() {
    let folder = TempDir::new().unwrap();
    let mut follower = Follower::start(folder.path(), &["--input", "in=-"]);
    follower
        .send("\u{FEFF}1 <urn:a> <urn:temp> \"1\"\r\n1001 <urn:a> <urn:temp> \"2\"\r\n1002 <urn:a> <urn:te");
    assert_eq!(follower.next(), json!(["01", 1, null]));
    follower.send("mp> \"4\"\n2 <urn:a> <urn:temp> \"9\"\n");
    assert_eq!(follower.next(), json!(["01", 5, 1]));
    assert_eq!(follower.finish(), (true, String::new()));
    assert_eq!(follower.rows.iter().last().unwrap()["m"], 3);
}

fn following_standard_input_names_a_bad_line() {
    let folder = TempDir::new().unwrap();
    for (skipping, succeeds) in [(&[][..], false), (&["--skip-bad"], true)] {
        let mut follower = Follower::start(folder.path(), &[&["--input", "in=-"], skipping].concat());
        follower.send(READINGS);
        follower.next();
        follower.send("oops\n");
        assert!(
            matches!(follower.finish(), (ok, errors) if ok == succeeds && errors.contains("standard input, line 4"))
        );
    }
    let (succeeded, _, errors) = run(folder.path(), &["run", "-e", MEAN, "--follow", "--input", "other=-"]);
    assert!(!succeeded && errors.contains("there is no stream \"in\""), "{errors}");
}
