//! SQL and PromQL through each door: files, pipes, a store and a server give the same rows.

use std::fs::{self, File};
use std::path::Path;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::{Server, command};
use crate::stdout;

crate::server::tests! {
    every_door_gives_the_same_rows,
    the_flags_of_a_table_reach_every_door,
    the_language_of_a_text_is_recognised,
    promql_runs_on_files_and_on_a_server,
    results_are_typed_on_every_channel,
    a_filter_emits_on_arrival,
    mistakes_are_refused_with_their_place,
    a_request_cannot_name_a_file_or_an_address,
    a_stream_describes_itself,
}

const ROOMS: &str = "Time,room,celsius\n2025-01-13T08:00:10Z,hall,20\n2025-01-13T08:00:40Z,hall,21\n\
                     2025-01-13T08:01:10Z,hall,25\n";
const MEAN: &str = "SELECT window_end, room, avg(celsius) AS mean \
                    FROM TUMBLE(rooms, time, INTERVAL '1' MINUTE) GROUP BY window_end, room";

/// What a command prints. Its words are split at spaces, and then `last` follows whole.
#[track_caller]
pub fn bifrons(folder: &Path, words: &str, last: &[&str]) -> String {
    stdout(command(folder).args(words.split(' ')).args(last)).unwrap()
}

/// Why a command fails.
#[track_caller]
pub fn complaint(folder: &Path, words: &str, last: &[&str]) -> String {
    let output = command(folder).args(words.split(' ')).args(last).output().unwrap();
    assert!(!output.status.success(), "{words} succeeded");
    String::from_utf8(output.stderr).unwrap()
}

pub fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

fn every_door_gives_the_same_rows() {
    let query = "SELECT window_end, floor, avg(celsius) AS mean \
                 FROM TUMBLE(rooms, time, INTERVAL '1' MINUTE) JOIN floors USING (room) GROUP BY window_end, floor";
    let files = [("rooms.csv", ROOMS), ("floors.csv", "room,floor\nhall,ground\n"), ("q.SQL", query)];
    let server = Server::start_in(folder_with(&files), &[]);
    let (folder, url) = (&server.path(""), format!("--url {}", server.url));
    let expected =
        "window_end,floor,mean\n2025-01-13T08:01:00Z,ground,20.5\n2025-01-13T08:02:00Z,ground,25.0\n";
    for file in ["rooms.jsonl", "rooms.parquet"] {
        bifrons(folder, &format!("run --input rooms=rooms.csv --output {file} -e"), &["SELECT * FROM rooms"]);
    }
    for place in ["--data copy", &url] {
        bifrons(folder, &format!("load rooms rooms.parquet --table floors=floors.csv {place}"), &[]);
    }
    let files = ["csv", "jsonl", "parquet"].map(|format| format!("--input rooms=rooms.{format}"));
    for source in
        files.map(|input| input + " --table floors=floors.csv").into_iter().chain(["--data copy".into(), url])
    {
        assert_eq!(bifrons(folder, &format!("run q.SQL -f csv {source}"), &[]), expected, "{source}");
        assert!(bifrons(folder, &format!("explain q.SQL {source}"), &[]).contains("rooms"), "{source}");
    }
    for (file, format) in [("rooms.csv", "csv"), ("rooms.jsonl", "jsonl")] {
        let piped = |more: &[&str]| {
            let words =
                "run q.SQL -f csv --table floors=floors.csv --input rooms=- --input-format".split(' ');
            let input = File::open(folder.join(file)).unwrap();
            stdout(command(folder).args(words).arg(format).args(more).stdin(input)).unwrap()
        };
        assert_eq!(piped(&[]), expected);
        assert_eq!(piped(&["--follow"]).replace(",revision,revised", "").replace(",,\n", "\n"), expected);
    }
}

fn the_flags_of_a_table_reach_every_door() {
    let rows = "sent;seen;n\n2025-07-01 12:00:00;86400000;1\n";
    let server = Server::start_in(folder_with(&[("t.csv", rows)]), &[]);
    let (folder, url) = (&server.path(""), &server.url);
    for (stream, flags, time) in [
        ("sent", "--time sent --time-zone Europe/Berlin", "2025-07-01T10:00:00Z"),
        ("seen", "--time seen --time-unit ms", "1970-01-02T00:00:00Z"),
    ] {
        let (query, expected) = (format!("SELECT {stream} FROM {stream}"), format!("{stream}\n{time}\n"));
        assert_eq!(
            bifrons(folder, &format!("run --input {stream}=t.csv {flags} -f csv -e"), &[&query]),
            expected
        );
        bifrons(folder, &format!("load {stream} t.csv {flags} --url {url}"), &[]);
        assert_eq!(bifrons(folder, &format!("run --url {url} -f csv -e"), &[&query]), expected);
    }
    assert!(complaint(folder, "load t t.csv --time seen --data other", &[]).contains("time unit"));
    server.send_rows("t?time=seen", "text/csv", rows).refused(400, "time unit");
    server.send_rows("t?time_unti=ms", "text/csv", rows).refused(400, "time_unti");
    let settings = server.request(Method::PUT, "/api/streams/t/settings");
    server.send(settings.json(&json!({"format": "csv", "time": "seen", "time_unit": "ms"}))).ok();
    assert_eq!(server.send_rows("t", "text/plain", rows).ok()["events"], 1);
}

