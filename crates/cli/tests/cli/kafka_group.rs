//! Members of a consumer group, as processes that come, go and are killed while records flow.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use libtest_mimic::Trial;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::BaseRecord;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::kafka_cluster::{Kafka, Record, serve_pipeline};
use crate::mqtt_broker::folder_with;
use crate::project;
use crate::s3::{Fault, S3, with_s3};
use crate::server::{PATIENCE, Server, eventually};
use crate::sql::complaint;

mod in_a_folder {
    use super::*;

    crate::server::tests! {
        a_second_stage_follows_the_members_and_their_revisions,
        a_key_in_the_wrong_partition_stops_it_or_is_rejected,
        another_number_of_partitions_stops_old_and_new_stores,
        what_a_group_cannot_run_is_refused_at_its_start,
    }
}

pub fn trials() -> Vec<Trial> {
    let in_a_bucket = [
        with_s3("kafka_group::stage_4_loses_and_repeats_nothing", stage_4_loses_and_repeats_nothing),
        with_s3(
            "kafka_group::an_outage_and_a_frozen_member_take_no_result_back",
            an_outage_and_a_frozen_member_take_no_result_back,
        ),
    ];
    in_a_folder::trials().into_iter().chain(in_a_bucket).collect()
}

/// The mock takes about this long for each step of a rebalance. No window closes for a silence of the test's.
const SOURCE_OPTIONS: &str = "'session.timeout.ms' = '6000', idle = '1h', source =";

fn example(name: &str) -> String {
    fs::read_to_string(project().join("examples").join(name)).unwrap()
}

/// A member that has a folder of its own, and so nothing but `data` in common with the others.
fn member(pipeline: &str, data: &str, variables: Vec<(&'static str, String)>) -> Server {
    let arguments = ["p.sql", "--group", "g", "--data", data, "--local-dir", "local"];
    Server::start_with(folder_with(&[("p.sql", pipeline)]), &arguments, variables)
}

fn local_member(kafka: &Kafka, pipeline: &str, data: &Path) -> Server {
    member(pipeline, data.to_str().unwrap(), vec![("KAFKA", kafka.address())])
}

impl Server {
    fn partitions(&self) -> Vec<Value> {
        let reply = self.request(reqwest::Method::GET, "/ops/partitions").send().unwrap();
        reply.json::<Value>().unwrap()["partitions"].as_array().unwrap().clone()
    }

    /// Waits for the errors of all `count` partitions that have one.
    fn await_troubles(&self, count: usize) -> Vec<String> {
        eventually("the errors", || {
            let running = self.partitions().into_iter().filter(|partition| partition["state"] == "running");
            let errors = running.filter_map(|partition| Some(partition["error"].as_str()?.to_owned()));
            Some(errors.collect_vec()).filter(|errors| errors.len() == count)
        })
    }
}

/// Whether each member runs some of the partitions, and all are run.
fn share(members: &[&Server], partitions: u64) -> bool {
    let running = |member: &&Server| {
        let held =
            member.partitions().into_iter().filter(|it| it["state"] == "running" && it["error"].is_null());
        held.filter_map(|partition| partition["partition"].as_u64()).collect_vec()
    };
    let held = members.iter().map(running).collect_vec();
    held.iter().all(|own| !own.is_empty()) && held.concat().into_iter().sorted().eq(0..partitions)
}

/// Sends one second of events after another, for as long as the test waits for something.
struct Traffic<'a> {
    kafka: &'a Kafka,
    queue: fn(&Kafka, i64),
    seconds: i64,
    watcher: BaseConsumer,
}

impl<'a> Traffic<'a> {
    fn start(kafka: &'a Kafka, queue: fn(&Kafka, i64)) -> Self {
        let mut traffic = Self { kafka, queue, seconds: 0, watcher: kafka.client().create().unwrap() };
        traffic.send();
        traffic
    }

    fn send(&mut self) {
        (self.queue)(self.kafka, self.seconds);
        self.kafka.flush();
        self.seconds += 1;
    }

