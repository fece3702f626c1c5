//! What `bifrons-bench sidekiq` measures, and that it hides nothing.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Redis, bench, number};

crate::tests! {
    a_drain_reports_every_job: "redis-server";
    two_thousand_workers_run: "redis-server";
    a_paused_server_shows_in_the_percentiles: "redis-server";
    a_paused_generator_is_invalid: "redis-server";
    hours_old_jobs_are_all_in_the_histogram: "redis-server";
    lost_and_repeated_jobs_are_counted: "redis-server";
    a_timeout_still_writes_the_results: "redis-server";
    an_outage_is_counted_and_survived: "redis-server";
    a_search_stays_below_the_workers_capacity: "redis-server";
    an_interrupt_signs_off: "redis-server";
}

fn sum(series: &Value) -> u64 {
    series.as_array().unwrap().iter().map(number).sum()
}

fn a_drain_reports_every_job() {
    let redis = Redis::start();
    let options =
        "--workers 3,5 --threads 2 --jobs 1500 --warmup-jobs 100 --tag a/b --latency-percentiles p999,mean";
    let run = bench(&format!("sidekiq --url {} {options} --csv r.csv --html r.html", redis.url())).exits(0);
    run.says("[   3 workers]").says("BRPOP p50=").says("lost=0 repeated=0").says("place in the queue");
    assert!(!run.output().contains("LPUSH"), "an empty histogram has no row");
    assert_eq!((redis.calls("brpop"), redis.length()), (3200, 0));

    let report: Value = serde_json::from_str(&run.read("sidekiq_bench_a-b.json")).unwrap();
    assert_eq!(
        (&report["config"]["workers"], &report["config"]["jobs_per_trial"]),
        (&json!([3, 5]), &json!(1500))
    );
    assert!(report["metadata"]["command"].as_str().unwrap().contains("--warmup-jobs 100"));
    for result in report["results"].as_array().unwrap() {
        let counts = [
            &result["total_jobs"],
            &result["latency_us"]["total_count"],
            &result["brpop_latency_us"]["total_count"],
        ];
        assert_eq!((counts.map(number), sum(&result["throughput_per_sec"])), ([1500; 3], 1500));
        assert!(
            result["lpush_latency_us"]
                .as_object()
                .unwrap()
                .values()
                .all(|figure| figure.as_f64() == Some(0.0))
        );
        assert!(result["latency_per_sec_us"].as_object().unwrap().keys().eq(["p999", "mean"]));
    }
    assert_eq!(run.read("r.csv").lines().count(), 5);
    assert!(run.read("r.html").contains("5 workers"));
}

fn two_thousand_workers_run() {
    let redis = Redis::start();
    let run = redis.trial("--workers 2000 --jobs 4000").exits(0);
    assert_eq!(number(&run.json()["results"][0]["total_jobs"]), 4000);
    assert!(redis.calls("select") > 2000, "each worker has a connection");
}

fn a_paused_server_shows_in_the_percentiles() {
    let redis = Redis::start();
    // With so few pushes in flight, a generator that stamped jobs as it sent them would hide the pause.
    let run =
        redis.trial("--workers 4 --duration-secs 4 --rate 200 --producer-parallelism 2 --max-lag 800ms");
    redis.await_calls("lpush", 20);
    redis.process.pause(Duration::from_secs(1));
    let result = run.exits(0).json()["results"][0].clone();
    let latency = &result["latency_us"];
    assert!(number(&latency["p99"]) >= 900_000 && number(&latency["p90"]) >= 500_000, "{result}");
    assert_eq!(result["valid"], true, "{result}");

    // One window holds the counts, the seconds and the histograms.
    let total = number(&result["total_jobs"]);
    assert_eq!([number(&latency["total_count"]), sum(&result["throughput_per_sec"])], [total; 2]);
    assert_eq!((total + number(&result["shortfall_jobs"]), &result["duration_s"]), (800, &json!(4.0)));
    assert_eq!(result["throughput_per_sec"].as_array().unwrap().len(), 4);
}

