//! Generated SQL gives the rows that DuckDB gives for the same question in plain SQL: as a backtest, divided, and live
//! with events that come late. `BIFRONS_CASES` says how many queries there are.

mod queries;

use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use bifrons::cluster::Grain;
use bifrons::input::InputFormat;
use bifrons::live::Start;
use bifrons::output::Shape;
use bifrons::{Bounds, Language, LoadOptions, QueryOptions, Rows, Source, Store};
use itertools::Itertools;
use libtest_mimic::Trial;

use self::queries::{Generator, MINUTE_MS, Pair};
use super::rig::Rig;
use crate::local::Local;
use crate::script::{in_milliseconds, render};
use crate::trial;

const CASES: u64 = 200;
const HEADER: &str = "time,id,k,v,x\n";
const NAMES: &str = "k,name\na,first\nb,second\nb,again\nz,unused\n";

/// Prints the rows of each query as one line of JSON, with times in milliseconds.
const ORACLE: &str = r#"
import datetime, duckdb, json, os, sys
os.chdir(sys.argv[1])
db = duckdb.connect()
db.sql("SET TimeZone = 'UTC'")
db.sql("CREATE MACRO date_bin(step, time) AS time_bucket(step, time)")
for name in "ab":
    db.sql(f"CREATE TABLE {name} AS SELECT * REPLACE (epoch_ms(time) AS time) FROM '{name}.csv'")
db.sql("CREATE TABLE names AS FROM read_csv('names.csv', header = true)")
def cell(value):
    if isinstance(value, datetime.datetime):
        value = round(value.replace(tzinfo=datetime.timezone.utc).timestamp() * 1000)
    return "-" if value is None else str(value).lower()
for query in json.load(open("queries.json")):
    print(json.dumps([" ".join(map(cell, row)) for row in db.execute(query).fetchall()]))
"#;

/// Events of the days around a change of the clocks in Europe. Those of `b` differ in time, for `ASOF`.
static TABLES: LazyLock<[(&str, Vec<String>); 2]> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(7);
    [("a", 2_600, 0), ("b", 1_300, 1)].map(|(name, count, least_minutes)| {
        let mut time_ms = 1_742_860_800_000_i64;
        let mut line = |id| {
            let minutes =
                if random.u8(..) == 0 { 600 } else { random.i64(least_minutes..8 + 8 * least_minutes) };
            time_ms += minutes * MINUTE_MS;
            let key = random.choice(["a", "a", "a", "b", "b", "c", "d", ""]).unwrap_or_default();
            let key = if random.u8(..) == 0 { "rare" } else { key };
            let value = (random.u8(..10) > 0).then(|| random.i64(-5..20)).iter().join("");
            format!("{time_ms},{id},{key},{value},{:.2}\n", f64::from(random.i32(-40..400)) / 4.0)
        };
        (name, (0..count).map(&mut line).collect())
    })
});

static PAIRS: LazyLock<Vec<Pair>> = LazyLock::new(|| {
    let cases = std::env::var("BIFRONS_CASES").ok().and_then(|cases| cases.parse().ok()).unwrap_or(CASES);
    (0..cases).map(|seed| Generator::new(seed).query()).collect()
});