    #[track_caller]
    fn until(&mut self, what: &str, mut is_so: impl FnMut(&Self) -> bool) {
        eventually(what, || {
            self.send();
            let mut looks = (0..30).inspect(|_| std::thread::sleep(Duration::from_millis(10)));
            looks.any(|look| look % 3 == 0 && is_so(self)).then_some(())
        });
    }

    /// Returns just after a result has left for each of the four partitions of `out`, when no cursor is published yet.
    #[track_caller]
    fn until_more_output(&mut self) {
        let before = self.ends();
        self.until("more output", |traffic| {
            traffic.ends().iter().zip(before).all(|(now, before)| *now > before)
        });
    }

    fn ends(&self) -> [i64; 4] {
        [0, 1, 2, 3].map(|partition| self.watcher.fetch_watermarks("out", partition, PATIENCE).unwrap().1)
    }

    fn output(&self) -> Vec<Record> {
        self.kafka.collect("out", self.ends().iter().sum::<i64>() as usize)
    }
}

const LOCATIONS: i64 = 16;
const START_MS: i64 = 3_600_000;

fn flow(location: i64, second: i64) -> i64 {
    100 + 7 * location + second
}

fn queue_readings(kafka: &Kafka, second: i64) {
    for (location, lane) in (0..LOCATIONS).cartesian_product(["lane1", "lane2"]) {
        for (topic, field) in [("flows", "flow"), ("speeds", "speed")] {
            let value =
                json!({"internalId": lane, field: flow(location, second), "num_lanes": 2}).to_string();
            let key = format!("location {location}");
            kafka.queue(
                BaseRecord::to(topic).key(&key[..]).timestamp(START_MS + second * 1000).payload(&value),
            );
        }
    }
}

fn stage_4_loses_and_repeats_nothing(s3: &S3) {
    let kafka = Kafka::start(&[("flows", 4), ("speeds", 4), ("out", 4)]);
    let pipeline = example("osp/stages.sql").replace("source =", SOURCE_OPTIONS);
    let topics = [("FLOWTOPIC", "flows"), ("SPEEDTOPIC", "speeds"), ("OUTPUT_TOPIC", "out")];
    let mut variables = [s3.env(), topics.map(|(name, topic)| (name, topic.to_owned())).into()].concat();
    variables.push(("KAFKA_BOOTSTRAP_SERVERS", kafka.address()));
    let join = || member(&pipeline, &s3.url("osp"), variables.clone());

    let mut traffic = Traffic::start(&kafka, queue_readings);
    let (mut first, mut second) = (join(), join());
    traffic.until("two members", |_| share(&[&first, &second], 4));
    traffic.until_more_output();
    let mut third = join();
    traffic.until("three members", |_| share(&[&first, &second, &third], 4));
    traffic.until_more_output();
    first.kill();
    traffic.until("the survivors", |_| share(&[&second, &third], 4));
    traffic.until_more_output();
    second.kill();
    traffic.until("the last member", |_| share(&[&third], 4));

    // The window of a second closes with the events that come two seconds later.
    let seconds = traffic.seconds;
    (0..2).for_each(|_| traffic.send());
    let second_of = |record: &Record| (record.value["publishTimestamp"].as_i64().unwrap() - START_MS) / 1000;
    let mut unseen = LOCATIONS;
    kafka.consume("out", |record| {
        unseen -= i64::from(second_of(&record) == seconds - 1);
        unseen == 0
    });
    assert!(third.process.end(Signal::TERM).success());

    let brief = |record: &Record| {
        let figures = ["/aggregatedObservation/accumulatedFlow", "/shortDiff/flowPct", "/longDiff/flowPct"];
        let [flow, short, long] = figures.map(|path| record.value.pointer(path).and_then(Value::as_f64));
        format!(
            "{} at {}: {flow:.0?} {short:.9?} {long:.9?}",
            record.key.as_ref().unwrap(),
            second_of(record)
        )
    };
    let expected = (0..LOCATIONS).cartesian_product(0..seconds).map(|(location, second)| {
        let total = |back| (second >= back).then(|| 2.0 * flow(location, second - back) as f64);
        let [short, long] = [1, 2].map(|back| Some(total(0)? / total(back)? - 1.0));
        format!("location {location} at {second}: {:.0?} {short:.9?} {long:.9?}", total(0))
    });
    let mut surplus = expected.map(|line| (line, -1)).collect::<BTreeMap<_, _>>();
    traffic.output().iter().for_each(|record| *surplus.entry(brief(record)).or_default() += 1);
    surplus.retain(|_, count| *count != 0);
    assert_eq!(surplus, BTreeMap::new());
}

