//! `bifrons replay`, and Janus's `/api/replay` routes.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use libtest_mimic::Trial;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::mqtt_broker::{Mosquitto, folder_with, in_both_versions, numbered, sum_query, with_mosquitto};
use crate::server::{Process, Server, command, eventually};
use crate::{stdout, trial};

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("replay::to_a_server_and_never_early", to_a_server),
        trial("replay::loops_from_now_until_interrupted", loops),
        trial("replay::a_table_keeps_its_columns_and_its_beat", table),
        trial("replay::checks_everything_first", refusals),
        trial("replay::through_the_server", through_the_server),
        trial("replay::reads_only_within_its_folder", folder),
        with_mosquitto("replay::takes_the_flags_of_stream_bus_cli", stream_bus),
        with_mosquitto("replay::outlasts_a_broker_restart", broker_restart),
    ];
    trials.extend(in_both_versions("replay::what_comes_back_is_stored_once", echo));
    trials
}

fn replay(folder: &Path, arguments: &str) -> Command {
    let mut command = command(folder);
    command.arg("replay").args(arguments.split(' '));
    command
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn times_ms(server: &Server, stream: &str) -> Vec<i64> {
    let rows = server.select(stream, "(fn:time(?v) AS ?at)", "?s <urn:p> ?v", "ORDER BY ?at");
    rows.iter().map(|row| bifrons::time::parse(row["at"].as_str().unwrap()).unwrap()).collect()
}

fn to_a_server() -> Result<()> {
    let mut server =
        Server::start_in(folder_with(&[("token", "a-token-of-some-length")]), &["--token-file", "token"]);
    server.token = Some("a-token-of-some-length".to_owned());
    let mut packed = flate2::write::GzEncoder::new(File::create(server.path("a.nq.gz"))?, Default::default());
    packed.write_all(
        format!("\u{FEFF}# Numbers\r\n\r\n{}", numbered(0..51).replace('\n', "\r\n")).as_bytes(),
    )?;
    packed.finish()?;
    let (folder, url) = (server.path(""), &server.url);

    let refused = replay(&folder, &format!("a.nq.gz --to {url}")).output()?;
    assert!(!refused.status.success() && String::from_utf8(refused.stderr)?.contains("401"));
    for (pace, streams) in [("--rate 100", "a/b,c"), ("--speed 0.1", "d")] {
        let began = Instant::now();
        stdout(&mut replay(&folder, &format!("a.nq.gz --token-file token --to {url} -t {streams} {pace}")))?;
        assert!(began.elapsed() >= Duration::from_millis(500), "the last event is due after half a second");
    }
    let mut piped = replay(&folder, &format!("- --token-file token --to {url}/api/streams/e -r 0"));
    stdout(piped.stdin(File::open(server.path("a.nq.gz"))?))?;
    assert_eq!(["a/b", "c", "d", "e"].map(|stream| server.events_in(stream)), [51; 4]);
    assert_eq!(times_ms(&server, "c"), Vec::from_iter(0..51));
    Ok(())
}

fn loops() -> Result<()> {
    let lines = "2020-01-01T00:00:00Z <urn:s> <urn:p> \"1\"\n1577836800010 <urn:s> <urn:p> \"2\"\n1577836800030 <urn:s> <urn:p> \"3\"";
    let server = Server::start_in(folder_with(&[("a.nq", lines)]), &[]);
    let before_ms = now_ms();
    let mut command = replay(&server.path(""), &format!("a.nq --to {} --loop --shift-to-now", server.url));
    let mut process = Process(command.stderr(File::create(server.path("replay.log"))?).spawn()?);
    eventually("three passes", || (server.events_in("sensors") >= 9).then_some(()));
    assert!(process.end(Signal::INT).success());
    assert!(fs::read_to_string(server.path("replay.log"))?.starts_with("Sent "));

    let times_ms = times_ms(&server, "sensors");
    assert!(before_ms <= times_ms[0] && times_ms.iter().all(|&time_ms| time_ms <= now_ms()));
    let offsets_ms: Vec<_> = times_ms[..9].iter().map(|time_ms| time_ms - times_ms[0]).collect();
    assert_eq!(offsets_ms, [0, 10, 30, 40, 50, 70, 80, 90, 110]);
    Ok(())
}

fn table() -> Result<()> {
    let rows = r#"[{"n": 1, "at": 1736755200000}, {"n": 2.5, "at": 1736755200050, "place": {"floor": 2}}]"#;
    let server = Server::start_in(folder_with(&[("a.json", rows)]), &[]);
    let before_ms = now_ms();
    let arguments = format!("a.json --time at --to {}/api/streams/a --loop --shift-to-now", server.url);
    server
        .send(server.request(reqwest::Method::PUT, "/api/streams/a/settings").json(&json!({"time": "at"})))
        .ok();
    let mut process = Process(replay(&server.path(""), &arguments).spawn()?);
    eventually("two passes", || (server.events_in("a") >= 4).then_some(()));
    assert!(process.end(Signal::INT).success());
    let rows = server.cells(r#"SELECT n, place, "at" FROM a ORDER BY "at" LIMIT 4"#);
    let time_ms = |row: usize| bifrons::time::parse(rows[row][2].as_str().unwrap()).unwrap();
    assert!(time_ms(0) >= before_ms);
    let brief = (0..4).map(|row| json!([rows[row][0], rows[row][1], time_ms(row) - time_ms(0)]));
    let expected =
        json!([[1.0, null, 0], [2.5, {"floor": 2}, 50], [1.0, null, 100], [2.5, {"floor": 2}, 150]]);
    assert_eq!(brief.collect::<Value>(), expected);
    Ok(())
}

fn refusals() -> Result<()> {
    let bad = numbered(0..3) + "3 <urn:s> oops\n";
    let folder = folder_with(&[
        ("bad.nq", &bad),
        ("empty.nq", "# Nothing\n"),
        ("a.ttl", ""),
        ("a.nq", "<urn:s> <urn:p> \"1\""),
    ]);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let place = listener.local_addr()?;
    for (arguments, words) in [
        (format!("bad.nq --to http://{place}"), "bad.nq, line 4"),
        (format!("missing.nq --to mqtt://{place}"), "cannot read missing.nq"),
        (format!("empty.nq --to mqtt://{place} --loop"), "holds no event"),
        (format!("a.ttl --to mqtt://{place}"), "bifrons load"),
        (format!("a.nq --to mqtt://{place} --rate -1"), "0 or more"),
        (format!("a.nq --to mqtt://{place} --speed 2"), "give a rate"),
        (format!("a.nq --to mqtt://{place}/a/#"), "nothing can be published"),
        (format!("a.nq --to mqtt://ann:x/s3cret@{place}"), "a broker's URL is"),
        (format!("a.nq --to http://ann:s3cret@{place}"), "without credentials"),
        (format!("a.nq --to {place}"), "begins with http://"),
        ("-i a.nq -b none".to_owned(), "bifrons load"),
        ("-i missing.nq".to_owned(), "say where"),
    ] {
        let output = replay(folder.path(), &arguments).output()?;
        let message = String::from_utf8(output.stderr)?;
        assert!(
            !output.status.success() && message.contains(words) && !message.contains("s3cret"),
            "{message}"
        );
    }
    listener.set_nonblocking(true)?;
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    Ok(())
}

fn stream_bus() {
    let broker = Mosquitto::start();
    let (timed, untimed) = ("1000 <urn:s>  <urn:p> \"10\" <urn:g> .", "<urn:s> <urn:p> \"æ\" .");
    fs::write(broker.path("a.nq"), format!("{timed}\r\n\r\n# A comment\r\n{untimed}")).unwrap();
    let common = format!("-i a.nq -b mqtt -r 0 --mqtt-host 127.0.0.1 --mqtt-port {}", broker.port);
    ["a", "b", "sensors"].into_iter().for_each(|topic| broker.subscribe(topic));
    let before_ms = now_ms();
    stdout(&mut replay(&broker.path(""), &format!("{common} -t a,b"))).unwrap();
    stdout(&mut replay(&broker.path(""), &format!("{common} --add-timestamps"))).unwrap();

    assert_eq!([broker.collect("a", 2), broker.collect("b", 2)], [[timed, untimed]; 2]);
    let stamped = broker.collect("sensors", 2);
    let (time_ms, statement) = stamped[1].split_once(' ').unwrap();
    assert_eq!((stamped[0].as_str(), statement), (timed, untimed));
    assert!((before_ms..=now_ms()).contains(&time_ms.parse().unwrap()));
}

fn broker_restart() {
    let mut broker = Mosquitto::start();
    let server = broker.serve("5", "sources = [{ stream = 'all', topics = ['in'] }]");
    server.await_subscriptions();
    fs::write(server.path("a.nq"), numbered(0..1000)).unwrap();
    let mut command = replay(&server.path(""), &format!("a.nq --to {}/in -r 500", broker.url()));
    let mut process =
        Process(command.stderr(File::create(server.path("replay.log")).unwrap()).spawn().unwrap());
    eventually("the replay to begin", || (server.events_in("all") > 1).then_some(()));
    broker.stop();
    broker.resume();
    assert!(process.0.wait().unwrap().success());
    let distinct = || server.select("all", "(COUNT(DISTINCT ?v) AS ?n)", "?s <urn:p> ?v", "");
    eventually("every event", || (distinct() == [json!({"n": 1000})]).then_some(()));
}

fn await_end(server: &Server) -> Value {
    eventually("the replay to end", || {
        Some(server.get("/api/replay/status").ok()).filter(|status| status["is_running"] == false)
    })
}

fn through_the_server() -> Result<()> {
    let server = Server::start_in(folder_with(&[("data/a.nq", &numbered(0..20))]), &["--replay-dir", "data"]);
    let start = |request| server.post("/api/replay/start", request);
    server.post("/api/replay/stop", Value::Null).refused(400, "No replay");
    start(json!({"input_file": "a.nq", "broker_type": "kafka"})).refused(400, "Invalid broker type");
    start(json!({"input_file": "a.nq", "broker_type": "mqtt"})).refused(400, "mqtt_config");
    start(json!({"input_file": "a.nq", "topics": ["bifrons:rejects"]})).refused(400, "bifrons:");

    start(json!({"input_file": "data/a.nq"})).ok();
    let expected = json!({
        "is_running": false, "events_read": 20, "events_published": 0, "events_stored": 20, "publish_errors": 0,
        "storage_errors": 0, "events_per_second": 0.0, "elapsed_seconds": 0.0,
    });
    assert_eq!((await_end(&server), server.events_in("janus")), (expected, 20));

    let looping = json!({"input_file": "a.nq", "topics": ["a", "b"], "loop_file": true});
    start(looping.clone()).ok();
    start(looping).refused(400, "already running");
    eventually("three passes", || (server.events_in("b") >= 60).then_some(()));
    assert!(server.get("/api/replay/status").ok()["events_per_second"].as_f64() > Some(0.0));
    server.post("/api/replay/stop", Value::Null).ok();
    assert_eq!(server.get("/api/replay/status").ok()["is_running"], false);
    assert_eq!(times_ms(&server, "a")[..60], Vec::from_iter(0..60));
    Ok(())
}

fn folder() -> Result<()> {
    let (good, bad) = (numbered(0..1), numbered(0..1) + "oops");
    let folder = folder_with(&[("data/bad.nq", &bad), ("outside.nq", &good), ("data-too/a.nq", &good)]);
    std::os::unix::fs::symlink("../outside.nq", folder.path().join("data/link.nq"))?;
    let mut server = Server::start_in(folder, &["--replay-dir", "data"]);
    let absolute = server.path("outside.nq").display().to_string();
    for path in ["missing.nq", "outside.nq", "../outside.nq", "link.nq", "data-too/a.nq", ".", &absolute] {
        server.post("/api/replay/start", json!({"input_file": path})).refused(400, "there is no file");
    }
    server.post("/api/replay/start", json!({"input_file": "bad.nq"})).refused(400, "line 2");
    assert_eq!(server.events_in("janus"), 0);

    server.arguments.clear();
    server.restart();
    server.post("/api/replay/start", json!({"input_file": "outside.nq"})).refused(400, "--replay-dir");
    Ok(())
}

fn echo(version: &str) {
    let broker = Mosquitto::start();
    broker.subscribe("spare");
    let server = broker.serve(version, "[server]\nreplay_dir = '.'");
    fs::write(server.path("a.nq"), numbered(0..100)).unwrap();
    server.run_query("q", &sum_query("http://example.org/heat"));
    server.await_subscriptions();
    let mqtt = json!({"host": "localhost", "port": broker.port, "client_id": "janus", "keep_alive_secs": 30});
    let request = json!({"input_file": "a.nq", "broker_type": "mqtt", "topics": ["heat", "spare"], "mqtt_config": mqtt});
    server.post("/api/replay/start", request).ok();
    let status = await_end(&server);
    assert_eq!([&status["events_published"], &status["events_stored"]], [100, 100]);
    let published = broker.collect("spare", 100);
    assert!(published.iter().zip(numbered(0..100).lines()).all(|(message, line)| message.starts_with(line)));

    // The same line from anyone else is an event of its own.
    broker.publish_lines("heat", &(numbered(99..100) + &numbered(10_000..10_001)));
    eventually("the last event", || server.select("heat", "?s", "?s ?p 10000", "").pop());
    assert_eq!((server.events_in("heat"), server.events_in("spare")), (102, 100));
}
