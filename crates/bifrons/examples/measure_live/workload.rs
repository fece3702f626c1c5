//! The events and queries that are measured, and the check of their answers.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bifrons::Bounds;
use bifrons::arrow::array::{AsArray, RecordBatch, TimestampMillisecondArray};
use bifrons::arrow::datatypes::TimestampMillisecondType;
use bifrons::input::{InputFormat, QuadBuilder, ReadOptions};
use bifrons::live::{Append, Definition, Live, Start};
use futures::StreamExt;
use futures::stream::FuturesOrdered;

pub const STREAM: &str = "traffic";
pub const SENSORS: usize = 64;
pub const ORIGIN_MS: i64 = 1_700_000_000_000;

/// Readings of all sensors in turn, with one decimal place, evenly spread over event time. They are parsed
/// beforehand, and only their times differ from one round of batches to the next.
pub struct Readings {
    batches: Vec<RecordBatch>,
    sent: usize,
    pub time_ms: i64,
    batch_ms: i64,
}

impl Readings {
    pub fn new(time_ms: i64, batch_rows: usize, batch_ms: i64) -> Result<Self> {
        let (mut random, mut builder, mut batches) =
            (fastrand::Rng::with_seed(1), QuadBuilder::new(), Vec::new());
        for _ in 0..37 {
            let mut lines = String::new();
            for row in 0..batch_rows {
                let (sensor, tenths) = (row % SENSORS, random.u32(..1_000));
                writeln!(lines, "0 <urn:sensor:{sensor}> <urn:speed> \"{}.{}\"", tenths / 10, tenths % 10)?;
            }
            builder.add(lines.as_bytes(), InputFormat::EventLines, &ReadOptions::default())?;
            batches.push(builder.finish());
        }
        Ok(Self { batches, sent: 0, time_ms, batch_ms })
    }

    pub fn next(&mut self) -> Result<Append> {
        let (schema, mut columns, rows) = self.batches[self.sent % self.batches.len()].clone().into_parts();
        let step_ms = self.batch_ms as f64 / rows as f64;
        let times = (0..rows as u32).map(|row| self.time_ms + (f64::from(row) * step_ms) as i64);
        columns[0] = Arc::new(TimestampMillisecondArray::from_iter_values(times).with_timezone("UTC"));
        (self.sent, self.time_ms) = (self.sent + 1, self.time_ms + self.batch_ms);
        Ok(Append::new(STREAM, vec![RecordBatch::try_new(schema, columns)?]))
    }

    /// Appends batches as fast as they are synced, with a few on their way at a time.
    pub async fn send(&mut self, live: &Live, batches: usize) -> Result<()> {
        let mut acknowledgements = FuturesOrdered::new();
        for _ in 0..batches {
            acknowledgements.push_back(live.submit(self.next()?).await?);
            if acknowledgements.len() == 16 {
                acknowledgements.next().await.transpose()?;
            }
        }
        while acknowledgements.next().await.transpose()?.is_some() {}
        Ok(())
    }
}

/// Each sensor's mean over the last ten seconds, every second, beside its mean over all history.
pub fn against_baseline(history_until_ms: i64) -> String {
    format!(
        "SELECT ?s (AVG(?v) AS ?mean) ?usual
         FROM NAMED WINDOW <now> ON STREAM <{STREAM}> [RANGE PT10S STEP PT1S]
         FROM NAMED WINDOW <past> ON LOG <{STREAM}> [START 0 END {}]
         WHERE {{
           WINDOW <now> {{ ?s <urn:speed> ?v }}
           {{ SELECT ?s (AVG(?old) AS ?usual) WHERE {{ WINDOW <past> {{ ?s <urn:speed> ?old }} }} GROUP BY ?s }}
         }}
         GROUP BY ?s ?usual",
        history_until_ms - 1
    )
}

/// No two of these are alike, and each reads every event.
pub fn alert(number: usize) -> String {
    format!(
        "SELECT ?s (AVG(?v) AS ?mean)
         FROM NAMED WINDOW <now> ON STREAM <{STREAM}> [RANGE PT{}S STEP PT1S]
         WHERE {{ WINDOW <now> {{ ?s <urn:speed> ?v }} }}
         GROUP BY ?s HAVING(AVG(?v) > 50.{number:03})",
        2 + number % 20
    )
}

pub async fn run(live: &Live, id: &str, query: String) -> Result<()> {
    live.register(id, Definition::new(query)).await?;
    live.start_query(id, Start::LiveEnd).await?;
    Ok(())
}

/// Fails unless the query's results are the rows of a backtest from `from_ms` to its last instant.
pub async fn check(live: &Live, id: &str, from_ms: i64) -> Result<()> {
    let cells = |rows: &RecordBatch, row: usize| -> Vec<String> {
        let columns = rows.columns().iter().filter_map(|column| column.as_string_opt::<i32>());
        columns.map(|column| column.value(row).to_owned()).collect()
    };
    let (status, mut balance) = (live.query(id)?, BTreeMap::<_, i64>::new());
    let mut results = live.subscribe(id, 0)?;
    while let Some(result) = results.next_stored().await.transpose()? {
        for row in 0..result.rows.num_rows() {
            *balance.entry((result.window_end, cells(&result.rows, row))).or_default() += 1;
        }
    }
    let bounds = Bounds { from: Some(from_ms), to: status.last_instant_ms };
    let mut backtest = live.store().prepare(&status.definition.text, None)?.run(bounds)?;
    while let Some(rows) = StreamExt::next(&mut backtest).await.transpose()? {
        for (row, instant) in
            rows.column(0).as_primitive::<TimestampMillisecondType>().values().iter().enumerate()
        {
            *balance.entry((*instant, cells(&rows, row))).or_default() -= 1;
        }
    }
    ensure!(!balance.is_empty(), "the query {id} has no rows");
    let wrong = balance.iter().find(|(_, count)| **count != 0);
    ensure!(wrong.is_none(), "the query {id} differs from its backtest: {wrong:?}");
    Ok(())
}
