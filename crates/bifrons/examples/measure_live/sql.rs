//! SQL that does not wait for whole windows: how soon its rows come, and how many a second.

use std::collections::VecDeque;
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bifrons::Language;
use bifrons::input::{Envelope, InputFormat, ReadOptions, TableBuilder};
use bifrons::live::{Append, Definition, Live, Start};

use crate::percentiles;
use crate::workload::ORIGIN_MS;

const ROADS: usize = 1_000;
pub const FILTER: &str = "SELECT time, road, speed FROM readings WHERE speed >= 0";
pub const LAG: &str =
    "SELECT time, road, speed - lag(speed) OVER (PARTITION BY road ORDER BY time) FROM readings";
pub const EARLY: &str = "SELECT road, avg(speed) FROM TUMBLE(readings, time, INTERVAL '1' SECOND)
                         GROUP BY window_end, road EMIT WHEN count(*) = 1";

/// One reading after another, of each road in turn.
struct Readings {
    builder: TableBuilder,
    count: usize,
    per_ms: usize,
}

impl Readings {
    /// Starts `query` on them.
    async fn under(live: &Live, query: &str, per_ms: usize) -> Result<Self> {
        live.register("q", Definition::in_language(Language::Sql, query)).await?;
        live.start_query("q", Start::default()).await?;
        let mut builder = TableBuilder::new(&ReadOptions::default())?;
        builder.add_lines(b"time,road,speed\n", InputFormat::Csv, &Envelope::default(), |_, _| {});
        Ok(Self { builder, count: 0, per_ms })
    }

    fn next(&mut self, rows: usize) -> Result<Append> {
        let mut lines = String::new();
        for number in self.count..self.count + rows {
            writeln!(
                lines,
                "{},road-{},{}",
                ORIGIN_MS + (number / self.per_ms) as i64,
                number % ROADS,
                number % 97
            )?;
        }
        self.count += rows;
        self.builder.add_lines(lines.as_bytes(), InputFormat::Csv, &Envelope::default(), |_, _| {});
        ensure!(self.builder.len() == rows, "a line was refused");
        Ok(Append::new("readings", vec![self.builder.finish()]))
    }
}

/// From each single event to the result that has its row.
pub async fn latency(live: &Live, query: &str, events: usize) -> Result<()> {
    let mut readings = Readings::under(live, query, 1).await?;
    let (mut results, mut times) = (live.subscribe("q", 0)?, Vec::new());
    for _ in 0..events {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let (append, began) = (readings.next(1)?, Instant::now());
        let acknowledgement = live.submit(append).await?;
        let result = results.next().await.context("the query has ended")??;
        times.push(began.elapsed());
        ensure!(result.rows.num_rows() > 0);
        acknowledgement.await?;
    }
    println!("event to result: {}; {} syncs", percentiles(times), live.metrics().syncs);
    Ok(())
}

/// A row for each event, in appends of `batch_rows`, until a reader has them all.
pub async fn throughput(live: &Live, query: &str, events: usize, batch_rows: usize) -> Result<()> {
    const UNDER_WAY: usize = 256;
    let mut readings = Readings::under(live, query, 100).await?;
    let appends = (0..events / batch_rows).map(|_| readings.next(batch_rows)).collect::<Result<Vec<_>>>()?;
    let (mut results, began) = (live.subscribe("q", 0)?, Instant::now());
    let send = async {
        let mut pending = VecDeque::new();
        for append in appends {
            pending.push_back(live.submit(append).await?);
            if pending.len() > UNDER_WAY {
                pending.pop_front().context("an append")?.await?;
            }
        }
        anyhow::Ok(live.flush("readings").await?)
    };
    let read = async {
        let mut rows = 0;
        while rows < readings.count {
            rows += results.next().await.context("the query has ended")??.rows.num_rows();
        }
        anyhow::Ok(rows)
    };
    let ((), rows) = futures::try_join!(send, read)?;
    ensure!(rows == readings.count && live.query("q")?.revisions == 0);
    let seconds = began.elapsed().as_secs_f64();
    println!("{rows} rows in {seconds:.2} s: {:.2} M/s, {:?}", rows as f64 / seconds / 1e6, live.metrics());
    Ok(())
}
