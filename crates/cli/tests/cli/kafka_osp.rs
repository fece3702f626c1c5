//! The stages of `examples/osp`, from Kafka to Kafka, against the values of OSPBench's own tests and its sample.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use libtest_mimic::Trial;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::kafka_cluster::Kafka;
use crate::mqtt_broker::folder_with;
use crate::server::Server;
use crate::{project, suite, trial_needing};

type Test = fn(&Path) -> Result<()>;

pub fn trials() -> Vec<Trial> {
    let tests: [(&str, Test); 5] = [
        ("ingest_and_parse", ingest_and_parse),
        ("tumbling_windows", tumbling_windows),
        ("sliding_window", sliding_window),
        ("long_windows", long_windows),
        ("the_sample", the_sample),
    ];
    let trial = |(name, test): (&str, Test)| {
        trial_needing(format!("kafka_osp::{name}"), suite("ndw"), move |ndw| test(&ndw))
    };
    tests.map(trial).into()
}

/// A record for an input topic.
struct Input {
    topic: String,
    key: String,
    time_ms: i64,
    value: Value,
}

fn expected(ndw: &Path, name: &str) -> Result<Vec<Value>> {
    let text = fs::read_to_string(ndw.join(format!("expected/{name}.jsonl")))?;
    Ok(text.lines().map(serde_json::from_str).try_collect()?)
}

/// The messages that parse to the records of a file.
fn unparsed(ndw: &Path, name: &str, topic: &str) -> Result<Vec<Input>> {
    let input = |mut value: Value| {
        for (parsed, raw) in [("latitude", "lat"), ("longitude", "long"), ("numLanes", "num_lanes")] {
            value[raw] = value[parsed].clone();
        }
        let (key, time_ms) =
            (value["measurementId"].as_str().unwrap(), value["publishTimestamp"].as_i64().unwrap());
        Input { topic: topic.to_owned(), key: key.to_owned(), time_ms, value }
    };
    Ok(expected(ndw, name)?.into_iter().map(input).collect())
}

/// The records that each of `stages` sends, once all of `inputs` are read and every window is closed.
fn run<const N: usize>(
    inputs: &[Input],
    stages: [&str; N],
    edit: (&str, &str),
    flags: &[&str],
) -> Result<[Vec<Value>; N]> {
    let kafka = Kafka::start(
        &["ndwflow", "ndwspeed", "locations"].iter().chain(&stages).map(|&topic| (topic, 3)).collect_vec(),
    );
    for Input { topic, key, time_ms, value } in inputs {
        kafka.queue(BaseRecord::to(topic).key(&key[..]).timestamp(*time_ms).payload(&value.to_string()));
    }
    kafka.flush();

    let example = fs::read_to_string(project().join("examples/osp/stages.sql"))?.replace(edit.0, edit.1);
    let (stages_text, choice) = example.split_at(example.find("CREATE VIEW result").unwrap());
    let choose = |stage: &str| {
        let choice = choice.replace("stage4", stage).replace("${OUTPUT_TOPIC}", stage);
        choice.replace("result", &format!("{stage}_result")).replace("output", &format!("{stage}_output"))
    };
    let pipeline = [stages_text, &stages.map(choose).concat()].concat();
    let pipeline = pipeline.replace("${KAFKA_BOOTSTRAP_SERVERS}", &kafka.address());
    let pipeline = pipeline.replace("${FLOWTOPIC}", "ndwflow").replace("${SPEEDTOPIC}", "ndwspeed");
    let server = Server::start_in(folder_with(&[("osp.sql", &pipeline)]), &[&["osp.sql"], flags].concat());
    let total =
        |kind, field: &str| server.connectors(kind).iter().filter_map(|one| one[field].as_u64()).sum::<u64>();
    crate::server::eventually("the inputs", || {
        (total("sources", "events") == inputs.len() as u64).then_some(())
    });

    Ok(stages.map(|stage| {
        let query = format!("{stage}_result");
        let sent = crate::server::eventually("the last result", || {
            // A flush leaves the sources that have a backlog, which ends only with the next fetch.
            let streams = server
                .connectors("sources")
                .into_iter()
                .map(|source| source["stream"].as_str().unwrap().to_owned());
            let is_idle = |stream: String| {
                server.flush(&stream);
                server.get(&format!("/api/streams/{stream}")).ok()["active_sources"] == 0
            };
            let streams = streams.collect_vec();
            streams.iter().chain(&streams).cloned().all(is_idle).then_some(())?;
            let sink = server.connectors("sinks").into_iter().find(|sink| sink["query"] == query)?;
            (sink["seq"] == server.results(&query).len()).then(|| sink["messages"].as_u64())?
        });
        assert!(sent > 0, "{stage} sent nothing: {}", server.get(&format!("/api/queries/{query}")).text);
        let records = kafka.collect(stage, sent as usize);
        records
            .iter()
            .for_each(|record| assert_eq!(json!(record.key), record.value["measurementId"], "{stage}"));
        records.into_iter().map(|record| record.value).collect()
    }))
}

const AS_IT_IS: (&str, &str) = ("", "");

