//! Which pipelines can run on each partition. What is accepted must also give the same rows that way.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use bifrons::input::InputFormat;
use bifrons::output::Shape;
use bifrons::pipeline::Pipeline;
use bifrons::{Bounds, Language, LoadOptions, QueryOptions, Source, Store};
use itertools::Itertools;
use libtest_mimic::Trial;

use crate::script::render;
use crate::trial;

const COLUMNS: &str =
    "(k VARCHAR METADATA FROM 'key', p INT METADATA FROM 'partition', time TIMESTAMP, lane VARCHAR, v INT)";
const PARTITIONS: u32 = 3;

/// `W(t)` stands for its tumbling windows.
const BY_KEY: [&str; 16] = [
    "SELECT window_end, k, lane, sum(v) FROM W(a) GROUP BY window_end, lane, k",
    "WITH x AS (SELECT k AS road, time, v FROM a) SELECT road, max(v) FROM W(x) GROUP BY window_end, road",
    "SELECT DISTINCT window_end, k, lane FROM W(a)",
    "SELECT k, count(*) FROM SESSION(a, time, INTERVAL '2' SECOND) GROUP BY window_end, k",
    "SELECT k, v - lag(v) OVER (PARTITION BY k ORDER BY time) FROM a",
    "SELECT k, v FROM W(a) QUALIFY row_number() OVER (PARTITION BY window_end, k ORDER BY time) <= 2",
    "SELECT a.v, b.v FROM a JOIN b ON b.k = a.k AND b.time BETWEEN a.time AND a.time + INTERVAL '5' SECOND",
    "SELECT a.v, b.v FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.time >= b.time",
    "SELECT x.k, count(y.v) FROM W(a) x LEFT JOIN W(b) y USING (window_end, k) GROUP BY x.window_end, x.k",
    "SELECT x.v, y.v FROM W(a) x FULL JOIN W(b) y ON x.window_end = y.window_end AND x.k = y.k",
    "SELECT v FROM W(a) x WHERE NOT EXISTS (SELECT 1 FROM W(b) y WHERE y.window_end = x.window_end AND y.k = x.k)",
    "SELECT names.k, sum(v) FROM names JOIN W(a) x ON x.k = names.k GROUP BY window_end, names.k",
    "WITH u AS (SELECT * FROM a UNION ALL SELECT * FROM b) SELECT k, sum(v) FROM W(u) GROUP BY window_end, k",
    "WITH u AS (SELECT unnest([v, 1]) AS n, k, time FROM a) SELECT k, sum(n) FROM W(u) GROUP BY window_end, k",
    "SELECT k, lane, sum(v) FROM W(a) GROUP BY window_end, k, ROLLUP (lane)",
    "SELECT k, usual(sum(v), INTERVAL '10' SECOND, 2) FROM W(a) GROUP BY window_end, k ORDER BY k",
];

const ANYWHERE: [&str; 4] = [
    "SELECT k, v FROM a WHERE v > 50 UNION ALL SELECT lane, v FROM b",
    "SELECT name, v FROM a LEFT JOIN names ON names.k = a.lane",
    "SELECT v FROM a WHERE v > (SELECT count(*) FROM names)",
    "SELECT window_end, lane, sum(v) FROM W(a) GROUP BY window_end, p, k, lane",
];

const REFUSED: [(&str, &str); 17] = [
    ("SELECT sum(v) FROM W(a) GROUP BY window_end, lane", "GROUP BY (window_end, lane) lacks"),
    ("SELECT sum(v) FROM W(a) GROUP BY window_end, left(k, 1)", "GROUP BY (window_end, left("),
    ("SELECT count(*) FROM a", "GROUP BY is absent"),
    ("WITH lanes AS (SELECT DISTINCT window_end, lane FROM W(a)) SELECT * FROM lanes", "in lanes, DISTINCT"),
    ("WITH x AS (SELECT lane AS k, time FROM a) SELECT count(*) FROM W(x) GROUP BY window_end, k", "lacks"),
    (
        "SELECT count(*) FROM SESSION(a PARTITION BY lane, time, '2 seconds') GROUP BY window_end, k",
        "SESSION",
    ),
    ("SELECT lag(v) OVER (PARTITION BY lane ORDER BY time) FROM a", "PARTITION BY of lag (lane)"),
    ("SELECT k, sum(v) FROM W(a) GROUP BY window_end, k ORDER BY 2 LIMIT 3", "LIMIT"),
    ("SELECT a.v FROM a JOIN b ON a.k = b.lane AND a.time = b.time", "join of streams on k = lane"),
    ("SELECT a.v FROM a JOIN b ON (a.k = b.k OR a.v = b.v) AND a.time = b.time", "join of streams"),
    ("SELECT a.v FROM a ASOF JOIN b ON a.lane = b.lane AND a.time >= b.time", "join of streams"),
    (
        "SELECT count(*) FROM W(a) x LEFT JOIN b ON x.k = b.k AND x.time = b.time GROUP BY window_end, b.k",
        "lacks",
    ),
    ("SELECT name, v FROM names LEFT JOIN a USING (k)", "static table"),
    ("SELECT v FROM a WHERE v > (SELECT avg(v) FROM b)", "GROUP BY is absent|subquery"),
    ("SELECT k FROM a UNION ALL SELECT k FROM names", "UNION"),
    ("SELECT k, sum(v) FROM W(a) GROUP BY window_end, ROLLUP (k)", "grouping set"),
    ("SELECT * FROM names", "reads no stream"),
];

