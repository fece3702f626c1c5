//! What only larger inputs reach: many slices, several cores on one window, a lexicon that is dropped, and limits.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::{Result, ensure};
use bifrons::input::InputFormat;
use bifrons::{Bounds, Error, Language, LoadOptions, QueryOptions, Source, Store};
use itertools::Itertools;
use libtest_mimic::Trial;

use crate::script::render;
use crate::trial;

pub fn trials() -> Vec<Trial> {
    type Test = fn() -> Result<()>;
    let tests: [(&str, Test); 6] = [
        ("slices_and_cores_change_no_answer", slices_and_cores_change_no_answer),
        ("the_first_rows_of_many_are_those_of_a_sort", the_first_rows_of_many_are_those_of_a_sort),
        ("many_keys_keep_their_rows_apart", many_keys_keep_their_rows_apart),
        ("terms_outlive_the_lexicon", terms_outlive_the_lexicon),
        ("a_query_beyond_the_memory_limit_fails_alone", a_query_beyond_the_memory_limit_fails_alone),
        ("the_deepest_queries_run_or_are_refused", the_deepest_queries_run_or_are_refused),
    ];
    tests.into_iter().map(|(name, test)| trial(format!("scale::{name}"), test)).collect()
}

fn store_of(lines: &str) -> Result<Store> {
    let store = Store::scratch();
    store.load(
        "in",
        vec![Source::reader("in", lines.as_bytes(), InputFormat::EventLines)],
        &LoadOptions::default(),
    )?;
    Ok(store)
}

fn rows(store: &Store, query: &str) -> bifrons::Result<Vec<String>> {
    let batches: Vec<_> =
        store.prepare(&format!("PREFIX : <urn:x:> {query}"), None)?.run(Bounds::default())?.try_collect()?;
    Ok(batches.iter().flat_map(|batch| render(batch, bifrons::output::Shape::Solutions)).sorted().collect())
}

fn sql_rows(store: &Store, text: &str) -> Result<Vec<String>> {
    let query = store.prepare_in(Language::Sql, text, &QueryOptions::default())?;
    let batches: Vec<_> = query.run(Bounds::default())?.try_collect()?;
    Ok(batches.iter().flat_map(|batch| render(batch, query.shape())).collect())
}

/// Shuffled readings, against each window worked out from scratch.
fn slices_and_cores_change_no_answer() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(7);
    let events: Vec<_> =
        (0..300_000).map(|_| (random.i64(0..600_000), random.u8(0..7), random.i64(0..2000))).collect();
    let store = store_of(
        &events
            .iter()
            .map(|(time, key, value)| format!("{time} <urn:x:{key}> <urn:x:v> \"{value}\" .\n"))
            .join(""),
    )?;
    for (range, step) in [(25_000, 10_000), (900_000, 300_000)] {
        let (mut sums, mut entered, mut before) = (Vec::new(), Vec::new(), BTreeSet::new());
        for end in (1..).map(|count| count * step).take_while(|end| end - range < 600_000) {
            let mut groups = BTreeMap::<u8, Vec<i64>>::new();
            events
                .iter()
                .filter(|event| (end - range..end).contains(&event.0))
                .for_each(|&(_, key, value)| groups.entry(key).or_default().push(value));
            for (key, values) in &groups {
                sums.push(format!(
                    "{end} :{key} {} {}",
                    values.iter().sum::<i64>(),
                    values.iter().unique().count()
                ));
            }
            let now: BTreeSet<_> = groups
                .iter()
                .flat_map(|(&key, values)| values.iter().map(move |&value| (key, value)))
                .collect();
            entered.extend(now.difference(&before).map(|(key, value)| format!("{end} :{key} {value}")));
            before = now;
        }
        let rest = format!(
            "FROM NAMED WINDOW :w ON STREAM :in [RANGE {range} STEP {step}] {{ WINDOW :w {{ ?s :v ?v }} }}"
        );
        let grouped =
            format!("SELECT ?s (SUM(?v) AS ?sum) (COUNT(DISTINCT ?v) AS ?values) {rest} GROUP BY ?s");
        assert_eq!(rows(&store, &grouped)?, sums.into_iter().sorted().collect_vec());
        ensure!(
            rows(&store, &format!("REGISTER ISTREAM :o AS SELECT ?s ?v {rest}"))?
                == entered.into_iter().sorted().collect_vec()
        );
    }
    Ok(())
}

/// A limit drops rows as they come, by comparing them with the last of the best so far.
fn the_first_rows_of_many_are_those_of_a_sort() -> Result<()> {
    let (store, mut random, mut text) =
        (Store::scratch(), fastrand::Rng::with_seed(3), "time,name,value\n".to_owned());
    for time in 0..60_000 {
        let value = if random.u16(..5000) == 0 { String::new() } else { random.u16(..3000).to_string() };
        writeln!(text, "{},n{},{value}", 1_700_000_000_000_i64 + time, random.u8(..))?;
    }
    store.load("t", vec![Source::reader("t", text.as_bytes(), InputFormat::Csv)], &LoadOptions::default())?;
    let rows = |text: String| sql_rows(&store, &text);
    for order in
        ["value, time", "value DESC, name, time", "value NULLS FIRST, time DESC", "name DESC, value, time"]
    {
        let sorted = format!("SELECT * FROM t ORDER BY {order}");
        ensure!(rows(format!("{sorted} LIMIT 30 OFFSET 2"))? == rows(sorted)?[2..32], "{order}");
    }
    Ok(())
}