/// Compares without regard to the order of the records, and floats to nine digits.
#[track_caller]
fn assert_same(found: &[Value], expected: &[Value]) {
    fn rounded(value: &Value) -> Value {
        match value {
            Value::Number(number) if number.is_f64() => format!("{:.8e}", number.as_f64().unwrap()).into(),
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| (name.clone(), rounded(value))).collect()
            }
            other => other.clone(),
        }
    }
    let sorted =
        |records: &[Value]| records.iter().map(|record| rounded(record).to_string()).sorted().collect_vec();
    sorted(found).into_iter().zip_longest(sorted(expected)).for_each(|pair| {
        let (found, expected) = pair.left_and_right();
        assert_eq!(found, expected);
    });
}

fn ingest_and_parse(ndw: &Path) -> Result<()> {
    let input = |record: Value| {
        let [topic, key, value] =
            ["topic", "key", "value"].map(|field| record[field].as_str().unwrap().to_owned());
        Input { topic, key, time_ms: record["timestamp"].as_i64().unwrap(), value: value.parse().unwrap() }
    };
    let inputs = expected(ndw, "stage1.input")?.into_iter().map(input).collect_vec();
    let [ingested, flows, speeds] = run(&inputs, ["stage0", "stage1_flow", "stage1_speed"], AS_IT_IS, &[])?;
    assert_eq!(ingested.iter().map(|record| &record["publishTimestamp"]).collect_vec(), ["1488461880000"; 2]);
    assert_same(&[flows, speeds].concat(), &expected(ndw, "stage1.expected")?);
    Ok(())
}

fn tumbling_windows(ndw: &Path) -> Result<()> {
    let mut inputs = unparsed(ndw, "stage3.flow.input", "ndwflow")?;
    inputs.extend(unparsed(ndw, "stage3.speed.input", "ndwspeed")?);
    let mut expected = expected(ndw, "stage3.expected")?;
    let [by_window] = run(&inputs, ["stage3"], ("lanes_by_interval /*", "lanes_by_window /*"), &[])?;
    let [all, complete] = run(&inputs, ["stage3", "stage5"], AS_IT_IS, &[])?;
    assert_same(&all, &expected);
    assert_same(&by_window, &expected);
    expected.retain(|record| record["numLanes"] == record["lanes"].as_array().unwrap().len());
    assert_same(&complete, &expected);
    Ok(())
}

/// Its input is the output of stage 3, so a stream takes the place of that view.
fn sliding_window(ndw: &Path) -> Result<()> {
    let stream = "CREATE STREAM locations WITH (source = 'kafka://${KAFKA_BOOTSTRAP_SERVERS}/locations',
                    time = 'publishTimestamp');
                  CREATE TEMPORARY VIEW unused AS";
    let mut inputs = unparsed(ndw, "stage4.input", "locations")?;
    inputs.iter_mut().for_each(|input| drop(input.value.as_object_mut().unwrap().remove("jobProfile")));
    let [found] = run(&inputs, ["stage4"], ("CREATE TEMPORARY VIEW locations AS", stream), &[])?;
    assert_same(&found, &expected(ndw, "stage4.expected")?);
    Ok(())
}

/// Stages 100 and 101.
fn long_windows(ndw: &Path) -> Result<()> {
    for flags in [&[][..], &["--plan", "whole"]] {
        let [found] = run(&unparsed(ndw, "stage100.input", "ndwflow")?, ["stage100"], AS_IT_IS, flags)?;
        assert_same(&found, &expected(ndw, "stage100.expected")?);
    }
    Ok(())
}

/// Thirty source minutes, one a second. Every location has all its lanes, so stages 5 and 6 equal 3 and 4.
fn the_sample(ndw: &Path) -> Result<()> {
    let mut minutes = BTreeMap::<_, Vec<_>>::new();
    for line in fs::read_to_string(ndw.join("ndw-30min.txt"))?.lines() {
        let (place, value) = line.split_once('=').unwrap();
        let ((key, lane), mut value) = (place.rsplit_once('/').unwrap(), value.parse::<Value>()?);
        value["internalId"] = lane.into();
        minutes.entry(value["timestamp"].to_string()).or_default().push((key.to_owned(), value));
    }
    // To the producer, a time of 0 means now.
    let inputs = (3600..).zip(minutes.into_values()).flat_map(|(second, lines)| {
        lines.into_iter().map(move |(key, value)| {
            let topic = if value["flow"].is_null() { "ndwspeed" } else { "ndwflow" };
            Input { topic: topic.to_owned(), key, time_ms: second * 1000, value }
        })
    });
    let stages = ["stage2", "stage3", "stage4", "stage5", "stage6", "stage100"];
    let found = run(&inputs.collect_vec(), stages, AS_IT_IS, &[])?;
    assert_eq!(found.each_ref().map(Vec::len), [570, 360, 360, 360, 360, 60]);
    let [_, combined, compared, combined_at_once, compared_at_once, _] = &found;
    let sum = |field: &str| combined.iter().filter_map(|record| record[field].as_f64()).sum::<f64>();
    assert_eq!(format!("{:.0} {:.2}", sum("accumulatedFlow"), sum("averageSpeed")), "637920 36111.59");
    let having = |field: &str| compared.iter().filter(|record| !record[field].is_null()).count();
    assert_eq!([having("shortDiff"), having("longDiff")], [348, 336]);
    assert_same(combined_at_once, combined);
    assert_same(compared_at_once, compared);
    Ok(())
}
