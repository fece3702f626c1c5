//! `usual` on real series: equal to a self-join in DuckDB in every language, and good for finding known events.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use itertools::Itertools;
use libtest_mimic::Trial;
use serde_json::Value;

use crate::server::command;
use crate::{stdout, suite, trial_needing};

/// Writes a table of `time`, `k` and `v` in three formats, and prints `window_end k usual` for hourly means. A PromQL
/// window is closed at its other end, so samples are a millisecond late. Of a local time that came twice, the first counts.
const ORACLE: &str = r#"
import duckdb, sys
table, zone = sys.argv[1:]
db = duckdb.connect()
db.sql(f"SET TimeZone = 'UTC'; SET enable_progress_bar = false; CREATE TABLE t AS SELECT epoch_ms(time) AS ms, k, avg(v) AS v FROM ({table}) GROUP BY ALL ORDER BY ALL")
def write(name, line, header=""):
    with open(name, "w") as file:
        file.write(header + "".join(line(*row) + "\n" for row in db.sql("FROM t").fetchall()))
write("t.csv", lambda ms, k, v: f"{ms},{k},{v!r}", "time,k,v\n")
write("t.nq", lambda ms, k, v: f'{ms} <urn:{k}> <urn:v> "{v!r}"^^<http://www.w3.org/2001/XMLSchema#double> .')
write("t.prom", lambda ms, k, v: f'v{{k="{k}"}} {v!r} {ms + 1}')
rows = db.sql(f"""
WITH hours AS (SELECT to_timestamp((ms // 3600000 + 1) * 3600) AS e, k, avg(v) AS mean FROM t GROUP BY ALL),
     local AS (SELECT *, timezone('{zone}', e) AS shown, timezone('{zone}', e - INTERVAL 1 HOUR) AS before FROM hours)
SELECT strftime(a.e, '%Y-%m-%dT%H:%M:%SZ'), a.k, median(b.mean)
FROM local a, range(1, 9) AS weeks(back), local b
WHERE b.k = a.k AND b.shown = a.shown - to_days(7 * back) AND b.shown <> b.before
GROUP BY a.e, a.k HAVING count(*) >= 4""").fetchall()
print("\n".join(" ".join(map(str, row)) for row in rows))
"#;

