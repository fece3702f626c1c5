//! Loads that keep only what queries read, and loads beside other writers.

use std::cell::Cell;
use std::io::Read;

use anyhow::Result;
use bifrons::input::InputFormat;
use bifrons::live::{Clock, Live};
use bifrons::output::Shape;
use bifrons::{Bounds, Language, LoadOptions, QueryOptions, Source, Store};
use futures::executor::block_on;
use itertools::Itertools;
use libtest_mimic::Trial;

use crate::script::render;
use crate::trial;

pub fn trials() -> Vec<Trial> {
    vec![
        trial("loading::unread_columns_change_no_answer", unread_columns_change_no_answer),
        trial("loading::whole_numbers_in_quotes_need_a_cast", whole_numbers_in_quotes_need_a_cast),
        trial(
            "loading::series_are_forgotten_unless_a_load_needs_them",
            series_are_forgotten_unless_a_load_needs_them,
        ),
        trial("loading::a_late_column_is_not_missed", a_late_column_is_not_missed),
        trial(
            "loading::samples_that_arrive_during_a_load_count_once",
            samples_that_arrive_during_a_load_count_once,
        ),
    ]
}

fn rows(store: &Store, query: &str) -> Result<Vec<String>> {
    let query = store.prepare_in(Language::Sql, query, &QueryOptions::default())?;
    let batches: Vec<_> = query.run(Bounds::default())?.try_collect()?;
    Ok(batches.iter().flat_map(|batch| render(batch, Shape::Rows)).sorted().collect())
}

fn load(store: &Store, texts: &[&str], format: InputFormat) -> bifrons::Result<()> {
    let sources = texts.iter().map(|text| Source::reader("text", text.as_bytes(), format)).collect();
    store.load("e", sources, &LoadOptions::default()).map(drop)
}

/// Checks that a query has the same rows in a store that was loaded for it, and gives that store and how often it
/// was filled.
fn loaded_for(query: &str, texts: &[&str]) -> Result<(Store, u32)> {
    let (whole, loads) = (Store::scratch(), Cell::new(0));
    load(&whole, texts, InputFormat::Json)?;
    let store = Store::loaded_for(&[query.to_owned()], Store::scratch, |store| {
        loads.update(|loads| loads + 1);
        load(store, texts, InputFormat::Json)
    })?;
    let expected = rows(&whole, query)?;
    assert!(!expected.is_empty() && rows(&store, query)? == expected, "{query}");
    Ok((store, loads.get()))
}

fn unread_columns_change_no_answer() -> Result<()> {
    let texts = [
        r#"{"spare":"s","ts":1700000000,"Kind":2,"bid":{"Price":5,"url":"a","by":{"id":1,"name":"x"}},"tags":[{"k":1}]}
           {"spare":"s","ts":1700000001,"Kind":1,"ask":{"Price":7,"url":"b"}}"#,
        r#"{"spare":"s","ts":1700000002,"Kind":2,"bid":{"Price":7.5,"url":"b","by":{"id":2}},"new":true}"#,
    ];
    for query in [
        "SELECT count(*) FROM e",
        "SELECT bid.price, bid.by.id FROM e WHERE kind = 2",
        "SELECT bid['url'] FROM e WHERE ask IS NULL",
        "SELECT b.by FROM (SELECT bid AS b, ask FROM e) WHERE ask.price IS NULL",
        "CREATE VIEW v AS SELECT bid.price, bid.url, spare, ts FROM e; SELECT max(price) FROM v",
        "SELECT x.bid.by.id, y.ask.price FROM e x JOIN e y ON x.bid.url = y.ask.url",
        "SELECT kind FROM e WHERE bid.url IN (SELECT ask.url FROM e)",
        "SELECT kind FROM e x WHERE EXISTS (SELECT 1 FROM e y WHERE y.ask.url = x.bid['url'])",
        "SELECT bid.url FROM e UNION ALL SELECT ask.url FROM e",
        "SELECT DISTINCT kind, new FROM e",
        "SELECT tags[1]['k'], lag(bid.price) OVER (ORDER BY ts) FROM e",
        "SELECT window_end, sum(bid.price) FROM TUMBLE(e, ts, INTERVAL '1' MINUTE) GROUP BY window_end",
        "SELECT * EXCEPT (spare) FROM e",
    ] {
        let (store, loads) = loaded_for(query, &texts)?;
        assert_eq!(
            (rows(&store, "SELECT count(spare) FROM e")?, loads),
            (vec!["0".to_owned()], 2),
            "{query}"
        );
    }
    let (store, _) = loaded_for("SELECT bid.price FROM e", &texts)?;
    assert_eq!(rows(&store, "SELECT count(bid.url) FROM e")?, ["0"]);
    Ok(())
}

