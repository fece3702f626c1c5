//! Durations and instants.

use bifrons_time::{format_duration, parse_duration, parse_instant};

#[test]
fn reads_durations() {
    for (text, duration_ms) in [
        ("0", 0),
        ("1500", 1500),
        ("PT0.5S", 500),
        ("pt1h30m", 5_400_000),
        ("P1W1D", 691_200_000),
        ("PT1.5H", 5_400_000),
    ] {
        assert_eq!(parse_duration(text), Ok(duration_ms), "{text}");
    }
    for text in [
        "",
        "P",
        "PT",
        "-1",
        "+1",
        "1.5",
        "PT1S1M",
        "P1M",
        "P1Y",
        "P1H",
        "PT0.0001S",
        "30m",
        "99999999999999999999",
        "PTé",
    ] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn a_formatted_duration_reads_back() {
    assert_eq!([0, 500, 86_400_000, 606_600_000].map(format_duration), ["PT0S", "PT0.5S", "P1D", "P7DT30M"]);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let duration_ms = random.i64(0..1_000_000) * [1, 1000, 60_000, 3_600_000][random.usize(..4)];
        assert_eq!(parse_duration(&format_duration(duration_ms)), Ok(duration_ms));
    }
}

#[test]
fn reads_instants() {
    for text in [
        "86400000",
        "1970-01-02",
        "1970-01-02 00:00",
        "1970-01-02T00:00:00",
        "1970-01-01T24:00:00",
        "1970-01-02T00:00:00.000Z",
        "1970-01-02T02:00:00+02:00",
    ] {
        assert_eq!(parse_instant(text), Ok(86_400_000), "{text}");
    }
    assert_eq!(parse_instant("1969-12-31T23:59:59.999Z"), Ok(-1));
    for text in [
        "",
        "-",
        "yesterday",
        "25-01-02",
        "25-01-02T03:04",
        "2025-02-30",
        "2025-01-01T00:00:00.0001Z",
        "9223372036854775807",
    ] {
        assert!(parse_instant(text).is_err(), "{text}");
    }
}
