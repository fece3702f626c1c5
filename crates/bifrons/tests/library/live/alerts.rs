//! Alerts: one message when an episode fires and one when it ends, whatever happens in between.

use std::path::Path;

use anyhow::Result;
use bifrons::alerts::{ALL, Alert, Condition, Rule};
use bifrons::input::InputFormat;
use bifrons::live::{Definition, Start};
use bifrons::output::Shape;
use bifrons::pipeline::Pipeline;
use bifrons::{Bounds, Language, LoadOptions, QueryOptions, Source};
use itertools::Itertools;
use libtest_mimic::Trial;

use super::rig::{Rig, block_on, counting, definition, ticks};
use crate::script::{in_milliseconds, render};

pub fn trials() -> Vec<Trial> {
    super::trials![
        an_episode_fires_once_and_ends_once_across_restarts,
        a_changed_query_keeps_what_still_fires,
        a_revision_withdraws,
        history_notifies_nobody_until_live_events_bear_it_out,
        single_events_end_by_the_watermark,
        an_open_instant_fires_early_and_ends_nothing,
        a_calendar_step_is_no_gap,
        other_languages_have_episodes_too,
        a_pipeline_declares_alerts,
        the_score_is_known_by_its_name,
        bad_alerts_are_refused,
        live_messages_are_the_episodes_of_a_backtest,
    ]
}

fn above(least: u32) -> String {
    format!(
        "SELECT k, max(v) FROM TUMBLE(t, time, INTERVAL '1' SECOND) GROUP BY window_end, k HAVING avg(v) > {least}"
    )
}

fn put(rig: &Rig, query: &str, rule: Rule) -> bifrons::Result<()> {
    let condition = Condition::Own(Definition::in_language(Language::Sql, query));
    block_on(rig.live.put_alert("a", Alert { condition, rule }))?;
    rig.settle();
    Ok(())
}

fn lasting(for_ms: u64) -> Rule {
    Rule { for_ms, ..Rule::default() }
}

/// A value for the key `x` in each second from `first_s` on.
fn send(rig: &Rig, first_s: usize, values: &[i32]) -> Result<()> {
    let send =
        |(second, value)| rig.send_csv("t", &format!("time,k,v;{},x,{value}", second * 1000)).map(drop);
    (first_s..).zip(values).try_for_each(send)
}

/// Time, state, labels, start, end, value, peak and whether it is withdrawn.
fn said(rig: &Rig) -> Vec<String> {
    assert_eq!(rig.live.alert("a").unwrap().error, None);
    rig.latest("a").unwrap().iter().map(|row| row.replacen(" a ", " ", 1)).collect()
}

fn episodes(rig: &Rig, query: &Definition, rule: Rule) -> Result<Vec<String>> {
    let options = QueryOptions { episodes: Some(rule), ..query.options.clone() };
    let query = rig.live.store().prepare_in(query.language, &query.text, &options)?;
    let batches: Vec<_> = query.run(Bounds::default())?.try_collect()?;
    assert!(batches.iter().all(|batch| batch.schema_ref() == query.schema()));
    Ok(batches.iter().flat_map(|batch| render(batch, Shape::Rows)).collect())
}

fn an_episode_fires_once_and_ends_once_across_restarts() -> Result<()> {
    let mut rig = Rig::durable()?;
    put(&rig, &above(5), lasting(2_000))?;
    send(&rig, 0, &[9, 0, 6, 8, 7])?;
    let pending = rig.live.alert("a")?.episodes;
    assert_eq!((said(&rig).len(), pending[0].is_firing, pending[0].start_ms), (0, false, 3_000));
    for (second, value) in (5..).zip([6, 6, 0, 0, 0]) {
        rig.restart()?;
        send(&rig, second, &[value])?;
    }
    assert_eq!(
        said(&rig),
        ["5000 firing {k: x} 3000 - 7 8 false", "8000 resolved {k: x} 3000 7000 6 8 false"]
    );
    assert_eq!((rig.latest(ALL)?, rig.live.alert("a")?.episodes), (rig.latest("a")?, Vec::new()));
    Ok(())
}

