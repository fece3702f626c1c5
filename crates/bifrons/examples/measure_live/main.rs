//! Measures live operation through the library. Every run checks its results.
//!
//! `cargo run --release --example measure_live -- WHAT [N]`, with the store in a new folder under `TMPDIR`:
//!
//! - `throughput`: N events (50 M), synced, under a sliding mean joined with a baseline.
//! - `queries`: N queries (1,000) on one stream of 100,000 events/s, for 20 s.
//! - `latency`: from the event that closes a window to its result, after N events of history (10,000). With
//!   `TMPDIR=/dev/shm` a sync takes no time.
//! - `restart`: from opening N events (50 M) that were never closed, to the next result.
//! - `memory`: the resident size over N seconds (1,200) of 1 M events/s, on Linux.
//! - `filter`, `lag`: N events (10 M, 2 M) through SQL that gives a row for each, to a reader.
//! - `small`: the same filter, with N events (200,000) in an append each.
//! - `arrival`, `early`: from each of N events (3,000) to its row, through a filter or `EMIT WHEN`.

mod sql;
mod workload;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bifrons::Store;
use bifrons::live::{Clock, Live};
use futures::future::try_join_all;

use crate::workload::{ORIGIN_MS, Readings, SENSORS, STREAM, against_baseline, alert, check, run};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH_ROWS: usize = 10_000;
const QUERY: &str = "mean";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let size = |default: usize| arguments.get(1).map_or(Ok(default), |size| size.parse());
    if let [what, _, folder] = &arguments[..]
        && what == "crash"
    {
        return crash(Path::new(folder), size(0)?).await;
    }
    let folder = tempfile::tempdir()?;
    let what = arguments.first().map_or("", String::as_str);
    if what == "restart" {
        return restart(folder.path(), size(50_000_000)?).await;
    }
    let live = open(folder.path())?;
    match what {
        "throughput" => throughput(&live, size(50_000_000)?).await?,
        "queries" => queries(&live, size(1_000)?).await?,
        "latency" => latency(&live, size(10_000)?).await?,
        "memory" => memory(&live, size(1_200)?).await?,
        "filter" => sql::throughput(&live, sql::FILTER, size(10_000_000)?, BATCH_ROWS).await?,
        "lag" => sql::throughput(&live, sql::LAG, size(2_000_000)?, BATCH_ROWS).await?,
        "small" => sql::throughput(&live, sql::FILTER, size(200_000)?, 1).await?,
        "arrival" => sql::latency(&live, sql::FILTER, size(3_000)?).await?,
        "early" => sql::latency(&live, sql::EARLY, size(3_000)?).await?,
        _ => bail!(
            "name one of throughput, queries, latency, restart, memory, filter, lag, small, arrival and early"
        ),
    }
    Ok(live.shutdown().await?)
}

fn open(folder: &Path) -> Result<Live> {
    Ok(Live::start(Store::open(folder)?, Clock::system())?)
}

/// Stores a history of 1 M events a second, and starts the query with all of it as its baseline.
async fn begin(live: &Live, events: usize) -> Result<Readings> {
    let mut readings = Readings::new(ORIGIN_MS, BATCH_ROWS, 10)?;
    readings.send(live, events.div_ceil(BATCH_ROWS)).await?;
    run(live, QUERY, against_baseline(readings.time_ms)).await?;
    live.settle().await;
    Ok(readings)
}

async fn throughput(live: &Live, events: usize) -> Result<()> {
    let mut readings = begin(live, 1_000_000).await?;
    let (from_ms, began) = (readings.time_ms, Instant::now());
    readings.send(live, events / BATCH_ROWS).await?;
    live.flush(STREAM).await?;
    let seconds = began.elapsed().as_secs_f64();
    println!(
        "{events} events in {seconds:.2} s: {:.2} M/s, {:?}",
        events as f64 / seconds / 1e6,
        live.metrics()
    );
    check(live, QUERY, from_ms).await
}

