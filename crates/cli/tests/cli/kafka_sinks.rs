//! Kafka sinks, and replay to Kafka.

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::{Value, json};

use crate::kafka_cluster::{Kafka, Record};
use crate::mqtt_broker::{folder_with, numbered, serve, sum_query};
use crate::sinks::{SLOW, close_windows, revise};
use crate::sql::{bifrons, complaint};

crate::server::tests! {
    a_changed_row_is_written_again_and_one_that_is_gone_has_a_tombstone,
    a_key_goes_where_javas_producer_would_put_it,
    a_sink_outlasts_an_outage_and_a_kill,
    a_refused_record_is_not_overtaken,
    a_record_that_is_too_large_is_rejected_alone,
    a_replay_sends_rows_with_their_keys_and_event_lines_as_written,
}

fn a_changed_row_is_written_again_and_one_that_is_gone_has_a_tombstone() {
    let kafka = Kafka::start(&[("by-id", 1), ("by-road", 1)]);
    let server = kafka.serve(&format!(
        "{SLOW} CREATE SINK a FROM slow WITH (target = 'KAFKA/by-id');
         CREATE SINK b FROM slow WITH (target = 'KAFKA/by-road', key = 'ROAD');"
    ));
    revise(&server);
    let (by_id, by_road) = (kafka.collect("by-id", 5), kafka.collect("by-road", 5));
    let brief = |record: &Record| json!([record.key, record.value, record.headers["bifrons-revision"]]);
    let expected = json!([
        ["a", {"road": "a", "mean": 10.0}, "0"],
        ["a", {"road": "a", "mean": 15.0}, "1"],
        ["a", null, "2"],
        ["b", {"road": "b", "mean": 5.0}, "2"],
        ["a", {"road": "a", "mean": 25.0}, "3"]
    ]);
    assert_eq!(by_road.iter().map(brief).collect::<Value>(), expected);
    for (one, other) in by_id.iter().zip(&by_road) {
        assert_eq!((&one.value, one.key.as_ref()), (&other.value, other.headers.get("bifrons-id")));
        assert_eq!(one.key == by_id[0].key, other.key == by_road[0].key);
        assert_eq!(one.headers["bifrons-window-end"], "1970-01-01T00:01:00Z");
    }
}

/// Kafka's own test of its hash has -973932308 for `21`, and -790332482 for `foobar`.
fn a_key_goes_where_javas_producer_would_put_it() {
    let kafka = Kafka::start(&[("out", 7)]);
    let server = kafka.serve(
        "CREATE STREAM s (name VARCHAR); CREATE VIEW v AS SELECT name FROM s;
         CREATE SINK out FROM v WITH (target = 'KAFKA/out', key = 'name');",
    );
    server.send_rows("s", "application/x-ndjson", r#"[{"name": "21"}, {"name": "foobar"}]"#).ok();
    for record in kafka.collect("out", 2) {
        let hash = if record.key.as_deref() == Some("21") { -973_932_308 } else { -790_332_482 };
        assert_eq!(record.partition, (hash & i32::MAX) % 7);
    }
}

/// A Janus-QL query, whose rows are spellings.
fn serve_sums(kafka: &Kafka) -> crate::server::Server {
    let server = serve(&format!("[sinks.out]\nquery = 'q'\ntarget = 'kafka://{}/out'", kafka.address()));
    server.run_query("q", &sum_query("heat"));
    server
}

fn assert_sums(kafka: &Kafka, count: usize) {
    let records = kafka.collect("out", count);
    assert_eq!(records[0].value, json!({"window_end": "1970-01-01T00:00:10Z", "sum": 0}));
    assert_eq!(
        records.iter().map(|record| record.value["sum"].clone()).collect::<Value>(),
        Value::from_iter(0..count)
    );
}

fn a_sink_outlasts_an_outage_and_a_kill() {
    let kafka = Kafka::start(&[("out", 1)]);
    let mut server = serve_sums(&kafka);
    close_windows(&server, 0..3);
    server.await_seq(3);
    kafka.mock.broker_down(1).unwrap();
    close_windows(&server, 3..100);
    server.await_error("sinks", "refused");
    server.restart();
    close_windows(&server, 100..150);
    kafka.mock.broker_up(1).unwrap();
    server.await_seq(150);

    kafka.mock.broker_down(1).unwrap();
    close_windows(&server, 150..200);
    server.await_error("sinks", "refused");
    kafka.mock.broker_up(1).unwrap();
    assert_sums(&kafka, 200);
}

fn a_refused_record_is_not_overtaken() {
    let kafka = Kafka::start(&[("out", 1)]);
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 1000];
    kafka.mock.request_errors(RDKafkaApiKey::Produce, &refusals);
    let server = serve_sums(&kafka);
    close_windows(&server, 0..100);
    server.await_error("sinks", "refused a record for out");
    assert_eq!(server.connectors("sinks")[0]["seq"], 0);
    kafka.mock.clear_request_errors(RDKafkaApiKey::Produce);
    assert_sums(&kafka, 100);
}

