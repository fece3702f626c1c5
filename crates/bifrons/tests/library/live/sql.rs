//! SQL in live operation: when its rows come, and how it follows the columns of its streams.

use anyhow::Result;
use bifrons::follow::Following;
use bifrons::input::InputFormat;
use bifrons::live::{Append, Definition, Origin, QueryState, Silence, Start, StreamSettings};
use bifrons::output::Shape;
use bifrons::{Bounds, Error, Language, QueryOptions};
use itertools::Itertools;
use libtest_mimic::Trial;

use super::rig::{NOW_MS, Rig, block_on, counting, ticks};
use crate::script::render;

pub fn trials() -> Vec<Trial> {
    super::trials![
        a_filter_waits_for_no_watermark_and_repeats_nothing,
        a_filter_starts_where_it_is_told,
        a_burst_reaches_a_slow_reader_in_order,
        an_interval_join_emits_with_its_last_input,
        a_complete_group_comes_early,
        a_session_closes_in_silence,
        a_silent_partition_holds_a_window_until_it_is_idle,
        lateness_is_revised_and_the_future_moves_nothing,
        a_late_event_revises_all_that_recalls_it,
        events_that_are_folded_ahead_count_once,
        a_gap_of_years_costs_nothing,
        a_query_waits_for_its_columns_and_follows_them,
        a_fault_in_the_data_fails_the_query_as_its_own,
        a_registered_query_is_a_view,
        sql_reads_the_results_of_other_languages,
        a_follower_sees_which_instant_is_revised,
    ]
}

fn counting_sql(seconds: u32) -> String {
    format!("SELECT count(*) FROM TUMBLE(t, time, INTERVAL '{seconds}' SECOND) GROUP BY window_end")
}

pub fn select(rig: &Rig, text: &str) -> Result<Vec<String>> {
    let query = rig.live.store().prepare_in(Language::Sql, text, &QueryOptions::default())?;
    let batches: Vec<_> = query.run(Bounds::default())?.try_collect()?;
    Ok(batches.iter().flat_map(|batch| render(batch, Shape::Rows)).collect())
}

fn a_filter_waits_for_no_watermark_and_repeats_nothing() -> Result<()> {
    let mut rig = Rig::durable()?;
    block_on(rig.live.configure("t", StreamSettings { delay_ms: 60_000, ..StreamSettings::default() }))?;
    rig.run_sql("q", "SELECT v FROM t WHERE v > 0", Start::default())?;
    rig.send_csv("t", "time,v;5000,1;5000,0")?;
    assert_eq!(rig.latest("q")?, ["1"]);
    rig.restart()?;
    rig.send_csv("t", "time,v;1000,2")?;
    block_on(rig.live.stop_query("q"))?;
    rig.send_csv("t", "time,v;5000,3")?;
    block_on(rig.live.start_query("q", Start::Resume))?;
    rig.settle();
    assert_eq!(rig.latest("q")?, ["1", "2", "3"]);
    assert!(rig.results_after("q", 0)?.iter().all(|it| (it.origin, it.revision) == (Origin::Arrival, 0)));
    Ok(())
}

fn a_filter_starts_where_it_is_told() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.send_csv("t", "time,v;1000,1;5000,2")?;
    let starts = [("end", Start::LiveEnd), ("all", Start::Beginning), ("at", Start::At(3_000))];
    starts.into_iter().try_for_each(|(id, start)| rig.run_sql(id, "SELECT v FROM t", start))?;
    rig.send_csv("t", "time,v;2000,3;6000,4")?;
    let rows: Vec<_> = starts.iter().map(|(id, _)| rig.latest(id).map(|rows| rows.concat())).try_collect()?;
    assert_eq!(rows, ["34", "1234", "24"]);
    Ok(())
}

fn a_burst_reaches_a_slow_reader_in_order() -> Result<()> {
    const ROWS: usize = 300_000;
    let rig = Rig::scratch()?;
    rig.run_sql("q", "SELECT id FROM t", Start::default())?;
    rig.send_csv("t", &format!("time,id;{}", (0..ROWS).map(|id| format!("{},{id}", id / 1000)).join(";")))?;
    assert!(rig.latest("q")?.into_iter().eq((0..ROWS).map(|id| id.to_string())));
    assert!(rig.results_after("q", 0)?.iter().all(|result| result.rows.num_rows() <= 8192));
    Ok(())
}

fn an_interval_join_emits_with_its_last_input() -> Result<()> {
    let mut rig = Rig::durable()?;
    let query = "SELECT a.v, b.w FROM a JOIN b ON a.k = b.k AND b.time BETWEEN a.time AND a.time + INTERVAL '2' SECOND";
    rig.run_sql("q", query, Start::default())?;
    rig.send_csv("a", "time,k,v;1000,x,1")?;
    rig.send_csv("b", "time,k,w;2000,x,10;3001,x,20;90000,x,30")?;
    assert_eq!(rig.latest("q")?, ["1 10"]);
    rig.restart()?;
    rig.send_csv("a", "time,k,v;2500,x,2")?;
    assert_eq!(rig.latest("q")?, ["1 10", "2 20"]);
    Ok(())
}