fn a_changed_query_keeps_what_still_fires() -> Result<()> {
    let mut rig = Rig::durable()?;
    put(&rig, &above(5), lasting(1_000))?;
    send(&rig, 0, &[9, 9, 9])?;
    put(&rig, &above(5), lasting(1_000))?;
    put(&rig, &above(7), lasting(3_000))?;
    rig.restart()?;
    send(&rig, 3, &[9, 8])?;
    assert_eq!(said(&rig), ["2000 firing {k: x} 1000 - 9 9 false"]);
    send(&rig, 5, &[6, 9, 9, 9, 9, 9])?;
    assert_eq!(
        said(&rig)[1..],
        ["6000 resolved {k: x} 1000 5000 8 9 false", "10000 firing {k: x} 7000 - 9 9 false"]
    );
    block_on(rig.live.remove_alert("a"))?;
    rig.settle();
    assert_eq!(rig.latest(ALL)?[3..], ["10000 a resolved {k: x} 7000 10000 9 9 true"]);
    assert_eq!(rig.live.queries().iter().map(|query| &query.id).collect_vec(), [ALL]);
    Ok(())
}

fn a_revision_withdraws() -> Result<()> {
    let rig = Rig::scratch()?;
    put(&rig, &above(5), Rule { hold_ms: Some(3_000), ..Rule::default() })?;
    send(&rig, 0, &[9, 0, 0])?;
    send(&rig, 0, &[-9])?;
    assert_eq!(
        said(&rig),
        ["1000 firing {k: x} 1000 - 9 9 false", "2000 resolved {k: x} 1000 1000 9 9 true"]
    );
    // One that gives an instant its rows fires.
    send(&rig, 1, &[20])?;
    assert_eq!(said(&rig)[2..], ["2000 firing {k: x} 2000 - 20 20 false"]);
    Ok(())
}

fn history_notifies_nobody_until_live_events_bear_it_out() -> Result<()> {
    let rig = Rig::scratch()?;
    rig.run_sql("q", &above(5), Start::Beginning)?;
    send(&rig, 0, &[9, 0, 0])?;
    block_on(
        rig.live.put_alert("a", Alert { condition: Condition::Query("q".into()), rule: Rule::default() }),
    )?;
    let text = "time,k,v\n3000,x,9\n4000,x,0\n5000,x,9\n5000,y,9\n";
    let options = LoadOptions { read: in_milliseconds(), ..LoadOptions::default() };
    rig.live.store().load("t", vec![Source::reader("old", text.as_bytes(), InputFormat::Csv)], &options)?;
    rig.wait(60_000);
    assert_eq!(said(&rig), [""; 0]);
    send(&rig, 6, &[9, 9])?;
    assert_eq!(said(&rig), ["6001 firing {k: x} 6000 - 9 9 false"]);
    // A source that catches up on hours tells only of the present.
    rig.send_csv("t", "time,k,v;8000,x,0;9000,y,9;10000,y,0;9000000,y,0")?;
    assert_eq!(said(&rig)[1..], ["9000 resolved {k: x} 6000 8000 9 9 false"]);
    Ok(())
}

fn single_events_end_by_the_watermark() -> Result<()> {
    let rig = Rig::scratch()?;
    put(&rig, "SELECT k, v FROM t WHERE v > 5", Rule::default())?;
    send(&rig, 1, &[9, 0, 7])?;
    rig.wait(299_000);
    assert_eq!(said(&rig), ["1000 firing {k: x} 1000 - 9 9 false"]);
    rig.wait(3_600_000);
    assert_eq!(said(&rig)[1..], ["303000 resolved {k: x} 1000 3000 7 9 false"]);
    // The source goes on where it was, far behind the watermark that has run on.
    send(&rig, 4, &[0])?;
    assert_eq!(said(&rig).len(), 2);
    send(&rig, 400, &[8])?;
    assert_eq!(said(&rig)[2..], ["400000 firing {k: x} 400000 - 8 8 false"]);
    Ok(())
}