fn queue_numbers(kafka: &Kafka, second: i64) {
    for number in second * LOCATIONS..(second + 1) * LOCATIONS {
        kafka.queue(
            BaseRecord::to("in").partition(number as i32 % 4).payload(&json!({"n": number}).to_string()),
        );
    }
}

/// How its rows are cut into results depends on timing. So if one left before the bucket had it, a successor would send
/// it again under another name.
fn an_outage_and_a_frozen_member_take_no_result_back(s3: &S3) {
    let kafka = Kafka::start(&[("in", 4), ("out", 4)]);
    let pipeline = format!(
        "CREATE STREAM s (n INT) WITH ({SOURCE_OPTIONS} 'kafka://{0}/in');
         CREATE VIEW copy AS SELECT n FROM s; CREATE SINK out FROM copy WITH (target = 'kafka://{0}/out', key = 'n');",
        kafka.address()
    );
    let mut traffic = Traffic::start(&kafka, queue_numbers);
    let [first, second] = [(); 2].map(|()| member(&pipeline, &s3.url("copy"), s3.env()));
    traffic.until("two members", |_| share(&[&first, &second], 4));
    traffic.until_more_output();

    s3.interfere(|_| Fault::Refuse(403));
    let published = traffic.seconds * LOCATIONS;
    traffic.until("the outage to show", |_| {
        first.partitions().iter().all(|it| !it["sinks"][0]["error"].is_null())
    });
    assert!(traffic.output().iter().all(|record| record.value["n"].as_i64() < Some(published)));
    kill_process(first.process.id(), Signal::STOP).unwrap();
    s3.behave();
    traffic.until("a takeover", |_| share(&[&second], 4));
    traffic.until_more_output();
    kill_process(first.process.id(), Signal::CONT).unwrap();
    traffic.until("its return", |_| share(&[&first, &second], 4));
    traffic.until_more_output();

    let mut names = BTreeMap::new();
    kafka.consume("out", |mut record| {
        let name = record.headers.remove("bifrons-key").unwrap();
        assert_eq!(*names.entry(record.value["n"].as_i64().unwrap()).or_insert(name.clone()), name);
        names.len() as i64 == traffic.seconds * LOCATIONS
    });
    assert_eq!(names.values().collect::<BTreeSet<_>>().len(), names.len());
}

/// Of two partitions, `ring` has the one and `bridge` the other.
fn queue_speed(kafka: &Kafka, road: &str, second: i64, speed: i64) {
    let value = json!({"speed": speed}).to_string();
    kafka.queue(BaseRecord::to("traffic").key(road).timestamp(second * 1000).payload(&value));
}

fn a_second_stage_follows_the_members_and_their_revisions() {
    let (kafka, data) = (Kafka::start(&[("traffic", 2), ("slow", 2)]), TempDir::new().unwrap());
    let roads = example("group/roads.sql").replace("source =", SOURCE_OPTIONS);
    let [mut first, second] = [(); 2].map(|()| local_member(&kafka, &roads, data.path()));
    let city =
        serve_pipeline(&example("group/city.sql").replace("${KAFKA:-localhost:9092}", &kafka.address()));
    let send = |readings: &[(&str, i64, i64)], expected: Value| {
        readings.iter().for_each(|&(road, second, speed)| queue_speed(&kafka, road, second, speed));
        kafka.flush();
        eventually(&expected.to_string(), || {
            let rows = city.results("city").pop()?["rows"].take();
            (json!([rows[0]["roads"], rows[0]["slowest"], rows[0]["speed"]]) == expected).then_some(())
        });
    };
    eventually("two members", || share(&[&first, &second], 2).then_some(()));
    send(
        &[("ring", 1, 10), ("bridge", 2, 15), ("ring", 61, 50), ("bridge", 61, 50)],
        json!([2, "ring", 10.0]),
    );
    send(&[("ring", 3, 24)], json!([2, "bridge", 15.0]));

    assert!(first.get("/metrics").text.contains("bifrons_query_results_total{partition="));
    first.get("/health").ok();
    first.post("/api/query", json!({"sql": "SELECT 1"})).refused(404, "only some of the events");
    assert!(first.process.end(Signal::TERM).success());
    send(&[("bridge", 4, 95), ("ring", 5, 2)], json!([1, "ring", 12.0]));
    send(&[("ring", 6, 100)], json!([null, null, null]));
}