fn whole_numbers_in_quotes_need_a_cast() -> Result<()> {
    let store = Store::scratch();
    load(&store, &[r#"{"ts":1700000000,"n":"9"} {"ts":1700000001,"n":"12"}"#], InputFormat::Json)?;
    for value in ["avg(n)", "sum(n)", "stddev(n)", "round(n)", "n * 2"] {
        let refused =
            store.prepare_in(Language::Sql, &format!("SELECT {value} FROM e"), &QueryOptions::default());
        let Err(bifrons::Error::Query(error)) = refused else { anyhow::bail!("{value} was not refused") };
        assert!(error.suggestion().is_some_and(|help| help.contains("CAST(name AS DOUBLE)")), "{error}");
    }
    assert_eq!(rows(&store, "SELECT sum(CAST(n AS BIGINT)) FROM e")?, ["21"]);
    Ok(())
}

fn a_late_column_is_not_missed() -> Result<()> {
    let text = "{\"ts\":1700000000,\"a\":1,\"b\":2}\n".repeat(2000) + r#"{"ts":1700000001,"late":3}"#;
    for (query, loads) in
        [("SELECT * FROM e", 2), ("SELECT late FROM e", 2), ("SELECT * EXCEPT (a) FROM e", 3)]
    {
        assert_eq!(loaded_for(query, &[&text])?.1, loads, "{query}");
    }
    Ok(())
}

/// An empty source, which does something when it is first read.
struct Meanwhile<F>(Option<F>);

impl<F: FnOnce()> Read for Meanwhile<F> {
    fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
        self.0.take().into_iter().for_each(|act| act());
        Ok(0)
    }
}

fn series_are_forgotten_unless_a_load_needs_them() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (store, format) = (Store::open(&folder)?, InputFormat::Prometheus);
    let live = Live::start(store.clone(), Clock::manual(0))?;
    let tidy = || block_on(live.apply_retention()).unwrap();
    let source = |text: &'static str| Source::reader("text", text.as_bytes(), format);
    store.load(
        "old",
        vec![source("up{pod=\"a\"} 1 1000\nup{pod=\"b\"} 1 1000\n")],
        &LoadOptions::default(),
    )?;
    let sources =
        vec![source("up{job=\"b\"} 2 1000\n"), Source::reader("pause", Meanwhile(Some(tidy)), format)];
    store.load("e", sources, &LoadOptions::default())?;
    tidy();
    assert_eq!(rows(&store, "SELECT job, count(pod) FROM e GROUP BY job")?, ["b 0"]);
    block_on(live.delete_stream("old"))?;
    tidy();
    assert_eq!(rows(&store, "SELECT job FROM e WHERE pod IS NULL")?, ["b"]);
    let snapshot = bifrons_log::Log::open_read_only(&folder)?.snapshot();
    assert_eq!(snapshot.stream(bifrons_metrics::SERIES_STREAM).map(|series| series.events()), Some(2));
    Ok(())
}

fn samples_that_arrive_during_a_load_count_once() -> Result<()> {
    let (store, format) = (Store::scratch(), InputFormat::Prometheus);
    let other = || load(&store, &["up 1 2000\nup 1 3000\n"], format).unwrap();
    let sources = vec![
        Source::reader("first", &b"up 1 1000\nup 1 2000\n"[..], format),
        Source::reader("second", Meanwhile(Some(other)), format),
    ];
    assert_eq!(store.load("e", sources, &LoadOptions::default())?.events, 1);
    assert_eq!(rows(&store, "SELECT count(*) FROM e")?, ["3"]);
    Ok(())
}
