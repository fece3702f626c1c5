//! Bifrons, through its library.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use bifrons::arrow::array::{AsArray, RecordBatch};
use bifrons::input::{InputFormat, QuadBuilder, ReadOptions};
use bifrons::live::{Append, Clock, Definition, Live, QueryState, Start, Subscription};
use bifrons::term::Spelled;
use bifrons::{Bounds, Store};
use futures::executor::block_on;

use super::rows::Row;
use super::system::Engine;

const QUERY: &str = "benchmark";

/// A new engine over `store`, which has learnt nothing from earlier ones. Its clock stands at the end of the data,
/// since events from the future would move no watermark.
pub fn engine(store: &Store, end_ms: i64) -> Result<Live> {
    Ok(Live::start(store.overlay(), Clock::manual(end_ms))?)
}

/// The rows of a query without a live window.
pub fn answer(store: &Store, text: &str) -> Result<Vec<Row>> {
    let mut answer = Vec::new();
    for batch in store.prepare(text, None)?.run(Bounds::default())? {
        answer.extend(rows(&batch?));
    }
    Ok(answer)
}

fn rows(batch: &RecordBatch) -> impl Iterator<Item = Row> {
    let bare = |spelling| match Spelled::parse(spelling) {
        Spelled::Iri(text) | Spelled::Blank(text) => text.to_owned(),
        Spelled::Literal { lexical, .. } => lexical.into_owned(),
    };
    (0..batch.num_rows()).map(move |row| {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let bound = columns.filter(|(_, column)| column.is_valid(row));
        bound
            .map(|(field, column)| (field.name().clone(), bare(column.as_string::<i32>().value(row))))
            .collect()
    })
}

/// A registered query. Its live events and results stay in memory, as Janus's do.
pub struct Registered {
    live: Live,
    results: Subscription,
    builder: QuadBuilder,
    baseline: Option<RecordBatch>,
    unread: BTreeMap<i64, RecordBatch>,
    events: u64,
}

impl Registered {
    pub fn new(live: Live, text: &str) -> Result<Self> {
        block_on(live.register(QUERY, Definition::new(text)))?;
        let results = live.subscribe(QUERY, 0)?;
        Ok(Self {
            live,
            results,
            builder: QuadBuilder::new(),
            baseline: None,
            unread: BTreeMap::new(),
            events: 0,
        })
    }

    /// Returns when the query has read its history.
    pub fn start(&mut self) -> Result<()> {
        block_on(self.live.start_query(QUERY, Start::default()))?;
        self.settle()
    }

    /// The rows of the block of `USING BASELINE … AGGREGATE`.
    pub fn baseline(&self) -> Vec<Row> {
        self.baseline.iter().flat_map(rows).collect()
    }

    fn settle(&mut self) -> Result<()> {
        block_on(self.live.settle());
        while let Some(result) = block_on(self.results.next_stored()).transpose()? {
            if result.is_baseline {
                self.baseline = Some(result.rows);
            } else {
                self.unread.insert(result.window_end, result.rows);
            }
        }
        Ok(())
    }
}

impl Engine for Registered {
    fn closing_ms(&self, end_ms: i64) -> i64 {
        end_ms
    }

    fn publish(&mut self, lines: &[u8]) -> Result<()> {
        self.builder.add(lines, InputFormat::EventLines, &ReadOptions::default())?;
        self.events += block_on(self.live.append(Append::new("live", vec![self.builder.finish()])))?.events;
        Ok(())
    }

    fn rows_at(&mut self, end_ms: i64) -> Result<Vec<Row>> {
        self.settle()?;
        Ok(self.unread.remove(&end_ms).iter().flat_map(rows).collect())
    }

    fn finish(&mut self) -> Result<u64> {
        self.settle()?;
        if let QueryState::Failed(reason) = self.live.query(QUERY)?.state {
            bail!("the query has failed: {reason}");
        }
        block_on(self.live.shutdown())?;
        Ok(self.events)
    }
}
