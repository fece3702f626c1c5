//! Subscriptions and cursors.

use anyhow::Result;
use bifrons::live::{Append, Start};
use futures::{FutureExt, StreamExt};
use itertools::Itertools;

use super::rig::*;
use crate::script::render;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    super::trials![
        a_slow_reader_gets_a_whole_burst_in_order,
        a_large_result_comes_whole,
        a_reader_resumes_at_any_seq,
        cursors_and_notes_survive_a_restart,
        a_subscription_ends_with_its_query,
    ]
}

fn passing_through(step_ms: i64) -> String {
    format!(
        "SELECT ?id FROM NAMED WINDOW :w ON STREAM :in [RANGE {step_ms} STEP {step_ms}] {{ WINDOW :w {{ ?s :id ?id }} }}"
    )
}

fn ids(ids: std::ops::Range<i64>) -> arrow::array::RecordBatch {
    batch(ids.map(|id| format!("{id} :a :id {id}")))
}

fn a_slow_reader_gets_a_whole_burst_in_order() -> Result<()> {
    let rig = Rig::durable()?;
    rig.run("q", &passing_through(1), Start::default())?;
    let mut results = rig.live.subscribe("q", 0)?;
    for start in (1..=100_000).step_by(20_000) {
        block_on(rig.live.append(Append::new("in", vec![ids(start..start + 20_000)])))?;
    }
    rig.flush("in")?;
    for id in 1..=100_000 {
        // A read that is given up loses nothing.
        let result = results.next().now_or_never().unwrap_or_else(|| block_on(results.next())).unwrap()?;
        assert_eq!(
            (result.seq, render(&result.rows, bifrons::output::Shape::Solutions)),
            (id, vec![id.to_string()])
        );
    }
    Ok(())
}

fn a_large_result_comes_whole() -> Result<()> {
    let mut rig = Rig::durable()?;
    rig.run("q", &passing_through(140_000), Start::default())?;
    rig.send("in", ids(139_990..280_005))?;
    rig.flush("in")?;
    rig.restart()?;
    for after in 0..3 {
        let sizes = rig.results_after("q", after)?.iter().map(|result| result.rows.num_rows()).collect_vec();
        assert_eq!(sizes, [10, 140_000, 5][after as usize..]);
    }
    Ok(())
}

/// Segments are sorted by instant, so revisions put their rows out of the order of `seq`.
fn a_reader_resumes_at_any_seq() -> Result<()> {
    let mut rig = Rig::durable()?;
    rig.run("q", &counting(2, 1), Start::default())?;
    for second in 0..30 {
        rig.send("in", ticks(&[second, second / 3]))?;
        if second % 8 == 7 {
            rig.restart()?;
        }
    }
    let all = rig.results_after("q", 0)?;
    assert!(all.len() > 60);
    (0..=all.len()).for_each(|after| assert_eq!(rig.results_after("q", after as u64).unwrap(), all[after..]));
    Ok(())
}

fn cursors_and_notes_survive_a_restart() -> Result<()> {
    let mut rig = Rig::durable()?;
    let register = |rig: &Rig| block_on(rig.live.register("q", definition(&counting(1, 1))));
    register(&rig)?;
    block_on(rig.live.save_cursor("q", "sink", Some(7)))?;
    block_on(rig.live.save_note("client", Some(b"one".into())))?;
    rig.restart()?;
    assert_eq!((rig.live.cursor("q", "sink")?, rig.live.cursor("q", "other")?), (Some(7), None));
    assert_eq!(rig.live.note("client"), Some(b"one".into()));
    block_on(rig.live.remove_query("q"))?;
    register(&rig)?;
    assert_eq!(rig.live.cursor("q", "sink")?, None);
    Ok(())
}

fn a_subscription_ends_with_its_query() -> Result<()> {
    let rig = Rig::scratch()?;
    ["q", "other"].into_iter().try_for_each(|id| rig.run(id, &counting(1, 1), Start::default()))?;
    let read = |subscription: bifrons::live::Subscription| {
        std::thread::spawn(move || block_on(subscription.into_stream().count()))
    };
    let until_stopped = read(rig.live.subscribe("q", 0)?.until_stopped());
    let [until_removed, until_shutdown] = ["q", "other"].map(|id| read(rig.live.subscribe(id, 9).unwrap()));
    rig.send("in", ticks(&[0, 1, 2]))?;
    block_on(rig.live.stop_query("q"))?;
    assert_eq!(until_stopped.join().unwrap(), 2);
    assert!(!until_removed.is_finished());
    block_on(rig.live.remove_query("q"))?;
    assert_eq!(until_removed.join().unwrap(), 0);
    block_on(rig.live.shutdown())?;
    assert_eq!(until_shutdown.join().unwrap(), 0);
    Ok(())
}
