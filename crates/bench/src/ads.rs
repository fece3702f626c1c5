//! `bifrons-bench tcp run`: the profit of each ad, from the generator through `bifrons serve` to a reader of its results.
//!
//! A window lasts five seconds and one ends every second, so every fifth window together covers each record once. Their
//! rows must add up to what was sent, wherever the engine's clock has cut them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bifrons_load::clock::{self, MILLISECOND_NS};
use bifrons_load::report::{Metadata, Report, Run};
use bifrons_load::search::{self, Verdict, is_level};
use bifrons_load::tcp::{self, Listener, Ranges, Sent, Source, Stream};
use bifrons_load::usage::Sampler;
use bifrons_load::{Pace, Payloads, Schedule, Series, Window, generator_fault};
use chrono::{DateTime, Utc};
use humantime::parse_duration;
use reqwest::blocking::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::interrupts;
use crate::output::{Reports, sustainable};
use crate::server::{self, Hosting, Server};
use crate::tcp::{STREAMS, TICK};

const PIPELINE: &str = include_str!("../ads.sql");
/// The ports that the pipeline names.
const PORTS: [&str; 2] = ["127.0.0.1:12345", "127.0.0.1:12346"];
const POOL_RECORDS: u64 = 1_000_000;
const WINDOW_S: i64 = 5;
const SEARCH_START_RATE: f64 = 1e6;
/// How long the server may pause over the records that its sockets still hold at the end, or between two results.
const SILENCE_MAX: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// Records/s per stream, in any shape that `tcp serve` takes [default: search for the sustainable rate]
    #[arg(long)]
    rate: Option<Schedule>,
    /// Of each run
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_duration)]
    duration: Duration,
    /// Leave the start of each run out of the histograms
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    warmup: Duration,
    /// Mark a run invalid if the generator's own lag passes this at p99
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse_duration)]
    max_lag: Duration,
    #[command(flatten)]
    hosting: Hosting,
    #[command(flatten)]
    reports: Reports,
}

/// One window, as the server sends it.
#[derive(Deserialize)]
struct Published {
    window_end: DateTime<Utc>,
    revision: u64,
    rows: Vec<Profit>,
    #[serde(skip, default = "clock::now_ns")]
    received_ns: i64,
}

#[derive(Deserialize)]
struct Profit {
    revenue: f64,
    /// In Unix milliseconds, like the next.
    event_ts: i64,
    process_ts: i64,
    row_count: u64,
}

/// What the rows of every fifth window add up to.
#[derive(Clone, Copy)]
struct Totals {
    ads: u64,
    revenue: f64,
}

impl Arguments {
    pub fn run(self, metadata: Metadata) -> Result<ExitCode> {
        ensure!(
            self.duration >= self.warmup + Duration::from_secs(3),
            "--duration must be 3s longer than --warmup"
        );
        self.reports.prepare()?;
        interrupts::catch()?;
        let mut runs = Vec::new();
        let mut attempt = |schedule: Schedule| {
            let (run, verdict) = self.trial(schedule)?;
            self.reports.say_run(&run);
            runs.push(run);
            anyhow::Ok(verdict)
        };
        let outcome = match self.rate.clone() {
            Some(schedule) => attempt(schedule).map(|_| None)?,
            None => Some(search::highest_rate(SEARCH_START_RATE, |both| {
                attempt(Schedule::Constant { rate: both / 2.0 })
            })?),
        };
        let note = "A row's event-time latency runs from the time at which its latest record was due to its arrival here. \
                    Processing-time latency runs from that record's arrival at the engine.";
        let found = outcome.as_ref().map(|outcome| sustainable(outcome, "records/s over both streams"));
        found.iter().for_each(|sentence| self.reports.say(sentence));
        let notes = [note.to_owned()].into_iter().chain(found).collect();
        let report = Report { title: "Profit per ad, over TCP".into(), metadata, notes, runs };
        let mut json = report.to_json();
        json["search"] = json!(outcome);
        self.reports.write(&json, &report)?;
        Ok(ExitCode::SUCCESS)
    }

