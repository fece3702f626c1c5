//! The short form of each Janus benchmark: its answers, counts and files, and none of its times.

use serde_json::Value;

use crate::support::{Process, bench, bench_with_peers, number};

crate::tests! {
    bifrons_reproduces_the_hashes_of_janus;
    the_baselines_reproduce_them_too: "$BIFRONS_PEERS";
    all_systems_agree_warm_and_cold: "$BIFRONS_PEERS";
    the_sustained_defaults_give_four_windows_and_two_in_the_horizon: "$BIFRONS_PEERS";
    wall_clock_time_gives_the_hash_of_virtual_time;
    scaling_gives_the_rows_of_janus_and_a_fit;
    oxigraph_gives_the_same_rows_at_each_scale: "$BIFRONS_PEERS";
    a_defined_baseline_has_a_row_for_each_sensor;
    hybrid_scaling_counts_every_event: "$BIFRONS_PEERS";
    the_footprint_is_that_of_a_store_with_every_event;
    oxigraph_has_a_footprint_too: "$BIFRONS_PEERS";
    missing_peers_are_named_with_the_way_round_them;
}

fn run(arguments: &str) -> Process {
    Process::start(&mut bench_with_peers(&format!("janus {arguments} --output-dir out"))).exits(0)
}

fn records(process: &Process, name: &str) -> Vec<Value> {
    process
        .read(&format!("out/{name}.raw.jsonl"))
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// A column of a CSV file.
fn column(process: &Process, file: &str, name: &str) -> Vec<String> {
    let text = process.read(&format!("out/{file}"));
    let mut rows = text.lines().map(|line| line.split(','));
    let position = rows.next().unwrap().position(|column| column == name).unwrap();
    rows.map(|mut cells| cells.nth(position).unwrap().to_owned()).collect()
}

fn check_hashes(systems: &str) {
    let arguments =
        "hybrid-coordination --dataset flow --historical-events 10 --live-events 3 --runs 1 --systems";
    let records = records(&run(&format!("{arguments} {systems}")), "paper_hybrid_coordination");
    assert_eq!(records.len(), systems.split(',').count());
    for (record, system) in records.iter().zip(systems.split(',')) {
        assert_eq!(record["system"], system);
        for (name, hash) in [
            ("historical_input_hash", "7911be48b32577814be088aa2de9fa7feb868ae85616bb18b9101b0b42add671"),
            ("live_input_hash", "028a07a12e41e0e79743c42eee8b6ad8b7b5e29104a7c318c2fe74587e0ce365"),
            ("historical_result_hash", "f66d48a151b98ad1d61429493d7c5e2c848a5ec77eeeca000b1cd70b3d2b7877"),
            ("result_hash", "4e1712cf8801b5a3ead6646fc077932ca809f08e907fbe62dd5604d8eaace375"),
        ] {
            assert_eq!(record[name], hash, "{name}");
        }
    }
}

fn bifrons_reproduces_the_hashes_of_janus() {
    check_hashes("bifrons_unified");
}

fn the_baselines_reproduce_them_too() {
    check_hashes("decomposed_oxigraph,decomposed_rsp_rs");
}

fn all_systems_agree_warm_and_cold() {
    let summary = "paper_hybrid_coordination.summary.csv";
    let warm = run("hybrid-coordination --dataset flow --runs 2 --warmup-runs 1");
    assert_eq!(column(&warm, summary, "runs"), ["2"; 3]);
    assert_eq!(column(&warm, summary, "avg_historical_result_count"), ["1088.000"; 3]);
    assert_eq!(column(&warm, summary, "avg_result_count"), ["32.000"; 3]);
    assert_eq!(column(&warm, summary, "avg_live_events_processed"), ["32.000"; 3]);
    let bytes = column(&warm, summary, "avg_external_transfer_bytes");
    let bytes: Vec<f64> = bytes.iter().map(|bytes| bytes.parse().unwrap()).collect();
    assert!(bytes[0] == 0.0 && bytes[0] < bytes[1] && bytes[1] < bytes[2], "{bytes:?}");

    let cold = run("hybrid-coordination --mode cold --runs 1 --warmup-runs 1 --include-warmups");
    assert_eq!(column(&cold, summary, "hybrid_equivalence_rate"), ["1.000"; 3]);
    let records = records(&cold, "paper_hybrid_coordination");
    assert_eq!(records.iter().filter(|record| record["is_warmup"] == true).count(), 3);
    for record in &records {
        assert_eq!((&record["mode"], number(&record["historical_result_count"])), (&"cold".into(), 72));
        assert!(number(&record["result_count"]) > 0 && record["result_hash"] == records[0]["result_hash"]);
    }
}

fn the_sustained_defaults_give_four_windows_and_two_in_the_horizon() {
    for dataset in ["flow", "congestion"] {
        let records = records(
            &run(&format!("sustained-hybrid --runs 1 --dataset {dataset}")),
            "paper_sustained_hybrid",
        );
        assert_eq!(records.len(), 3);
        for record in &records {
            let counts = [
                "completed_windows_total",
                "completed_windows_in_horizon",
                "flush_windows",
                "missed_windows",
            ];
            assert_eq!(counts.map(|name| number(&record[name])), [4, 2, 2, 0]);
            assert_eq!(record["hybrid_result_hash_total"], records[0]["hybrid_result_hash_total"]);
        }
    }
}

fn wall_clock_time_gives_the_hash_of_virtual_time() {
    let [paced, at_once] = ["wall-clock", "virtual"].map(|mode| {
        let shape =
            "--live-duration-seconds 3 --event-rate-hz 10 --window-size-seconds 1 --window-slide-seconds 1";
        let process = run(&format!("sustained-hybrid --runs 1 --systems bifrons {shape} --time-mode {mode}"));
        records(&process, "paper_sustained_hybrid").remove(0)
    });
    assert_eq!((number(&paced["events_processed"]), number(&paced["completed_windows_in_horizon"])), (30, 2));
    assert_eq!(paced["hybrid_result_hash_total"], at_once["hybrid_result_hash_total"]);
    assert_eq!([&paced, &at_once].map(|record| record["uses_virtual_event_time"] == true), [false, true]);
}

fn scaling_gives_the_rows_of_janus_and_a_fit() {
    let process = run("historical-scaling --dataset flow --dataset-sizes 13k,20k --runs 1");
    let rows = ["1", "1001", "1280", "1280", "1280", "1"];
    assert_eq!(
        column(&process, "paper_historical_scaling.summary.csv", "result_count"),
        [rows, rows].concat()
    );
    assert_eq!(column(&process, "paper_historical_scaling.fit.csv", "r_squared"), ["1.000000"; 6]);
    assert_eq!(process.read("out/logs/citybench_13000.nq").lines().count(), 13_000);
}

fn oxigraph_gives_the_same_rows_at_each_scale() {
    let process = run("historical-scaling --dataset-sizes 1,2k --runs 1 --systems bifrons,oxigraph");
    let hashes =
        |name| records(&process, name).iter().map(|record| record["result_hash"].clone()).collect::<Vec<_>>();
    assert_eq!(hashes("paper_historical_scaling").len(), 12);
    assert_eq!(hashes("paper_historical_scaling"), hashes("paper_historical_scaling.decomposed_oxigraph"));
}

fn a_defined_baseline_has_a_row_for_each_sensor() {
    let summary = "query_defined_baseline.summary.csv";
    let process =
        run("query-defined-baseline --historical-events 1K --baseline-entities 1,10 --debug-lowered-query");
    assert_eq!(column(&process, summary, "correctness_rate"), ["1.000"; 2]);
    assert_eq!(column(&process, summary, "baseline_result_count_mean"), ["1.000", "10.000"]);
    assert!(
        process.says("DEFINE BASELINE").read("out/query_defined_baseline_results.md").contains("| 1000 ")
    );

    let shape = "--live-duration-seconds 2 --live-window-size-seconds 2 --live-window-slide-seconds 1";
    let paced = run(&format!("query-defined-baseline --live-replay-mode realtime {shape}"));
    assert_eq!(column(&paced, summary, "observed_emitted_windows_mean"), ["2.000"]);
    assert_eq!(column(&paced, summary, "warmup_window_count"), ["1"]);
}

fn hybrid_scaling_counts_every_event() {
    let shape = "--live-duration-ms 300 --event-rate 100 --window-size-ms 200 --window-slide-ms 100";
    let process = run(&format!("hybrid-scaling --historical-sizes 4k --iterations 1 {shape}"));
    let records = records(&process, "hybrid_scaling_combined");
    let counts: Vec<_> = records.iter().map(|record| number(&record["historical_result_count"])).collect();
    assert_eq!(counts, [[1, 1000, 400, 2000, 4000]; 2].concat());
    assert!(
        records[..5]
            .iter()
            .zip(&records[5..])
            .all(|(ours, theirs)| ours["result_hash"] == theirs["result_hash"])
    );
    assert_eq!(column(&process, "hybrid_scaling_combined.summary.csv", "equivalence_rate"), ["1.000"; 10]);
}

fn check_footprint(system: &str, name: &str) {
    let process = run(&format!("footprint --event-counts 1k,2k --system {system}"));
    assert_eq!(column(&process, "storage_footprint_benchmark.raw.csv", "system"), [name; 2]);
    let bytes = column(&process, "storage_footprint_benchmark.raw.csv", "storage_bytes");
    assert!(bytes.iter().all(|bytes| bytes.parse::<u64>().unwrap() > 0));
}

fn the_footprint_is_that_of_a_store_with_every_event() {
    check_footprint("janus", "bifrons_unified");
}

fn oxigraph_has_a_footprint_too() {
    check_footprint("oxigraph", "decomposed_oxigraph");
}

fn missing_peers_are_named_with_the_way_round_them() {
    bench("janus hybrid-coordination --checkout nowhere")
        .exits(1)
        .says("--systems bifrons_unified")
        .says("--checkout");
}
