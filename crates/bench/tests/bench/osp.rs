//! OSPBench in seconds, on librdkafka's mock cluster. A run fails unless its output is complete.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bifrons_load::osp::{Kafka, Topics};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Process, bench, bench_command, eventually, number, write};

crate::tests! {
    volume_comes_from_more_keys;
    each_mode_has_its_shape;
    an_ndw_file_is_played_a_minute_a_second;
    a_bad_ndw_file_is_refused_by_line;
    the_evaluator_times_any_engine_and_finds_what_it_left_out;
    the_bare_engine_sustains_a_low_volume;
    a_secret_setting_is_not_repeated;
    an_interrupted_run_leaves_no_store: "bifrons";
    stages_0_and_1_give_each_input: "bifrons";
    both_joins_give_each_pair: "bifrons";
    the_window_stages_are_complete: "bifrons";
    the_early_stages_are_complete: "bifrons";
    the_long_windows_are_complete: "bifrons";
    the_output_is_complete_after_a_kill_and_after_bad_records: "bifrons";
    the_output_is_complete_after_bursts: "bifrons";
    scalability_has_a_search_for_each_size_of_group: "bifrons";
    a_group_is_complete_and_repeats_nothing_after_a_kill: "bifrons";
}

/// The lines of the flow file and of the speed file.
fn files(arguments: &str) -> [Vec<String>; 2] {
    let process =
        Process::start(bench_command(&format!("osp generate --files out {arguments}")).env("TZ", "UTC"))
            .exits(0);
    ["out/flow.jsonl", "out/speed.jsonl"].map(|name| process.read(name).lines().map(String::from).collect())
}

