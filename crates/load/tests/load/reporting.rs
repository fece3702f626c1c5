//! Reports, and the text in them.

use bifrons_load::report::{Metadata, Report, Run};
use bifrons_load::{Series, Window, redact, text};
use serde_json::json;

#[test]
fn users_text_stays_text() {
    let series = Series::new(Window::starting_at(0));
    series.recorder().record(0, 5000, 1);
    let name = "=1+1</script><i>";
    let run = Run {
        invalid: Some(name.into()),
        series: vec![("latency", series.finish(1))],
        ..Run::new(name, json!({ "note": name }))
    };
    let metadata = Metadata::collect("abc123", &["bench".into(), name.into()]);
    let report = Report { title: name.into(), metadata, notes: vec![name.into()], runs: vec![run] };

    let page = report.to_html();
    assert!(!page.contains(name) && page.contains("Invalid: =1+1&lt;/script&gt;") && page.contains("abc123"));
    let table = String::from_utf8(report.to_csv()).unwrap();
    assert!(table.starts_with("run,valid,note,series,p50_us,"), "{table}");
    assert!(
        table.contains(&format!("\n'{name},false,'{name},latency,5,"))
            && table.contains(&format!("abc123,bench '{name}'"))
    );
    assert_eq!(report.to_json()["runs"][0]["series"]["latency"]["seconds"][0]["max"], 5);
}

#[test]
fn passwords_are_masked_wherever_they_stand() {
    for (line, masked) in [
        ("--password pw --tag pw", "--password **** --tag pw"),
        ("--password=p://w", "--password=****"),
        ("--url=rediss://me:p@w/x@host:1/2", "--url=rediss://me:****@host:1/2"),
        ("--url redis://pw@host", "--url redis://****@host"),
        ("--url :pw@host", "--url :****@host"),
        ("unix:///socket?db=1&pass=pw", "unix:///socket?****"),
        ("unix:///socket?pass=p@w", "unix://****"),
    ] {
        assert_eq!(
            redact::arguments(&line.split(' ').map(String::from).collect::<Vec<_>>()).join(" "),
            masked
        );
    }
}

#[test]
fn figures_have_their_units() {
    assert_eq!(
        [999, 1000, 45_049, 999_949, 999_950].map(text::duration),
        ["999 µs", "1.0 ms", "45.0 ms", "999.9 ms", "1.00 s"]
    );
    assert_eq!([0, 11_062, 1_000_005].map(text::count), ["0", "11,062", "1,000,005"]);
}