    fn trial(&self, schedule: Schedule) -> Result<(Run, Verdict)> {
        let name = format!("{schedule} per stream");
        let pace = Pace { schedule: Some(schedule), count: None, duration: Some(self.duration), tick: TICK };
        let (mut pipeline, mut sources, mut revenue) = (PIPELINE.to_owned(), Vec::new(), 0.0);
        for (stream, port) in STREAMS.into_iter().zip(PORTS) {
            let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
            let pool = POOL_RECORDS.min(pace.total());
            let payloads = Ranges::default_for(stream).generate(pool, tcp::DEFAULT_SEED, NonZeroUsize::MIN);
            pipeline = pipeline.replace(port, &listener.address().to_string());
            revenue += earnings(stream, &payloads, pace.total());
            sources.push(Source { stream, listener, payloads, pace: pace.clone() });
        }
        let mut server = Server::new(&self.hosting, &pipeline)?;
        let process = server.start()?;
        let client = server::client()?;
        let results = follow(&client, &server)?;

        let (sampler, start_ns, warmup) =
            (Sampler::start(&[process], Duration::from_millis(500))?, clock::now_ns(), self.warmup);
        let sending = thread::spawn(move || tcp::serve(sources, warmup, |_| ()));
        while !sending.is_finished() {
            server.check()?;
            thread::sleep(Duration::from_millis(10));
        }
        let (window, usage) = (Window { start_ns, end_ns: clock::now_ns() }.after(warmup), sampler.finish());
        let sent = sending.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let published = drain(&client, &mut server, &sent, &results)?;

        let records: u64 = sent.iter().map(|sent| sent.records).sum();
        let duration_s = sent.iter().map(|sent| sent.duration_s).fold(0.0, f64::max);
        let figures = json!({
            "records": records,
            "records_per_sec": (records as f64 / duration_s).round(),
            "engine_cpu_percent": usage.cpu_mean_percent.round(),
            "engine_peak_rss_mb": usage.rss_peak_mb.round(),
        });
        let (mut run, verdict) = self.judge(Run::new(name, figures), &published, &sent, window);
        let checked =
            check(&published, Totals { ads: pace.total(), revenue }, verdict == Verdict::Sustained)?;
        run.add(json!({ "windows_checked": checked }));
        Ok((run, verdict))
    }

    fn judge(&self, mut run: Run, published: &[Published], sent: &[Sent], window: Window) -> (Run, Verdict) {
        let latency = |of: fn(&Profit) -> i64| {
            let series = Series::new(window);
            let mut recorder = series.recorder();
            for Published { rows, received_ns, .. } in published.iter().filter(|result| result.revision == 0)
            {
                for row in rows {
                    recorder.record(*received_ns, received_ns - of(row) * MILLISECOND_NS, 1);
                }
            }
            drop(recorder);
            series.finish(window.end_ns)
        };
        let (by_event, by_arrival) = (latency(|row| row.event_ts), latency(|row| row.process_ts));
        run.invalid = sent.iter().find_map(|sent| generator_fault(&sent.lag, self.max_lag));
        let verdict = match () {
            () if run.invalid.is_some() => Verdict::GeneratorLimited,
            () if is_level(&by_event) && sent.iter().all(|sent| is_level(&sent.delay)) => Verdict::Sustained,
            () => Verdict::Overloaded,
        };
        run.add(json!({ "verdict": verdict }));
        run.series = vec![("event_time_latency", by_event), ("processing_time_latency", by_arrival)];
        (run, verdict)
    }
}

