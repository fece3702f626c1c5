//! Summaries of a store in a bucket are in its log, so they go wherever that does.

use std::time::Duration;

use anyhow::{Result, ensure};
use bifrons::{BucketOptions, Language, QueryOptions, Store};
use bifrons_log::Log;
use libtest_mimic::Trial;
use tempfile::TempDir;

use super::learning::{ask, busy, wait_until};
use super::{chosen, events, load, minutes, plain_rows, rows};
use crate::s3::{Fault, S3, with_s3};

pub fn trials() -> Vec<Trial> {
    vec![
        with_s3("planning::a_summary_is_read_on_another_machine", |s3| {
            a_summary_is_read_on_another_machine(s3).unwrap();
        }),
        with_s3("planning::a_takeover_leaves_no_summary_of_lost_events", |s3| {
            a_takeover_leaves_no_summary_of_lost_events(s3).unwrap();
        }),
    ]
}

const MEANS: &str = "SELECT road, avg(speed) FROM traffic GROUP BY road";
const LONG: Duration = Duration::from_secs(3600);

fn machine(s3: &S3) -> Result<(TempDir, BucketOptions)> {
    let (local, settings) = (tempfile::tempdir()?, s3.env().into_iter().collect());
    let folder = Some(local.path().to_owned());
    Ok((
        local,
        BucketOptions { folder, publish_interval: LONG, take_over: true, settings, ..Default::default() },
    ))
}

/// Runs a query often enough for it to get a summary.
fn summarise(store: &Store) -> Result<()> {
    let plans: Result<Vec<_>> = (0..3).map(|_| ask(store, MEANS, minutes(0.1, 599.9))).collect();
    ensure!(["exact+kept", "exact+maintained"].contains(&&*plans?[2]), "{}", store.plan_report());
    Ok(())
}

fn a_summary_is_read_on_another_machine(s3: &S3) -> Result<()> {
    let (url, (_first, first), (_second, second)) = (s3.url("store"), machine(s3)?, machine(s3)?);
    let store = busy(Store::open_with(&url, &first)?, LONG);
    // Each load is a segment. The edges of a window are read from the events, so only the middle one can be spared.
    for minutes in [0..100, 100..500, 500..600] {
        load(&store, Language::Sql, &events(0, minutes, 7000, 6))?;
    }
    let (events_key, bounds) = (s3.keys("store/segments").remove(1), minutes(0.1, 599.9));
    let expected = plain_rows(&store, Language::Sql, MEANS, None, bounds)?;
    summarise(&store)?;
    store.close()?;

    // With those events gone, only the summary can give the answer.
    s3.delete(&events_key);
    let reader = busy(Store::open_read_only_with(&url, &second)?, LONG);
    ensure!(plain_rows(&reader, Language::Sql, MEANS, None, bounds).is_err());
    let query = reader.prepare_in(Language::Sql, MEANS, &QueryOptions::default())?;
    ensure!(chosen(&query.plan_report(bounds)?) == ["exact+kept"] && rows(&query, bounds)? == expected);

    // The next writer takes it up, and removes it when nothing reads it.
    let store = busy(Store::open_with(&url, &second)?, Duration::from_millis(1));
    load(&store, Language::Sparql, &events(0, 0..1, 10, 6))?;
    rows(&store.prepare_in(Language::Sql, "SELECT count(*) FROM graph", &QueryOptions::default())?, bounds)?;
    wait_until("the summary is removed", || {
        Log::open_read_only_with(&url, &second).is_ok_and(|log| log.snapshot().streams().len() == 2)
    })
}

fn a_takeover_leaves_no_summary_of_lost_events(s3: &S3) -> Result<()> {
    let (url, (_first, first), (_second, second)) = (s3.url("store"), machine(s3)?, machine(s3)?);
    let old = busy(Store::open_with(&url, &first)?, LONG);
    load(&old, Language::Sql, &events(0, 0..300, 10_000, 6))?;
    summarise(&old)?;
    old.publish()?;
    s3.interfere(|request| if request.ends_with("manifest") { Fault::Refuse(403) } else { Fault::None });
    load(&old, Language::Sql, &events(1, 200..600, 10_000, 6))?;
    summarise(&old)?;
    ensure!(old.close().is_err());
    s3.behave();

    // Other events now get the same positions.
    let new = busy(Store::open_with(&url, &second)?, LONG);
    load(&new, Language::Sql, &events(2, 200..600, 10_000, 6))?;
    summarise(&new)
}
