//! How queries are divided, and that they then give the rows of one process.

use std::cell::Cell;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use bifrons::cluster::{Cluster, Grain, Job, Output};
use bifrons::input::InputFormat;
use bifrons::{Bounds, Language, LoadOptions, Query, QueryOptions, Rows, Source, Store};
use bifrons_ballista::Client;
use futures::stream::BoxStream;
use itertools::Itertools;
use libtest_mimic::Trial;

use self::Divided::{Instants, Not, Pieces};
use crate::rig::Rig;
use crate::script::{PREFIXES, in_milliseconds, render};
use crate::trial;

const EVENTS: usize = 4_000;
pub const GRAIN: Grain = Grain { events: Some(500.0), repeats: 4.0 };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Divided {
    Not,
    Instants,
    Pieces,
}

const SQL: &[(Divided, &str)] = &[
    (Instants, "SELECT * FROM t WHERE v > 95"),
    (
        Instants,
        "SELECT window_end, k, avg(v) FROM HOP(t, time, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE) GROUP BY 1, 2",
    ),
    (
        Pieces,
        "SELECT window_end, k, avg(v) FROM HOP(t, time, INTERVAL '10' MINUTE, INTERVAL '1' HOUR) GROUP BY 1, 2",
    ),
    (Pieces, "SELECT k, count(*), sum(v), min(word), stddev(v) FROM t GROUP BY k"),
    (Pieces, "SELECT count(*), max(v) FROM t WHERE v > 1000"),
    (Pieces, "SELECT count(DISTINCT word) FROM t"),
    (Pieces, "SELECT k, count(DISTINCT nullif(word, 'w1')), count(DISTINCT v) FROM t GROUP BY k"),
    (
        Pieces,
        "SELECT window_end, k, count(DISTINCT v) FROM HOP(t, time, INTERVAL '10' MINUTE, INTERVAL '1' HOUR) GROUP BY 1, 2",
    ),
    (Pieces, "SELECT name, avg(v) FROM t JOIN names USING (k) GROUP BY name"),
    (Pieces, "SELECT * FROM t ORDER BY v DESC, time LIMIT 5 OFFSET 2"),
    (Pieces, "SELECT time, v FROM t WHERE v > 1.9 * (SELECT avg(v) FROM t)"),
    (
        Pieces,
        "SELECT max(n) FROM (SELECT window_end, sum(v) n FROM TUMBLE(t, time, INTERVAL '1' MINUTE) GROUP BY 1)",
    ),
    (
        Pieces,
        "SELECT k, window_end, sum(v) FROM TUMBLE(t, time, INTERVAL '1' MINUTE) GROUP BY 1, 2 ORDER BY 1, 2",
    ),
    (Pieces, "SELECT count(*), sum(value) FROM m"),
    (Not, "SELECT k, median(v), count(DISTINCT word) FROM t GROUP BY k"),
    (Not, "SELECT time, lag(v) OVER (PARTITION BY k ORDER BY time) FROM t"),
    (Not, "SELECT k, word, count(*) FROM t GROUP BY ROLLUP (k, word)"),
    (Not, "SELECT k, corr(v, v * v), array_agg(v ORDER BY time DESC)[1] FROM t GROUP BY k"),
    (Not, "SELECT * FROM names WHERE k NOT IN (SELECT nullif(word, 'w1') FROM t)"),
    (Not, "SELECT unnest([column1, 3]) FROM (VALUES (1), (2))"),
    (
        Instants,
        "SELECT time, unnest([v, -v]), named_struct('a', k), k LIKE 'k_' ESCAPE '\\' FROM t WHERE v = 7",
    ),
];

