//! The life of queries and streams.

use anyhow::Result;
use bifrons::live::{Append, Clock, Live, QueryState, REJECTS_STREAM, Reject, Start, StreamSettings};
use bifrons::{Error, Store};
use itertools::Itertools;

use super::rig::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    super::trials![
        each_step_of_a_query_is_checked_and_survives_a_restart,
        a_binding_is_stored,
        an_empty_stream_is_not_taken_for_the_log,
        the_live_end_skips_closed_windows,
        the_live_end_skips_loaded_history,
        a_start_in_the_past_goes_on_without_gap_or_repeat,
        a_query_that_outgrows_the_memory_limit_fails_alone,
        slow_queries_hold_up_no_other,
        an_idempotency_key_is_remembered,
        an_event_key_ignores_repeats,
        rejects_can_be_queried,
        pipelined_appends_keep_their_order,
        a_stream_is_deleted_only_when_no_query_runs_on_it,
        bad_requests_are_refused,
    ]
}

fn each_step_of_a_query_is_checked_and_survives_a_restart() -> Result<()> {
    let mut rig = Rig::durable()?;
    let mut definition = definition(&counting(10, 10));
    definition.labels.insert("mode".into(), "last".into());
    let state = |rig: &mut Rig| rig.restart().and_then(|()| Ok(rig.live.query("q")?.state));
    block_on(rig.live.register("q", definition.clone()))?;
    assert!(matches!(block_on(rig.live.register("q", definition.clone())), Err(Error::Conflict(_))));
    assert!(matches!(block_on(rig.live.stop_query("q")), Err(Error::Conflict(_))));
    assert_eq!((state(&mut rig)?, rig.live.streams().len()), (QueryState::Registered, 0));

    block_on(rig.live.start_query("q", Start::default()))?;
    assert_eq!((state(&mut rig)?, rig.live.stream("in")?.events), (QueryState::Running, 0));
    assert!(matches!(block_on(rig.live.start_query("q", Start::default())), Err(Error::Conflict(_))));
    assert!(matches!(block_on(rig.live.remove_query("q")), Err(Error::Conflict(_))));
    rig.send("in", ticks(&[1, 11]))?;
    block_on(rig.live.stop_query("q"))?;
    rig.send("in", ticks(&[21]))?;
    assert_eq!(state(&mut rig)?, QueryState::Stopped);
    rig.expect("q", &["10000#0 1"]);

    let status = block_on(rig.live.start_query("q", Start::default()))?;
    assert_eq!((status.starts, status.start_seq, status.registered_at_ms), (2, 1, NOW_MS));
    assert_eq!((&*status.inputs[0].iri, &*status.inputs[0].stream), ("urn:x:in", "in"));
    assert_eq!(status.definition, definition);
    rig.settle();
    rig.expect("q", &["10000#0 1", "20000#0 1"]);

    block_on(rig.live.stop_query("q"))?;
    block_on(rig.live.remove_query("q"))?;
    assert!(matches!(rig.live.query("q"), Err(Error::NotFound(_))));
    assert_eq!(block_on(rig.live.register("q", definition))?.last_seq, 0);
    rig.expect("q", &[]);
    Ok(())
}

fn a_binding_is_stored() -> Result<()> {
    let mut rig = Rig::durable()?;
    rig.run("q", &counting(10, 10), Start::default())?;
    rig.send("urn:x:in", ticks(&[1, 2, 10]))?;
    rig.restart()?;
    rig.send("in", ticks(&[1, 10]))?;
    rig.expect("q", &["10000#0 1"]);

    let unknown = "ASK FROM NAMED WINDOW :h ON LOG :past [START 0 END 9] { WINDOW :h { ?s ?p ?o } }";
    block_on(rig.live.register("log", definition(unknown)))?;
    let error = block_on(rig.live.start_query("log", Start::default())).unwrap_err();
    assert_eq!(error.to_string(), "there is no stream \"past\"");
    rig.load("past", &["1 :a :v 1"])?;
    block_on(rig.live.start_query("log", Start::default()))?;
    rig.settle();
    rig.expect("log", &["9#0 true"]);
    Ok(())
}

fn an_empty_stream_is_not_taken_for_the_log() -> Result<()> {
    let rig = Rig::scratch()?;
    let log_of = |id: &str| {
        let query = format!(
            "ASK FROM NAMED WINDOW :h ON LOG :store [START 0 END 9] FROM NAMED WINDOW :w ON STREAM :{id} [RANGE 9 STEP 9]
             {{ WINDOW :h {{ ?s ?p ?o }} WINDOW :w {{ ?s ?p ?o }} }}"
        );
        rig.run(id, &query, Start::default()).and_then(|()| Ok(rig.live.query(id)?.inputs[0].stream.clone()))
    };
    assert_eq!([log_of("a")?, log_of("b")?], ["a", "b"]);
    rig.load("replayed", &["1 :a :v 1"])?;
    assert_eq!([log_of("c")?, log_of("d")?], ["replayed", "replayed"]);
    Ok(())
}