fn the_language_of_a_text_is_recognised() {
    let folder = folder_with(&[("rooms.csv", ROOMS)]);
    let run = |query| bifrons(folder.path(), "run --input rooms=rooms.csv -f csv -e", &[query]);
    assert_eq!(run("SELECT count(*) AS n FROM rooms"), "n\n3\n");
    assert_eq!(run("SELECT (1 AS ?n) {}"), "n\n1\n");
    for (query, words) in [
        ("SELECT n FROM rooms WHERE (", "as SQL"),
        ("show tables", "as SQL"),
        ("SELECT ?n { ?n", "as Janus-QL"),
    ] {
        let complaint = complaint(folder.path(), "run -e", &[query]);
        assert!(complaint.contains(words), "{complaint}");
    }
    complaint(folder.path(), "run --lang sql -e", &["SELECT (1 AS ?n) {}"]);
}

fn promql_runs_on_files_and_on_a_server() {
    let samples = "load{host=\"a\"} 1 1736755200\nload{host=\"a\"} 3 1736755260\n# EOF\n";
    let server = Server::start_in(folder_with(&[("m.om", samples), ("q.promql", "sum(load) * 2")]), &[]);
    let (folder, url) = (&server.path(""), format!("--url {}", server.url));
    bifrons(folder, &format!("load m m.om {url}"), &[]);
    for source in ["--input m=m.om", &url] {
        let printed = bifrons(
            folder,
            &format!("run q.promql --step 30s --to 2025-01-13T08:01:00Z -f jsonl {source}"),
            &[],
        );
        let values =
            printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["value"].as_f64());
        assert_eq!(values.flatten().collect::<Vec<_>>(), [2.0, 2.0, 6.0], "{source}");
        let mistake =
            command(folder).args(["run", "-e", "quantile(95, load)"]).args(source.split(' ')).output();
        assert!(
            String::from_utf8(mistake.unwrap().stderr).unwrap().contains("between 0 and 1, got 95"),
            "{source}"
        );
    }
    server.post("/api/queries", json!({"query_id": "q", "promql": "load > 2", "step": "1m"})).ok();
    server.post("/api/queries/q/start?from=beginning", Value::Null).ok();
    server.flush("m");
    let first = server.results("q").into_iter().find(|result| result["rows"] != json!([])).unwrap();
    assert_eq!(first["window_end"], "2025-01-13T08:01:00Z");
    assert_eq!(first["rows"], json!([{"labels": "load{host=\"a\"}", "value": 3.0}]));
}

fn results_are_typed_on_every_channel() {
    let server = Server::start(&[]);
    server.run_sql("mean", MEAN);
    let mut socket = server.socket("/api/queries/mean/results");
    server.send_rows("rooms", "text/csv", ROOMS).ok();
    let rows = json!([{"window_end": "2025-01-13T08:01:00Z", "room": "hall", "mean": 20.5}]);
    assert_eq!(socket.frame()["bindings"], rows);
    assert_eq!(server.results("mean")[0]["rows"], rows);
    let events = server
        .request(Method::GET, "/api/queries/mean/results?limit=1")
        .header("accept", "text/event-stream");
    assert!(server.send(events).text.contains(&rows.to_string()));

    let status = server.get("/api/queries/mean").ok();
    assert_eq!(
        json!([status["language"], status["key"], status["step_ms"]]),
        json!(["sql", ["room"], 60_000])
    );
    assert_eq!(
        server.get("/api/queries?statuses").ok()["statuses"][0]["columns"][2],
        json!({"name": "mean", "type": "DOUBLE"})
    );
    let plain = server.request(Method::POST, "/api/query").header("content-type", "application/sql");
    assert_eq!(
        server.send(plain.body("SELECT max(mean) AS peak FROM mean")).lines(),
        [json!({"peak": 25.0})]
    );
}

