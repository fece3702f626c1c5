//! Figures as people read them.

use crate::Summary;

/// Whole microseconds, milliseconds with one decimal, or seconds with two.
pub fn duration(time_us: u64) -> String {
    match time_us {
        ..1000 => format!("{time_us} µs"),
        1000..999_950 => format!("{:.1} ms", time_us as f64 / 1e3),
        _ => format!("{:.2} s", time_us as f64 / 1e6),
    }
}

/// A count with commas between its thousands.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// A rate, as a whole count.
pub fn rate(per_second: f64) -> String {
    count(per_second.round() as u64)
}

/// A field's name as a heading: `duration_s` is `Duration (s)`.
pub fn label(name: &str) -> String {
    let words = name
        .strip_suffix("_s")
        .map_or_else(|| name.to_owned(), |name| format!("{name} (s)"))
        .replace('_', " ");
    let mut letters = words.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// The names of [`headline`]'s figures.
pub const HEADLINE: [&str; 4] = ["p50", "p99", "p99.9", "max"];

/// The four figures that lines and tables give.
pub fn headline(summary: &Summary) -> [String; 4] {
    [summary.p50, summary.p99, summary.p99_9, summary.max].map(duration)
}

/// Such as `p50=450 µs p99=2.3 ms p99.9=5.6 ms max=45.0 ms`.
pub fn percentiles(summary: &Summary) -> String {
    let named: Vec<_> =
        HEADLINE.iter().zip(headline(summary)).map(|(name, time)| format!("{name}={time}")).collect();
    named.join(" ")
}

/// `number` with at most `decimals` decimals.
pub(crate) fn rounded(number: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    (number * scale).round() / scale
}
