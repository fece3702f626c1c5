//! Fits the constants of the cost model to this machine, by timing real queries.
//!
//! Each experiment is a query with a named plan over generated events. The model's estimate of it is a sum of
//! terms, one for each constant. A constant is scaled again and again by how far off the experiments are in which
//! it matters, until the estimates agree with the times as well as they can.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{
    ArrayRef, DictionaryArray, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
    TimestampMillisecondArray,
};
use bifrons_log::{Kind, StreamSpec};
use bifrons_planner::{Costs, Goals, Workload};

use itertools::izip;

use crate::error::{Error, Result};
use crate::language::{Language, QueryOptions};
use crate::query::{Bounds, instants};
use crate::runtime::with_deep_stack;
use crate::store::Store;

const BATCH_EVENTS: usize = 100_000;
const RUNS: usize = 3;
const ROUNDS: usize = 60;
/// How strongly a constant is drawn to its default, scaled as the others are. This settles those that no
/// experiment tells apart.
const PULL: f64 = 0.1;

const ALL: &str = "FROM events";
const FEW: &str = "FROM events GROUP BY few";
const TOP: &str = "FROM events GROUP BY many ORDER BY n DESC LIMIT 10";
const MOST: &str = "FROM events WHERE time >= '1970-01-01T00:00:00.777Z'";
const HOPS: &str = "FROM HOP(events, time, INTERVAL '2' SECOND, INTERVAL '20' SECOND) GROUP BY window_end";

/// The plan, what is selected, and from what.
const EXPERIMENTS: [(&str, &str, &[&str]); 17] = [
    ("whole", "count(*)", &["FROM events WHERE time < '1970-01-01T00:00:00.001Z'"]),
    ("whole", "count(*)", &[ALL]),
    ("whole", "avg(value)", &[ALL]),
    ("whole", "avg(value)", &[FEW]),
    ("whole", "avg(value), min(value), max(value), sum(value)", &[FEW]),
    ("whole", "max(mean)", &["FROM (SELECT avg(value) AS mean FROM events GROUP BY many)"]),
    ("exact+whole", "median(value)", &[FEW]),
    ("kll+whole", "median(value)", &[FEW]),
    ("ddsketch+whole", "median(value)", &[FEW]),
    ("exact+whole", "count(DISTINCT many)", &[ALL]),
    ("hll+whole", "count(DISTINCT many)", &[ALL]),
    ("exact+whole", "many, count(*) AS n", &[TOP]),
    ("count-min+direct", "many, count(*) AS n", &[TOP]),
    ("rebuilt", "window_end, few, avg(value)", &[HOPS, ", few"]),
    ("kept", "avg(value)", &[MOST]),
    ("kept", "sum(value)", &[MOST, "GROUP BY some"]),
    ("kll+kept", "median(value)", &[MOST, "GROUP BY few"]),
];

/// Times queries over so many generated `events`, and gives a calibration file. Five million take a few seconds.
pub fn calibrate(events: usize) -> Result<String> {
    let folder = tempfile::tempdir()
        .map_err(|error| Error::Invalid(format!("there is no folder for the events: {error}")))?;
    let store = Store::open(&folder)?;
    generate(&store, events)?;
    let texts =
        EXPERIMENTS.map(|(plan, selected, rest)| (plan, format!("SELECT {selected} {}", rest.join(" "))));
    let experiments =
        texts.iter().map(|(plan, text)| experiment(&store, plan, text)).collect::<Result<Vec<_>>>()?;
    store.close()?;
    let (costs, estimates) = fit(&experiments).map_err(|error| Error::Internal(error.to_string()))?;
    let lines = izip!(texts, experiments, estimates).map(|((plan, text), (_, took_ms), estimate_ms)| {
        format!("# {took_ms:8.2} {estimate_ms:9.2}  {plan}: {text}\n")
    });
    Ok(format!("{costs}\n# Measured Estimated (ms)\n{}", lines.collect::<String>()))
}