/// Enough rows for tables to grow, for the first rows to be thinned as they come, and for slices to recall each other.
fn many_keys_keep_their_rows_apart() -> Result<()> {
    let (store, mut random, mut text) =
        (Store::scratch(), fastrand::Rng::with_seed(5), "time,key,value\n".to_owned());
    let mut keys = BTreeMap::<_, Vec<i64>>::new();
    for time in 0..200_000 {
        // Some keys are busy, and some too long to be their own codes.
        let (number, value) = (random.usize(..[9, 40_000][time % 2]), random.i64(1..1000));
        let key = format!("{}{number}", "k".repeat(1 + number % 16));
        writeln!(text, "{},{key},{value}", 1_700_000_000_000 + time)?;
        keys.entry(key).or_default().push(value);
    }
    store.load("t", vec![Source::reader("t", text.as_bytes(), InputFormat::Csv)], &LoadOptions::default())?;
    let check = |rows: &str, of_key: &dyn Fn(&[i64]) -> i64| {
        let own = sql_rows(&store, &format!("SELECT key, sum(x) FROM ({rows}) GROUP BY key ORDER BY key"))?;
        ensure!(
            own == keys.iter().map(|(key, values)| format!("{key} {}", of_key(values))).collect_vec(),
            "{rows}"
        );
        Ok(())
    };
    check(
        "SELECT key, value AS x FROM t QUALIFY row_number() OVER (PARTITION BY key ORDER BY value DESC) <= 2",
        &|values| values.iter().k_largest(2).sum(),
    )?;
    check(
        "SELECT key, value * lag(value, 1, 0) OVER (PARTITION BY key ORDER BY time) AS x FROM t",
        &|values| values.windows(2).map(|pair| pair[0] * pair[1]).sum(),
    )?;
    check("SELECT key, value AS x FROM t WHERE key IN (SELECT key FROM t)", &|values| values.iter().sum())
}

/// Far more text passes through than the evaluator remembers, beside a constant and a kept fixed window.
fn terms_outlive_the_lexicon() -> Result<()> {
    let name = |number: i64| format!("{}{number}", "o".repeat(200));
    let mut lines = "0 <urn:x:first> <urn:x:is> <urn:x:kept> .\n".to_owned();
    (0..400_000).try_for_each(|time| {
        writeln!(lines, "{time} <urn:x:{}> <urn:x:v> \"{}\" .", name(time), time % 10_000)
    })?;
    let query = "SELECT ?o ?kept (:constant AS ?c)
        FROM NAMED WINDOW :w ON STREAM :in [RANGE 1000 STEP 1000] FROM NAMED WINDOW :h ON LOG :in [START 0 END 0]
        { WINDOW :w { ?o :v ?v } WINDOW :h { :first :is ?kept } FILTER(?v = 5) }";
    let expected =
        (5..400_000).step_by(10_000).map(|time| format!("{} :{} :kept :constant", time + 995, name(time)));
    assert_eq!(rows(&store_of(&lines)?, query)?, expected.sorted().collect_vec());
    Ok(())
}

fn a_query_beyond_the_memory_limit_fails_alone() -> Result<()> {
    let store =
        store_of(&(0..2000).map(|time| format!("{time} <urn:x:{time}> <urn:x:v> \"{time}\" .\n")).join(""))?
            .with_memory_limit(4 << 20);
    let query = |select: &str, body: &str| {
        format!(
            "SELECT {select} FROM NAMED WINDOW :w ON LOG :in [START 0 END 9999] {{ WINDOW :w {{ {body} }} }}"
        )
    };
    let outcome = rows(&store, &query("DISTINCT *", "?a :v ?x . ?b :v ?y"));
    ensure!(matches!(outcome, Err(Error::Memory)), "{:?}", outcome.map(|rows| rows.len()));
    assert_eq!(rows(&store, &query("(COUNT(*) AS ?n)", "?a :v ?x"))?, ["2000"]);
    Ok(())
}

fn the_deepest_queries_run_or_are_refused() -> Result<()> {
    let store = store_of("1 <urn:x:a> <urn:x:p> <urn:x:a> .\n")?;
    let query = |body: String| {
        format!(
            "SELECT ?v0 FROM NAMED WINDOW :w ON STREAM :in [RANGE 5 STEP 5] {{ WINDOW :w {{ ?v0 :p ?v1 . {body} }} }}"
        )
    };
    let chain =
        |link: fn(usize, usize) -> String| query((1..180).map(|number| link(number, number + 1)).join(" "));
    let chains = [
        chain(|from, to| format!("?v{from} :p ?v{to} .")),
        chain(|from, to| format!("OPTIONAL {{ ?v{from} :p ?v{to} }}")),
        chain(|from, to| format!("BIND(IF(BOUND(?v{from}), 1, 2) AS ?v{to})")),
    ];
    for text in chains {
        assert_eq!(rows(&store, &text)?, ["5 :a"]);
    }
    let nested = (0..25).fold("?v0 :p ?v1".to_owned(), |inner, _| {
        format!("?v0 :p ?x OPTIONAL {{ ?x :p ?v1 }} FILTER EXISTS {{ {inner} }}")
    });
    let refusal = rows(&store, &query(nested)).map_or_else(|error| error.to_string(), |rows| rows.join(", "));
    ensure!(refusal.contains("operators"), "{refusal}");
    Ok(())
}
