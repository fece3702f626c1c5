//! Beside a real Prometheus, which scrapes Bifrons, writes to it and is its upstream.

use std::fs::{self, File};
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::mqtt_broker::program;
use crate::prometheus::{ask, figure};
use crate::server::{Process, Server, eventually};
use crate::{stdout, trial_needing};

pub fn trials() -> Vec<Trial> {
    let programs = || program("prometheus").and(program("promtool"));
    vec![
        trial_needing("prometheus_peer::promtool_gets_equal_answers", programs(), |_| equal_answers()),
        trial_needing("prometheus_peer::history_is_copied_and_the_rest_forwarded", programs(), |_| {
            upstream()
        }),
    ]
}

struct Prometheus {
    process: Process,
    url: String,
    folder: TempDir,
}

impl Prometheus {
    /// Starts with nothing to scrape, and with the samples of an OpenMetrics text.
    fn start(history: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let (log, history_path) = (folder.path().join("log"), folder.path().join("history.om"));
        fs::write(folder.path().join("prometheus.yml"), "")?;
        fs::write(&history_path, format!("{history}# EOF\n"))?;
        let blocks = ["tsdb", "create-blocks-from", "openmetrics", "history.om", "data"];
        stdout(Command::new("promtool").args(blocks).current_dir(&folder))?;
        let flags =
            ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"];
        let mut command = Command::new("prometheus");
        let process = Process(command.args(flags).current_dir(&folder).stderr(File::create(&log)?).spawn()?);
        let url = eventually("Prometheus to start", || {
            let log = fs::read_to_string(&log).ok().filter(|log| log.contains("Server is ready"))?;
            Some(format!("http://{}", log.split_once("\"Listening on\" address=")?.1.lines().next()?))
        });
        Ok(Self { process, url, folder })
    }

    /// Has it scrape `server` once a second, and write to it.
    fn serve(&self, server: &Server) -> Result<()> {
        let target = server.url.trim_start_matches("http://");
        let config = json!({
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [{"job_name": "bifrons", "static_configs": [{"targets": [target]}]}],
            "remote_write": [{
                "url": format!("{}/api/v1/write", server.url),
                "queue_config": {"batch_send_deadline": "100ms"},
                "metadata_config": {"send_interval": "1s"},
            }],
        });
        fs::write(self.folder.path().join("prometheus.yml"), config.to_string())?;
        Ok(kill_process(self.process.id(), Signal::HUP)?)
    }
}

fn now_s() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs().cast_signed())
}

/// Each number to nine digits, and lists of series in one order.
fn plain(value: Value) -> Value {
    match value {
        Value::String(text) => text.parse().map_or(text, |number: f64| format!("{number:.8e}")).into(),
        Value::Object(fields) => fields.into_iter().map(|(name, field)| (name, plain(field))).collect(),
        Value::Array(items) => {
            let mut items: Vec<_> = items.into_iter().map(plain).collect();
            items.sort_by_cached_key(|item| item.is_object().then(|| item.to_string()));
            items.into()
        }
        other => other,
    }
}

/// Runs `promtool query KIND FLAGS… URL [OPERAND]` against both, and gives the answer, which must not be empty.
fn compare(urls: [&str; 2], command: &[&str], operand: &[&str]) -> Result<Value> {
    let [theirs, ours] = urls.map(|url| -> Result<Value> {
        let mut promtool = Command::new("promtool");
        let text = stdout(
            promtool
                .args(["query", "--format=json"])
                .args(command)
                .arg(url)
                .args(operand)
                .env("NO_PROXY", "*"),
        )?;
        Ok(plain(serde_json::from_str(&text)?))
    });
    let (theirs, ours) = (theirs?, ours?);
    ensure!(
        theirs == ours && ours != json!([]),
        "{command:?} {operand:?}\nPrometheus: {theirs}\nBifrons: {ours}"
    );
    Ok(ours)
}

/// The times of the first and the last scrape that the server has, once there are `count`.
fn scraped_s(server: &Server, count: usize) -> (f64, f64) {
    eventually("scrapes", || {
        let reply = server.get("/api/v1/query?query=up[10m]");
        let points = reply.ok()["data"]["result"][0]["values"].as_array()?.clone();
        let is_enough = points.len() >= count && reply.header("bifrons-forwarded").is_empty();
        points[0][0].as_f64().zip(points.last()?[0].as_f64()).filter(|_| is_enough)
    })
}