fn a_complete_group_comes_early() -> Result<()> {
    let mut rig = Rig::durable()?;
    let query = "SELECT road, sum(cars) FROM TUMBLE(t, time, INTERVAL '10' SECOND) GROUP BY window_end, road
                 EMIT WHEN count(*) = max(lanes)";
    rig.run_sql("q", query, Start::default())?;
    rig.send_csv("t", "time,road,lanes,cars;1000,a,2,1;1000,b,2,10;1000,c,2,100")?;
    rig.expect("q", &[]);
    rig.send_csv("t", "time,road,lanes,cars;2000,a,2,2")?;
    rig.restart()?;
    rig.send_csv("t", "time,road,lanes,cars;3000,b,2,20")?;
    rig.send_csv("t", "time,road,lanes,cars;10000,a,2,5")?;
    rig.expect("q", &["10000#0 a 3", "10000#1 a 3, b 30", "10000#2 a 3, b 30, c 100"]);
    let (status, last) = (rig.live.query("q")?, rig.results_after("q", 2)?.remove(0));
    let earlier = block_on(rig.live.subscribe("q", 0)?.earlier(&last))?;
    assert_eq!(earlier.iter().map(|rows| rows.num_rows()).collect_vec(), [1, 2]);
    assert_eq!((status.is_early, status.key), (true, Some(vec!["road".to_owned()])));
    Ok(())
}

fn a_session_closes_in_silence() -> Result<()> {
    let rig = Rig::scratch()?;
    let query =
        "SELECT count(*) FROM SESSION(t, time, INTERVAL '5' SECOND) GROUP BY window_start, window_end";
    rig.run_sql("q", query, Start::default())?;
    rig.send_csv("t", "time,v;1000,1;2000,1")?;
    rig.wait(4_000);
    assert_eq!(rig.latest("q")?, [""; 0]);
    rig.wait(1_100);
    assert_eq!(rig.latest("q")?, ["2"]);
    Ok(())
}

fn a_silent_partition_holds_a_window_until_it_is_idle() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.run_sql("q", &counting_sql(10), Start::default())?;
    let from = |partition: &str, text| {
        rig.append(Append { partition: partition.into(), ..rig.decode("t", text, InputFormat::Csv)? })
    };
    from("1", "time,v\n")?;
    rig.wait(1_000);
    from("0", "time,v\n1000,1\n5000,1\n12000,1")?;
    rig.expect("q", &[]);
    rig.wait(4_000);
    rig.expect("q", &["10000#0 2"]);
    from("1", "time,v\n13000,1")?;
    rig.flush("t")?;
    rig.expect("q", &["10000#0 2", "20000#0 2"]);
    Ok(())
}

fn lateness_is_revised_and_the_future_moves_nothing() -> Result<()> {
    let rig = Rig::scratch()?;
    block_on(rig.live.configure("t", StreamSettings { delay_ms: 15_000, ..StreamSettings::default() }))?;
    rig.run_sql("q", &counting_sql(60), Start::default())?;
    let send = |time_ms: i64| rig.send_csv("t", &format!("time,v;{time_ms},1"));
    assert_eq!(send(NOW_MS + 86_400_000)?.future_events, 1);
    [10_000, 61_000, 55_000].into_iter().try_for_each(|time_ms| send(time_ms).map(drop))?;
    rig.expect("q", &[]);
    [76_000, 58_000].into_iter().try_for_each(|time_ms| send(time_ms).map(drop))?;
    rig.expect("q", &["60000#0 2", "60000#1 3"]);
    assert_eq!(rig.live.stream("t")?.late_events, 1);
    Ok(())
}

fn a_late_event_revises_all_that_recalls_it() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.send_csv("t", "time,k,v;1000,a,1")?;
    let query = "SELECT v, lag(v) OVER (PARTITION BY k ORDER BY time) FROM t";
    rig.run_sql("q", query, Start::At(50_000))?;
    rig.send_csv("t", "time,k,v;900000,a,3;901000,b,0")?;
    assert_eq!(rig.latest("q")?, ["3 1"]);
    // It is before the query's start, and yet a later row depends on it.
    rig.send_csv("t", "time,k,v;2000,a,2")?;
    assert_eq!((rig.latest("q")?, rig.live.query("q")?.revisions), (vec!["3 2".to_owned()], 1));
    Ok(())
}

fn events_that_are_folded_ahead_count_once() -> Result<()> {
    let rig = Rig::scratch()?;
    let mut query = Definition::in_language(Language::Sql, counting_sql(1));
    query.options.goals.plan = Some("held".into());
    block_on(rig.live.register("q", query))?;
    block_on(rig.live.start_query("q", Start::default()))?;
    for (time_ms, events) in [(0, 1), (1, 70_000), (2, 70_000), (3, 5), (1_000, 1), (4, 70_000)] {
        rig.send_csv("t", &format!("time{}", format!(";{time_ms}").repeat(events)))?;
    }
    rig.expect("q", &["1000#0 140006", "1000#1 210006"]);
    Ok(())
}

