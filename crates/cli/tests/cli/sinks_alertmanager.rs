//! The sink to Prometheus's own Alertmanager, which passes its notifications on to a webhook.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::kafka_cluster::serve_pipeline;
use crate::mqtt_broker::{folder_with, program};
use crate::server::{Process, Server, eventually};
use crate::sinks::Receiver;
use crate::trial_needing;

const PROGRAM: &str = "prometheus-alertmanager";

pub fn trials() -> Vec<Trial> {
    vec![trial_needing(
        "sinks::alertmanager_hears_of_an_incident_once_across_a_kill",
        program(PROGRAM),
        |_| incident(),
    )]
}

/// One with no memory of an earlier one, unless it cannot have the port.
fn alertmanager(port: u16, receiver: &Receiver) -> Option<(Process, tempfile::TempDir)> {
    let configuration = json!({
        "global": {"resolve_timeout": "1s"},
        "route": {"receiver": "test", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"},
        "receivers": [{"name": "test", "webhook_configs": [{"url": receiver.url}]}],
    });
    let folder = folder_with(&[("alertmanager.yml", &configuration.to_string())]);
    let (mut command, log) = (Command::new(PROGRAM), folder.path().join("log"));
    command.args(["--config.file=alertmanager.yml", "--storage.path=.", "--cluster.listen-address="]);
    command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(&folder);
    let mut process = Process(command.stderr(File::create(&log).ok()?).spawn().ok()?);
    let is_up = eventually("Alertmanager to listen", || {
        let has_ended = process.0.try_wait().unwrap().is_some();
        (has_ended || fs::read_to_string(&log).ok()?.contains("Listening on")).then_some(!has_ended)
    });
    is_up.then_some((process, folder))
}

/// Sends a speed for each of these minutes of 2020, and closes their windows.
fn drive(server: &Server, minutes: std::ops::Range<u32>, speed: u32) {
    let rows = minutes.map(
        |minute| json!({"time": format!("2020-05-01T08:{minute:02}:00Z"), "road id": "a", "speed": speed}),
    );
    server.send_rows("traffic", "application/x-ndjson", rows.collect::<Value>().to_string()).ok();
    server.flush("traffic");
}

fn incident() -> Result<()> {
    let (first, second) = (Receiver::start(), Receiver::start());
    let (port, running) = eventually("Alertmanager to get a port", || {
        // Below the range from which connections take their ports, so that it is still free after a restart.
        let port =
            TcpListener::bind(("127.0.0.1", fastrand::u16(12_000..32_000))).ok()?.local_addr().ok()?.port();
        Some((port, alertmanager(port, &first)?))
    });
    let mut server = serve_pipeline(&format!(
        r#"CREATE STREAM traffic (time TIMESTAMP, "road id" VARCHAR, speed INT);
           CREATE ALERT jam AS SELECT "road id", avg(speed) AS mean FROM TUMBLE(traffic, time, INTERVAL '1' MINUTE)
             GROUP BY window_end, "road id" HAVING avg(speed) < 30;
           CREATE SINK pager FROM jam WITH (target = 'alertmanager://127.0.0.1:{port}', resend = '1s',
             'label.severity' = 'page', 'annotation.summary' = '{{{{labels.road id}}}} is slow');"#
    ));
    let notifications = |receiver: &Receiver, count| {
        let all =
            eventually("a notification", || Some(receiver.answered(200)).filter(|all| all.len() >= count));
        all.into_iter().map(|(_, mut body)| body["alerts"][0].take()).collect::<Vec<_>>()
    };
    let states = |alerts: Vec<Value>| alerts.iter().map(|alert| alert["status"].clone()).collect::<Value>();

    drive(&server, 0..3, 10);
    let firing = &notifications(&first, 1)[0];
    assert_eq!(firing["labels"], json!({"alertname": "jam", "road_id": "a", "severity": "page"}));
    assert_eq!(
        [&firing["annotations"]["summary"], &firing["startsAt"]],
        ["a is slow", "2020-05-01T08:01:00Z"]
    );
    server.kill();
    std::thread::sleep(std::time::Duration::from_secs(3));
    server.restart();
    drive(&server, 3..6, 10);
    drive(&server, 6..9, 80);
    assert_eq!(states(notifications(&first, 2)), json!(["firing", "resolved"]));

    // An Alertmanager that has forgotten an incident is told again.
    drive(&server, 9..12, 10);
    assert_eq!(states(notifications(&first, 3)), json!(["firing", "resolved", "firing"]));
    drop(running);
    let _running = eventually("Alertmanager to come back", || alertmanager(port, &second));
    assert_eq!(states(notifications(&second, 1)), json!(["firing"]));
    Ok(())
}