async fn queries(live: &Live, count: usize) -> Result<()> {
    const SECONDS: usize = 20;
    let ids: Vec<_> = (0..count).map(|number| number.to_string()).collect();
    try_join_all(ids.iter().enumerate().map(|(number, id)| run(live, id, alert(number)))).await?;
    live.settle().await;
    let (mut readings, mut pace) =
        (Readings::new(ORIGIN_MS, 1_000, 10)?, tokio::time::interval(Duration::from_millis(10)));
    let (began, busy_before_us) = (Instant::now(), live.metrics().evaluation_time_us);
    let (mut acknowledgements, mut delays) = (Vec::new(), Vec::new());
    for batch in 0..=100 * SECONDS {
        let due = pace.tick().await;
        acknowledgements.push(live.submit(readings.next()?).await?);
        if batch > 0 && batch % 100 == 0 {
            let live = live.clone();
            delays.push(tokio::spawn(async move {
                live.settle().await;
                due.elapsed()
            }));
        }
    }
    try_join_all(acknowledgements).await?;
    let delays = percentiles(try_join_all(delays).await?);
    let busy =
        (live.metrics().evaluation_time_us - busy_before_us) as f64 / began.elapsed().as_micros() as f64;
    println!(
        "{count} queries, {busy:.2} cores evaluating. Until the last has published an instant: {delays}"
    );
    for id in ids.iter().step_by(count.div_ceil(50)) {
        check(live, id, ORIGIN_MS + 1).await?;
    }
    Ok(())
}

async fn latency(live: &Live, history: usize) -> Result<()> {
    let from_ms = begin(live, history).await?.time_ms;
    let mut readings = Readings::new((from_ms + 999) / 1_000 * 1_000, SENSORS, 250)?;
    readings.send(live, 4).await?;
    live.settle().await;
    let mut results = live.subscribe(QUERY, live.query(QUERY)?.last_seq)?;
    let (mut closing, mut others) = (Vec::new(), Vec::new());
    for _ in 0..2_000 {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let (instant_ms, append, began) = (readings.time_ms, readings.next()?, Instant::now());
        let acknowledgement = live.submit(append).await?;
        let result = results.next().await.context("the query has ended")??;
        closing.push(began.elapsed());
        ensure!((result.window_end, result.rows.num_rows()) == (instant_ms, SENSORS));
        acknowledgement.await?;
        readings.send(live, 2).await?;
        let (append, began) = (readings.next()?, Instant::now());
        live.append(append).await?;
        others.push(began.elapsed());
    }
    println!("closing event to result: {}", percentiles(closing));
    println!("an append that closes nothing, to its sync: {}", percentiles(others));
    check(live, QUERY, from_ms).await
}

/// Ends without closing the store, with its write-ahead log nearly due for a flush.
async fn crash(folder: &Path, events: usize) -> Result<()> {
    let live = open(folder)?;
    let mut readings = begin(&live, events).await?;
    readings.send(&live, 200).await?;
    while live.metrics().unflushed_bytes < 26 << 20 {
        readings.send(&live, 1).await?;
    }
    live.settle().await;
    std::process::exit(0)
}

async fn restart(folder: &Path, events: usize) -> Result<()> {
    let mut child = std::process::Command::new(std::env::current_exe()?);
    ensure!(child.args(["crash", &events.to_string()]).arg(folder).status()?.success());
    let mut readings = Readings::new(0, SENSORS, 1)?;
    let began = Instant::now();
    let live = open(folder)?;
    let (opened, stream) = (began.elapsed(), live.stream(STREAM)?);
    let mut results = live.subscribe(QUERY, live.query(QUERY)?.last_seq)?;
    readings.time_ms = stream.watermark_ms.context("a watermark")? + 1_000;
    readings.send(&live, 1).await?;
    results.next().await.context("the query has ended")??;
    println!("{} events: open after {opened:.0?}, next result after {:.0?}", stream.events, began.elapsed());
    check(&live, QUERY, ORIGIN_MS + events.div_ceil(BATCH_ROWS) as i64 * 10).await?;
    Ok(live.shutdown().await?)
}

async fn memory(live: &Live, seconds: usize) -> Result<()> {
    let mut readings = begin(live, 1_000_000).await?;
    let (from_ms, mut pace, mut peak_kib) =
        (readings.time_ms, tokio::time::interval(Duration::from_millis(100)), 0);
    for tick in 1..=10 * seconds {
        pace.tick().await;
        readings.send(live, 10).await?;
        let status = std::fs::read_to_string("/proc/self/status")?;
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
        peak_kib = peak_kib.max(resident.context("no resident size")?.parse::<u64>()?);
        if tick % seconds == 0 {
            println!("up to {} s: at most {} MiB", tick / 10, std::mem::take(&mut peak_kib) >> 10);
        }
    }
    live.settle().await;
    check(live, QUERY, from_ms).await
}

fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100];
    format!("p50 {:.2?}, p99 {:.2?}, max {:.2?}", at(50), at(99), at(100))
}