/// What the first `records` of a stream add to the revenue, where a checkout without an ad counts for nothing.
fn earnings(stream: Stream, pool: &Payloads, records: u64) -> f64 {
    let amount = |index| {
        let line = String::from_utf8_lossy(pool.bytes(index..index + 1));
        let amount = match (stream, &line.split(',').collect::<Vec<_>>()[..]) {
            (Stream::Ads, [_, _, cost, _]) => cost.parse().map(|cost: f64| -cost),
            (Stream::Checkouts, [_, _, ad, value, _]) if *ad != "0" => value.parse(),
            _ => Ok(0.0),
        };
        amount.expect("the generator writes numbers") * (records - index).div_ceil(pool.len()) as f64
    };
    (0..pool.len()).map(amount).sum()
}

/// The results of the query, read on a thread that ends with the server.
fn follow(client: &Client, server: &Server) -> Result<mpsc::Receiver<serde_json::Result<Published>>> {
    let reply = client.get(server.url("/api/queries/profit/results?follow")).send()?.error_for_status()?;
    let (sender, results) = mpsc::channel();
    let lines = BufReader::new(reply).lines().map_while(Result::ok).filter(|line| !line.is_empty());
    thread::spawn(move || {
        lines.map(|line| sender.send(serde_json::from_str(&line))).all(|sent| sent.is_ok())
    });
    Ok(results)
}

/// Waits until the server has stored every record, closes the last windows, and gives all results.
fn drain(
    client: &Client,
    server: &mut Server,
    sent: &[Sent],
    results: &mpsc::Receiver<serde_json::Result<Published>>,
) -> Result<Vec<Published>> {
    let get = |url: String| client.get(url).send()?.error_for_status()?.json::<Value>();
    for Sent { stream, records, failure, .. } in sent {
        server.check()?;
        ensure!(failure.is_none(), "the server has stopped reading {}:\n{}", stream.name(), server.log());
        // In a long run retention deletes records, and then only silence tells.
        let (mut events, mut changed) = (Value::Null, Instant::now());
        while events != *records && changed.elapsed() < SILENCE_MAX {
            thread::sleep(Duration::from_millis(20));
            let now = get(server.url(&format!("/api/streams/{}", stream.name())))?["events"].take();
            if now != events {
                (events, changed) = (now, Instant::now());
            }
        }
    }
    for stream in STREAMS {
        client
            .post(server.url(&format!("/api/streams/{}/flush", stream.name())))
            .send()?
            .error_for_status()?;
    }
    let stored = client.get(server.url("/api/queries/profit/results")).send()?.error_for_status()?.text()?;
    let next = |_| Ok(results.recv_timeout(SILENCE_MAX).context("the results have stopped coming")??);
    stored.lines().map(next).collect()
}

/// Says how many windows add up exactly. A fifth cannot if the join has dropped rows, as it does where a run's first or
/// last window has few records of one stream. That spoils two fifths at most, if the records are dense and timely.
fn check(published: &[Published], sent: Totals, is_timely: bool) -> Result<usize> {
    let latest: BTreeMap<_, _> = published.iter().map(|result| (result.window_end, &result.rows)).collect();
    let mut checked = 0;
    for fifth in 0..WINDOW_S {
        let windows =
            latest.iter().filter(|(end, _)| end.timestamp() % WINDOW_S == fifth).map(|(_, rows)| *rows);
        let rows = || windows.clone().flatten();
        let (ads, revenue) =
            (rows().map(|row| row.row_count).sum::<u64>(), rows().map(|row| row.revenue).sum::<f64>());
        ensure!(ads <= sent.ads, "the windows count {ads} ads, of {} that were sent", sent.ads);
        if ads == sent.ads && (revenue - sent.revenue).abs() <= 1e-8 * sent.ads as f64 {
            checked += windows.count();
        }
    }
    let is_dense = published.iter().any(|result| result.rows.iter().all(|row| row.row_count >= 100));
    let Totals { ads, revenue } = sent;
    ensure!(
        checked > 0 || !(is_dense && is_timely),
        "no windows add up to {ads} ads and a revenue of {revenue}"
    );
    Ok(checked)
}
