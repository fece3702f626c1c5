//! Runs the manual's `sh` examples, on free ports and a server of their own.

use std::{fs, path::Path, process::Command};

use crate::support::{Process, Redis, free_ports};

crate::tests! {
    janus_examples_run;
    osp_examples_run: "bifrons";
    tcp_examples_run: "bifrons";
    sidekiq_examples_run: "redis-server";
}

fn run_examples(page: &str, redis_url: &str) {
    let text =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page)).unwrap();
    let examples: Vec<_> =
        text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let port = free_ports();
        let script = example.replace("12346", "$checkouts").replace("12345", "$ads");
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().env("PATH", Path::new(env!("CARGO_BIN_EXE_bifrons-bench")).parent().unwrap());
        shell
            .env("ads", port.to_string())
            .env("checkouts", (port + 1).to_string())
            .env("REDIS_URL", redis_url);
        Process::start(shell.args(["-e", "-c", &script])).exits(0);
    }
}

fn janus_examples_run() {
    run_examples("bench-janus.md", "");
}

fn osp_examples_run() {
    run_examples("bench-osp.md", "");
}

fn tcp_examples_run() {
    run_examples("bench-tcp.md", "");
}

fn sidekiq_examples_run() {
    let redis = Redis::start();
    run_examples("bench-sidekiq.md", &redis.url());
}
