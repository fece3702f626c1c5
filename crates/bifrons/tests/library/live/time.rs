//! Watermarks, silence and late events.

use anyhow::Result;
use bifrons::live::{Append, QueryState, Silence, Start, StreamSettings};

use super::rig::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    super::trials![
        old_data_sent_today_closes_its_own_windows_only,
        a_silent_partition_holds_the_watermark_until_it_is_idle,
        a_backlog_is_not_silence,
        a_late_event_gives_a_revision,
        one_late_event_does_not_spoil_its_batch,
        a_fast_clock_makes_nothing_late,
        empty_instants_wait_for_the_next_event,
        a_revision_may_have_no_rows,
        a_late_event_that_changes_nothing_gives_no_revision,
        late_events_are_coalesced,
        a_stray_timestamp_cannot_make_billions_of_results,
        a_gap_without_rows_may_have_any_length,
        queries_wake_by_themselves,
        the_status_says_why_a_query_is_silent,
    ]
}

fn from(partition: &str, seconds: &[i64]) -> Append {
    Append { partition: partition.into(), ..Append::new("in", vec![ticks(seconds)]) }
}

fn started(query: &str) -> Result<Rig> {
    let rig = Rig::scratch()?;
    rig.run("q", query, Start::default())?;
    Ok(rig)
}

fn ungrouped(range_s: i64, step_s: i64) -> String {
    counting(range_s, step_s).replace("GROUP BY ?s", "")
}

fn old_data_sent_today_closes_its_own_windows_only() -> Result<()> {
    let rig = started(&ungrouped(10, 10))?;
    rig.send("in", ticks(&[1_588_291_203, 1_588_291_212]))?;
    rig.wait(7_999);
    rig.expect("q", &["1588291210000#0 1"]);
    rig.wait(86_400_000);
    rig.expect("q", &["1588291210000#0 1", "1588291220000#0 1"]);
    Ok(())
}

fn a_silent_partition_holds_the_watermark_until_it_is_idle() -> Result<()> {
    let rig = started(&counting(10, 10))?;
    rig.append(from("1", &[]))?;
    rig.append(from("0", &[1, 5, 12]))?;
    rig.wait(4_999);
    rig.expect("q", &[]);
    rig.wait(1);
    rig.expect("q", &["10000#0 2"]);
    rig.append(from("1", &[13]))?;
    rig.wait(7_000);
    rig.expect("q", &["10000#0 2", "20000#0 2"]);
    Ok(())
}

fn a_backlog_is_not_silence() -> Result<()> {
    let rig = started(&counting(10, 10))?;
    rig.append(Append { backlog: true, ..from("behind", &[1]) })?;
    rig.append(from("ahead", &[25]))?;
    rig.wait(3_600_000);
    rig.expect("q", &[]);
    rig.append(from("behind", &[2, 11]))?;
    rig.expect("q", &["10000#0 2"]);
    Ok(())
}

fn a_late_event_gives_a_revision() -> Result<()> {
    let rig = started(&counting(60, 60))?;
    block_on(rig.live.configure("in", StreamSettings { delay_ms: 15_000, ..StreamSettings::default() }))?;
    for (second, expected) in [(10, 0), (61, 0), (55, 0), (76, 1), (58, 2)] {
        rig.send("in", ticks(&[second]))?;
        rig.expect("q", &["60000#0 2", "60000#1 3"][..expected]);
    }
    assert_eq!(rig.live.query("q")?.revisions, 1);
    Ok(())
}

fn one_late_event_does_not_spoil_its_batch() -> Result<()> {
    for size in [3, 1] {
        let rig = started(&counting(10, 5))?;
        rig.send("in", ticks(&[100]))?;
        [3, 101, 102].chunks(size).try_for_each(|seconds| rig.send("in", ticks(seconds)).map(drop))?;
        rig.flush("in")?;
        assert_eq!(rig.latest("q")?, ["5000 1", "10000 1", "105000 3", "110000 3"]);
    }
    Ok(())
}