/// An event each millisecond, with keys of 100, 2,000 and 500,000 values.
fn generate(store: &Store, events: usize) -> Result<()> {
    let (mut random, mut loader) = (fastrand::Rng::with_seed(0), None);
    for first in (0..events.max(1)).step_by(BATCH_EVENTS) {
        let mut key = |count: i32| {
            let names = StringArray::from_iter_values((0..count).map(|name| format!("key {name}")));
            let keys = Int32Array::from_iter_values((0..BATCH_EVENTS).map(|_| random.i32(0..count)));
            Arc::new(DictionaryArray::new(keys, Arc::new(names))) as ArrayRef
        };
        let (few, some) = (key(100), key(2000));
        let times = TimestampMillisecondArray::from_iter_values(
            (first..first + BATCH_EVENTS).map(|time| time as i64),
        );
        let batch = RecordBatch::try_from_iter([
            ("time", Arc::new(times.with_timezone("UTC")) as ArrayRef),
            ("few", few),
            ("some", some),
            (
                "many",
                Arc::new(Int64Array::from_iter_values((0..BATCH_EVENTS).map(|_| random.i64(0..500_000)))),
            ),
            (
                "value",
                Arc::new(Float64Array::from_iter_values(
                    (0..BATCH_EVENTS).map(|_| f64::from(random.u16(..)) / 100.0),
                )),
            ),
        ])?;
        let spec = StreamSpec { kind: Kind::Table, schema: batch.schema(), cluster_by: None };
        loader.get_or_insert_with(|| store.log.loader("events", spec)).push(batch)?;
    }
    loader.map(|loader| loader.commit(Default::default())).transpose()?;
    Ok(())
}

/// A query as the planner sees it, and the milliseconds of its fastest run.
fn experiment(store: &Store, plan: &str, text: &str) -> Result<(Workload, f64)> {
    let goals = Goals { epsilon: Some(0.01), plan: Some(plan.into()), ..Goals::default() };
    let query = store.prepare_in(Language::Sql, text, &QueryOptions { goals, ..QueryOptions::default() })?;
    let mut fastest_ms = f64::INFINITY;
    for _ in 0..RUNS {
        let mut rows = query.run(Bounds::default())?;
        let began = Instant::now();
        rows.try_for_each(|batch| batch.map(drop))?;
        fastest_ms = fastest_ms.min(began.elapsed().as_secs_f64() * 1e3);
    }
    let (prepared, streams) = (&query.prepared, store.streams());
    with_deep_stack(|| {
        let plan = prepared.compile(&streams)?.plan;
        let instants = instants(&plan, &streams, Bounds::default())?;
        Ok((store.planning.workload_of(&prepared.request(plan, &streams), &instants)?, fastest_ms))
    })
}

/// The constants that fit best, and the estimates that they give.
fn fit(experiments: &[(Workload, f64)]) -> Result<(toml::Table, Vec<f64>), Box<dyn std::error::Error>> {
    let estimates = |table: &toml::Table| {
        let costs: Costs = table.clone().try_into()?;
        let estimate =
            |(workload, _): &(Workload, f64)| bifrons_planner::plan(workload, &costs).latency_ms(0);
        Ok::<_, toml::de::Error>(experiments.iter().map(estimate).collect::<Vec<_>>())
    };
    let usual = toml::Table::try_from(Costs::default())?;
    let mut table = usual.clone();
    let names: Vec<_> = table.keys().filter(|name| name.ends_with("_ns")).cloned().collect();
    let value = |table: &toml::Table, name: &str| table[name].as_float().unwrap_or(0.0);
    let scale =
        |table: &mut toml::Table, name: &str, factor: f64| table[name] = (value(table, name) * factor).into();
    for _ in 0..ROUNDS {
        let (now, before) = (estimates(&table)?, table.clone());
        let errors: Vec<_> =
            experiments.iter().zip(&now).map(|((_, took_ms), estimate)| (took_ms / estimate).ln()).collect();
        let drift = |name: &String| (value(&before, name) / value(&usual, name)).ln();
        let mean_drift = names.iter().map(drift).sum::<f64>() / names.len() as f64;
        for name in &names {
            let mut doubled = before.clone();
            scale(&mut doubled, name, 2.0);
            let shares: Vec<_> =
                estimates(&doubled)?.iter().zip(&now).map(|(more, now)| more / now - 1.0).collect();
            let error = shares.iter().zip(&errors).map(|(share, error)| share * error).sum::<f64>();
            let pull = PULL * (mean_drift - drift(name));
            scale(&mut table, name, ((error + pull) / (shares.iter().sum::<f64>() + PULL)).exp());
        }
    }
    for name in &names {
        table[name] = format!("{:.2e}", value(&table, name)).parse::<f64>()?.into();
    }
    let estimates = estimates(&table)?;
    Ok((table, estimates))
}
