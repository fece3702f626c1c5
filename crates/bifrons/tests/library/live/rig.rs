//! A store in live operation, behind calls that block.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use bifrons::input::{self, Input, InputFormat, QuadBuilder, ReadOptions};
use bifrons::live::{Append, Appended, Clock, Definition, Live, Origin, QueryResult, Silence, Start};
use bifrons::output::Shape;
use bifrons::{Bounds, Language, LoadOptions, Source, Store};
pub use futures::executor::block_on;
use itertools::Itertools;
use tempfile::TempDir;

use crate::script::{PREFIXES, event, in_milliseconds, render};

/// Where the clock begins: in 2026.
pub const NOW_MS: i64 = 1_780_000_000_000;

pub struct Rig {
    pub live: Live,
    folder: Option<TempDir>,
}

/// Events as a script writes them, such as `1000 :a :v 5`.
pub fn batch<S: AsRef<str>>(events: impl IntoIterator<Item = S>) -> RecordBatch {
    lines(&events.into_iter().map(|line| event(line.as_ref())).join(""))
}

pub fn lines(text: &str) -> RecordBatch {
    let mut builder = QuadBuilder::new();
    if !text.is_empty() {
        builder.add(text.as_bytes(), InputFormat::EventLines, &ReadOptions::default()).expect("event lines");
    }
    builder.finish()
}

/// One event at each of these seconds.
pub fn ticks(seconds: &[i64]) -> RecordBatch {
    batch(seconds.iter().map(|second| format!("{} :a :v 1", second * 1000)))
}

/// Counts the events of the stream `in`. An empty window gives no row.
pub fn counting(range_s: i64, step_s: i64) -> String {
    format!(
        "SELECT (COUNT(*) AS ?n) FROM NAMED WINDOW :w ON STREAM :in [RANGE PT{range_s}S STEP PT{step_s}S]
         WHERE {{ WINDOW :w {{ ?s :v ?v }} }} GROUP BY ?s"
    )
}

pub fn definition(query: &str) -> Definition {
    Definition::new(format!("{PREFIXES}{query}"))
}

/// A result of Janus-QL as `INSTANT#REVISION row, row`.
pub fn show(result: &QueryResult) -> String {
    show_as(result, Shape::Solutions)
}

fn show_as(result: &QueryResult, shape: Shape) -> String {
    let rows = render(&result.rows, shape).into_iter().sorted().join(", ");
    format!("{}#{} {rows}", result.window_end, result.revision).trim_end().to_owned()
}

impl Rig {
    pub fn scratch() -> Result<Self> {
        Self::over(Store::scratch())
    }

    pub fn over(store: Store) -> Result<Self> {
        Ok(Self { live: Live::start(store, Clock::manual(NOW_MS))?, folder: None })
    }