fn a_fast_clock_makes_nothing_late() -> Result<()> {
    let (rig, now_s) = (started(&counting(60, 60))?, NOW_MS / 1000);
    for (ahead_s, flagged) in [(0, 0), (86_400, 1), (1, 0), (2, 0)] {
        assert_eq!(rig.send("in", ticks(&[now_s + ahead_s]))?.future_events, flagged);
    }
    rig.expect("q", &[]);
    let stream = rig.live.stream("in")?;
    assert_eq!((stream.events, stream.future_events, stream.watermark_ms), (4, 1, Some(NOW_MS + 2_000)));
    rig.flush("in")?;
    rig.send("in", ticks(&[now_s + 21]))?;
    rig.wait(60_000);
    rig.expect("q", &["1780000020000#0 3", "1780000080000#0 1"]);
    Ok(())
}

fn empty_instants_wait_for_the_next_event() -> Result<()> {
    let rig = started(&ungrouped(10, 10))?;
    rig.send("in", ticks(&[1]))?;
    rig.wait(3_600_000);
    rig.expect("q", &["10000#0 1"]);
    rig.send("in", ticks(&[35]))?;
    rig.send("in", ticks(&[36, 40]))?;
    rig.expect("q", &["10000#0 1", "20000#0 0", "30000#0 0", "40000#0 2"]);
    Ok(())
}

fn a_revision_may_have_no_rows() -> Result<()> {
    let rig = started(&format!("{} HAVING(COUNT(*) != 2)", counting(10, 10)))?;
    for seconds in [&[1, 11, 12, 20][..], &[2], &[13], &[3]] {
        rig.send("in", ticks(seconds))?;
    }
    rig.expect("q", &["10000#0 1", "10000#1", "20000#1 3", "10000#2 3"]);
    let (results, subscription) = (rig.results_after("q", 0)?, rig.live.subscribe("q", 0)?);
    let replaced = |index: usize| block_on(subscription.replaced(&results[index]));
    assert_eq!((replaced(0)?, replaced(2)?), (None, None));
    assert_eq!(replaced(1)?.as_ref(), Some(&results[0].rows));
    assert_eq!(replaced(3)?.map(|rows| rows.num_rows()), Some(0));
    Ok(())
}

fn a_late_event_that_changes_nothing_gives_no_revision() -> Result<()> {
    let window = "FROM NAMED WINDOW :w ON STREAM :in [RANGE 10 STEP 10] WHERE { WINDOW :w { ?s :v ?v } }";
    let rig = started(&format!("SELECT (SUM(?v) AS ?sum) {window}"))?;
    rig.run(
        "blank",
        &format!("CONSTRUCT {{ [] :about ?s }} {}", window.replace("?v }", "?v FILTER(?v > 1) }")),
        Start::default(),
    )?;
    rig.send("in", batch(["1 :a :v ~1.5", "10 :a :v ~1.5"]))?;
    rig.send("in", batch(["2 :a :v ~0.0000000000001"]))?;
    rig.expect("q", &["10#0 ~1.5"]);
    assert_eq!(rig.live.query("blank")?.last_seq, 1);
    rig.send("in", batch(["3 :b :v ~2"]))?;
    rig.expect("q", &["10#0 ~1.5", "10#1 ~3.5"]);
    assert_eq!(rig.live.query("blank")?.last_seq, 2);
    Ok(())
}

fn late_events_are_coalesced() -> Result<()> {
    let rig = started(&counting(10, 10))?;
    rig.send("in", ticks(&[1, 10]))?;
    block_on(rig.live.stop_query("q"))?;
    (2..9).try_for_each(|second| rig.send("in", ticks(&[second])).map(drop))?;
    block_on(rig.live.start_query("q", Start::Resume))?;
    rig.settle();
    rig.expect("q", &["10000#0 1", "10000#1 8"]);
    Ok(())
}