fn parsed(lines: &[String]) -> Vec<Value> {
    lines.iter().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn volume_comes_from_more_keys() {
    for (volume, copies) in [(0, 1), (1, 1), (2, 2), (15, 6)] {
        let [flows, speeds] = files(&format!("--duration 2s --volume {volume}"));
        let keys: HashSet<_> = parsed(&flows).iter().map(|flow| flow["measurementId"].to_string()).collect();
        assert_eq!((flows.len(), speeds.len(), keys.len()), (1140 * copies, 1140 * copies, 360 * copies));
    }
    assert!(files("--duration 1s --stage 100")[1].is_empty());
}

fn each_mode_has_its_shape() {
    let per_second = |arguments: &str, seconds: u64| -> Vec<usize> {
        let flows = parsed(&files(&format!("--volume 6 --duration {seconds}s {arguments}"))[0]);
        let second = |flow: &&Value| number(&flow["publishTimestamp"]) / 1000 % 60;
        (0..seconds).map(|wanted| flows.iter().filter(|flow| second(flow) == wanted).count() / 570).collect()
    };
    assert_eq!(per_second("--mode worker-failure", 2), [3, 3]);
    assert_eq!(per_second("--mode single-burst --at 2s", 4), [3, 3, 1, 1]);
    assert_eq!(per_second("--mode periodic-burst", 11), [1, 1, 1, 1, 1, 1, 1, 1, 1, 3, 1]);
    assert_eq!(per_second("--mode faulty-event --at 1s", 3), [3, 2, 3]);
    assert_eq!(per_second("--mode faulty-event --at 1s --publisher 2", 3), [3, 3, 3]);
}

fn an_ndw_file_is_played_a_minute_a_second() {
    let line = |minute, flow| {
        format!(r#"a/1/lane2= {{"lat":52.0,"flow":{flow},"timestamp":"2017-03-15 14:{minute}:00.0"}}"#)
    };
    let folder = TempDir::new().unwrap();
    let file = write(&folder, "ndw.txt", &format!("\u{feff}{}\r\n\r\n{}\r\n", line(42, 7), line(41, 5)));
    let [flows, _] = files(&format!("--duration 3s --volume 0 --publisher 4 --ndw {}", file.display()));
    let first = r#"{"measurementId":"0400a/1","publishTimestamp":1704067200000,"internalId": "lane2", "lat":52.0,"flow":5,"timestamp":"2024-01-01 00:00:00"}"#;
    assert_eq!((flows.len(), &flows[0][..]), (90, first));
    assert_eq!([0, 30, 60].map(|index| number(&parsed(&flows)[index]["flow"])), [5, 7, 5]);
}

fn a_bad_ndw_file_is_refused_by_line() {
    let folder = TempDir::new().unwrap();
    let file = write(&folder, "ndw.txt", "\na/lane1= {\"timestamp\":\"2017\"}");
    bench(&format!("osp generate --files out --ndw {}", file.display()))
        .exits(1)
        .says("line 2: a reading has a number");
}

/// The engine here does stage 0, so its output is complete for that stage and wrong for the next.
fn the_evaluator_times_any_engine_and_finds_what_it_left_out() {
    let topics = Topics { flow: "ndwflow".into(), speed: "ndwspeed".into(), output: "metrics".into() };
    let ((kafka, _cluster), stop) = (Kafka::mock(&topics, 2).unwrap(), Arc::new(AtomicBool::new(false)));
    let osp = |arguments: &str| bench(&format!("osp {arguments} --brokers {} --output -", kafka.brokers()));
    let (engine, stopped) = (kafka.clone(), stop.clone());
    let relay = std::thread::spawn(move || engine.relay(&topics, false, &stopped));
    let live = osp("evaluate --follow --idle 10s");
    assert_eq!(osp("generate --duration 2s").exits(0).json()["runs"][0]["figures"]["inputs"], 2280);
    let live = live.exits(0).json()["runs"][0].take();
    assert_eq!(
        (number(&live["figures"]["outputs"]), &live["figures"]["latency_clock"]),
        (2280, &"arrival".into())
    );
    assert!(live["series"]["latency"]["seconds"][0]["p99999"].is_u64());
    stop.store(true, Relaxed);
    relay.join().unwrap().unwrap();

    let (right, wrong) = (osp("evaluate --check --stage 0"), osp("evaluate --check --stage 1"));
    let figures = right.exits(0).json()["runs"][0]["figures"].take();
    assert_eq!(["checked", "missing", "duplicates"].map(|name| number(&figures[name])), [2280, 0, 0]);
    wrong.exits(1).says("2280 of 2280 checked outputs are missing or wrong");
    // This cluster takes no request to create a topic, but makes one when it is first used.
    osp("generate --duration 1s --flow-topic another").exits(0);
}

fn the_bare_engine_sustains_a_low_volume() {
    let arguments = "--engine bare --workload sustainable-throughput --volumes 0 --duration 6s --max-lag 1m";
    let json = bench(&format!("osp run {arguments} --output -")).exits(0).json();
    assert_eq!(
        (&json["search"]["probes"][0]["rate"], number(&json["runs"][0]["figures"]["inputs"])),
        (&1140.0.into(), 6840)
    );
}

fn a_secret_setting_is_not_repeated() {
    let process = bench("osp run --engine bare --duration 1s -X sasl.password=hunter2 --output -").exits(0);
    assert!(!process.says("sasl.password=****").output().contains("hunter2"));
}

fn an_interrupted_run_leaves_no_store() {
    let folder = TempDir::new().unwrap();
    let stores = || std::fs::read_dir(&folder).unwrap().count();
    let process = bench(&format!("osp run --data {}", folder.path().display()));
    eventually("the store", || (stores() == 1).then_some(()));
    process.signal(Signal::TERM);
    process.exits(130);
    assert_eq!(stores(), 0);
}

/// The figures of a run on Bifrons, which has checked some outputs and missed none.
fn complete(arguments: &str) -> Value {
    let figures =
        bench(&format!("osp run {arguments} --output -")).exits(0).json()["runs"][0]["figures"].take();
    assert!(number(&figures["checked"]) > 0 && figures["missing"] == 0, "{figures}");
    figures
}

fn stages_0_and_1_give_each_input() {
    for stage in ["0", "0 --echo", "1"] {
        assert_eq!(complete(&format!("--duration 2s --stage {stage}"))["outputs"], 2280);
    }
}

fn both_joins_give_each_pair() {
    assert_eq!(complete("--duration 2s --stage 2")["outputs"], 1140);
    complete("--duration 4s --stage 2 --join tumbling");
}

fn the_window_stages_are_complete() {
    complete("--duration 4s --stage 3");
    complete("--duration 7s --stage 4 --short-lookback 2 --long-lookback 3");
}

fn the_early_stages_are_complete() {
    assert_eq!(complete("--duration 3s --stage 5")["checked"], 1080);
    assert_eq!(complete("--duration 4s --stage 6")["checked"], 1440);
}

fn the_long_windows_are_complete() {
    complete("--duration 6s --stage 100 --window 4s --slide 2s");
    complete("--duration 6s --stage 101 --window 2s --slide 2s");
}

fn the_output_is_complete_after_a_kill_and_after_bad_records() {
    assert!(complete("--workload worker-failure --volume 0 --duration 6s")["catch_up_s"].is_u64());
    complete("--workload faulty-event --volume 0 --duration 6s");
}

fn the_output_is_complete_after_bursts() {
    assert!(number(&complete("--workload single-burst --volume 6 --duration 6s")["catch_up_s"]) > 0);
    complete("--workload periodic-burst --volume 6 --duration 12s");
}

/// The mock takes about this long for each step of a rebalance.
const SESSION: &str = "-X session.timeout.ms=6000";

fn scalability_has_a_search_for_each_size_of_group() {
    let arguments = "--workload scalability --stage 1 --volumes 0 --duration 4s --partitions 2";
    let json = bench(&format!("osp run {arguments} {SESSION} --output -")).exits(0).json();
    for (index, members) in [1, 2].into_iter().enumerate() {
        assert_eq!(json["scalability"][index]["members"], members);
        assert_eq!(json["scalability"][index]["search"]["probes"][0]["rate"], 1140.0);
        assert_eq!(json["runs"][index]["figures"]["members"], members);
    }
    bench("osp run --members 3 --partitions 2").exits(1).says("each member needs a partition");
}

fn a_group_is_complete_and_repeats_nothing_after_a_kill() {
    let arguments = "--workload worker-failure --stage 2 --volume 0 --duration 4s --members 2 --partitions 2";
    let figures = complete(&format!("{arguments} {SESSION}"));
    assert_eq!(["outputs", "duplicates"].map(|name| number(&figures[name])), [2280, 0]);
}
