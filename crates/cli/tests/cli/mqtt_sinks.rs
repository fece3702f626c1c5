//! MQTT sinks, from a query's results to a real subscriber.

use std::collections::BTreeSet;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::kafka_cluster::serve_pipeline;
use crate::mqtt_broker::{Mosquitto, folder_with, in_both_versions, sum_query, with_mosquitto};
use crate::sinks::close_windows;

const SINK: &str = "sinks = [{ query = 'q', topic = 'out' }]";

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        with_mosquitto("mqtt::a_sink_sends_additions_and_deletions", revisions),
        with_mosquitto("mqtt::a_refused_message_is_kept_and_has_the_same_key", refusal),
        with_mosquitto("mqtt::a_message_that_is_too_large_is_rejected_alone", too_large),
    ];
    trials.extend(in_both_versions("mqtt::a_sink_outlasts_an_outage_and_a_kill", outage));
    trials
}

fn collect(broker: &Mosquitto, topic: &str, count: usize) -> Vec<Value> {
    broker.collect(topic, count).iter().map(|message| serde_json::from_str(message).unwrap()).collect()
}

fn revisions() {
    let broker = Mosquitto::start();
    broker.subscribe("out");
    let server = broker.serve("5", SINK);
    server.await_error("sinks", "to be registered");
    // Without ?s among the columns, equal sums are equal rows.
    let query = format!("{} GROUP BY ?s", sum_query("heat"));
    let run = |lines: &str| {
        server.append("heat", lines).ok();
        server.flush("heat");
    };
    server.run_query("q", &query);
    run("1 <urn:a> <urn:p> \"5\"\n2 <urn:b> <urn:p> \"5\"\n");
    run("3 <urn:a> <urn:p> \"2\"\n");
    server.await_seq(2);
    server.post("/api/queries/q/stop", Value::Null).ok();
    server.delete("/api/queries/q").ok();
    server.delete("/api/streams/heat").ok();
    server.run_query("q", &query);
    run("1 <urn:a> <urn:p> \"9\"\n");

    let messages = collect(&broker, "out", 5);
    let brief =
        |message: &Value| json!([message["op"], message["seq"], message["revision"], message["row"]["sum"]]);
    let expected =
        json!([["add", 1, 0, 5], ["add", 1, 0, 5], ["delete", 2, 1, 5], ["add", 2, 1, 7], ["add", 1, 0, 9]]);
    assert_eq!(messages.iter().map(brief).collect::<Value>(), expected);
    let distinct =
        |name: &str| messages.iter().map(|message| message[name].to_string()).collect::<BTreeSet<_>>().len();
    assert_eq!((distinct("key"), distinct("id")), (5, 4), "a new registration has keys of its own");
    assert_eq!(messages[2]["id"], messages[1]["id"]);
    assert_eq!(
        (&messages[0]["query"], &messages[0]["window_end"]),
        (&json!("q"), &json!("1970-01-01T00:00:10Z"))
    );
}

fn outage(version: &str) {
    let mut broker = Mosquitto::start();
    broker.subscribe("out");
    let mut server = broker.serve(version, SINK);
    server.run_query("q", &sum_query("heat"));
    close_windows(&server, 0..3);
    server.await_seq(3);

    broker.stop();
    server.await_error("sinks", "refused");
    close_windows(&server, 3..100);
    server.restart();
    close_windows(&server, 100..200);
    broker.resume();
    server.await_seq(200);
    let sums: Vec<_> =
        collect(&broker, "out", 200).iter().map(|message| message["row"]["sum"].clone()).collect();
    assert_eq!(sums, (0..200).map(Value::from).collect::<Vec<_>>());
}

fn too_large() {
    let broker = Mosquitto::start_in(folder_with(&[]), "allow_anonymous true\nmax_packet_size 1000");
    broker.subscribe("out");
    let server = serve_pipeline(&format!(
        "CREATE STREAM s (name VARCHAR); CREATE VIEW v AS SELECT name FROM s;
         CREATE SINK out FROM v WITH (target = '{}/out');",
        broker.url()
    ));
    let long = "x".repeat(1000);
    server.send_rows("s", "text/csv", format!("name\na\n{long}\nb\n")).ok();
    let [(reason, text)] = &server.await_rejects(1)[..] else { panic!("there are other rejects") };
    assert!(reason.contains("too large") && text.as_ref().unwrap().contains(&long), "{reason}");
    let names: Value =
        collect(&broker, "out", 2).iter().map(|message| message["row"]["name"].clone()).collect();
    assert_eq!(names, json!(["a", "b"]));
}

/// Two sinks of one query send the same bytes, though one of them is turned away until after a restart.
fn refusal() {
    let folder = folder_with(&[("acl", "topic read out\ntopic readwrite copy\n")]);
    let mut broker = Mosquitto::start_in(folder, "allow_anonymous true\nacl_file acl");
    broker.subscribe("out");
    broker.subscribe("copy");
    let mut server =
        broker.serve("5", "sinks = [{ query = 'q', topic = 'out' }, { query = 'q', topic = 'copy' }]");
    server.run_query("q", &sum_query("heat"));
    close_windows(&server, 0..3);
    server.await_error("sinks", "refused a message to out: not authorized");
    assert_eq!(server.connectors("sinks")[0]["seq"], 0);
    let copies = broker.collect("copy", 3);

    server.kill();
    broker.stop();
    std::fs::write(broker.path("acl"), "topic readwrite #\n").unwrap();
    broker.resume();
    // With an access list, Mosquitto queues nothing for a restored session until its client has been back.
    broker.subscribe("out");
    server.restart();
    assert_eq!(broker.collect("out", 3), copies);
}