fn equal_answers() -> Result<()> {
    let (prometheus, server) = (Prometheus::start("")?, Server::start(&[]));
    prometheus.serve(&server)?;
    let (first_s, last_s) = scraped_s(&server, 10);
    // Half way between scrapes, no sample is at the edge of a range.
    let (start, end) = (format!("--start={:.3}", first_s + 4.5), format!("--end={:.3}", last_s - 1.5));
    let urls = [prometheus.url.as_str(), &server.url];
    for query in [
        "{job='bifrons'}",
        "rate(bifrons_http_requests_total[4s])",
        "sum without (code) (increase(bifrons_http_requests_total[3s] offset 1s))",
        "irate(bifrons_prometheus_samples_total[4s]) / on (job) rate(bifrons_syncs_total[4s])",
        "quantile_over_time(0.9, scrape_duration_seconds[4s])",
        "topk(1, bifrons_http_requests_total) > bool 3",
        "deriv(process_resident_memory_bytes[4s])",
        "label_replace(count by (job) ({__name__=~'bifrons_.+_total'}), 'short', '$1', 'job', '(...).*')",
        "timestamp(up) - time()",
    ] {
        compare(urls, &["range", &start, &end, "--step=1s"], &[query])?;
        compare(urls, &["instant", &end.replace("end", "time")], &[query])?;
    }
    compare(urls, &["instant", &end.replace("end", "time")], &["bifrons_syncs_total[3s]"])?;
    compare(urls, &["series", "--match=up", "--match=bifrons_http_requests_total"], &[])?;
    compare(urls, &["labels"], &["__name__"])?;
    let kind = || server.get("/api/v1/metadata").ok()["data"]["bifrons_syncs_total"][0]["type"].take();
    eventually("metadata", || (kind() == "counter").then_some(()));
    Ok(())
}

fn upstream() -> Result<()> {
    let start_s = now_s() - 8 * 3600;
    let line = |room, minute: i64| {
        format!("heat_total{{room=\"{room}\"}} {} {}\n", minute % 100, start_s + 60 * minute)
    };
    let history: String =
        ["hall", "attic"].iter().flat_map(|room| (0..240).map(move |minute| line(room, minute))).collect();
    let mut prometheus = Prometheus::start(&history)?;
    let (start, end) = (format!("--start={}", start_s + 7), format!("--end={}", start_s + 4 * 3600));
    let range = ["range", &start, &end, "--step=10m"];
    let at = (start_s + 3607).to_string();
    let question = |server: &Server, query| ask(server, "query", &[("query", query), ("time", &at)]);
    let is_forwarded =
        |server: &Server, query| !question(server, query).header("bifrons-forwarded").is_empty();

    // A retention stops the copy short, so this server has the series but not their early samples.
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("bifrons.toml"), "[streams.metrics]\nretention = \"PT5H\"")?;
    let partial = Server::start_in(folder, &["--upstream", &prometheus.url]);
    let is_copied = |from_s: &f64| *from_s < (now_s() - 5 * 3600 + 600) as f64;
    eventually("the copy", || figure(&partial, "backfill_from_seconds").filter(is_copied));
    ensure!(is_forwarded(&partial, "heat_total") && !is_forwarded(&partial, "heat_total offset -150m"));
    compare([&prometheus.url, &partial.url], &range, &["rate(heat_total[10m])"])?;

    // This one is killed while it copies.
    let mut server = Server::start(&["--upstream", &prometheus.url]);
    eventually("the copy to begin", || figure(&server, "backfill_from_seconds"));
    server.restart();
    eventually("the whole copy", || figure(&server, "backfill_done").filter(|&done| done == 1.0));
    ensure!(!is_forwarded(&server, "heat_total") && is_forwarded(&server, "unheard_of"));
    compare([&prometheus.url, &server.url], &range, &["rate(heat_total[10m])"])?;
    question(&server, "sum(").refused(400, "parse error");
    let counted = server.post("/api/query", json!({"sql": "SELECT count(*) AS n FROM metrics"})).lines();
    ensure!(counted == [json!({"n": 480})], "{counted:?}");

    // The present is the upstream's until remote write runs.
    ensure!(!server.get("/api/v1/query?query=heat_total").header("bifrons-forwarded").is_empty());
    prometheus.serve(&server)?;
    scraped_s(&server, 2);

    prometheus.process.end(Signal::KILL);
    ensure!(
        question(&server, "sum(heat_total)").ok()
            == json!({
                "status": "success",
                "data": {"resultType": "vector", "result": [{"metric": {}, "value": [start_s + 3607, "120"]}]},
            })
    );
    let warning = question(&partial, "heat_total").ok()["warnings"][0].to_string();
    ensure!(warning.contains("may lack samples"), "{warning}");
    Ok(())
}
