//! What a column makes of numbers, times and text that looks like them.

use bifrons_formats::input::InputFormat::{Csv, Json};

use super::{assert_refused, rows};

trials![
    a_column_gets_the_type_that_loses_nothing,
    a_stray_word_among_numbers_is_refused,
    marks_in_numbers_are_settled_or_refused,
    declared_types_take_what_they_can_hold,
    every_spelling_of_a_time_agrees,
    the_order_of_day_and_month_is_settled_or_refused,
    an_epoch_needs_a_unit_unless_only_one_fits,
    local_times_follow_the_zone
];

/// A table whose column `v` has the cells between the bars.
fn table(cells: &str, separator: char) -> String {
    cells
        .split('|')
        .fold(format!("k{separator}v\n"), |file, cell| file + &format!("k{separator}\"{cell}\"\n"))
}

#[track_caller]
fn column(cells: &str, separator: char, words: &str) -> String {
    let value = |row: &String| row[row.find("\"v\":").unwrap() + 4..row.len() - 1].replace('"', "'");
    rows(table(cells, separator), Csv, words).iter().map(value).collect::<Vec<_>>().join(" ")
}

fn a_column_gets_the_type_that_loses_nothing() {
    for (cells, expected) in [
        ("1|-2|+3|−4||NA|n/a|-", "1 -2 3 -4 null null null null"),
        ("1|2.50|1e3|.5|NaN", "1.0 2.5 1000.0 0.5 null"),
        ("12|007|12", "'12' '007' '12'"),
        ("+4512345678|5", "'+4512345678' '5'"),
        ("17|18|A19|NA", "'17' '18' 'A19' 'NA'"),
        ("1.2|1.10|1.2.3", "'1.2' '1.10' '1.2.3'"),
        ("1|2|12e999", "'1' '2' '12e999'"),
        ("9007199254740993|-9223372036854775808", "9007199254740993 -9223372036854775808"),
        ("18446744073709551615|1", "'18446744073709551615' '1'"),
        ("0.5|100000000000000000000", "0.5 1e+20"),
        ("192.168.100.200", "'192.168.100.200'"),
        ("TRUE|false|", "true false null"),
        ("yes|no|None", "'yes' 'no' 'None'"),
        ("2024-01-31|", "'2024-01-31' null"),
        ("2024-01-31|2024-01-31 01:00", "'2024-01-31T00:00:00Z' '2024-01-31T01:00:00Z'"),
        ("2024-01-31 01:00|soon", "'2024-01-31 01:00' 'soon'"),
    ] {
        assert_eq!(column(cells, ',', "static"), expected);
    }
    assert_refused(table("0.5|9007199254740993", ','), Csv, "static", "line 3: v holds fractions");
}

fn a_stray_word_among_numbers_is_refused() {
    for stray in ["#DIV/0!", "about 50", "(92.5)", "92-", "7.5kg", "５０"] {
        let cells = format!("1|{stray}|3");
        assert_refused(
            table(&cells, ','),
            Csv,
            "static",
            &format!("line 3: v holds numbers, but here it is \"{stray}\""),
        );
        assert_eq!(column(&cells, ',', "static skip"), "1 3");
        assert_eq!(column(&cells, ',', "static text=V"), format!("'1' '{stray}' '3'"));
    }
}