fn an_open_instant_fires_early_and_ends_nothing() -> Result<()> {
    let rig = Rig::scratch()?;
    put(&rig, &(above(5) + " EMIT WHEN count(*) = 1"), Rule::default())?;
    send(&rig, 0, &[9])?;
    rig.send_csv("t", "time,k,v;1000,y,9")?;
    assert_eq!(said(&rig), ["1000 firing {k: x} 1000 - 9 9 false", "2000 firing {k: y} 2000 - 9 9 false"]);
    send(&rig, 1, &[9, 9])?;
    assert_eq!(said(&rig).len(), 2);
    Ok(())
}

fn a_calendar_step_is_no_gap() -> Result<()> {
    const DAY_MS: i64 = 86_400_000;
    let rig = Rig::scratch()?;
    // The clocks go back on the second of these days.
    let rows = [0, 1, 2, 4].map(|day| format!("{},1", 1_761_393_600_000 + day * DAY_MS));
    rig.send_csv("t", &format!("time,v;{}", rows.join(";")))?;
    let text = "SELECT count(*) FROM TUMBLE(t, time, INTERVAL '1' DAY, 'Europe/Berlin') GROUP BY window_end";
    let found = episodes(&rig, &Definition::in_language(Language::Sql, text), Rule::default())?;
    assert_eq!(found, ["1761429600000 1761606000000 1", "1761778800000 1761778800000 1"]);
    Ok(())
}