fn a_paused_generator_is_invalid() {
    let redis = Redis::start();
    let run = redis.trial("--workers 2 --duration-secs 4 --rate 100 --max-lag 500ms");
    redis.await_calls("lpush", 10);
    run.pause(Duration::from_secs(1));
    let run = run.exits(0);
    run.says("[INVALID]").says("the generator was the limit");
    let result = &run.json()["results"][0];
    assert_eq!(result["valid"], false);
    // Workers that wait for a late producer say nothing about Redis. Only the two pops in flight may show the pause.
    assert!(
        number(&result["latency_us"]["p90"]) >= 500_000
            && number(&result["brpop_latency_us"]["p90"]) < 500_000,
        "{result}"
    );
}

fn hours_old_jobs_are_all_in_the_histogram() {
    let redis = Redis::start();
    redis.prefill("--jobs 200 --age 30h").exits(0);
    let run = redis.trial("--workers 4 --duration-secs 3 --no-clear --producer-parallelism 0").exits(0);
    let result = &run.says("age of the backlog").json()["results"][0];
    assert_eq!([&result["total_jobs"], &result["latency_us"]["total_count"]].map(number), [200; 2]);
    assert_eq!(number(&result["latency_us"]["p50"]) / 3_600_000_000, 30);
    assert!(number(&result["brpop_latency_us"]["max"]) < 3_000_000);
}

fn lost_and_repeated_jobs_are_counted() {
    let redis = Redis::start();
    let run = redis.trial("--workers 1 --jobs 100 --job-duration 20ms");
    redis.await_calls("brpop", 1);
    // Drops the five newest jobs, and copies the next one twice.
    let tamper = "redis.call('LPOP', KEYS[1], 5) local job = redis.call('LINDEX', KEYS[1], 0) redis.call('LPUSH', KEYS[1], job, job)";
    redis.query::<()>(&["EVAL", tamper, "1", "queue:default"]);
    let run = run.exits(1);
    let result = &run.says("lost=5 repeated=2").json()["results"][0];
    assert_eq!(
        [&result["lost_jobs"], &result["repeated_jobs"], &result["total_jobs"]].map(number),
        [5, 2, 97]
    );
}

fn a_timeout_still_writes_the_results() {
    let redis = Redis::start();
    let run = redis.trial("--workers 1 --jobs 100 --job-duration 100ms --timeout 1").exits(1);
    let result = &run.says("[TIMEOUT]").json()["results"][0];
    assert_eq!(
        (&result["timed_out"], &result["duration_s"], &result["lost_jobs"]),
        (&json!(true), &json!(1.0), &json!(0))
    );
}

fn an_outage_is_counted_and_survived() {
    let redis = Redis::start();
    let run = redis.trial("--workers 2 --duration-secs 5 --rate 100");
    redis.await_calls("lpush", 10);
    redis.query::<u64>(&["CLIENT", "KILL", "TYPE", "normal"]);
    let run = run.exits(1);
    let result = &run.says("[e:").says("the first error was").json()["results"][0];
    assert!(number(&result["errors"]) >= 3, "both workers and the producer: {result}");
    assert_eq!(sum(&result["errors_per_sec"]), number(&result["errors"]));
    assert!(number(&result["throughput_per_sec"][4]) > 0, "{result}");
}

fn a_search_stays_below_the_workers_capacity() {
    let redis = Redis::start();
    // One worker that holds each job for 0.6 s keeps up with 1 job a second, but not with 2.
    let run = redis
        .trial("--workers 1 --job-duration 600ms --duration-secs 5 --rate 2 --search --max-lag 1m")
        .exits(0);
    let search = &run.json()["searches"][0];
    assert_eq!(search["probes"][0], json!({ "rate": 2.0, "verdict": "overloaded" }));
    assert_eq!(search["probes"][1]["rate"], 1.0);
}

fn an_interrupt_signs_off() {
    let redis = Redis::start();
    let run = redis.trial("--workers 2 --duration-secs 100 --rate 10 --sidekiq-version 7");
    redis.await_calls("rpop", 1);
    assert_eq!(redis.query::<u64>(&["SCARD", "processes"]), 1);
    run.signal(Signal::INT);
    run.exits(130);
    assert_eq!(redis.query::<u64>(&["SCARD", "processes"]), 0);
}
