//! MQTT sources, from a real broker to the store.
//!
//! A broker delivers in order, so a test that a message is not stored publishes another after it, and counts then.

use std::fs;

use libtest_mimic::Trial;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::mqtt_broker::{Mosquitto, in_both_versions, numbered, sum_query, with_mosquitto};
use crate::server::{Server, eventually};

const SOURCE: &str = "sources = [{ stream = 'all', topics = ['in/#'] }]";

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        with_mosquitto("mqtt::a_janus_client_works_unchanged", janus_client),
        with_mosquitto("mqtt::queries_share_one_subscription", shared_subscription),
        with_mosquitto("mqtt::observations_are_timed_by_a_predicate", observations),
        with_mosquitto("mqtt::a_pipeline_reads_and_writes_rows", tables),
        with_mosquitto("mqtt::a_bad_message_is_rejected_alone", rejects),
        with_mosquitto("mqtt::a_backlog_holds_the_watermark", backlog),
        with_mosquitto("mqtt::a_forgotten_session_is_reported", a_forgotten_session),
        with_mosquitto("mqtt::a_silent_broker_is_noticed", silent_broker),
    ];
    #[cfg(target_os = "linux")]
    trials.push(with_mosquitto("mqtt::what_cannot_be_stored_is_not_acknowledged", full_disk));
    trials.extend(in_both_versions("mqtt::overlapping_filters_store_once", overlapping_filters));
    trials.extend(in_both_versions("mqtt::a_retained_message_is_stored_once", retained));
    trials.extend(in_both_versions("mqtt::a_broker_may_restart", broker_restart));
    trials.extend(in_both_versions("mqtt::a_kill_loses_nothing", kills));
    trials.extend(in_both_versions("mqtt::a_clean_restart_repeats_nothing", clean_restart));
    trials
}

fn janus_client() {
    let broker = Mosquitto::start();
    let server = Server::start(&["--mqtt", &broker.url()]);
    let named = format!("mqtt://localhost:{}/plant/+/heat", broker.port);
    for (id, iri, topic) in [
        ("a", "http://example.org/sensors", "sensors"),
        ("b", "urn:x:c", "urn:x:c"),
        ("c", &named, "plant/ø/heat"),
    ] {
        server.run_query(id, &sum_query(iri));
        server.await_subscriptions();
        let mut socket = server.socket(&format!("/api/queries/{id}/results"));
        broker.publish_lines(topic, &(numbered(20..23) + &numbered(10_000..10_001)));
        let frame = socket.frame();
        assert_eq!(
            (&frame["source"], &frame["bindings"]),
            (&json!("live"), &json!([{"sum": "63"}])),
            "{frame}"
        );
    }
}

fn shared_subscription() {
    let broker = Mosquitto::start();
    let mut server = Server::start(&["--mqtt", &broker.url()]);
    server.run_query("a", &sum_query("http://example.org/heat"));
    server.run_query("b", &sum_query(&format!("{}/heat", broker.url())));
    server.await_subscriptions();
    server.post("/api/queries/a/stop", Value::Null).ok();
    broker.publish_lines("heat", &numbered(0..3));
    server.await_events("heat", 3);
    assert_eq!(broker.log().matches("Received SUBSCRIBE").count(), 1);
    assert!(!broker.log().contains("UNSUBSCRIBE"));

    // The session gathers what is published while a running query is away.
    assert!(server.process.end(Signal::TERM).success());
    broker.publish_lines("heat", &numbered(3..5));
    server.restart();
    server.await_events("heat", 5);
    let status = server.connectors("sources");
    assert_eq!((status.len(), &status[0]["messages"], &status[0]["events"]), (1, &json!(2), &json!(2)));

    server.post("/api/queries/b/stop", Value::Null).ok();
    eventually("the end of the subscription", || broker.log().contains("Received UNSUBSCRIBE").then_some(()));
    assert!(server.connectors("sources").is_empty());
}

fn overlapping_filters(version: &str) {
    let broker = Mosquitto::start();
    let sources = "sources = [
        { stream = 'either', topics = ['a/+/c', 'a/b/+', 'a/b/c'] },
        { stream = 'all', topics = ['a/#'] },
        { stream = 'also', topics = ['a/#'] },
    ]";
    let mut server = broker.serve(version, sources);
    server.run_query("q", &sum_query(&format!("{}/a/b/c", broker.url())));
    for round in 1..=2 {
        server.await_subscriptions();
        for topic in ["a", "a/b/c", "a/b/x", "a/x/c", "a/x/x", "b"] {
            broker.publish(topic, &numbered(0..1));
        }
        for (stream, events) in [("either", 3), ("all", 5), ("also", 5), ("a/b/c", 1)] {
            server.await_events(stream, round * events);
        }
        assert!(server.process.end(Signal::TERM).success());
        server.restart();
        assert_eq!(server.events_in("either"), round * 3);
    }
}

