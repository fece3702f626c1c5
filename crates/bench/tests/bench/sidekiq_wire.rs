//! What Redis sees of `bifrons-bench sidekiq`, and what Ruby's Sidekiq makes of it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Redis, eventually, number};

crate::tests! {
    a_drain_sends_the_documented_commands: "redis-server";
    each_producer_mode_sends_its_commands: "redis-server";
    each_version_has_its_heartbeat: "redis-server";
    ruby_performs_the_tools_jobs: "redis-server", "sidekiq";
    the_tool_performs_rubys_jobs_and_shows_in_its_dashboard: "redis-server", "sidekiq";
    the_heartbeat_matches_rubys: "redis-server", "sidekiq";
}

/// The commands' names, without those that set up a connection.
fn names(commands: &[String]) -> String {
    let names = commands.iter().map(|command| command.split(' ').next().unwrap().to_uppercase());
    names
        .filter(|name| !["SELECT", "HELLO", "CLIENT", "INFO"].contains(&name.as_str()))
        .collect::<Vec<_>>()
        .join(" ")
}

fn starting_with<'a>(commands: &'a [String], start: &str) -> Vec<&'a str> {
    commands.iter().filter_map(|command| command.strip_prefix(start)).collect()
}

fn a_drain_sends_the_documented_commands() {
    let redis = Redis::start();
    let commands = redis.monitor(|| {
        drop(redis.trial("--workers 1 --jobs 2 --queue q --num-queues 2 --track-stats").exits(0))
    });
    assert_eq!(
        names(&commands).replace("PING ", ""),
        "WATCH LLEN LLEN MULTI DEL DEL EXEC SREM DEL SREM DEL SADD SADD LPUSH LPUSH \
         BRPOP HSET HDEL INCR INCR BRPOP HSET HDEL INCR INCR LLEN LLEN"
    );
    assert_eq!(starting_with(&commands, "BRPOP "), ["queue:q_0 queue:q_1 2", "queue:q_1 queue:q_0 2"]);
    assert_eq!(starting_with(&commands, "SADD queues "), ["q_0", "q_1"]);
    assert_eq!(redis.query::<u64>(&["GET", "stat:processed"]), 2);

    let pushed = starting_with(&commands, "LPUSH queue:q_1 ")[0];
    let job: Value = serde_json::from_str(pushed).unwrap();
    let (jid, time_ns, time_s) =
        (job["jid"].as_str().unwrap(), number(&job["args"][3]), job["created_at"].as_f64().unwrap());
    let expected = json!({
        "class": "LoadWorker", "jid": jid, "args": ["aaaaaa", 1, { "mike": "bob" }, time_ns],
        "queue": "q_1", "retry": 1, "created_at": time_s, "enqueued_at": time_s,
    });
    assert_eq!(job, expected);
    assert!(
        jid.len() == 24
            && u128::from_str_radix(jid, 16).is_ok()
            && (time_s - time_ns as f64 / 1e9).abs() < 1e-5
    );

    let (key, entry) = starting_with(&commands, "HSET ")[1].split_once(" 0 ").unwrap();
    let entry: Value = serde_json::from_str(entry).unwrap();
    assert!(key.ends_with(":work") && entry["run_at"].is_u64());
    assert_eq!((&entry["queue"], &entry["payload"]), (&json!("q_1"), &json!(pushed)));
}

fn each_producer_mode_sends_its_commands() {
    for (mode, additions_per_push) in [("sidekiq", 1), ("raw", 0)] {
        let redis = Redis::start();
        let arguments = format!(
            "--workers 1 --job-duration 10ms --duration-secs 2 --target-queue-depth 5 --producer-mode {mode}"
        );
        let commands = redis.monitor(|| {
            redis.trial(&arguments).exits(0).says("LPUSH p50=").says("closed loop");
        });
        let [additions, pushes, pops] =
            ["SADD queues default", "LPUSH queue:default {", "BRPOP queue:default 2"]
                .map(|start| starting_with(&commands, start).len());
        assert_eq!(additions, 1 + additions_per_push * pushes);
        assert!(pushes >= 5 && pushes <= pops + 5, "{pushes} pushes and {pops} pops");
    }
}

