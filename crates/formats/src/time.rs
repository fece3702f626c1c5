//! Times as text. A time is milliseconds since the Unix epoch, in the years that RFC 3339 can write.

use arrow::datatypes::{DataType, TimeUnit};
pub use bifrons_time::RANGE_MS;
use bifrons_time::date_time;
use chrono::{DateTime, SecondsFormat};

pub(crate) const ZONE: &str = "UTC";

/// The Arrow type of `time` and `window_end`.
pub fn data_type() -> DataType {
    DataType::Timestamp(TimeUnit::Millisecond, Some(ZONE.into()))
}

/// Why some text is not a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    /// It is neither a whole number nor a date and time.
    #[error("write a time as whole milliseconds since 1970, or like 2014-08-01T07:50:00Z")]
    Malformed,
    /// It is outside [`RANGE_MS`].
    #[error("it is outside the years 1 to 9999 (the unit is milliseconds, not microseconds or nanoseconds)")]
    OutOfRange,
}

/// Reads whole milliseconds, RFC 3339 or an `xsd:dateTime`. No zone means UTC. A fraction of a millisecond is
/// rounded down.
pub fn parse(text: &str) -> Result<i64, TimeError> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let time_ms = if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        text.parse().map_err(|_| TimeError::OutOfRange)?
    } else {
        date_time(text).ok_or(TimeError::Malformed)?.timestamp_millis()
    };
    if RANGE_MS.contains(&time_ms) { Ok(time_ms) } else { Err(TimeError::OutOfRange) }
}

/// Writes RFC 3339 in UTC, with milliseconds only if there are any. A time beyond every calendar is written
/// as its number.
pub fn format(time_ms: i64) -> String {
    DateTime::from_timestamp_millis(time_ms)
        .map_or_else(|| time_ms.to_string(), |time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

/// Writes many times as [`format`] does, in any unit. Neighbours mostly share their day, which is made text once.
#[derive(Default)]
pub(crate) struct TimeWriter {
    latest_day: Option<(i64, String)>,
}

impl TimeWriter {
    pub fn write(&mut self, time: i64, unit: TimeUnit, text: &mut Vec<u8>) {
        let split = |per_second: i64| {
            (time.div_euclid(per_second), time.rem_euclid(per_second) * (1_000_000_000 / per_second))
        };
        let (seconds, nanoseconds) = match unit {
            TimeUnit::Second => split(1),
            TimeUnit::Millisecond => split(1000),
            TimeUnit::Microsecond => split(1_000_000),
            TimeUnit::Nanosecond => split(1_000_000_000),
        };
        let (day, second) = (seconds.div_euclid(86_400), seconds.rem_euclid(86_400) as u32);
        if self.latest_day.as_ref().is_none_or(|(latest, _)| *latest != day) {
            self.latest_day =
                DateTime::from_timestamp(seconds, 0).map(|time| (day, time.date_naive().to_string()));
        }
        let Some((_, date)) = &self.latest_day else {
            return text.extend_from_slice(itoa::Buffer::new().format(time).as_bytes());
        };
        text.extend_from_slice(date.as_bytes());
        for (mark, pair) in [(b'T', second / 3600), (b':', second / 60 % 60), (b':', second % 60)] {
            text.extend_from_slice(&[mark, b'0' + (pair / 10) as u8, b'0' + (pair % 10) as u8]);
        }
        let mut rest = nanoseconds as u32;
        text.extend((rest > 0).then_some(b'.'));
        while rest > 0 {
            let group = rest / 1_000_000;
            text.extend_from_slice(
                &[group / 100, group / 10 % 10, group % 10].map(|digit| b'0' + digit as u8),
            );
            rest = rest % 1_000_000 * 1000;
        }
        text.push(b'Z');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_instant_agrees() {
        for text in [
            "1406937600000",
            "2014-08-02T00:00:00Z",
            "2014-08-02t00:00:00.0009z",
            "2014-08-02T02:00:00+02:00",
            "2014-08-02T00:00:00",
            "2014-08-02 00:00:00",
            "2014-08-01T24:00:00",
            "2014-08-01T24:00:00Z",
        ] {
            assert_eq!(parse(text), Ok(1_406_937_600_000), "{text}");
        }
    }

    #[test]
    fn ambiguous_and_distant_times_are_refused() {
        for text in ["", "-", "1406937600.5", "2014-08-02", "01/02/2014", "14-08-02T00:00:00"] {
            assert_eq!(parse(text), Err(TimeError::Malformed), "{text}");
        }
        for text in ["1406937600000000", "99999999999999999999999"] {
            assert_eq!(parse(text), Err(TimeError::OutOfRange), "{text}");
        }
    }

    #[test]
    fn milliseconds_are_written_only_if_there_are_any() {
        assert_eq!(format(*RANGE_MS.start()), "0001-01-01T00:00:00Z");
        assert_eq!(format(*RANGE_MS.end()), "9999-12-31T23:59:59.999Z");
        assert_eq!(format(-500), "1969-12-31T23:59:59.500Z");
    }
}