fn a_stray_timestamp_cannot_make_billions_of_results() -> Result<()> {
    let now_s = NOW_MS / 1000;
    let rig = started(&ungrouped(1, 1))?;
    for seconds in [&[now_s, now_s + 1][..], &[0], &[now_s + 2]] {
        rig.send("in", ticks(seconds))?;
    }
    assert_eq!(rig.latest("q")?, ["1780000001000 1", "1780000002000 1"]);
    assert_eq!(rig.live.query("q")?.unrevised_events, 1);

    rig.run("all", &ungrouped(1, 1), Start::Beginning)?;
    let QueryState::Failed(reason) = rig.live.query("all")?.state else { panic!("it runs") };
    assert!(reason.contains(&format!("precede {}", bifrons::time::format(NOW_MS + 1000))), "{reason}");
    block_on(rig.live.start_query("all", Start::At(NOW_MS + 1000)))?;
    rig.settle();
    assert_eq!(rig.latest("all")?, rig.latest("q")?);
    Ok(())
}

fn a_gap_without_rows_may_have_any_length() -> Result<()> {
    let (rig, now_s) = (started(&counting(1, 1))?, NOW_MS / 1000);
    let earlier = "SELECT ?v FROM NAMED WINDOW :w ON STREAM :in [RANGE 1000 STEP 1000]
        FROM NAMED WINDOW :h ON LOG :in [OFFSET 5000000000 RANGE 1000 STEP 1000] { WINDOW :h { ?s :v ?v } }";
    rig.run("earlier", earlier, Start::default())?;
    rig.run("having", &format!("{} HAVING(COUNT(*) > 0)", ungrouped(1, 1)), Start::default())?;
    for second in [now_s / 2, now_s, 0] {
        rig.send("in", ticks(&[second]))?;
    }
    rig.flush("in")?;
    assert_eq!(rig.latest("earlier")?.len(), 2);
    ["q", "earlier", "having"].into_iter().try_for_each(|id| rig.agrees_with_backtest(id, None))
}

/// Nothing here settles, so each result shows that its cause wakes the query.
fn queries_wake_by_themselves() -> Result<()> {
    let rig = started(&counting(10, 10))?;
    let mut results = rig.live.subscribe("q", 0)?;
    let mut next = || block_on(results.next()).map(|result| show(&result.unwrap())).unwrap();
    let send = |append| block_on(rig.live.append(append));
    for second in [1, 2, 10] {
        send(from("0", &[second]))?;
    }
    assert_eq!(next(), "10000#0 2");
    for (second, expected) in [(3, "10000#1 3"), (4, "10000#2 4")] {
        send(from("0", &[second]))?;
        assert_eq!(next(), expected);
    }
    send(from("1", &[11]))?;
    rig.live.clock().advance(1_000);
    send(from("0", &[21]))?;
    rig.live.clock().advance(4_000);
    assert_eq!(next(), "20000#0 2");
    rig.live.clock().advance(8_000);
    assert_eq!(next(), "30000#0 1");
    let source = bifrons::Source::reader(
        "in",
        &b"5000 <urn:x:a> <urn:x:v> \"1\""[..],
        bifrons::input::InputFormat::EventLines,
    );
    rig.live.store().load("in", vec![source], &bifrons::LoadOptions::default())?;
    assert_eq!(next(), "10000#3 5");
    Ok(())
}

fn the_status_says_why_a_query_is_silent() -> Result<()> {
    let rig = started(&counting(10, 10))?;
    assert_eq!(rig.silence("q")?, Some(Silence::NoEvents));
    rig.send("in", batch(["1000 :a :other 1"]))?;
    assert_eq!(rig.silence("q")?, Some(Silence::Watermark { stream: "in".into(), instant_ms: 10_000 }));
    rig.send("in", ticks(&[10]))?;
    assert_eq!(rig.silence("q")?, Some(Silence::NoMatches));
    rig.flush("in")?;
    assert_eq!(rig.silence("q")?, Some(Silence::NoEvents));
    Ok(())
}