fn marks_in_numbers_are_settled_or_refused() {
    for (cells, separator, words, expected) in [
        ("1.234", ',', "", "1.234"),
        ("1,234", ',', "", "1234"),
        ("1.234", '\t', "", "1.234"),
        ("1.234|0.5", ';', "", "1.234 0.5"),
        ("1.234|0,5", ';', "", "1234.0 0.5"),
        ("1,234", ';', "decimal=,", "1.234"),
        ("1.234", ';', "decimal=,", "1234"),
    ] {
        assert_eq!(column(cells, separator, &format!("static {words}")), expected, "{cells}");
    }
    for (cells, separator) in [("1.234", ';'), ("1,234", ';'), ("1,234", '\t')] {
        assert_refused(table(cells, separator), Csv, "static", "set the option decimal");
    }
    assert_eq!(rows("a;b\n0,5;1.234\n", Csv, "static"), [r#"{"a":0.5,"b":1234}"#]);
    assert_eq!(rows("a,b\n0.5,\"1,2\"\n", Csv, "static"), [r#"{"a":0.5,"b":"1,2"}"#]);
}

fn declared_types_take_what_they_can_hold() {
    for (data_type, cells, expected, refused) in [
        ("Int8", "007|12.0|-128", "7 12 -128", "128"),
        ("Int64", "1.2e1", "12", "1.5"),
        ("UInt32", "4294967295", "4294967295", "-1"),
        ("UInt64", "18446744073709551615", "18446744073709551615", "-1"),
        ("Float32", "0.1|3", "0.1 3.0", "x"),
        ("Decimal128(4,2)", "1.5|99.994|-0.125", "1.50 99.99 -0.13", "99.995"),
        ("Boolean", "Y|0", "true false", "2"),
        ("Date32", "31.01.2024", "'2024-01-31'", "2024-01-31 12:00"),
    ] {
        let words = format!("static v:{data_type}");
        assert_eq!(column(cells, ',', &words), expected);
        assert_refused(table(refused, ','), Csv, &words, "line 2: v ");
    }
}

fn every_spelling_of_a_time_agrees() {
    for spelling in [
        "2024-01-31T13:05:00Z",
        "2024-01-31 13:05",
        "2024-01-31T13:05:00.000999",
        "2024-01-31 13:05:00,000",
        "2024-01-31T14:05:00+01:00",
        "2024-01-31 07:35:00-0530",
        "2024-01-31 15:05:00+02",
        "2024-01-31 13:05:00 UTC",
        "2024-01-31T14:05+01:00[Europe/Paris]",
        "2024/1/31 13:05",
        "20240131T130500Z",
        "31.01.2024 13:05",
        "31/01/2024 13:05:00",
        "1/31/2024 1:05:00 PM",
        "31 Jan 2024 13:05",
        "31-JAN-24 13:05",
        "January 31, 2024, 1:05 pm",
        "Wed, 31 Jan 2024 13:05:00 GMT",
        "31/Jan/2024:14:05:00 +0100",
        "1706706300",
        "1706706300.0",
        "1706706300000",
        "1706706300000000",
        "1706706300000000999",
    ] {
        // The second is read from what the first has left in the cache.
        let both = column(&format!("{spelling}|{spelling}"), ',', "time=v");
        assert_eq!(both, "'2024-01-31T13:05:00Z' '2024-01-31T13:05:00Z'", "{spelling}");
    }
    for wrong in ["2024-02-30", "2024-01-31 25:00", "2024-01-31 13:61", "13:05", "2024-01-31 13:05 CEST"] {
        assert_refused(table(wrong, ','), Csv, "time=v", "which is not a time");
    }
}

fn the_order_of_day_and_month_is_settled_or_refused() {
    assert_eq!(column("03/04/2024|13/04/2024", ',', "static"), "'2024-04-03' '2024-04-13'");
    assert_eq!(column("03/04/2024|03/14/2024", ',', "static"), "'2024-03-04' '2024-03-14'");
    assert_eq!(column("03/04/24", ',', "static date_order=mdy"), "'2024-03-04'");
    assert_refused(
        table("03/04/2024|04/04/2024", ','),
        Csv,
        "static",
        "line 2: v is \"03/04/2024\", and nothing shows the order",
    );
    assert_refused(table("13/04/24 10:00", ','), Csv, "", "nothing shows the order");
    assert_refused(table("13/04/2024|14/04/2024|04/15/2024", ','), Csv, "", "line 4");
    let settled_late = column(&("01/02/2024|".repeat(5000) + "13/02/2024"), ',', "static");
    assert!(settled_late.starts_with("'2024-02-01'"));
}

fn an_epoch_needs_a_unit_unless_only_one_fits() {
    assert_eq!(rows(r#"{"ts":86400000}"#, Json, "time_unit=ms"), [r#"{"ts":"1970-01-02T00:00:00Z"}"#]);
    assert_refused(r#"{"ts":86400000}"#, Json, "", "set the time unit");
    assert_refused(r#"{"ts":1700000000000}"#, Json, "time_unit=s", "within the years 1 to 9999");
    let file = r#"{"ts":1760000000.123} {"ts":1760000000123} {"ts":"1760000000.123"}"#;
    assert_eq!(rows(file, Json, ""), [r#"{"ts":"2025-10-09T08:53:20.123Z"}"#; 3]);
}

fn local_times_follow_the_zone() {
    for (local, expected) in [
        ("2025-01-01", "'2024-12-31T23:00:00Z'"),
        ("2025-07-01 12:00:00", "'2025-07-01T10:00:00Z'"),
        ("2025-07-01 12:00:00Z", "'2025-07-01T12:00:00Z'"),
        ("2025-03-30 02:30:00", "'2025-03-30T01:30:00Z'"),
        ("2025-10-26 02:30:00", "'2025-10-26T00:30:00Z'"),
    ] {
        assert_eq!(column(local, ',', "time_zone=europe/berlin"), expected);
    }
    assert_eq!(column("2025-07-01 12:00", ',', "time_zone=-03:30"), "'2025-07-01T15:30:00Z'");
}
