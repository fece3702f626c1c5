//! Windows on the past: when they are ready, and the results that only they give.

use std::io::Write;

use anyhow::Result;
use bifrons::input::InputFormat;
use bifrons::live::{Append, Origin, QueryState, Silence, Start};
use bifrons::{LoadOptions, Source};
use itertools::Itertools;

use super::rig::*;
use crate::script::event;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    super::trials![
        a_history_without_live_events_is_ready,
        a_history_that_lags_holds_the_query,
        a_history_that_is_loading_holds_the_query,
        fixed_windows_give_one_stored_result,
        a_baseline_gives_its_rows_first,
        a_sliding_baseline_gives_each_instance,
        a_window_on_the_log_alone_answers_what_is_past,
        changes_to_constant_data_apply_to_later_instants,
        istream_and_dstream_report_what_constant_data_changes,
        a_restart_hides_no_change_of_constant_data,
        a_late_row_enters_once_though_a_seam_follows,
    ]
}

const LOG: [&str; 5] = ["1000 :a :v 10", "2000 :a :v 20", "3000 :a :v 20", "3000 :b :v 5", "4000 :b :v 7"];
const LIVE: &str = "FROM NAMED WINDOW :w ON STREAM :in [RANGE 1000 STEP 1000]";
const FIXED: &str = "START 0 END 5000";
const EARLIER: &str = "OFFSET 9000 RANGE 2000 STEP 1000";

fn joined(extent: &str) -> String {
    format!(
        "SELECT ?v ?old {LIVE} FROM NAMED WINDOW :h ON LOG :past [{extent}]
         WHERE {{ WINDOW :w {{ ?s :v ?v }} WINDOW :h {{ ?s :v ?old }} }}"
    )
}

fn send_live(rig: &Rig) -> Result<()> {
    rig.send("in", batch(["10000 :b :v 1", "11000 :a :v 2"])).map(drop)
}

fn waits_for_history(rig: &Rig) -> Result<()> {
    rig.expect("q", &[]);
    assert_eq!(rig.silence("q")?, Some(Silence::History { stream: "past".into() }));
    Ok(())
}

fn a_history_without_live_events_is_ready() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.load("past", &LOG[..4])?;
    rig.run("q", &joined(EARLIER), Start::default())?;
    send_live(&rig)?;
    rig.expect("q", &["11000#0 1 5"]);
    Ok(())
}

fn a_history_that_lags_holds_the_query() -> Result<()> {
    for (extent, expected) in [(EARLIER, "11000#0 1 5"), (FIXED, "11000#0 1 5, 1 7")] {
        let rig = Rig::scratch()?;
        rig.send("past", batch(&LOG[..3]))?;
        rig.run("q", &joined(extent), Start::default())?;
        send_live(&rig)?;
        waits_for_history(&rig)?;
        let mut results = rig.live.subscribe("q", 0)?;
        block_on(rig.live.append(Append::new("past", vec![batch(&LOG[3..]), batch(["5001 :c :v 0"])])))?;
        assert_eq!(show(&block_on(results.next()).unwrap()?), expected);
    }
    Ok(())
}

fn a_history_that_is_loading_holds_the_query() -> Result<()> {
    let (rig, (reader, mut writer)) = (Rig::scratch()?, std::io::pipe()?);
    rig.load("past", &LOG[..1])?;
    rig.run("q", &joined(FIXED), Start::default())?;
    let store = rig.live.store().clone();
    let load = std::thread::spawn(move || {
        store.load(
            "past",
            vec![Source::reader("pipe", reader, InputFormat::EventLines)],
            &LoadOptions::default(),
        )
    });
    // More than a pipe holds, so the load has begun when this returns.
    writer.write_all(event(LOG[3]).repeat(50_000).as_bytes())?;
    send_live(&rig)?;
    waits_for_history(&rig)?;
    drop(writer);
    load.join().unwrap()?;
    assert_eq!(show(&block_on(rig.live.subscribe("q", 0)?.next()).unwrap()?), "11000#0 1 5");
    Ok(())
}