fn a_filter_emits_on_arrival() {
    let server = Server::start(&[]);
    server.post("/api/streams/rooms", json!({"room": "hall", "celsius": 20})).ok();
    server.run_sql(
        "hot",
        "SELECT room, place FROM (SELECT room, 'in' AS place, celsius FROM rooms) WHERE celsius > 30",
    );
    let mut socket = server.socket("/api/queries/hot/results");
    server
        .post(
            "/api/streams/rooms",
            json!([{"room": "hall", "celsius": 21}, {"room": "sauna", "celsius": 80.5}]),
        )
        .ok();
    let frame = socket.frame();
    assert_eq!(
        json!([frame["source"], frame["bindings"]]),
        json!(["arrival", [{"room": "sauna", "place": "in"}]])
    );
}

fn mistakes_are_refused_with_their_place() {
    let server = Server::start(&[]);
    server.send_rows("rooms", "text/csv", ROOMS).ok();
    for route in ["/api/query", "/api/check", "/api/explain"] {
        let reply = server.post(route, json!({"sql": "SELECT celsios FROM rooms"}));
        reply.refused(400, "celsius");
        assert!(reply.text.contains("\"span\":[7,14]"), "{}", reply.text);
    }
    assert!(
        complaint(&server.path(""), "run --url", &[&server.url, "-e", "SELECT celsios FROM rooms"])
            .contains("───")
    );
    let hint = complaint(&server.path(""), "run -e", &["SELECT * FROM '/data/rooms.csv'"]);
    assert!(hint.contains("--input events=/data/rooms.csv"), "{hint}");
    server.post("/api/query", json!({"promql": "sum(load"})).refused(400, "line 1");
    server.post("/api/query", json!({"sql": "SELECT 1", "promql": "1"})).refused(400, "one language");
    server.post("/api/query", json!({"sql": "SELECT celsius / 0 FROM rooms"})).refused(422, "zero");
    server
        .send_rows("rooms", "text/csv", "Time,celsius\n2025-01-13T08:02:00Z,1\nlater,2\n")
        .refused(400, "line 3");
    server.append("rooms", "<urn:a> <urn:b> \"1\" .").refused(400, "rooms");
    assert_eq!(server.get("/api/streams/rooms").ok()["events"], 3);
}

fn a_request_cannot_name_a_file_or_an_address() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let server = Server::start_in(folder_with(&[("private.csv", ROOMS)]), &[]);
    for sql in [
        "CREATE STREAM s WITH (source = 'private.csv'); SELECT * FROM s".to_owned(),
        "CREATE TABLE s WITH (source = 'private.csv'); SELECT * FROM s".into(),
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'private.csv'; SELECT * FROM s".into(),
        "SELECT * FROM 'private.csv'".into(),
        "COPY (SELECT 1) TO 'written.csv'".into(),
        "CREATE VIEW v AS SELECT 1; CREATE SINK k FROM v WITH (target = 'written.csv')".into(),
        format!("CREATE STREAM s WITH (source = 'tcp://{address}'); SELECT * FROM s"),
    ] {
        assert_eq!(server.post("/api/query", json!({"sql": sql})).status, 400, "{sql}");
        server.post("/api/queries", json!({"query_id": "q", "sql": sql}));
        server.post("/api/queries/q/start", Value::Null);
        server.post("/api/queries/q/stop", Value::Null);
        server.delete("/api/queries/q");
    }
    assert_eq!(server.send_rows("s/load?file_name=private.csv", "text/csv", "").ok()["events"], 0);
    let streams = server.get("/api/streams").ok();
    assert!(streams["streams"].as_array().unwrap().iter().all(|stream| stream["events"] == 0), "{streams}");
    assert!(!server.path("written.csv").exists() && listener.accept().is_err());
}

fn a_stream_describes_itself() {
    let server = Server::start(&[]);
    server.send_rows("rooms", "text/csv", ROOMS).ok();
    server.post("/api/streams/rooms", json!({"Time": "2025-01-13T07:00:00Z", "door": {"open": true}})).ok();
    let stream = server.get("/api/streams/rooms").ok();
    assert_eq!(
        json!([stream["kind"], stream["time_column"], stream["late_events"]]),
        json!(["table", "Time", 1])
    );
    assert_eq!(stream["columns"][1], json!({"name": "room", "type": "VARCHAR"}));
    assert_eq!(server.get("/api/streams/rooms/contents").ok()["newest"].as_array().unwrap().len(), 4);

    server.append("rdf", "1000 <urn:a> <urn:b> \"1\" .").ok();
    let contents = server.get("/api/streams/rdf/contents").ok();
    assert_eq!(contents["names"], json!([{"name": "urn:b", "count": 1}]));
    assert_eq!(contents["newest"][0]["object"], 1);
}