/// First the client finds that, and then the cluster, of a batch and again of its first record.
fn a_record_that_is_too_large_is_rejected_alone() {
    let kafka = Kafka::start(&[("out", 1)]);
    let server = kafka.serve(
        "CREATE STREAM s (n INT); CREATE VIEW v AS SELECT n, repeat('x', n) AS text FROM s;
         CREATE SINK out FROM v WITH (target = 'KAFKA/out', 'linger.ms' = '200');",
    );
    let send = |sizes: [u32; 3]| {
        server.send_rows("s", "application/x-ndjson", json!(sizes.map(|n| json!({"n": n}))).to_string()).ok()
    };
    send([1, 2_000_000, 2]);
    server.await_seq(1);
    kafka
        .mock
        .request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; 2]);
    send([3, 4, 5]);
    let rejects = server.await_rejects(2);
    assert!(rejects.iter().all(|(reason, _)| reason.contains("too large")), "{rejects:?}");
    let sizes = kafka.collect("out", 4).into_iter().map(|record| record.value["n"].clone());
    assert_eq!(sizes.collect::<Value>(), json!([1, 2, 4, 5]));
}

fn a_replay_sends_rows_with_their_keys_and_event_lines_as_written() {
    let kafka = Kafka::start(&[("rows", 1), ("lines", 1)]);
    let rows = "Road;At;Speed\r\nbridge;2025-01-13 08:00:00;52\r\nring;2025-01-13 08:00:01;\r\n";
    let folder = folder_with(&[("rows.csv", rows), ("lines.nq", &numbered(0..2))]);
    let to = |topic| format!("--rate 0 --to kafka://{}/{topic}", kafka.address());
    bifrons(folder.path(), &format!("replay rows.csv --key road {}", to("rows")), &[]);
    bifrons(folder.path(), &format!("replay lines.nq {}", to("lines")), &[]);
    let brief = |topic| kafka.collect(topic, 2).into_iter().map(|record| json!([record.key, record.value]));
    let expected = json!([
        ["bridge", {"Road": "bridge", "At": "2025-01-13T08:00:00Z", "Speed": 52}],
        ["ring", {"Road": "ring", "At": "2025-01-13T08:00:01Z", "Speed": null}],
        [null, "0 <urn:s> <urn:p> \"0\" ."],
        [null, "1 <urn:s> <urn:p> \"1\" ."]
    ]);
    assert_eq!(brief("rows").chain(brief("lines")).collect::<Value>(), expected);

    assert!(
        complaint(folder.path(), &format!("replay rows.csv --key lane {}", to("rows")), &[])
            .contains("no column")
    );
    kafka.mock.broker_down(1).unwrap();
    assert!(complaint(folder.path(), &format!("replay rows.csv {}", to("rows")), &[]).contains("refused"));
}