/// The window, and what is selected by subject.
const JANUS_QL: &[(Divided, &str, &str)] = &[
    (Instants, "STREAM :r [RANGE PT1M STEP PT1M]", "(AVG(?v) AS ?x)"),
    (Pieces, "STREAM :r [RANGE PT1H STEP PT10M]", "(AVG(?v) AS ?x) (MAX(?v) AS ?y)"),
    (Pieces, "LOG :r [START 0 END 9000000]", "(SUM(?v) AS ?x)"),
    (Pieces, "LOG :r [START 0 END 9000000]", "(COUNT(DISTINCT ?v) AS ?x)"),
    // The state of this holds an id, so the second stage reads the events itself.
    (Pieces, "LOG :r [START 0 END 9000000]", "(MAX(CONCAT('a text that no id holds: ', STR(?v))) AS ?x)"),
];

const PROMQL: &[(Divided, &str)] = &[
    (Instants, "sum by (k) (rate(c[1m]))"),
    (Pieces, "increase(c[1h])"),
    (Pieces, "sum(resets(c[1h] offset 7m))"),
    (Instants, "max_over_time(sum(last_over_time(c[10s]))[1m:10s])"),
];

pub fn trials() -> Vec<Trial> {
    vec![
        trial("division::in_each_language", in_each_language),
        trial("division::with_an_executor_killed", with_an_executor_killed),
        trial("division::of_deep_plans", of_deep_plans),
        trial("division::of_one_snapshot", of_one_snapshot),
    ]
}

/// One event a second: in the table `t`, the RDF stream `r` and the metrics `m`.
pub fn fill(store: &Store) -> Result<()> {
    let (mut table, mut quads, mut samples) = ("time,k,v,word\n".to_owned(), String::new(), String::new());
    for index in 0..EVENTS {
        let (time, key, value) = (index * 1000, index % 5, index * 7919 % 101);
        writeln!(table, "{time},k{key},{value},w{}", index % 13)?;
        writeln!(quads, "{time} <urn:x:a-sensor-with-a-long-name-{key}> <urn:x:v> \"{value}\" .")?;
        writeln!(samples, "c{{k=\"{key}\"}} {} {time}", index % 700)?;
    }
    let options = LoadOptions { read: in_milliseconds(), ..LoadOptions::default() };
    for (name, text, format) in [
        ("t", table, InputFormat::Csv),
        ("r", quads, InputFormat::EventLines),
        ("m", samples, InputFormat::Prometheus),
    ] {
        store.load(name, vec![Source::reader(name, text.as_bytes(), format)], &options)?;
    }
    let names = Source::reader("names", &b"k,name\nk1,one\nk2,two\n"[..], InputFormat::Csv);
    Ok(store.load_table("names", vec![names], &LoadOptions::default()).map(drop)?)
}

fn filled() -> Result<Store> {
    let store = Store::scratch();
    fill(&store).map(|()| store)
}

fn janus_ql(window: &str, selected: &str) -> String {
    format!(
        "{PREFIXES} SELECT ?s {selected} FROM NAMED WINDOW :w ON {window} {{ WINDOW :w {{ ?s :v ?v }} }} GROUP BY ?s"
    )
}

/// Notes how a job is divided.
struct Spy<'a>(&'a Client, Cell<Divided>);

impl Cluster for Spy<'_> {
    fn run(&self, job: Job) -> BoxStream<'static, bifrons::Result<Output>> {
        self.1.set(match (job.pieces, job.ranges) {
            (0, 1) => Not,
            (0, _) => Instants,
            _ => Pieces,
        });
        self.0.run(job)
    }
}

fn sorted(query: &Query, rows: Rows) -> Result<Vec<String>> {
    let batches: Vec<_> = rows.try_collect()?;
    Ok(batches.iter().flat_map(|batch| render(batch, query.shape())).sorted().collect())
}