fn other_languages_have_episodes_too() -> Result<()> {
    let rig = Rig::scratch()?;
    let query = definition(&(counting(1, 1).replace("SELECT", "SELECT ?s") + " HAVING (COUNT(*) > 1)"));
    block_on(
        rig.live.put_alert("a", Alert { condition: Condition::Own(query.clone()), rule: Rule::default() }),
    )?;
    rig.send("in", ticks(&[0, 0, 1, 1, 1, 2, 3]))?;
    assert_eq!(episodes(&rig, &query, Rule::default())?, ["urn:x:a 1000 2000 3"]);
    assert_eq!(said(&rig)[1], "3000 resolved {s: urn:x:a} 1000 2000 3 3 false");

    let text = "up{job=\"a\\\"\",i=\"1\"} -4 0\nup{job=\"a\\\"\",i=\"2\"} 3 60000\n";
    rig.live.store().load(
        "m",
        vec![Source::reader("m", text.as_bytes(), InputFormat::Prometheus)],
        &LoadOptions::default(),
    )?;
    let query = Definition::in_language(Language::Promql, "last_over_time(up[1m])");
    assert_eq!(episodes(&rig, &query, Rule::default())?[0], r#"{i="1", job="a\""} 0 0 -4"#);
    assert_eq!(
        episodes(&rig, &query, Rule { key: Some(vec!["job".into()]), ..Rule::default() })?,
        ["a\" 0 60000 -4"]
    );
    Ok(())
}

fn a_pipeline_declares_alerts() -> Result<()> {
    let mut rig = Rig::durable()?;
    let script = |least| {
        let text = format!(
            "CREATE VIEW high AS {}; CREATE ALERT b WITH (hold = '1m', score = 'K') AS SELECT k FROM high FOR '1h';
             CREATE ALERT a FOR INTERVAL '1' SECOND ON High; CREATE SINK s FROM A WITH (target = 'x.jsonl')",
            above(least)
        );
        Pipeline::parse(&text, Path::new(""))
    };
    block_on(script(5)?.apply(&rig.live))?;
    send(&rig, 0, &[9, 9, 9])?;
    rig.restart()?;
    let pipeline = script(6)?;
    block_on(pipeline.apply(&rig.live))?;
    send(&rig, 3, &[9, 6, 6])?;
    assert_eq!(
        said(&rig),
        ["2000 firing {k: x} 1000 - 9 9 false", "5000 resolved {k: x} 1000 4000 9 9 false"]
    );
    assert_eq!(rig.live.alert("b")?.alert.rule.for_ms, 3_600_000);
    assert!(pipeline.is_alert(&pipeline.sinks()[0].subject));
    let query = Definition::in_language(Language::Sql, pipeline.query_text()?);
    assert_eq!(episodes(&rig, &query, pipeline.episodes().cloned().unwrap())?, ["x 1000 4000 9"]);
    Ok(())
}

fn the_score_is_known_by_its_name() -> Result<()> {
    let rig = Rig::scratch()?;
    send(&rig, 0, &[1])?;
    for (columns, peak) in [("2 AS a, 3 AS b, 4 AS usual, 5 AS high", 3), ("2 AS z, 3 AS b", 2)] {
        let query = Definition::in_language(Language::Sql, format!("SELECT k, {columns} FROM t"));
        assert_eq!(episodes(&rig, &query, Rule::default())?, [format!("x 0 0 {peak}")]);
    }
    Ok(())
}

fn bad_alerts_are_refused() -> Result<()> {
    let rig = Rig::scratch()?;
    send(&rig, 0, &[1])?;
    let keyed = Rule { key: Some(vec!["road".into()]), ..Rule::default() };
    let refusal = |query, rule| put(&rig, query, rule).unwrap_err().to_string();
    assert!(refusal("SELECT k FROM t", keyed).contains("no column \"road\", but k"));
    assert!(refusal("SELECT count(*) FROM t", Rule::default()).contains("windows or events"));
    rig.send("in", ticks(&[1]))?;
    let terms =
        definition("SELECT * FROM NAMED WINDOW :w ON STREAM :in [RANGE 1 STEP 1] { WINDOW :w { ?s ?p ?o } }");
    assert!(episodes(&rig, &terms, Rule::default()).is_err_and(|it| it.to_string().contains("a key")));
    assert!(rig.live.queries().is_empty());
    rig.run_sql("a", "SELECT k FROM t", Start::default())?;
    assert!(refusal("SELECT k FROM t", Rule::default()).contains("is taken"));
    Ok(())
}

fn live_messages_are_the_episodes_of_a_backtest() -> Result<()> {
    for seed in 0..6 {
        let (mut random, mut rig) = (fastrand::Rng::with_seed(seed), Rig::durable()?);
        let rule = Rule { hold_ms: Some(1_000 * random.u64(1..4)), ..lasting(1_000 * random.u64(..3)) };
        put(&rig, &above(4), rule.clone())?;
        let mut rows = (0..40)
            .cartesian_product(["x", "y"])
            .map(|(second, k)| format!("{},{k},{}", second * 1000, random.u8(..9)))
            .collect_vec();
        rows.push("60000,x,0".into());
        for rows in rows.chunks(random.usize(1..12)) {
            rig.send_csv("t", &format!("time,k,v;{}", rows.join(";")))?;
            if random.u8(..8) == 0 {
                rig.restart()?;
            }
        }
        let messages = said(&rig)
            .iter()
            .map(|row| row.replace(['{', '}'], "").split(' ').map(String::from).collect_vec())
            .collect_vec();
        for own in messages.iter().into_group_map_by(|words| &words[3]).into_values() {
            assert!(
                own.iter().map(|words| &*words[1]).eq(["firing", "resolved"].repeat(own.len() / 2)),
                "{seed}"
            );
        }
        let resolved = messages
            .iter()
            .filter(|words| words[1] == "resolved")
            .map(|words| [3, 4, 5, 7].map(|at| &*words[at]).join(" "));
        let expected = episodes(&rig, &Definition::in_language(Language::Sql, above(4)), rule)?;
        assert!(expected.len() > 1);
        assert_eq!(resolved.sorted().collect_vec(), expected.into_iter().sorted().collect_vec(), "{seed}");
    }
    Ok(())
}