const QUERIES: [(&str, &str, &str); 3] = [
    (
        "sql",
        "t=t.csv",
        "SELECT window_end, k, usual(avg(v), INTERVAL '7' DAY, 8, 'ZONE') AS value
         FROM TUMBLE(t, time, INTERVAL '1' HOUR) GROUP BY window_end, k",
    ),
    (
        "sparql",
        "t=t.nq",
        r#"SELECT ?k (<https://janus.rs/fn#usual>(AVG(?v), "P7D", 8, "ZONE") AS ?value)
           FROM NAMED WINDOW <w> ON STREAM <t> [RANGE PT1H STEP PT1H] WHERE { WINDOW <w> { ?k <urn:v> ?v } } GROUP BY ?k"#,
    ),
    ("promql", "t=t.prom", r#"usual(avg_over_time(v[1h]), 1w, 8, "ZONE")"#),
];

pub fn trials() -> Vec<Trial> {
    let needed = |path: &str| {
        stdout(
            Command::new("python3").args(["-c", "import importlib.util as u; assert u.find_spec('duckdb')"]),
        )?;
        suite(path)
    };
    vec![
        // An office's temperature over both changes of the clocks.
        trial_needing(
            "usual::nab",
            needed("nab/data/realKnownCause/ambient_temperature_system_failure.csv"),
            |file| {
                agrees(
                    &format!("SELECT timestamp AS time, 'office' AS k, value AS v FROM '{}'", file.display()),
                    "America/New_York",
                )
            },
        ),
        trial_needing("usual::aarhus", needed("citybench/streams"), |folder| {
            let roads = format!("read_csv('{}/AarhusTrafficData1585*.gz')", folder.display());
            agrees(
                &format!(r#"SELECT "TIMESTAMP" AS time, 'r' || REPORT_ID AS k, avgSpeed AS v FROM {roads}"#),
                "Europe/Copenhagen",
            )
        }),
        trial_needing("usual::taxi", suite("nab"), taxi),
    ]
}

fn rows(folder: &Path, arguments: &[&str]) -> Result<Vec<Value>> {
    let lines = stdout(command(folder).arg("run").args(arguments).args(["--format", "jsonl"]))?;
    Ok(lines.lines().map(serde_json::from_str).try_collect()?)
}

fn agrees(table: &str, zone: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let expected = stdout(Command::new("python3").args(["-c", ORACLE, table, zone]).current_dir(&folder))?;
    let expected = expected.lines().filter_map(|line| line.rsplit_once(' ')).sorted().collect_vec();
    ensure!(expected.len() > 1_000, "the series is too short to tell");
    for ((language, input, query), is_live) in QUERIES.into_iter().cartesian_product([false, true]) {
        let query = query.replace("ZONE", zone);
        let mut arguments = vec!["--lang", language, "-e", &query, "--input", input];
        arguments.extend(
            ["--step", "1h"]
                .into_iter()
                .filter(|_| language == "promql")
                .chain(is_live.then_some("--follow")),
        );
        let named = |row: Value| {
            let key = row.get("k").or(row.get("labels"))?.as_str()?;
            let key = key.trim_start_matches("urn:").trim_start_matches("{k=\"").trim_end_matches("\"}");
            Some((format!("{} {key}", row["window_end"].as_str()?), row["value"].as_f64()?))
        };
        let actual = rows(folder.path(), &arguments)?
            .into_iter()
            .filter_map(named)
            .sorted_by(|a, b| a.0.cmp(&b.0))
            .collect_vec();
        ensure!(
            actual.len() == expected.len(),
            "{arguments:?} has {} values, not {}",
            actual.len(),
            expected.len()
        );
        for ((name, value), (wanted, median)) in actual.iter().zip(&expected) {
            ensure!(
                name == wanted && (value - median.parse::<f64>()?).abs() < 1e-9,
                "{arguments:?}: {name} {value}, not {wanted} {median}"
            );
        }
    }
    Ok(())
}

/// The manual's table of hits and false alerts is what its query finds.
fn taxi(nab: PathBuf) -> Result<()> {
    let manual = std::fs::read_to_string(crate::project().join("docs/usual.md"))?;
    let labels: Value = serde_json::from_slice(&std::fs::read(nab.join("labels/combined_windows.json"))?)?;
    let mut table = Vec::new();
    for file in glob::glob(&format!("{}/data/*/*.csv", nab.display()))? {
        let file = file?;
        let name = file.strip_prefix(nab.join("data"))?.to_string_lossy().into_owned();
        let day = |time: &Value| time.as_str().unwrap_or_default()[..10].to_owned();
        let time = |time: &Value| time.as_str().unwrap_or_default()[..19].replace('T', " ");
        let events = labels[&name].as_array().into_iter().flatten().collect_vec();
        let mut cells = Vec::new();
        for days in [7, 1] {
            let query = format!(
                "SELECT window_end FROM HOP(series, timestamp, INTERVAL '30' MINUTE, INTERVAL '3' HOUR) GROUP BY window_end
                 HAVING abs(unusual(avg(value), INTERVAL '{days}' DAY, 8)) > 7"
            );
            let alerts = rows(
                &nab,
                &["--lang", "sql", "-e", &query, "--input", &format!("series={}", file.display())],
            )?;
            let alerts = alerts.iter().map(|row| &row["window_end"]).collect_vec();
            let is_found = |event: &&&Value| {
                alerts.iter().any(|alert| (time(&event[0])..=time(&event[1])).contains(&time(alert)))
            };
            let is_known =
                |own: &String| events.iter().any(|event| (day(&event[0])..=day(&event[1])).contains(own));
            let others: BTreeSet<_> = alerts.iter().copied().map(day).filter(|own| !is_known(own)).collect();
            cells.push((events.iter().filter(is_found).count(), others.len()));
        }
        ensure!(
            !name.contains("nyc_taxi") || cells[0].0 == 5 && cells[0].1 <= 6,
            "the taxi series gives {cells:?}"
        );
        let cells = cells.iter().map(|(hits, others)| format!("{hits} | {others}")).join(" | ");
        table.push(format!(
            "| `{}` | {} | {cells} |",
            file.file_stem().unwrap_or_default().display(),
            events.len()
        ));
    }
    ensure!(
        table.len() == 12 && table.iter().all(|row| manual.contains(row)),
        "the manual should have\n{}",
        table.join("\n")
    );
    Ok(())
}
