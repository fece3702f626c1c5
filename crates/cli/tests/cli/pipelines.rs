//! A pipeline in one `.sql` file, under `run` and under `serve`.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::server::{Process, Server, command, eventually};
use crate::sql::{bifrons, complaint, folder_with};

crate::server::tests! {
    files_make_a_backtest_that_fills_the_sinks,
    a_sink_cannot_replace_a_source,
    a_backtest_in_place_of_a_broker_notifies_nobody,
    a_broker_makes_it_live,
    a_server_keeps_it_running,
}

const ROOMS: &str = "at,room,celsius\n2025-01-13 09:00:10,hall,20\n2025-01-13 09:00:40,hall,21\n";
const ROW: &str = r#""window_end":"2025-01-13T08:01:00Z","room":"hall","mean":20.5"#;

/// `source` is an option with its comma, or nothing.
fn pipeline(source: &str, target: &str) -> String {
    format!(
        "CREATE STREAM rooms WITH ({source} format = 'csv', time = 'at', time_zone = 'Europe/Berlin');
         CREATE VIEW means AS SELECT window_end, room, avg(celsius) AS mean
           FROM TUMBLE(rooms, \"at\", INTERVAL '1' MINUTE) GROUP BY window_end, room;
         CREATE SINK out FROM means WITH (target = '{target}');"
    )
}

fn files_make_a_backtest_that_fills_the_sinks() {
    let folder =
        folder_with(&[("rooms.csv", ROOMS), ("p.sql", &pipeline("source = 'rooms.csv',", "out.jsonl"))]);
    let elsewhere = folder_with(&[("other.csv", &ROOMS.replace(",21", ",22"))]);
    let (path, out) = (folder.path().join("p.sql"), folder.path().join("out.jsonl"));
    let run = |words| bifrons(elsewhere.path(), words, &[path.to_str().unwrap()]);
    for _ in 0..2 {
        assert_eq!(run("run"), "");
        assert_eq!(fs::read_to_string(&out).unwrap(), format!("{{{ROW}}}\n"));
    }
    assert!(run("run --input rooms=other.csv --sinks none -f csv").ends_with("hall,21.0\n"));
    assert!(run("explain").contains("rooms"));
    assert!(fs::read_to_string(&out).unwrap().contains(ROW));
}

fn a_sink_cannot_replace_a_source() {
    let folder =
        folder_with(&[("rooms.csv", ROOMS), ("p.sql", &pipeline("source = 'rooms.csv',", "rooms.csv"))]);
    for words in ["run p.sql", "run p.sql --sinks none --output rooms.csv"] {
        assert!(complaint(folder.path(), words, &[]).contains("is an input"), "{words}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("rooms.csv")).unwrap(), ROOMS);
}

fn a_backtest_in_place_of_a_broker_notifies_nobody() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let text = pipeline(&format!("source = 'tcp://{address}',"), &format!("http://{address}/hook"));
    let folder = folder_with(&[("rooms.csv", ROOMS), ("p.sql", &text)]);
    assert!(bifrons(folder.path(), "run p.sql --input Rooms=rooms.csv", &[]).contains("20.5"));
    assert!(listener.accept().is_err());
}

fn a_broker_makes_it_live() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!("source = 'tcp://{}',", listener.local_addr().unwrap());
    let folder = folder_with(&[("p.sql", &(pipeline(&source, "out.jsonl") + "SELECT celsius FROM rooms"))]);
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
    let printed = File::create(folder.path().join("printed")).unwrap();
    let run = command(folder.path()).args(["run", "p.sql", "-f", "jsonl"]).stdout(printed).spawn();
    let mut run = Process(run.unwrap());
    listener.set_nonblocking(true).unwrap();
    let (mut connection, _) = eventually("the source to connect", || listener.accept().ok());
    writeln!(connection, "{ROOMS}2025-01-13 09:01:10,hall,25").unwrap();
    eventually("the sink", || read("out.jsonl").contains(ROW).then_some(()));
    eventually("the query", || (read("printed").lines().count() == 3).then_some(()));
    assert!(run.end(Signal::INT).success());
}

fn a_server_keeps_it_running() {
    let text = pipeline("", "out.jsonl");
    let mut server = Server::start_in(folder_with(&[("p.sql", &text)]), &["p.sql"]);
    server.send_rows("rooms", "text/csv", ROOMS).ok();
    fs::write(
        server.path("bifrons.toml"),
        "pipelines = ['p.sql']\n[queries.peak]\nsql = 'SELECT * FROM means'",
    )
    .unwrap();
    server.arguments.clear();
    server.restart();
    server.flush("rooms");
    let written = || fs::read_to_string(server.path("out.jsonl")).unwrap_or_default();
    eventually("the sink", || written().contains(ROW).then_some(()));
    let means: Vec<Value> =
        server.results("means").iter().map(|result| result["rows"][0]["mean"].clone()).collect();
    assert_eq!(json!(means), json!([20.5]));
    assert_eq!(server.get("/api/queries/peak").ok()["status"], "Running");
}
