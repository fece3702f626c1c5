//! Alerts through each door. The library's tests have the rules themselves.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};

use crate::server::{Server, command, eventually};
use crate::sql::{bifrons, folder_with};
use crate::stdout;

crate::server::tests! { every_door_gives_the_same_episodes, an_alert_fires_once_across_a_restart, a_pipeline_notifies_only_when_live }

const HOT: &str = "SELECT room, max(celsius) AS top FROM TUMBLE(rooms, time, INTERVAL '1' MINUTE) \
                   GROUP BY window_end, room HAVING max(celsius) > 30";

/// One reading a minute, from `first_minute` on.
fn readings(first_minute: usize, celsius: &[u32]) -> String {
    let row = |(celsius, minute)| format!("2025-01-13T08:{minute:02}:10Z,hall,{celsius}\n");
    celsius.iter().zip(first_minute..).map(row).fold("time,room,celsius\n".into(), |all, row| all + &row)
}

fn every_door_gives_the_same_episodes() {
    let (rows, script) =
        (readings(0, &[35, 20, 20, 31, 40, 33, 20]), format!("CREATE ALERT hot FOR '2m' AS {HOT}"));
    let server =
        Server::start_in(folder_with(&[("rooms.csv", &rows), ("q.sql", HOT), ("alert.sql", &script)]), &[]);
    server.send_rows("rooms", "text/csv", rows).ok();
    let expected = "room,start,end,peak\nhall,2025-01-13T08:04:00Z,2025-01-13T08:06:00Z,40.0\n";
    let remote = format!("q.sql --for 2m --url {}", server.url);
    for words in ["alert.sql --input rooms=rooms.csv", "q.sql --for 2m --input rooms=rooms.csv", &remote] {
        assert_eq!(bifrons(&server.path(""), &format!("run -f csv {words}"), &[]), expected, "{words}");
    }
    assert_eq!(server.post("/api/query?episodes", json!({"sql": HOT})).lines().len(), 2);
}

fn an_alert_fires_once_across_a_restart() {
    let config = "[sinks.pager]\nquery = 'bifrons:alerts'\ntarget = 'sent.jsonl'";
    let mut server = Server::start_in(folder_with(&[("bifrons.toml", config)]), &[]);
    let put = |body: Value| server.send(server.request(Method::PUT, "/api/alerts/hot").json(&body));
    put(json!({"for": "1m"})).refused(400, "query_id");
    put(json!({"sql": HOT, "fro": "1m"})).refused(422, "fro");
    put(json!({"sql": HOT, "for": "1m", "key": "room"})).ok();
    server.send_rows("rooms", "text/csv", readings(0, &[20, 35, 36, 37])).ok();
    let episode = eventually("the alert to fire", || {
        Some(server.get("/api/alerts").ok()["alerts"][0]["episodes"][0].clone())
            .filter(|it| it["state"] == "firing")
    });
    assert_eq!(episode["labels"], json!({"room": "hall"}));

    server.restart();
    server.send_rows("rooms", "text/csv", readings(4, &[38, 20, 20, 20])).ok();
    let sent = || fs::read_to_string(server.path("sent.jsonl")).unwrap_or_default();
    eventually("the sink", || sent().contains("resolved").then_some(()));
    // The sink follows the messages of all alerts, and this alert's own may come a moment later.
    let results = eventually("the alert's own messages", || {
        Some(server.results("hot")).filter(|results| json!(results).to_string().contains("resolved"))
    });
    let states: Vec<_> =
        results.iter().flat_map(|it| it["rows"].as_array().unwrap()).map(|row| &row["state"]).collect();
    assert_eq!(states, ["firing", "resolved"]);
    server.delete("/api/alerts/hot").ok();
    server.get("/api/alerts/hot").refused(404, "hot");
}

fn a_pipeline_notifies_only_when_live() {
    let script =
        format!("CREATE ALERT hot AS {HOT}; CREATE SINK pager FROM hot WITH (target = 'sent.jsonl')");
    let folder = folder_with(&[("rooms.csv", &readings(0, &[20, 35, 20, 20])), ("p.sql", &script)]);
    assert!(bifrons(folder.path(), "run p.sql --input rooms=rooms.csv --sinks all", &[]).contains("hall"));
    assert!(!folder.path().join("sent.jsonl").exists());

    let input = fs::File::open(folder.path().join("rooms.csv")).unwrap();
    let words = "run p.sql --input rooms=- --input-format csv --follow -f jsonl".split(' ');
    let printed = stdout(command(folder.path()).args(words).stdin(input)).unwrap();
    for messages in [printed, fs::read_to_string(folder.path().join("sent.jsonl")).unwrap()] {
        let states =
            messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["state"].take());
        assert_eq!(states.collect::<Vec<_>>(), ["firing", "resolved"]);
    }
}