pub fn trials() -> Vec<Trial> {
    vec![
        trial("partitions::what_is_accepted_gives_the_same_rows", what_is_accepted_gives_the_same_rows),
        trial("partitions::a_refusal_names_the_part", a_refusal_names_the_part),
    ]
}

fn pipeline(folder: &Path, query: &str) -> Result<Pipeline> {
    fs::write(folder.join("names.csv"), "k,name\nk0,zero\nk1,one\nk9,nine\nl0,left\n")?;
    let windows = |text: String, table| {
        text.replace(&format!("W({table})"), &format!("TUMBLE({table}, time, INTERVAL '10' SECOND)"))
    };
    let text = format!(
        "CREATE STREAM a {COLUMNS} WITH (source = 'kafka://localhost/a', time_unit = 'ms');
         CREATE STREAM b {COLUMNS} WITH (source = 'kafka://localhost/b', time_unit = 'ms');
         CREATE TABLE names WITH (source = 'names.csv');
         CREATE VIEW result AS {};",
        ["a", "b", "x", "u"].into_iter().fold(query.to_owned(), windows)
    );
    Ok(Pipeline::parse(&text, folder)?)
}

/// The rows over the events of those partitions that are `wanted`.
fn rows(pipeline: &Pipeline, wanted: impl Fn(u32) -> bool) -> Result<Vec<String>> {
    let (store, mut random) = (Store::scratch(), fastrand::Rng::with_seed(3));
    pipeline.load(&store, &[], &LoadOptions::default())?;
    for stream in ["a", "b"] {
        let mut text = "k,p,time,lane,v\n".to_owned();
        for step in 0..80 {
            let (key, lane, value) = (random.u32(..7), random.u32(..2), random.u32(..100));
            if wanted(key % PARTITIONS) {
                text += &format!("k{key},{},{},l{lane},{value}\n", key % PARTITIONS, step * 500);
            }
        }
        let source = Source::reader(stream, std::io::Cursor::new(text), InputFormat::Csv);
        store.load(stream, vec![source], &LoadOptions::default())?;
    }
    let query = store.prepare_in(Language::Sql, &pipeline.query_text()?, &QueryOptions::default())?;
    let batches: Vec<_> = query.run(Bounds::default())?.try_collect()?;
    Ok(batches.iter().flat_map(|batch| render(batch, Shape::Rows)).sorted().collect())
}

fn what_is_accepted_gives_the_same_rows() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for query in BY_KEY.into_iter().chain(ANYWHERE) {
        let check = || {
            let pipeline = pipeline(folder.path(), query)?;
            let keyed = pipeline.check_partitioned()?;
            ensure!(keyed.contains("a") == BY_KEY.contains(&query), "it relies on the keys of {keyed:?}");
            let whole = rows(&pipeline, |_| true)?;
            let parts = (0..PARTITIONS).map(|own| rows(&pipeline, |partition| partition == own));
            let parts: Vec<_> = parts.flatten_ok().try_collect()?;
            ensure!(!whole.is_empty() && whole.iter().eq(parts.iter().sorted()), "{whole:?}\n{parts:?}");
            Ok(())
        };
        check().map_err(|error| error.context(query))?;
    }
    Ok(())
}

fn a_refusal_names_the_part() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let refusal =
        |pipeline: Pipeline| format!("{:?}", pipeline.check_partitioned().map_err(|it| it.to_string()));
    for (query, words) in REFUSED {
        let reason = refusal(pipeline(folder.path(), query)?);
        ensure!(words.split('|').any(|words| reason.contains(words)), "{query}: {reason}");
    }
    let kafka = "source = 'kafka://localhost/s'";
    let counts = "SELECT count(*) FROM TUMBLE(s, time, INTERVAL '1' SECOND) GROUP BY window_end, k";
    for (text, words) in [
        (format!("CREATE STREAM s {COLUMNS}"), "does not come from Kafka"),
        (format!("CREATE STREAM s {COLUMNS} WITH ({kafka}, event_key = 'v')"), "event_key"),
        (format!("CREATE STREAM s {COLUMNS} WITH ({kafka}); CREATE ALERT x AS {counts}"), "no alert"),
        (
            format!(
                "CREATE STREAM s (k INT METADATA FROM 'key', time TIMESTAMP) WITH ({kafka});
                 CREATE VIEW x AS {counts}"
            ),
            "lacks the partition key",
        ),
    ] {
        let reason = refusal(Pipeline::parse(&text, folder.path())?);
        ensure!(reason.contains(words), "{text}: {reason}");
    }
    Ok(())
}