fn each_version_has_its_heartbeat() {
    let counters = "INCRBY INCRBY EXPIRE INCRBY INCRBY EXPIRE";
    let liveness = |write: &str| format!("PING MULTI SADD EXISTS {write} EXPIRE RPOP EXEC");
    let (totals, modern) = ("HINCRBY HINCRBY EXPIRE", format!("MULTI UNLINK EXEC {}", liveness("HSET")));
    for (version, work_key, beat, metrics) in [
        (
            "6.4",
            ":workers",
            format!("MULTI {counters} UNLINK EXPIRE EXEC {}", liveness("HMSET")),
            String::new(),
        ),
        ("6", ":work", format!("MULTI {counters} EXEC UNLINK EXPIRE {}", liveness("HMSET")), String::new()),
        ("7", ":work", modern.clone(), format!("BITFIELD EXPIRE {totals} ")),
        ("8", ":work", modern.clone(), format!("BITFIELD EXPIRE {totals} {totals} ")),
    ] {
        let redis = Redis::start();
        let arguments = format!("--workers 1 --jobs 1 --job-duration 1s --sidekiq-version {version}");
        let commands = redis.monitor(|| drop(redis.trial(&arguments).exits(0)));
        // The one job may or may not be running at the first beat.
        let seen = names(&commands)
            .replace("BRPOP ", "")
            .replace("UNLINK HSET EXPIRE", if version < "7" { "UNLINK EXPIRE" } else { "UNLINK" });
        assert!(seen.contains(&format!("{beat} {counters} {metrics}SREM UNLINK")), "{version}: {seen}");
        assert!(starting_with(&commands, "UNLINK ").iter().all(|key| key.ends_with(work_key)));
        assert_eq!(redis.query::<u64>(&["GET", "stat:processed"]), 1);
        assert_eq!(redis.calls("hello") > 0, version >= "7");
        let job: Value = serde_json::from_str(starting_with(&commands, "LPUSH queue:default ")[0]).unwrap();
        assert_eq!([job["created_at"].is_u64(), job["enqueued_at"].is_u64()], [version == "8"; 2]);
    }
}

fn ruby_performs_the_tools_jobs() {
    let redis = Redis::start();
    redis.prefill("--jobs 50 --payload-size 3").exits(0);
    let _sidekiq = redis.ruby("sidekiq", &["-c", "2"]);
    let performed = eventually("Ruby to perform the jobs", || {
        Some(redis.query::<BTreeSet<String>>(&["LRANGE", "performed", "0", "-1"]))
            .filter(|performed| performed.len() == 50)
    });
    assert_eq!(performed, (0..50).map(|index| format!("{index} aaa bob")).collect());
}

fn the_tool_performs_rubys_jobs_and_shows_in_its_dashboard() {
    let redis = Redis::start();
    redis.ruby("ruby", &["-e", "40.times { |index| LoadWorker.perform_async(index) }"]).exits(0);
    let consume = "--workers 3 --duration-secs 3 --no-clear --producer-parallelism 0 --sidekiq-version 6.4";
    redis.trial(consume).exits(1).says("--allow-foreign-jobs");

    let watch = "puts 'watching'; $stdout.flush; sleep 0.05 until process = Sidekiq::ProcessSet.new(false).first; \
                 puts \"#{process['concurrency']} on #{process['queues']}\"";
    let dashboard = redis.ruby("ruby", &["-e", watch]);
    dashboard.await_output("stdout", "watching");
    let result =
        redis.trial(&format!("{consume} --allow-foreign-jobs")).exits(0).json()["results"][0].clone();
    assert_eq!([&result["total_jobs"], &result["latency_us"]["total_count"]].map(number), [40; 2]);
    assert_eq!(redis.length(), 0);
    dashboard.exits(0).says(r#"3 on ["default"]"#);
    redis
        .ruby("ruby", &["-e", "print 'processed ', Sidekiq::Stats.new.processed"])
        .exits(0)
        .says("processed 40");
}

/// Compares with whichever Sidekiq is installed.
fn the_heartbeat_matches_rubys() {
    let first_beat = |commands: &[String]| {
        let all = names(commands);
        let beat = all[all.find("MULTI").unwrap()..all.find("RPOP EXEC").unwrap()].split(' ');
        beat.filter(|name| !["BRPOP", "SCARD", "SCRIPT", "EVALSHA"].contains(name))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let redis = Redis::start();
    let version =
        redis.ruby("ruby", &["-e", "print Sidekiq::VERSION[/^6\\.4|^\\d/]"]).exits(0).read("stdout");
    let rubys = redis.monitor(|| {
        let _sidekiq = redis.ruby("sidekiq", &["-c", "1"]);
        redis.await_calls("rpop", 1);
    });
    let arguments = format!(
        "--workers 1 --duration-secs 1 --no-clear --producer-parallelism 0 --sidekiq-version {version}"
    );
    let ours = redis.monitor(|| drop(redis.trial(&arguments).exits(0)));
    assert_eq!(first_beat(&ours), first_beat(&rubys));
}
