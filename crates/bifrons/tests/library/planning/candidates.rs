//! Each exact plan of each query against its events alone, while the log changes in every way that it can.

use anyhow::{Result, ensure};
use bifrons::live::{Definition, Start};
use bifrons::{Bounds, Language, Store};
use libtest_mimic::Trial;

use super::{chosen, events, load, minutes, options, plain_rows, rows, text};
use crate::live::rig::{Rig, block_on};

/// In Janus-QL, `SLIDING` and `FIXED` stand for a window and the start of its block.
const QUERIES: [(Language, &str); 14] = [
    (Language::Sql, "SELECT avg(speed), count(*), min(road) FROM traffic"),
    (
        Language::Sql,
        "SELECT road, sum(speed), stddev(speed) FROM traffic WHERE lane = 1 AND speed > 9 GROUP BY road",
    ),
    (Language::Sql, "SELECT lane, median(speed + 0.5) FROM traffic WHERE road IN ('r1', 'r2') GROUP BY lane"),
    (
        Language::Sql,
        "SELECT name, max(speed) FROM traffic JOIN (VALUES (0, 'in'), (1, 'out')) v(lane, name) USING (lane) GROUP BY name",
    ),
    (
        Language::Sql,
        "SELECT window_end, road, avg(speed) FROM HOP(traffic, time, INTERVAL '2' MINUTE, INTERVAL '7' MINUTE) GROUP BY ALL",
    ),
    (
        Language::Sql,
        "SELECT window_end, count(*) FROM TUMBLE(traffic, time, INTERVAL '5' MINUTE) WHERE road = 'r2' GROUP BY ALL",
    ),
    (
        Language::Sparql,
        "SELECT ?road (AVG(?v) AS ?mean) (MAX(?v) AS ?most) SLIDING { ?road <urn:x:speed> ?v } } GROUP BY ?road",
    ),
    (Language::Sparql, "SELECT (SUM(?v) AS ?sum) SLIDING { <urn:x:r2> <urn:x:speed> ?v FILTER(?v > 9) } }"),
    (
        Language::Sparql,
        "SELECT (fn:quantile(?v, 0.9) AS ?q) FIXED { ?road <urn:x:speed> ?v FILTER(?road != <urn:x:r1>) } }",
    ),
    (Language::Promql, "sum by (lane) (sum_over_time(speed[10m]))"),
    (Language::Promql, "rate(speed{lane=\"1\"}[7m] offset 90s)"),
    (Language::Promql, "quantile_over_time(0.9, speed[5m])"),
    (Language::Promql, "changes(speed[20m]) + on (road) last_over_time(speed[20m])"),
    (Language::Promql, "quantile by (lane) (0.5, speed)"),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (index, (language, text)) in QUERIES.into_iter().enumerate() {
        let window = |extent| format!("FROM NAMED WINDOW <urn:x:w> ON {extent} WHERE {{ WINDOW <urn:x:w>");
        let text = text.replace("SLIDING", &window("STREAM <graph> [RANGE PT10M STEP PT3M]"));
        let text = text.replace("FIXED", &window("LOG <graph> [START 1700002987654 END 1700006123456]"));
        let text = if language == Language::Sparql {
            format!("PREFIX fn: <{}> {text}", bifrons_janusql::FUNCTION_NAMESPACE)
        } else {
            text
        };
        let name = |manner| format!("planning::{manner}::{language}::{index}");
        let own = text.clone();
        trials.push(crate::trial(name("repeated"), move || repeated(language, &own)));
        if text.contains("window_end") || text.contains("STEP") || language == Language::Promql {
            trials.push(crate::trial(name("live"), move || live(language, &text)));
        }
    }
    trials
}

fn repeated(language: Language, text: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let summaries = || glob::glob(&format!("{}/summaries/*", folder.path().display()));
    let agree = |store: &Store, when: &str| {
        for bounds in [minutes(20.3, 41.7), Bounds::default(), minutes(3.01, 70.9)] {
            let expected = plain_rows(store, language, text, None, bounds)?;
            ensure!(!expected.is_empty(), "there are no rows to compare");
            for plan in ["whole", "rebuilt", "kept", "maintained", "steps", "kept+steps"] {
                let query = store.prepare_in(language, text, &options(Some(plan), None))?;
                let (actual, report) = (rows(&query, bounds)?, query.plan_report(bounds)?);
                ensure!(
                    actual == expected,
                    "{when}, {plan} within {bounds:?} gives\n{actual:?}\nfor\n{expected:?}\n{report}"
                );
                ensure!(plan != "kept" || chosen(&report).contains(&"exact+kept"), "{report}");
            }
        }
        Ok(())
    };
    let store = Store::open(&folder)?;
    load(&store, language, &events(0, 0..60, 3000, 6))?;
    agree(&store, "at first")?;
    load(&store, language, &[events(1, 22..23, 9, 9), events(1, 60..80, 500, 6)].concat())?;
    agree(&store, "after late and new events")?;
    load(&store, language, &events(2, -10..40, 20, 9))?;
    agree(&Store::open_read_only(&folder)?, "beside the writer")?;
    store.close()?;

    let store = Store::open(&folder)?;
    agree(&store, "after a restart")?;
    store.close()?;
    ensure!(summaries()?.count() > 0, "no summary was stored");
    for path in summaries()?.flatten() {
        let mut bytes = std::fs::read(&path)?;
        bytes.iter_mut().skip(1000).step_by(1777).for_each(|byte| *byte ^= 0x10);
        std::fs::write(path, bytes)?;
    }
    agree(&Store::open(&folder)?, "after damage")
}

fn live(language: Language, query: &str) -> Result<()> {
    let (plans, mut rig) = (["whole", "rebuilt", "held", "maintained"], Rig::durable()?);
    let send = |rig: &Rig, events: &[super::Event]| {
        let (stream, text, format) = text(language, events);
        match language {
            Language::Promql => load(rig.live.store(), language, events).map(|()| rig.settle()),
            _ => rig.append(rig.decode(stream, &text, format)?).map(drop),
        }
    };
    send(&rig, &events(0, 0..30, 900, 6))?;
    for plan in plans {
        let definition =
            Definition { options: options(Some(plan), None), ..Definition::in_language(language, query) };
        block_on(rig.live.register(plan, definition))?;
        block_on(rig.live.start_query(plan, Start::Beginning))?;
    }
    for round in 3..7 {
        send(&rig, &events(0, 10 * round..10 * round + 10, 300, 6))?;
        send(&rig, &events(round, 10 * round - 15..10 * round + 5, 5, 9))?;
        match round {
            4 => rig.restart()?,
            // Lets the upkeep build the summary, so that results come from before and after it is there.
            5 => std::thread::sleep(std::time::Duration::from_millis(700)),
            _ => {}
        }
    }
    rig.flush(text(language, &[]).0)?;
    rig.settle();
    ensure!(chosen(&rig.live.plan_report("maintained")?).contains(&"exact+maintained"));
    plans.into_iter().try_for_each(|plan| rig.agrees_with_backtest(plan, None))
}
