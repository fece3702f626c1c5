//! What retention deletes, and what it must keep.

use anyhow::Result;
use bifrons::live::{Definition, Start, StreamSettings};
use itertools::Itertools;

use super::rig::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    super::trials![
        retention_keeps_what_queries_still_read,
        an_instant_whose_input_has_expired_is_not_revised,
        results_are_kept_for_their_cursors,
    ]
}

fn keeping(seconds: u64) -> Result<Rig> {
    let rig = Rig::durable()?;
    let settings = StreamSettings { retention_ms: Some(seconds * 1000), ..StreamSettings::default() };
    block_on(rig.live.configure("in", settings))?;
    Ok(rig)
}

fn earliest_s(rig: &Rig, stream: &str) -> Result<Option<i64>> {
    block_on(rig.live.apply_retention())?;
    Ok(rig.live.stream(stream)?.time_span_ms.map(|(earliest_ms, _)| earliest_ms / 1000))
}

fn retention_keeps_what_queries_still_read() -> Result<()> {
    let rig = keeping(10)?;
    let fixed = "ASK FROM NAMED WINDOW :h ON LOG :in [START 5000 END 6000] { WINDOW :h { ?s ?p ?o } }";
    block_on(rig.live.register("fixed", definition(fixed)))?;
    block_on(rig.live.register("long", definition(&counting(30, 1))))?;
    rig.run("stopped", &counting(5, 1), Start::At(40_000))?;
    block_on(rig.live.stop_query("stopped"))?;
    for stream in ["in", "other"] {
        rig.send(stream, ticks(&(0..=100).chain([NOW_MS / 100]).collect_vec()))?;
    }
    for (id, expected_s) in [("fixed", 5), ("stopped", 34), ("long", 69)] {
        assert_eq!(earliest_s(&rig, "in")?, Some(expected_s));
        block_on(rig.live.remove_query(id))?;
    }
    assert_eq!((earliest_s(&rig, "in")?, earliest_s(&rig, "other")?), (Some(90), Some(0)));
    Ok(())
}

fn an_instant_whose_input_has_expired_is_not_revised() -> Result<()> {
    let mut rig = keeping(45)?;
    rig.run("q", &counting(10, 10), Start::default())?;
    rig.send("in", ticks(&(0..=100).collect_vec()))?;
    assert_eq!(earliest_s(&rig, "in")?, Some(55));
    rig.restart()?;
    rig.send("in", ticks(&[20, 58, 60]))?;
    assert_eq!(rig.results_after("q", 10)?.iter().map(show).collect_vec(), ["70000#1 11"]);
    assert_eq!(rig.live.query("q")?.unrevised_events, 2);
    Ok(())
}

fn results_are_kept_for_their_cursors() -> Result<()> {
    let rig = Rig::durable()?;
    block_on(
        rig.live.register("q", Definition { retention_ms: Some(5_000), ..definition(&counting(1, 1)) }),
    )?;
    block_on(rig.live.start_query("q", Start::default()))?;
    rig.send("in", ticks(&(0..=20).collect_vec()))?;
    for (cursor, first_seq) in [(Some(7), 8), (None, 15)] {
        block_on(rig.live.save_cursor("q", "sink", cursor))?;
        block_on(rig.live.apply_retention())?;
        assert_eq!(block_on(rig.live.subscribe("q", 0)?.next()).unwrap()?.seq, first_seq);
    }
    rig.send("in", ticks(&[3]))?;
    assert_eq!((rig.live.query("q")?.last_seq, rig.live.query("q")?.unrevised_events), (20, 1));
    Ok(())
}