fn a_key_in_the_wrong_partition_stops_it_or_is_rejected() {
    let (kafka, data) = (Kafka::start(&[("traffic", 2), ("slow", 1)]), TempDir::new().unwrap());
    for partition in [0, 1] {
        kafka.queue(
            BaseRecord::to("traffic")
                .partition(partition)
                .key("ring")
                .timestamp(1)
                .payload(r#"{"speed": 1}"#),
        );
    }
    queue_speed(&kafka, "bridge", 1, 5);
    ["ring", "bridge"].into_iter().for_each(|road| queue_speed(&kafka, road, 61, 50));
    kafka.flush();
    let roads = example("group/roads.sql").replace("source =", SOURCE_OPTIONS);
    let mut stopped = local_member(&kafka, &roads, data.path());
    let errors = stopped.await_troubles(1);
    assert!(errors[0].contains("offset 0: its key belongs in partition"), "{errors:?}");
    assert_eq!(stopped.get("/health").status, 503);
    assert!(stopped.process.end(Signal::TERM).success());

    let lenient =
        local_member(&kafka, &roads.replace("source =", "strays = 'reject', source ="), data.path());
    let rows = kafka.collect("slow", 2).into_iter().map(|record| record.value["row"]["mean"].to_string());
    assert_eq!(rows.sorted().collect_vec(), ["1.0", "5.0"]);
    eventually("the reject", || lenient.partitions().into_iter().find(|it| it["sources"][0]["rejects"] == 1));
}

/// The mock cannot add partitions, so the stores move to another cluster.
fn another_number_of_partitions_stops_old_and_new_stores() {
    let (data, roads) = (TempDir::new().unwrap(), example("group/roads.sql"));
    let [before, after] = [2, 3].map(|partitions| Kafka::start(&[("traffic", partitions), ("slow", 1)]));
    let member = local_member(&before, &roads, data.path());
    eventually("the stores", || share(&[&member], 2).then_some(()));
    drop(member);
    for error in local_member(&after, &roads, data.path()).await_troubles(3) {
        assert!(error.contains("has 3 partitions, and the group's stores are for 2"), "{error}");
    }
}

fn what_a_group_cannot_run_is_refused_at_its_start() {
    let roads = example("group/roads.sql").replace("${KAFKA:-localhost:9092}", "127.0.0.1:1");
    let with = |more: &str| format!("{roads}{more}");
    for (pipeline, config, words) in [
        (with("CREATE VIEW city AS SELECT count(*) FROM slow GROUP BY window_end"), "", "(window_end) lacks"),
        (with("CREATE SINK copy FROM slow WITH (target = 'slow.csv')"), "", "writes no file"),
        (
            with("CREATE STREAM s WITH (source = 'kafka://127.0.0.1:1/s', partitioner = 'crc32')"),
            "",
            "same part",
        ),
        (with(""), "[queries.q]\nsql = 'SELECT 1'", "cannot have [queries]"),
    ] {
        let folder = folder_with(&[("p.sql", &pipeline), ("bifrons.toml", config)]);
        let error = complaint(folder.path(), "serve p.sql --group g --port 0", &[]);
        assert!(error.split_whitespace().filter(|word| *word != "│").join(" ").contains(words), "{error}");
    }
}