    pub fn durable() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self { live: Self::open(folder.path())?.live, folder: Some(folder) })
    }

    pub fn open(folder: &Path) -> Result<Self> {
        Self::over(Store::open(folder)?)
    }

    pub fn restart(&mut self) -> Result<()> {
        block_on(self.live.shutdown())?;
        let store = Store::open(self.folder.as_ref().context("a scratch store cannot restart")?)?;
        self.live = Live::start(store, self.live.clock().clone())?;
        Ok(())
    }

    pub fn run(&self, id: &str, query: &str, start: Start) -> Result<()> {
        block_on(self.live.register(id, definition(query)))?;
        block_on(self.live.start_query(id, start))?;
        self.settle();
        Ok(())
    }

    pub fn run_sql(&self, id: &str, query: &str, start: Start) -> Result<()> {
        block_on(self.live.register(id, Definition::in_language(Language::Sql, query)))?;
        block_on(self.live.start_query(id, start))?;
        self.settle();
        Ok(())
    }

    /// An append of text for a stream. Its times are in milliseconds.
    pub fn decode(&self, stream: &str, text: &str, format: InputFormat) -> Result<Append> {
        let (options, mut batches) =
            (self.live.store().decoding(stream, in_milliseconds())?.options, Vec::new());
        input::read(Input::new(stream, text.as_bytes()), format, &options, |batch| {
            batches.push(batch);
            anyhow::Ok(())
        })?;
        Ok(Append::new(stream, batches))
    }

    /// Appends CSV in which `;` ends a line.
    pub fn send_csv(&self, stream: &str, text: &str) -> Result<Appended> {
        self.append(self.decode(stream, &text.replace(';', "\n"), InputFormat::Csv)?)
    }

    pub fn settle(&self) {
        block_on(self.live.settle());
    }

    pub fn append(&self, append: Append) -> Result<Appended> {
        let appended = block_on(self.live.append(append))?;
        self.settle();
        Ok(appended)
    }

    pub fn send(&self, stream: &str, events: RecordBatch) -> Result<Appended> {
        self.append(Append::new(stream, vec![events]))
    }

    pub fn load(&self, stream: &str, events: &[&str]) -> Result<()> {
        let text = events.iter().map(|line| event(line)).join("");
        let source = Source::reader(stream, text.as_bytes(), InputFormat::EventLines);
        self.live.store().load(stream, vec![source], &LoadOptions::default())?;
        self.settle();
        Ok(())
    }

    pub fn flush(&self, stream: &str) -> Result<()> {
        Ok(block_on(self.live.flush(stream))?)
    }

    pub fn wait(&self, duration_ms: u64) {
        self.live.clock().advance(duration_ms);
        self.settle();
    }

    pub fn silence(&self, id: &str) -> Result<Option<Silence>> {
        Ok(self.live.query(id)?.silence)
    }

    /// The stored results after `seq`.
    pub fn results_after(&self, id: &str, seq: u64) -> Result<Vec<QueryResult>> {
        let mut subscription = self.live.subscribe(id, seq)?;
        let results: Vec<_> = std::iter::from_fn(|| block_on(subscription.next_stored())).try_collect()?;
        ensure!(results.iter().map(|result| result.seq - seq).eq(1..=results.len() as u64), "a gap in seq");
        Ok(results)
    }

    #[track_caller]
    pub fn expect(&self, id: &str, expected: &[&str]) {
        let (status, results) = (self.live.query(id).unwrap(), self.results_after(id, 0).unwrap());
        assert_eq!(
            results.iter().map(|result| show_as(result, status.shape)).collect_vec(),
            expected,
            "{status:?}"
        );
    }

    /// The rows of each instant's latest revision, as a script writes them.
    pub fn latest(&self, id: &str) -> Result<Vec<String>> {
        let status = self.live.query(id)?;
        let mut results = self.results_after(id, 0)?;
        results.retain(|result| !result.is_baseline);
        let render = |rows: &RecordBatch| render(rows, status.shape);
        let show = |result: &QueryResult| show_as(result, status.shape);
        if results.iter().any(|result| result.origin == Origin::Arrival) {
            return Ok(results.iter().flat_map(|result| render(&result.rows)).collect());
        }
        let mut latest = BTreeMap::new();
        for result in &results {
            let earlier = latest.insert(result.window_end, result);
            let follows = |earlier: &QueryResult| {
                earlier.revision + 1 == result.revision && show(earlier) != show(result)
            };
            ensure!(earlier.map_or(result.revision <= 1, follows), "{} is out of turn", show(result));
        }
        let rows = |result: &QueryResult| {
            let is_shown = status.is_continuous && status.definition.language != Language::Sql;
            let instant = is_shown.then(|| result.window_end.to_string());
            let row = |row: String| instant.iter().chain(Some(&row).filter(|row| !row.is_empty())).join(" ");
            render(&result.rows).into_iter().map(row).collect_vec()
        };
        Ok(latest.into_values().flat_map(rows).collect())
    }

    /// Fails unless the latest revisions are the rows of a backtest over the same store.
    pub fn agrees_with_backtest(&self, id: &str, from: Option<i64>) -> Result<()> {
        let Definition { language, text, options, .. } = self.live.query(id)?.definition;
        let query = self.live.store().prepare_in(language, &text, &options)?;
        let batches: Vec<_> = query.run(Bounds { from, to: None })?.try_collect()?;
        let expected = batches.iter().flat_map(|batch| render(batch, query.shape())).sorted().join("\n");
        let actual = self.latest(id)?.into_iter().sorted().join("\n");
        let status = self.live.query(id)?;
        ensure!(actual == expected, "a backtest gives\n{expected}\nbut live gives\n{actual}\n{status:?}");
        Ok(())
    }
}