fn the_live_end_skips_closed_windows() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.send("in", ticks(&[1, 11, 12]))?;
    rig.run("q", &counting(10, 10), Start::LiveEnd)?;
    rig.send("in", ticks(&[2, 3, 20]))?;
    rig.expect("q", &["20000#0 2"]);
    assert_eq!(rig.live.query("q")?.unrevised_events, 2);
    Ok(())
}

fn the_live_end_skips_loaded_history() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.load("in", &["1000 :a :v 1"])?;
    rig.run("q", &counting(10, 10).replace("GROUP BY ?s", ""), Start::LiveEnd)?;
    rig.wait(3_600_000);
    rig.send("in", ticks(&[1001]))?;
    rig.send("in", ticks(&[1002, 1010]))?;
    rig.expect("q", &["1010000#0 2"]);
    Ok(())
}

fn a_start_in_the_past_goes_on_without_gap_or_repeat() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.send("in", ticks(&(0..5_000).collect_vec()))?;
    block_on(rig.live.register("q", definition(&counting(3, 1))))?;
    block_on(rig.live.start_query("q", Start::At(100_500)))?;
    for second in 5_000..5_050 {
        block_on(rig.live.append(Append::new("in", vec![ticks(&[second])])))?;
    }
    rig.settle();
    let instants =
        || rig.results_after("q", 0).unwrap().iter().map(|result| result.window_end / 1000).collect_vec();
    assert_eq!(instants(), (101..5_050).collect_vec());

    block_on(rig.live.stop_query("q"))?;
    block_on(rig.live.start_query("q", Start::At(99_000)))?;
    rig.flush("in")?;
    assert_eq!(instants(), (101..5_050).chain([99, 100, 5_050, 5_051, 5_052]).collect_vec());
    rig.agrees_with_backtest("q", Some(99_000))
}

const WINDOW: &str = "FROM NAMED WINDOW :w ON STREAM :in [RANGE 10000 STEP 10000]";

fn many(count: usize) -> arrow::array::RecordBatch {
    batch((0..count).map(|value| format!("1 :a :v {value}")).chain(["10000 :a :v 0".into()]))
}

fn a_query_that_outgrows_the_memory_limit_fails_alone() -> Result<()> {
    let rig = Rig::over(Store::scratch().with_memory_limit(2 << 20))?;
    let pairs = format!("SELECT DISTINCT ?x ?y {WINDOW} {{ WINDOW :w {{ ?s :v ?x, ?y }} }}");
    rig.run("greedy", &pairs, Start::default())?;
    rig.run("q", &counting(10, 10), Start::default())?;
    rig.send("in", many(1_000))?;
    assert_eq!(rig.live.query("greedy")?.state, QueryState::Failed(Error::Memory.to_string()));
    rig.flush("in")?;
    rig.expect("q", &["10000#0 1000", "20000#0 1"]);
    Ok(block_on(rig.live.remove_query("greedy"))?)
}

fn slow_queries_hold_up_no_other() -> Result<()> {
    let rig = Rig::scratch()?;
    let slow =
        (0..2 * std::thread::available_parallelism()?.get()).map(|index| index.to_string()).collect_vec();
    let endless = format!("SELECT (SUM(?x * ?y * ?z) AS ?n) {WINDOW} {{ WINDOW :w {{ ?s :v ?x, ?y, ?z }} }}");
    slow.iter().try_for_each(|id| rig.run(id, &endless, Start::default()))?;
    rig.run("q", &counting(10, 10), Start::default())?;
    let mut results = rig.live.subscribe("q", 0)?;
    for (events, expected) in [(many(5_000), "10000#0 5000"), (ticks(&[20]), "20000#0 1")] {
        block_on(rig.live.append(Append::new("in", vec![events])))?;
        assert_eq!(show(&block_on(results.next()).unwrap()?), expected);
    }
    for id in &slow {
        assert_eq!(rig.live.query(id)?.last_seq, 0);
        block_on(rig.live.stop_query(id))?;
    }
    Ok(())
}

fn an_idempotency_key_is_remembered() -> Result<()> {
    let mut rig = Rig::durable()?;
    let keyed =
        |seconds| Append { idempotency_key: Some("k".into()), ..Append::new("in", vec![ticks(seconds)]) };
    assert!(!rig.append(keyed(&[1, 2]))?.repeated);
    rig.restart()?;
    let again = rig.append(keyed(&[8, 9]))?;
    assert_eq!((again.repeated, again.events, again.repeated_events), (true, 0, 2));
    let stream = rig.live.stream("in")?;
    assert_eq!((stream.events, stream.watermark_ms), (2, Some(2_000)));
    Ok(())
}