fn observations() {
    let broker = Mosquitto::start();
    let sources = "sources = [
        { stream = 'rooms', topics = ['turtle'], format = 'turtle', time = 'sosa:resultTime' },
        { stream = 'rooms', topics = ['typed'], time = 'http://www.w3.org/ns/sosa/resultTime' },
    ]";
    let server = broker.serve("5", sources);
    server.await_subscriptions();
    let turtle = "@prefix sosa: <http://www.w3.org/ns/sosa/> .
        _:o sosa:resultTime '2025-01-06T08:00:00Z' ; sosa:hasResult [ <urn:value> 20 ] .";
    let json_ld = json!({
        "@context": {"sosa": "http://www.w3.org/ns/sosa/"},
        "@id": "_:o", "sosa:resultTime": "2025-01-06T09:00:00Z", "sosa:hasResult": {"urn:value": 26},
    });
    broker.publish("turtle", turtle);
    broker.publish("turtle", turtle);
    let flags = ["-s", "-V", "5", "-D", "publish", "content-type", "application/ld+json"];
    broker.publish_with("typed", &flags, json_ld.to_string().as_bytes());
    server.await_events("rooms", 9);

    let rows = server.select(
        "rooms",
        "?o ?v (fn:time(?v) AS ?at)",
        "?o sosa:hasResult [ <urn:value> ?v ]",
        "ORDER BY ?v",
    );
    let readings: Vec<_> = rows.iter().map(|row| json!([row["v"], row["at"]])).collect();
    let (eight, nine) = (json!([20, "2025-01-06T08:00:00Z"]), json!([26, "2025-01-06T09:00:00Z"]));
    assert_eq!(readings, [eight.clone(), eight, nine]);
    assert_ne!(rows[0]["o"], rows[1]["o"]);
}

/// The rows come from a replay of a table file, and from messages in two formats.
fn tables() {
    let broker = Mosquitto::start();
    broker.subscribe("warm");
    let server = crate::kafka_cluster::serve_pipeline(&format!(
        "CREATE STREAM rooms (room VARCHAR METADATA FROM 'topic', celsius DOUBLE) WITH (source = '{0}/rooms/+');
         CREATE VIEW warm AS SELECT room, celsius FROM rooms WHERE celsius > 21;
         CREATE SINK out FROM warm WITH (target = '{0}/warm', version = '3.1.1');",
        broker.url()
    ));
    server.await_subscriptions();
    std::fs::write(server.path("hall.csv"), "celsius\n20\n22.5\n").unwrap();
    crate::sql::bifrons(
        &server.path(""),
        &format!("replay hall.csv -r 0 --to {}/rooms/hall", broker.url()),
        &[],
    );
    for (media_type, message) in [("text/turtle", "<urn:s> <urn:p> 30 ."), ("text/csv", "celsius\n25")] {
        broker.publish_with(
            "rooms/attic",
            &["-s", "-D", "publish", "content-type", media_type],
            message.as_bytes(),
        );
    }
    let rows = broker.collect("warm", 2).into_iter().map(|text| text.parse::<Value>().unwrap()["row"].take());
    let expected = json!([{"room": "rooms/hall", "celsius": 22.5}, {"room": "rooms/attic", "celsius": 25.0}]);
    assert_eq!(rows.collect::<Value>(), expected);
    assert!(server.await_rejects(1)[0].0.contains("the stream holds rows"));
}

fn rejects() {
    let broker = Mosquitto::start();
    let server = broker.serve("5", SOURCE);
    server.await_subscriptions();
    let half_bad = "1 <urn:s> <urn:p> \"1\" .\n2 <urn:s> oops";
    broker.publish("in/a", half_bad);
    broker.publish_with("in/b", &["-s"], b"\xFF\x00");
    broker.publish("in/c", &"#".repeat(17 << 20));
    broker.publish_with("in/d", &["-n"], b"");
    broker.publish_with(
        "in/e",
        &["-s", "-q", "0"],
        "\u{FEFF}3\t<urn:s> <urn:p> \"3\"\r\n\r\n<urn:s> <urn:p> \"4\"".as_bytes(),
    );
    server.await_events("all", 2);

    let rejects = server.await_rejects(3);
    let reasons = ["in/a: message, line 2: expected a predicate", "not UTF-8", "longer than the limit"];
    for ((reason, _), words) in rejects.iter().zip(reasons) {
        assert!(reason.contains(words), "{reason}");
    }
    assert_eq!([rejects[0].1.as_deref(), rejects[1].1.as_deref()], [Some(half_bad), None]);
    assert_eq!(server.connectors("sources")[0]["rejects"], 3);
}

fn retained(version: &str) {
    let broker = Mosquitto::start();
    broker.publish_with("heat", &["-s", "-r"], numbered(1..2).as_bytes());
    let mut server = broker.serve(version, "");
    server.run_query("q", &sum_query("http://example.org/heat"));
    server.await_events("heat", 1);
    // Equal content is no repeat.
    broker.publish_with("heat", &["-s", "-r"], numbered(1..2).as_bytes());
    server.await_events("heat", 2);

    server.post("/api/queries/q/stop", Value::Null).ok();
    server.post("/api/queries/q/start", Value::Null).ok();
    for marker in [10, 100] {
        server.await_subscriptions();
        broker.publish("heat", &numbered(marker..marker + 1));
        let pattern = format!("?s ?p {marker}");
        eventually("the marker", || server.select("heat", "?s", &pattern, "").pop());
        assert!(server.process.end(Signal::TERM).success());
        server.restart();
    }
    assert_eq!(server.events_in("heat"), 4);
}

