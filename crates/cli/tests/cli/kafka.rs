//! Kafka sources.

use std::fs;

use bifrons::live::{Clock, Live};
use rdkafka::Offset;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::kafka_cluster::{Kafka, counted};
use crate::mqtt_broker::{folder_with, serve};
use crate::server::{PATIENCE, eventually};
use crate::sql::{bifrons, complaint};

crate::server::tests! {
    what_the_broker_knows_of_a_record_is_columns,
    a_bad_record_is_rejected_alone_and_a_tombstone_is_no_event,
    rdf_and_csv_are_read_from_the_configuration,
    a_kill_between_the_store_and_the_commit_neither_loses_nor_repeats,
    kills_in_full_flow_neither_lose_nor_repeat,
    a_partition_with_a_backlog_holds_the_watermark,
    the_markers_of_transactions_hold_nothing_up,
    a_missing_topic_and_an_outage_are_waited_out,
    an_offset_out_of_range_is_reported,
    a_topic_that_was_made_anew_is_read_from_its_beginning,
    the_latest_start_is_kept_across_a_restart,
    a_backtest_reads_to_the_present_end,
}

const NUMBERS: &str = "CREATE STREAM numbers WITH (source = 'KAFKA/in');";

fn what_the_broker_knows_of_a_record_is_columns() {
    let kafka = Kafka::start(&[("a", 2), ("b", 1)]);
    let server = kafka.serve(
        "CREATE STREAM s (n INT, road VARCHAR METADATA FROM 'key', name VARCHAR METADATA FROM 'topic',
           part INT METADATA FROM 'partition', place BIGINT METADATA FROM 'offset',
           sent TIMESTAMP METADATA FROM 'timestamp') WITH (source = 'KAFKA/a,b', time = 'sent');",
    );
    kafka.queue(BaseRecord::to("a").partition(1).key("bridge").timestamp(1000).payload(r#"{"n": 1}"#));
    kafka.queue(BaseRecord::to("a").partition(1).timestamp(2000).payload(r#"{"n": 2, "more": true}"#));
    kafka.queue(BaseRecord::to("b").key("ring").timestamp(3000).payload(r#"{"n": 3}"#));
    kafka.flush();
    server.await_events("s", 3);
    let expected = json!([
        [1, "bridge", "a", 1, 0, "1970-01-01T00:00:01Z"],
        [2, null, "a", 1, 1, "1970-01-01T00:00:02Z"],
        [3, "ring", "b", 0, 0, "1970-01-01T00:00:03Z"]
    ]);
    assert_eq!(server.cells("SELECT * FROM s ORDER BY n"), expected);
}

fn a_bad_record_is_rejected_alone_and_a_tombstone_is_no_event() {
    let kafka = Kafka::start(&[("in", 1)]);
    kafka.queue(BaseRecord::to("in").key("gone"));
    kafka.send("in", 0, [r#"{"n": 0}"#, "flowERROR", r#"{"n": [1]}"#, r#"{"n": 1, "new": "column"}"#]);
    let mut server = kafka.serve(NUMBERS);
    server.await_counted("numbers", 2);
    server.restart();
    kafka.send("in", 0, counted(2..3));
    server.await_counted("numbers", 3);
    let rejects = server.await_rejects(2);
    for ((reason, text), (offset, sent)) in rejects.iter().zip([(2, "flowERROR"), (3, r#"{"n": [1]}"#)]) {
        assert!(reason.starts_with(&format!("topic in, partition 0, offset {offset}: ")), "{reason}");
        assert_eq!(text.as_deref(), Some(sent));
    }
}

fn rdf_and_csv_are_read_from_the_configuration() {
    let kafka = Kafka::start(&[("rdf", 1), ("csv", 1)]);
    kafka.queue(BaseRecord::to("rdf").timestamp(5000).payload("<urn:s> <urn:p> 1, 2 ."));
    kafka.send("csv", 0, ["at,n\n2025-01-13T08:00:00Z,7\n"]);
    let server = serve(&format!(
        "[sources.graph]\nsource = 'kafka://{0}/rdf'\nformat = 'turtle'\nfetch.wait.max.ms = 20
         [sources.other]\nsource = 'kafka://{0}/csv'\nformat = 'csv'\nstream = 'rows'\ntime = 'at'",
        kafka.address()
    ));
    server.await_events("graph", 2);
    server.await_events("rows", 1);
    let rows = server.select("graph", "(fn:time(?v) AS ?at)", "?s <urn:p> ?v", "LIMIT 1");
    assert_eq!(rows, [json!({"at": "1970-01-01T00:00:05Z"})]);
    assert_eq!(server.cells("SELECT * FROM rows"), json!([["2025-01-13T08:00:00Z", 7]]));
}

/// The cluster refuses commits for a while, which holds the moment between the two open.
fn a_kill_between_the_store_and_the_commit_neither_loses_nor_repeats() {
    let kafka = Kafka::start(&[("in", 1)]);
    let committed = || kafka.committed("bifrons-numbers", "in", 0);
    let mut server = kafka.serve(NUMBERS);
    kafka.send("in", 0, counted(0..100));
    eventually("the commit", || (committed() == Offset::Offset(100)).then_some(()));

    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE; 1000];
    kafka.mock.request_errors(RDKafkaApiKey::OffsetCommit, &refusals);
    kafka.send("in", 0, counted(100..200));
    server.await_events("numbers", 200);
    server.kill();
    assert_eq!(committed(), Offset::Offset(100));

    kafka.mock.clear_request_errors(RDKafkaApiKey::OffsetCommit);
    kafka.send("in", 0, counted(200..300));
    server.restart();
    server.await_counted("numbers", 300);
    assert!(server.process.end(Signal::TERM).success());
    assert_eq!(committed(), Offset::Offset(300));
}

/// The sink may repeat a record, under the same key.
fn kills_in_full_flow_neither_lose_nor_repeat() {
    let kafka = Kafka::start(&[("in", 4), ("out", 4)]);
    let mut server = kafka.serve(&format!(
        "{NUMBERS} CREATE VIEW copy AS SELECT n FROM numbers; CREATE SINK out FROM copy WITH (target = 'KAFKA/out');"
    ));
    let (mut random, mut sent) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..5 {
        server.await_subscriptions();
        for _ in 0..random.u32(10..40) {
            for value in counted(sent..sent + 100) {
                kafka.queue(BaseRecord::to("in").partition(random.i32(0..4)).payload(&value.to_string()));
            }
            sent += 100;
            kafka.producer.poll(std::time::Duration::from_millis(3));
        }
        server.restart();
    }
    kafka.flush();
    server.await_counted("numbers", sent);

    let mut keys = std::collections::BTreeMap::new();
    kafka.consume("out", |mut record| {
        let key = record.headers.remove("bifrons-key").unwrap();
        assert_eq!(*keys.entry(record.value["n"].as_u64().unwrap()).or_insert(key.clone()), key);
        keys.len() as u64 == sent
    });
    assert_eq!(keys.values().collect::<std::collections::BTreeSet<_>>().len(), keys.len());
}

/// One partition takes many small fetches, and the other is far ahead after its first.
fn a_partition_with_a_backlog_holds_the_watermark() {
    let kafka = Kafka::start(&[("in", 3)]);
    let row = |second: u64| json!({"time": bifrons::time::format(second as i64 * 1000)});
    (0..20).for_each(|step| kafka.send("in", 0, (step * 5..step * 5 + 5).map(row)));
    kafka.send("in", 1, [row(100)]);
    kafka.mock.broker_round_trip_time(1, std::time::Duration::from_millis(30)).unwrap();
    let server = kafka.serve(
        "CREATE STREAM s WITH (source = 'KAFKA/in', idle = '1ms', 'fetch.message.max.bytes' = '1');
         CREATE VIEW v AS SELECT count(*) AS n FROM TUMBLE(s, time, INTERVAL '10' SECOND) GROUP BY window_end;",
    );
    let results =
        eventually("ten windows", || Some(server.results("v")).filter(|results| results.len() >= 10));
    let brief = |result: &Value| json!([result["revision"], result["rows"][0]["n"]]);
    assert_eq!(results[..10].iter().map(brief).collect::<Vec<_>>(), vec![json!([0, 10]); 10]);
}

/// The partition ends with a marker, and its backlog must still end for the window to close. The mock cannot
/// tell a consumer of an aborted transaction, and gives its markers no checksum.
fn the_markers_of_transactions_hold_nothing_up() {
    let kafka = Kafka::start(&[("in", 1)]);
    let producer: BaseProducer = kafka.client().set("transactional.id", "test").create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for number in [1, 100] {
        producer.begin_transaction().unwrap();
        let value = json!({"n": number}).to_string();
        producer.send(BaseRecord::<str, str>::to("in").timestamp(900).payload(&value)).unwrap();
        producer.flush(PATIENCE).unwrap();
        producer.commit_transaction(PATIENCE).unwrap();
    }
    let server = kafka.serve(
        "CREATE STREAM s WITH (source = 'KAFKA/in', idle = '100ms', 'check.crcs' = 'false');
         CREATE VIEW v AS SELECT sum(n) AS total FROM TUMBLE(s, time, INTERVAL '1' SECOND) GROUP BY window_end;",
    );
    let first = eventually("the window", || server.results("v").into_iter().next());
    assert_eq!(first["rows"], json!([{"total": 101}]));
}

fn a_missing_topic_and_an_outage_are_waited_out() {
    let kafka = Kafka::start(&[]);
    let server = kafka.serve(NUMBERS);
    server.await_error("sources", "it has no topic in");
    kafka.mock.create_topic("in", 2, 1).unwrap();
    kafka.send("in", 1, counted(0..10));
    server.await_counted("numbers", 10);

    kafka.mock.broker_down(1).unwrap();
    server.await_error("sources", "refused");
    kafka.mock.broker_up(1).unwrap();
    kafka.send("in", 0, counted(10..20));
    server.await_counted("numbers", 20);
    server.await_subscriptions();
}

/// The mock keeps 5 MB of a partition.
fn an_offset_out_of_range_is_reported() {
    let kafka = Kafka::start(&[("in", 1)]);
    let mut server = kafka.serve(NUMBERS);
    kafka.send("in", 0, counted(0..1));
    server.await_events("numbers", 1);
    server.kill();
    (1..=10).for_each(|number| kafka.send("in", 0, [format!("{{\"n\": {number}{}}}", " ".repeat(900_000))]));
    server.restart();
    let (reason, _) = &server.await_rejects(1)[0];
    assert!(reason.starts_with("records may be missing") && server.log().contains(reason), "{reason}");
    server.await_events("numbers", 6);
    assert_eq!(server.cells("SELECT n FROM numbers ORDER BY n"), json!([[0], [6], [7], [8], [9], [10]]));
}

/// The mock deletes no topic, so a longer one is given the stored offsets of the first.
fn a_topic_that_was_made_anew_is_read_from_its_beginning() {
    let kafka = Kafka::start(&[("in", 1), ("anew", 1)]);
    for (number, value) in (0..).zip(counted(0..10)) {
        let topic = if number < 3 { "in" } else { "anew" };
        kafka.queue(BaseRecord::to(topic).timestamp(1000 + number).payload(&value.to_string()));
    }
    kafka.flush();
    let mut server = kafka.serve(NUMBERS);
    server.await_counted("numbers", 3);
    server.kill();
    let live = Live::start(bifrons::Store::open(server.path("store")).unwrap(), Clock::system()).unwrap();
    let offsets = live.note("kafka/in\nnumbers");
    futures::executor::block_on(live.save_note("kafka/anew\nnumbers", offsets)).unwrap();
    futures::executor::block_on(live.shutdown()).unwrap();
    let pipeline = fs::read_to_string(server.path("pipeline.sql")).unwrap();
    fs::write(server.path("pipeline.sql"), pipeline.replace("/in", "/anew")).unwrap();
    server.restart();
    server.await_counted("numbers", 10);
    assert!(server.await_rejects(1)[0].0.contains("another record at offset 2"));
}

fn the_latest_start_is_kept_across_a_restart() {
    let kafka = Kafka::start(&[("in", 2)]);
    kafka.send("in", 0, counted(50..60));
    let mut server = kafka.serve("CREATE STREAM numbers WITH (source = 'KAFKA/in', start = 'latest');");
    server.await_subscriptions();
    server.kill();
    kafka.send("in", 0, counted(0..5));
    kafka.send("in", 1, counted(5..10));
    server.restart();
    server.await_counted("numbers", 10);
}

fn a_backtest_reads_to_the_present_end() {
    let kafka = Kafka::start(&[("in", 3), ("out", 1)]);
    kafka.send("in", 0, counted(0..5));
    kafka.send("in", 2, counted(5..10));
    let pipeline = format!(
        "{NUMBERS} CREATE VIEW high AS SELECT n FROM numbers WHERE n > 7;
         CREATE SINK out FROM high WITH (target = 'KAFKA/out', key = 'n');
         SELECT sum(n) AS total FROM numbers;"
    );
    let pipeline = pipeline.replace("KAFKA", &format!("kafka://{}", kafka.address()));
    let folder = folder_with(&[("p.sql", &pipeline)]);
    let run = "run p.sql --to 2100-01-01T00:00:00Z --sinks all -f csv";
    assert_eq!(bifrons(folder.path(), run, &[]), "total\n45\n");
    let records = kafka.collect("out", 2).into_iter().map(|record| json!([record.key, record.value]));
    assert_eq!(records.collect::<Value>(), json!([["8", {"n": 8}], ["9", {"n": 9}]]));

    fs::write(folder.path().join("p.sql"), pipeline.replace("/in", "/absent")).unwrap();
    assert!(complaint(folder.path(), run, &[]).contains("it has no topic absent"));
}