fn an_event_key_ignores_repeats() -> Result<()> {
    let mut rig = Rig::durable()?;
    assert_eq!(rig.send("plain", ticks(&[1, 1]))?.events, 2);
    let event_key = vec!["subject".into(), "graph".into()];
    block_on(rig.live.configure("in", StreamSettings { event_key, ..StreamSettings::default() }))?;
    assert_eq!(rig.send("in", batch(["1 :a :v 1", "1 :a :v 2", "1 :b :v 1", "3 :a :v 1"]))?.events, 3);
    assert_eq!(rig.send("in", batch(["3 :a :v 1"]))?.events, 0);
    rig.restart()?;
    let appended = rig.send("in", batch(["1 :b :v 9", "2 :b :v 1", "3 :a :v 1 :g", "3 :a :v 1"]))?;
    assert_eq!((appended.events, appended.repeated_events, rig.live.stream("in")?.events), (2, 2, 5));
    assert_eq!((rig.live.metrics().events, rig.live.metrics().repeated_events), (2, 2));
    Ok(())
}

fn rejects_can_be_queried() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.run_sql("q", r#"SELECT stream, reason, size, text, bytes FROM "bifrons:rejects""#, Start::default())?;
    let rejects =
        [&b"52"[..], b"a\"\n", b"\xff"].map(|bytes| Reject { bytes: bytes.into(), reason: "bad".into() });
    rig.append(Append { rejects: rejects.into(), ..Append::new("in", vec![ticks(&[1])]) })?;
    assert_eq!(rig.latest("q")?, ["in bad 2 52 3532", "in bad 3 a\"\n 61220a", "in bad 1 - ff"]);
    assert_eq!((rig.live.stream(REJECTS_STREAM)?.events, rig.live.metrics().rejects), (3, 3));

    let any_log = "ASK FROM NAMED WINDOW :h ON LOG :any [START 0 END 9] { WINDOW :h { ?s ?p ?o } }";
    assert_eq!(block_on(rig.live.register("log", definition(any_log)))?.inputs[0].stream, "in");
    Ok(())
}

fn pipelined_appends_keep_their_order() -> Result<()> {
    let rig = Rig::durable()?;
    rig.run("q", &counting(1, 1), Start::default())?;
    let submit = |second| block_on(rig.live.submit(Append::new("in", vec![ticks(&[second])])));
    let acknowledgements: Vec<_> = (0..300).map(submit).try_collect()?;
    block_on(futures::future::try_join_all(acknowledgements))?;
    rig.settle();
    let status = rig.live.query("q")?;
    assert_eq!((status.last_seq, status.revisions, rig.live.metrics().results), (299, 0, 299));
    Ok(())
}

fn a_stream_is_deleted_only_when_no_query_runs_on_it() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.run("q", &counting(10, 10), Start::default())?;
    block_on(rig.live.configure("in", StreamSettings { delay_ms: 1, ..StreamSettings::default() }))?;
    rig.send("in", ticks(&[1, 15]))?;
    assert!(matches!(block_on(rig.live.delete_stream("in")), Err(Error::Conflict(_))));
    block_on(rig.live.stop_query("q"))?;
    block_on(rig.live.delete_stream("in"))?;
    assert!(matches!(rig.live.stream("in"), Err(Error::NotFound(_))));
    block_on(rig.live.start_query("q", Start::Resume))?;
    let stream = rig.live.stream("in")?;
    assert_eq!((stream.events, stream.watermark_ms, stream.settings), (0, None, StreamSettings::default()));
    rig.send("in", ticks(&[11, 12, 20]))?;
    rig.expect("q", &["10000#0 1", "20000#0 2"]);
    Ok(())
}

fn bad_requests_are_refused() -> Result<()> {
    let rig = Rig::scratch()?;
    let register = |id, query| block_on(rig.live.register(id, definition(query)));
    assert!(matches!(register("q", "SELECT"), Err(Error::Query(_))));
    assert!(matches!(register("q", "SELECT (fn:nothing(1) AS ?x) {}"), Err(Error::Query(_))));
    assert!(matches!(register("a\nb", "ASK {}"), Err(Error::Invalid(_))));
    for append in [Append::new("bifrons:graphs", vec![]), Append::new("in", vec![ticks(&[1]).project(&[1])?])]
    {
        assert!(matches!(block_on(rig.live.append(append)), Err(Error::Invalid(_))));
    }
    assert!(matches!(block_on(rig.live.flush("in")), Err(Error::NotFound(_))));
    assert!(matches!(Live::start(rig.live.store().clone(), Clock::system()), Err(Error::Conflict(_))));
    block_on(rig.live.shutdown())?;
    assert!(matches!(block_on(rig.live.append(Append::new("in", vec![ticks(&[1])]))), Err(Error::Store(_))));
    Ok(())
}
