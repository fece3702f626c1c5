use arrow::util::display::array_value_to_string;
use bifrons_log::{Log, PartFilter, SERIES};
use bifrons_metrics::{Labels, Matcher, NAME, Operator, STALE, Table, Writer, anchored};

use crate::{labels, stored};

fn write(log: &Log, stream: &str, samples: &[(Labels, i64)]) {
    let mut writer = Writer::new(log, stream);
    samples.iter().for_each(|(series, time_ms)| writer.add(series.clone(), [(*time_ms, 1.0)]));
    writer.commit().unwrap();
}

#[test]
fn a_missing_label_is_an_empty_one() {
    let log = Log::scratch();
    write(&log, "m", &[(labels("up", &[("zone", "a")]), 1), (labels("up", &[("zone", "")]), 2)]);
    let select = |operator, value| stored(&[&log], &[Matcher::new("zone", operator, value).unwrap()]);
    assert_eq!(select(Operator::Equal, ""), ["up 2 1"]);
    assert_eq!(select(Operator::NotEqual, "a"), ["up 2 1"]);
    assert_eq!(select(Operator::NotEqual, ""), [r#"up{zone="a"} 1 1"#]);
    assert_eq!(select(Operator::Matches, "a|").len(), 2);
}

#[test]
fn equal_labels_are_one_series_across_streams_and_logs() {
    let (above, below, [a, b, c]) =
        (Log::scratch(), Log::scratch(), ["a", "b", "c"].map(|name| labels(name, &[])));
    write(&above, "one", &[(a.clone(), 2), (b.clone(), 2)]);
    write(&above, "two", &[(a.clone(), 1), (a.clone(), 2)]);
    write(&below, "three", &[(c, 3), (b, 3), (a.clone(), 3)]);
    write(&below, "one", &[(a, 9)]);
    assert_eq!(stored(&[&above, &below], &[]), ["a 1 1", "a 2 1", "a 3 1", "b 2 1", "b 3 1", "c 3 1"]);
}

#[test]
fn patterns_mean_what_they_do_in_re2() {
    for (pattern, hit, miss) in [
        ("a|b", "b", "ab"),
        ("a.b", "a\nb", "ab"),
        (r"\d+", "12", "١"),
        (r"[\w.-]+", "a-b.c", "é"),
        (r"\Qa.b\E+", "a.bb", "axb"),
        ("/users/{id}", "/users/{id}", "/users/1"),
        ("a{2,3}", "aa", "a"),
        (r"[[:alpha:]&&]\p{Greek}", "&α", "1α"),
        ("[][]{2}", "][", "]"),
    ] {
        let regex = anchored(pattern).unwrap();
        assert!(regex.is_match(hit) && !regex.is_match(miss), "{pattern}");
    }
    assert!(anchored("a)|(b").is_err());
}

#[test]
fn labels_are_columns_under_names_of_their_own() {
    let log = Log::scratch();
    write(&log, "m", &[(labels("a", &[("name", "x"), ("label_name", "y")]), 1), (labels("b", &[]), 1)]);
    let (snapshot, mut shown) = (log.snapshot(), Vec::new());
    let series = snapshot.stream("m").unwrap().parts(&PartFilter::default())[0].read(SERIES).unwrap();
    let table = Table::of(&snapshot).unwrap();
    for field in table.schema().fields().iter().filter(|field| !field.data_type().is_primitive()) {
        let column = table.column(field.name(), &series).unwrap();
        shown.push(format!(
            "{}: {:?}",
            field.name(),
            [0, 1].map(|row| array_value_to_string(&column, row).unwrap())
        ));
    }
    assert_eq!(shown, [r#"name: ["a", "b"]"#, r#"label_name: ["y", ""]"#, r#"label_label_name: ["x", ""]"#]);
}

#[test]
fn one_replica_supplies_a_series_until_it_fails() {
    let log = Log::scratch();
    let mut writer = Writer::new(&log, "m").with_replica_label(Some("replica".into()));
    // Both scrape each minute. The first stops after 120 s, and the second loses its target at 330 s.
    let first = [0, 60, 120, 360, 420].map(|seconds| (seconds, "first", 1.0));
    let second = [30, 90, 150, 210, 270].map(|seconds| (seconds, "second", 2.0));
    let mut scrapes = [&first[..], &second, &[(330, "second", STALE)]].concat();
    scrapes.sort_by_key(|(seconds, ..)| *seconds);
    for (seconds, replica, value) in scrapes {
        writer.add([(NAME, "up"), ("replica", replica)].into_iter().collect(), [(seconds * 1000, value)]);
        writer.commit().unwrap();
    }
    let expected = ["0 1", "60000 1", "120000 1", "270000 2", "330000 NaN", "360000 1", "420000 1"];
    assert_eq!(stored(&[&log], &[]), expected.map(|sample| format!("up {sample}")));
}