fn a_gap_of_years_costs_nothing() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.send_csv("t", &format!("time,v;0,1;{},2;{NOW_MS},3", NOW_MS / 2))?;
    rig.run_sql("q", "SELECT v - lag(v) OVER (ORDER BY time) FROM t", Start::Beginning)?;
    rig.flush("t")?;
    assert_eq!(rig.latest("q")?.concat(), "-11");
    Ok(())
}

fn a_query_waits_for_its_columns_and_follows_them() -> Result<()> {
    let mut rig = Rig::durable()?;
    rig.run_sql("all", "SELECT * FROM T", Start::default())?;
    rig.run_sql(
        "sum",
        "SELECT sum(w) FROM TUMBLE(t, time, INTERVAL '1' SECOND) GROUP BY window_end",
        Start::default(),
    )?;
    let reason = |id| rig.silence(id).unwrap().map(|silence| silence.to_string()).unwrap_or_default();
    assert!(reason("all").contains("has no events yet"), "{}", reason("all"));
    rig.send_csv("T", "time,v;1000,1")?;
    assert!(matches!(rig.silence("sum")?, Some(Silence::Columns(reason)) if reason.contains('w')));
    rig.send_csv("T", "time,w;2000,2;3000,1")?;
    rig.restart()?;
    rig.send_csv("T", "time,w;2000,0.5")?;
    assert_eq!(rig.latest("all")?, ["1000 1 -", "2000 - 2", "3000 - 1", "2000 - 0.5"]);
    rig.expect("sum", &["2000#0 -", "3000#0 2", "3000#1 2.5"]);
    assert_eq!(rig.live.query("all")?.schema.fields().len(), 3);
    Ok(())
}

fn a_fault_in_the_data_fails_the_query_as_its_own() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.run_sql("q", "SELECT CAST(v AS INT) FROM t", Start::default())?;
    rig.send_csv("t", "time,v;1000,many")?;
    let QueryState::Failed(reason) = rig.live.query("q")?.state else { panic!("it goes on") };
    assert!(reason.contains("many") && !reason.contains("internal"), "{reason}");
    let error = select(&rig, "SELECT CAST(v AS INT) FROM t").unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(Error::Evaluation(_))), "{error:?}");
    Ok(())
}

fn a_registered_query_is_a_view() -> Result<()> {
    let mut rig = Rig::durable()?;
    rig.run_sql(
        "big",
        "CREATE VIEW twice AS SELECT time, 2 * v AS v FROM t; SELECT * FROM twice WHERE v > 2",
        Start::default(),
    )?;
    rig.run_sql(
        "q",
        "SELECT sum(v) FROM TUMBLE(Big, time, INTERVAL '1' SECOND) GROUP BY window_end",
        Start::default(),
    )?;
    rig.run_sql("t", "SELECT v FROM t", Start::default())?;
    rig.send_csv("t", "time,v;0,1;1,2;1000,1")?;
    assert_eq!(select(&rig, "SELECT v FROM big")?, ["4"]);
    // Its names stay as they were bound.
    block_on(rig.live.stop_query("big"))?;
    block_on(rig.live.remove_query("big"))?;
    rig.restart()?;
    rig.send_csv("t", "time,v;2,3")?;
    rig.expect("q", &["1000#0 4", "1000#1 10"]);
    assert!(select(&rig, "SELECT v FROM big").is_err());
    Ok(())
}

fn sql_reads_the_results_of_other_languages() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.run("counts", &counting(10, 10), Start::default())?;
    [&[1, 11, 21][..], &[2, 3]]
        .into_iter()
        .try_for_each(|seconds| rig.send("in", ticks(seconds)).map(drop))?;
    assert_eq!(select(&rig, "SELECT max(window_end), sum(n) FROM counts")?, ["20000 4"]);
    assert!(rig.run_sql("q", "SELECT * FROM counts", Start::default()).is_err());
    Ok(())
}

fn a_follower_sees_which_instant_is_revised() -> Result<()> {
    let rig = Rig::scratch()?;
    let query = Definition::in_language(Language::Sql, counting_sql(1) + " HAVING count(*) < 3");
    let mut following = block_on(Following::register(&rig.live, query))?;
    block_on(following.start(Start::default()))?;
    ["0,1;1000,1", "1,1", "2,1"]
        .into_iter()
        .try_for_each(|rows| rig.send_csv("t", &format!("time,v;{rows}")).map(drop))?;
    let rows: Vec<_> = std::iter::from_fn(|| block_on(following.next_stored()).transpose()).try_collect()?;
    assert_eq!(
        rows.iter().flat_map(|rows| render(rows, Shape::Rows)).collect_vec(),
        ["1 - -", "2 1 1000", "- 2 1000"]
    );
    Ok(())
}