/// Compares the rows of the cluster with those of this process.
fn compare(client: &Client, store: &Store, language: Language, text: &str) -> Result<Divided> {
    let compare = || {
        let (query, spy) =
            (store.prepare_in(language, text, &QueryOptions::default())?, Spy(client, Cell::new(Not)));
        let expected = sorted(&query, query.run(Bounds::default())?)?;
        let actual = sorted(&query, query.run_on(&spy, Bounds::default(), GRAIN)?)?;
        ensure!(actual == expected, "expected {expected:?}\nbut got {actual:?}");
        Ok(spy.1.get())
    };
    compare().with_context(|| text.to_owned())
}

fn in_each_language() -> Result<()> {
    let (rig, store) = (Rig::start()?, filled()?);
    let (_executors, client) = ([rig.executor()?, rig.executor()?], rig.client()?);
    let sql = SQL.iter().map(|&(divided, text)| (divided, Language::Sql, text.to_owned()));
    let janus =
        JANUS_QL.iter().map(|&(divided, window, it)| (divided, Language::Sparql, janus_ql(window, it)));
    let promql = PROMQL.iter().map(|&(divided, text)| (divided, Language::Promql, text.to_owned()));
    let failures = sql.chain(janus).chain(promql).filter_map(|(expected, language, text)| {
        match compare(&client, &store, language, &text) {
            Ok(divided) => (divided != expected).then(|| format!("{text}: divided as {divided:?}")),
            Err(error) => Some(format!("{error:#}")),
        }
    });
    let failures = failures.collect_vec();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// The panes that the executor has made are lost with it, in the first stage and in the second.
fn with_an_executor_killed() -> Result<()> {
    let (store, text) = (filled()?, "SELECT time, v FROM t WHERE v > 1.9 * (SELECT avg(v) FROM t)");
    for reports in [3, 10] {
        let rig = Rig::start()?;
        assert_eq!(
            rig.with_a_kill(reports, || compare(&rig.client()?, &store, Language::Sql, text))?,
            Pieces
        );
    }
    Ok(())
}

fn of_deep_plans() -> Result<()> {
    const DEPTH: usize = 70;
    let (rig, store) = (Rig::start()?, filled()?);
    let (_executor, client) = (rig.executor()?, rig.client()?);
    let binds = (0..DEPTH).map(|it| format!("BIND(?v{it} + 1 AS ?v{})", it + 1)).join(" ");
    let pattern = format!("{{ WINDOW :w {{ ?s :v ?v0 }} {binds} }}");
    for (language, text) in [
        (Language::Sql, format!("SELECT v {} FROM t WHERE v = 7", "+ v - 1 ".repeat(DEPTH))),
        (Language::Promql, format!("sum(c) {}", "+ 1 ".repeat(DEPTH))),
        (
            Language::Sparql,
            format!(
                "{PREFIXES} SELECT ?v{DEPTH} FROM NAMED WINDOW :w ON LOG :r [START 0 END 9000] {pattern}"
            ),
        ),
    ] {
        compare(&client, &store, language, &text)?;
    }
    Ok(())
}

/// A writer replaces the table before any executor has joined, and so before any task has begun.
fn of_one_snapshot() -> Result<()> {
    let (rig, folder) = (Rig::start()?, tempfile::tempdir()?);
    let (writer, client) = (Store::open(&folder)?, rig.client()?);
    let replace = |text: String| {
        let source = Source::reader("names", text.as_bytes(), InputFormat::Csv);
        writer.load_table("names", vec![source], &LoadOptions::default())
    };
    replace(format!("n\n{}\n", (0..EVENTS).join("\n")))?;
    let reader = Store::open_read_only(&folder)?;
    let query =
        reader.prepare_in(Language::Sql, "SELECT count(*), max(n) FROM names", &QueryOptions::default())?;
    let rows = query.run_on(&client, Bounds::default(), GRAIN)?;
    drop((query, reader));
    replace("n\n1\n".into())?;
    writer.close()?;
    let _executor = rig.executor()?;
    let batches: Vec<_> = rows.try_collect()?;
    assert_eq!(render(&batches[0], bifrons::output::Shape::Rows), ["4000 3999"]);
    Ok(())
}