static EXPECTED: LazyLock<Result<Vec<Vec<String>>>> = LazyLock::new(|| {
    let folder = tempfile::tempdir()?;
    for (name, lines) in &*TABLES {
        std::fs::write(folder.path().join(format!("{name}.csv")), [HEADER, &lines.concat()].concat())?;
    }
    std::fs::write(folder.path().join("names.csv"), NAMES)?;
    let queries = serde_json::to_string(&PAIRS.iter().map(|pair| &pair.plain).collect_vec())?;
    std::fs::write(folder.path().join("queries.json"), queries)?;
    let output = Command::new("python3").args(["-c", ORACLE]).arg(folder.path()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
});

pub fn trials() -> Vec<Trial> {
    let probe = Command::new("python3")
        .args(["-c", "import importlib.util as u; assert u.find_spec('duckdb')"])
        .output();
    let is_ignored = !probe.is_ok_and(|probe| probe.status.success()) && std::env::var_os("CI").is_none();
    let one = |(seed, pair): (usize, &'static Pair)| {
        let run = move || check(seed, pair).with_context(|| pair.streaming.clone());
        trial(format!("duckdb::{seed:03}"), run).with_ignored_flag(is_ignored)
    };
    PAIRS.iter().enumerate().map(one).collect()
}

fn load_names(store: &Store) -> Result<()> {
    let names = Source::reader("names", NAMES.as_bytes(), InputFormat::Csv);
    Ok(store.load_table("names", vec![names], &LoadOptions::default()).map(drop)?)
}

fn check(seed: usize, pair: &Pair) -> Result<()> {
    let expected = &EXPECTED.as_ref().map_err(|error| anyhow!("DuckDB has failed: {error:#}"))?[seed];
    let store = Store::scratch();
    load_names(&store)?;
    for (name, lines) in &*TABLES {
        let text = [HEADER, &lines.concat()].concat();
        let options = LoadOptions { read: in_milliseconds(), ..LoadOptions::default() };
        store.load(name, vec![Source::reader(name, text.as_bytes(), InputFormat::Csv)], &options)?;
    }
    let query = store.prepare_in(Language::Sql, &pair.streaming, &QueryOptions::default())?;
    let backtest = |rows: Rows| {
        let batches: Vec<_> = rows.try_collect()?;
        compare(expected, &batches.iter().flat_map(|batch| render(batch, Shape::Rows)).collect_vec())
    };
    backtest(query.run(Bounds::default())?).context("as a backtest")?;
    let grain = Grain { events: Some(500.0), repeats: [0.0, 4.0, 100.0][seed % 3] };
    backtest(query.run_on(&Local, Bounds::default(), grain)?).context("divided")?;
    ensure!(query.refusal().is_none() == pair.is_live, "its refusal is {:?}", query.refusal());
    if pair.is_live { compare(expected, &live(seed, pair)?).context("live") } else { Ok(()) }
}

/// The rows that stand in the end, when the events come in some twenty appends of which a few are late.
fn live(seed: usize, pair: &Pair) -> Result<Vec<String>> {
    let (rig, mut random) = (Rig::scratch()?, fastrand::Rng::with_seed(seed as u64));
    load_names(rig.live.store())?;
    rig.run_sql("q", &pair.streaming, Start::Beginning)?;
    let chunks =
        TABLES.iter().map(|(name, lines)| lines.chunks(lines.len() / 10).map(move |lines| (*name, lines)));
    let mut appends = chunks.kmerge_by(|a, b| a.1[0] < b.1[0]).collect_vec();
    for _ in 0..2 {
        let late = appends.remove(random.usize(..appends.len()));
        appends.insert(random.usize(..=appends.len()), late);
    }
    for (name, lines) in appends {
        rig.append(rig.decode(name, &[HEADER, &lines.concat()].concat(), InputFormat::Csv)?)?;
    }
    TABLES.iter().try_for_each(|(name, _)| rig.flush(name))?;
    rig.wait(1_000_000_000);
    rig.latest("q").with_context(|| format!("{:?}", rig.live.query("q")))
}

fn compare(expected: &[String], actual: &[String]) -> Result<()> {
    let rounded = |cell: &str| match cell.parse::<f64>() {
        // The nudge keeps a value that is halfway from going either way.
        Ok(number) => format!("{:.5}", number + 1.234e-7),
        Err(_) => cell.to_owned(),
    };
    let canonical =
        |rows: &[String]| rows.iter().map(|row| row.split(' ').map(rounded).join(" ")).sorted().collect_vec();
    let (expected, actual) = (canonical(expected), canonical(actual));
    let differing = expected.iter().merge_join_by(&actual, Ord::cmp).filter(|pair| !pair.is_both());
    let show = |pair: itertools::EitherOrBoth<_>| {
        pair.map_any(|row| format!("missing {row}"), |row| format!("surplus {row}")).into_left()
    };
    let shown = differing.take(8).map(show).join("\n");
    ensure!(shown.is_empty(), "expected {} rows and got {}:\n{shown}", expected.len(), actual.len());
    Ok(())
}
