//! The suite's report, over scripts whose figures the tests choose. `.ci/run` runs the real ones in their short form.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Process, bench, bench_with_peers, write};

crate::tests! {
    the_report_has_figures_absent_peers_and_failures: "python3";
    a_baseline_shows_what_is_worse_in_every_run: "python3";
    a_baseline_that_is_no_report_is_refused_first;
}

/// A checkout with the real harness and these scripts.
fn checkout(scripts: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("benchmarks")).unwrap();
    let harness = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../benchmarks/harness.py");
    fs::copy(harness, folder.path().join("benchmarks/harness.py")).unwrap();
    for (name, body) in scripts {
        let script =
            format!("\"\"\"About {name}.\"\"\"\nfrom harness import *\nparse(parser(__doc__))\n{body}\n");
        write(&folder, &format!("benchmarks/{name}.py"), &script);
    }
    folder
}

fn suite(checkout: &TempDir, arguments: &str) -> Process {
    let root = checkout.path().display();
    Process::start(&mut bench_with_peers(&format!("suite --checkout {root} --work {root}/work {arguments}")))
}

fn the_report_has_figures_absent_peers_and_failures() {
    let checkout = checkout(&[
        (
            "backtest",
            "record('A <b>', {'Bifrons': Timing(0.5, 0.4, 0.7), 'DuckDB': 1.5})\nabsent('Flink', 'get it')",
        ),
        ("rdf", "record('Rate', {'Bifrons': 100, 'rsp-rs': 400}, 'events/s')\nrequire(False, 'row 7')"),
        ("sql", "import no_such_peer"),
    ]);
    let process = suite(&checkout, "backtest rdf sql --short").exits(1);
    process
        .says("backtest: 2 figures; absent: Flink")
        .says("rdf: 2 figures; FAILED")
        .says("absent: no_such_peer");
    let page = process.read("suite.html");
    for text in
        ["About backtest", "A &lt;b&gt;", "400 ms", "700 ms", "3.00x better", "4.00x worse", "differ: row 7"]
    {
        assert!(page.contains(text), "{text} is not in {page}");
    }
}

fn a_baseline_shows_what_is_worse_in_every_run() {
    let script = |slower, noisy, rate| {
        let times =
            format!("record('Slower', {{'Bifrons': {slower}}})\nrecord('Noisy', {{'Bifrons': {noisy}}})");
        format!("{times}\nrecord('Rate', {{'Bifrons': {rate}, 'Peer': {rate}}}, 'rows/s')")
    };
    let earlier = suite(&checkout(&[("sql", &script("1", "Timing(1, 1, 2)", "100"))]), "sql").exits(0);
    let checkout = checkout(&[("sql", &script("2", "Timing(2, 1.5, 3)", "50"))]);
    let baseline = write(&checkout, "earlier.json", &earlier.read("suite.json"));
    let later = suite(&checkout, &format!("sql --baseline {}", baseline.display())).exits(0);
    let json: Value = serde_json::from_str(&later.read("suite.json")).unwrap();
    let expected = [
        "sql, Slower: 2.00 s, from 1.00 s, is 2.00x worse",
        "sql, Rate: 50.0 rows/s, from 100 rows/s, is 2.00x worse",
    ];
    assert_eq!(json["regressions"], serde_json::json!(expected));
    assert!(later.read("suite.html").contains("Regressions: 2"));
}

fn a_baseline_that_is_no_report_is_refused_first() {
    let folder = TempDir::new().unwrap();
    let page = write(&folder, "suite.html", "<!doctype html>");
    bench(&format!("suite --baseline {}", page.display()))
        .exits(1)
        .says("is not the JSON that a run of the suite writes");
}