fn distinct_values(server: &Server) -> u64 {
    server.select("all", "(COUNT(DISTINCT ?v) AS ?n)", "?s <urn:p> ?v", "")[0]["n"].as_u64().unwrap()
}

fn broker_restart(version: &str) {
    let mut broker = Mosquitto::start();
    broker.stop();
    let server = broker.serve(version, SOURCE);
    for round in 0..3 {
        server.await_error("sources", "refused");
        if round == 2 {
            fs::remove_file(broker.path("mosquitto.db")).unwrap();
        }
        broker.resume();
        // Only a broker that has lost the session must wait for the subscription.
        if round != 1 {
            server.await_subscriptions();
        }
        broker.publish_lines("in/a", &numbered(round * 50..(round + 1) * 50));
        eventually("the events", || {
            (server.events_in("all") > 0 && distinct_values(&server) == (round + 1) * 50).then_some(())
        });
        broker.stop();
    }
}

/// Interrupts Bifrons several times while a publisher sends numbered events, and gives how many of them are stored.
fn interrupted(version: &str, signal: Signal) -> (u64, u64) {
    const EVENTS: u64 = 6000;
    let broker = Mosquitto::start();
    let mut server = broker.serve(version, SOURCE);
    server.await_subscriptions();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for first in (0..EVENTS).step_by(500) {
                broker.publish_lines("in/a", &numbered(first..first + 500));
            }
        });
        for stored in [1, 1500, 3000, 4500] {
            eventually("events to flow", || (server.events_in("all") >= stored).then_some(()));
            server.process.end(signal);
            server.restart();
        }
    });
    eventually("every event", || (distinct_values(&server) == EVENTS).then_some(()));
    (server.events_in("all"), EVENTS)
}

fn kills(version: &str) {
    let (stored, sent) = interrupted(version, Signal::KILL);
    assert!(stored >= sent);
}

fn clean_restart(version: &str) {
    let (stored, sent) = interrupted(version, Signal::TERM);
    assert_eq!(stored, sent);
}

/// A limit on the size of the server's files stands in for a full disk.
#[cfg(target_os = "linux")]
fn full_disk() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    let broker = Mosquitto::start();
    let server = broker.serve("5", SOURCE);
    server.await_subscriptions();
    let (process, usual) = (Some(server.process.id()), getrlimit(Resource::Fsize));
    prlimit(process, Resource::Fsize, Rlimit { current: Some(1), ..usual }).unwrap();
    broker.publish_lines("in/a", &numbered(0..10));
    eventually("a second delivery", || broker.log().contains("(d1, q1").then_some(()));
    assert!(!broker.log().contains("Received PUBACK"));

    prlimit(process, Resource::Fsize, usual).unwrap();
    eventually("every event", || {
        (server.events_in("all") > 0 && distinct_values(&server) == 10).then_some(())
    });
}

/// The queue comes five messages to a sync, and any pause between them would let the window close.
fn backlog() {
    let broker = Mosquitto::start();
    let mut server = broker.serve("5", &format!("receive_maximum = 5\n{SOURCE}\n[streams.all]\nidle_ms = 1"));
    server.run_query("q", &sum_query("all"));
    server.await_subscriptions();
    assert!(server.process.end(Signal::TERM).success());
    broker.publish_lines("in/a", &"9999 <urn:s> <urn:p> \"1\" .\n".repeat(300));
    server.restart();
    let first = eventually("the window to close", || server.results("q").into_iter().next());
    assert_eq!((&first["revision"], &first["rows"]), (&json!(0), &json!([{"sum": 300}])));
}

fn silent_broker() {
    let broker = Mosquitto::start();
    let server = broker.serve("3.1.1", &format!("keep_alive_secs = 1\n{SOURCE}"));
    server.await_subscriptions();
    broker.signal(Signal::STOP);
    server.await_error("sources", "does not answer");
    broker.signal(Signal::CONT);
    broker.publish("in/a", &numbered(0..1));
    eventually("the event", || (server.events_in("all") > 0).then_some(()));
}

fn a_forgotten_session() {
    let mut broker = Mosquitto::start();
    let server = broker.serve("5", "sources = [{ stream = 's', topics = ['t'] }]");
    eventually("the subscription", || {
        (server.connectors("sources")[0]["is_subscribed"] == true).then_some(())
    });
    assert!(!server.log().contains("may be missing"));
    broker.stop();
    std::fs::remove_file(broker.path("mosquitto.db")).unwrap();
    broker.resume();
    eventually("the warning", || server.log().contains("has not kept the session").then_some(()));
}