fn fixed_windows_give_one_stored_result() -> Result<()> {
    let mut rig = Rig::durable()?;
    rig.append(Append { backlog: true, ..Append::new("past", vec![batch(&LOG[..2])]) })?;
    let query =
        "SELECT ?s ?v FROM NAMED WINDOW :h ON LOG :any [START 2000 END 3000] { WINDOW :h { ?s :v ?v } }";
    rig.run("q", query, Start::default())?;
    waits_for_history(&rig)?;
    rig.send("past", batch(&LOG[2..]))?;
    rig.restart()?;
    rig.settle();
    rig.expect("q", &["3000#0 :a 20, :b 5"]);
    assert_eq!(rig.results_after("q", 0)?[0].origin, Origin::Historical);
    assert_eq!(rig.live.query("q")?.state, QueryState::Completed);
    assert_eq!(block_on(rig.live.start_query("q", Start::default()))?.start_seq, 1);
    rig.settle();
    rig.expect("q", &["3000#0 :a 20, :b 5"; 2]);
    Ok(())
}

fn with_baseline(extent: &str) -> Result<Rig> {
    let rig = Rig::durable()?;
    rig.load("past", &LOG)?;
    let query = format!(
        "SELECT ?s ?v ?old {LIVE} FROM NAMED WINDOW :h ON LOG :past [{extent}] USING BASELINE :h AGGREGATE
         WHERE {{ WINDOW :h {{ ?s :v ?old }} WINDOW :w {{ ?s :v ?v }} ?s <https://janus.rs/baseline#old> ?old }}"
    );
    rig.run("q", &query, Start::default())?;
    Ok(rig)
}

fn a_baseline_gives_its_rows_first() -> Result<()> {
    let (mut rig, block) = (with_baseline(FIXED)?, "5000#0 :a 10, :a 20, :b 5, :b 7");
    rig.expect("q", &[block]);
    rig.restart()?;
    send_live(&rig)?;
    // The instant of this revision is that of the block, whose rows it must not take for its own.
    rig.send("in", batch(["4000 :b :v 3"]))?;
    rig.expect("q", &[block, "11000#0 :b 1 ~6", "5000#1 :b 3 ~6"]);
    let origins = rig.results_after("q", 0)?.iter().map(|result| result.origin).collect_vec();
    assert_eq!(origins, [Origin::Historical, Origin::Live, Origin::Live]);
    Ok(())
}

fn a_sliding_baseline_gives_each_instance() -> Result<()> {
    let rig = with_baseline(EARLIER)?;
    send_live(&rig)?;
    let instances = ["11000#0 :a 20, :b 5", "12000#0 :a 20, :b 5, :b 7", "13000#0 :b 7"];
    assert_eq!(rig.results_after("q", 0)?[..3].iter().map(show).collect_vec(), instances);
    assert_eq!(rig.results_after("q", 3)?.iter().map(|result| result.window_end).collect_vec(), [11_000]);
    Ok(())
}

fn a_window_on_the_log_alone_answers_what_is_past() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.load("past", &LOG)?;
    let query = "SELECT ?v FROM NAMED WINDOW :h ON LOG :past [OFFSET 4000 RANGE 2000 STEP 1000] { WINDOW :h { ?s :v ?v } }";
    rig.run("q", query, Start::default())?;
    rig.wait(1_000);
    rig.expect("q", &["5000#0 10, 20", "6000#0 20, 5", "7000#0 20, 5, 7"]);
    assert!(rig.results_after("q", 0)?.iter().all(|result| result.origin == Origin::Historical));
    Ok(())
}

fn changes_to_constant_data_apply_to_later_instants() -> Result<()> {
    let rig = Rig::scratch()?;
    let name = |name: &str| {
        let text = format!("<urn:x:b> <urn:x:name> \"{name}\" .");
        let graph = Source::reader("graph", text.as_bytes(), InputFormat::Turtle);
        rig.live.store().load_graphs(vec![(None, graph)], &LoadOptions::default())
    };
    name("old")?;
    rig.load("past", &LOG[..4])?;
    rig.run(
        "q",
        &joined(FIXED).replace("?old FROM", "?old ?name FROM").replace("WHERE {", "WHERE { ?s :name ?name"),
        Start::default(),
    )?;
    send_live(&rig)?;
    name("new")?;
    rig.load("past", &LOG[4..])?;
    rig.send("in", batch(["11500 :b :v 3", "12000 :a :v 4"]))?;
    rig.expect("q", &["11000#0 1 5 \"old\"", "12000#0 3 5 \"new\", 3 7 \"new\""]);
    Ok(())
}

fn istream_and_dstream_report_what_constant_data_changes() -> Result<()> {
    change_constant_data(Rig::scratch()?, |_| Ok(()))
}

fn a_restart_hides_no_change_of_constant_data() -> Result<()> {
    change_constant_data(Rig::durable()?, Rig::restart)
}

fn change_constant_data(mut rig: Rig, interrupt: fn(&mut Rig) -> Result<()>) -> Result<()> {
    let limit = |rig: &Rig, limit: i64| {
        let text = format!("<urn:x:a> <urn:x:limit> {limit} .");
        let graph = Source::reader("graph", text.as_bytes(), InputFormat::Turtle);
        rig.live.store().load_graphs(vec![(None, graph)], &LoadOptions::default())
    };
    let send =
        |rig: &Rig, times: &[i64]| rig.send("in", batch(times.iter().map(|time| format!("{time} :a :v 50"))));
    limit(&rig, 100)?;
    rig.load("past", &["1 :b :v 1"])?;
    for id in ["ISTREAM", "DSTREAM"] {
        let pattern = "{ ?s :limit ?l WINDOW :w { ?s :v ?v } FILTER(?v > ?l) }";
        rig.run(id, &format!("REGISTER {id} :o AS SELECT ?s {LIVE} {pattern}"), Start::default())?;
    }
    rig.run("fixed", &format!("REGISTER ISTREAM :o AS {}", joined(FIXED)), Start::default())?;
    send(&rig, &[0, 1000, 2000])?;
    limit(&rig, 20)?;
    limit(&rig, 10)?;
    rig.load("past", &["2 :a :v 7"])?;
    interrupt(&mut rig)?;
    send(&rig, &[3000, 4000, 5000])?;
    interrupt(&mut rig)?;
    // A revision of the seam keeps its row.
    send(&rig, &[2500])?;
    block_on(rig.live.stop_query("DSTREAM"))?;
    interrupt(&mut rig)?;
    limit(&rig, 100)?;
    block_on(rig.live.start_query("DSTREAM", Start::Resume))?;
    send(&rig, &[6000, 7000])?;
    rig.expect("ISTREAM", &["3000#0 :a"]);
    rig.expect("DSTREAM", &["6000#0 :a"]);
    rig.expect("fixed", &["3000#0 50 7"]);
    Ok(())
}

fn a_late_row_enters_once_though_a_seam_follows() -> Result<()> {
    let rig = Rig::durable()?;
    let query = "REGISTER ISTREAM :o AS SELECT ?v FROM NAMED WINDOW :w ON STREAM :in [RANGE 9000 STEP 1000]
        FROM NAMED WINDOW :h ON LOG :in [START 0 END 100] { WINDOW :w { ?s :v ?v } WINDOW :h { ?s :is ?kind } }";
    rig.send("in", batch(["0 :a :is 1"]))?;
    rig.run("q", query, Start::default())?;
    for event in ["500 :a :v 1", "1500 :b :v 0", "50 :c :is 1", "2500 :b :v 0", "3500 :b :v 0", "600 :a :v 2"]
    {
        rig.send("in", batch([event]))?;
    }
    assert_eq!(rig.latest("q")?.into_iter().sorted().collect_vec(), ["1000 1", "1000 2"]);
    Ok(())
}
