//! Made-up speeds on a few roads. A speed is a function of its road and time, so the past and the present agree.

use std::fmt::Write;

use bifrons::input::InputFormat;

pub const SECOND_MS: i64 = 1_000;
pub const MINUTE_MS: i64 = 60 * SECOND_MS;
const HOUR_MS: i64 = 60 * MINUTE_MS;
pub const DAY_MS: i64 = 24 * HOUR_MS;

/// Each road with its speed when it is empty, and the share of that which the rush hour takes.
const ROADS: [(&str, f64, f64); 5] = [
    ("bridge", 70.0, 0.45),
    ("harbour", 50.0, 0.3),
    ("motorway", 115.0, 0.35),
    ("ring", 80.0, 0.4),
    ("tunnel", 60.0, 0.5),
];

/// One road after another jams while the demo runs. Before, about one does in a day.
const FIRST_JAM_MS: i64 = 10 * SECOND_MS;
const JAM_EVERY_MS: i64 = 4 * MINUTE_MS;
const JAM_MS: i64 = 90 * SECOND_MS;
const PAST_JAM_MS: i64 = 40 * MINUTE_MS;

#[derive(Clone, Copy)]
pub struct Traffic {
    /// When the demo began.
    pub start_ms: i64,
}

impl Traffic {
    /// The readings of all roads at these times.
    pub fn text(self, format: InputFormat, times: impl Iterator<Item = i64>) -> String {
        let mut text = String::from(if format == InputFormat::Csv { "time,road,speed\n" } else { "" });
        for time_ms in times {
            for (index, (road, ..)) in ROADS.into_iter().enumerate() {
                let speed = self.speed(index, time_ms).round() as i64;
                let _ = match format {
                    InputFormat::Csv => writeln!(text, "{time_ms},{road},{speed}"),
                    InputFormat::Prometheus => {
                        writeln!(text, "road_speed{{road=\"{road}\"}} {speed} {time_ms}")
                    }
                    _ => writeln!(
                        text,
                        "{time_ms} <https://example.org/road/{road}> <https://example.org/speed> \"{speed}\" ."
                    ),
                };
            }
        }
        text
    }

    fn speed(self, road: usize, time_ms: i64) -> f64 {
        let ((_, free, rush_share), hour) = (ROADS[road], time_ms.rem_euclid(DAY_MS) as f64 / HOUR_MS as f64);
        // The epoch was a Thursday.
        let is_weekend = matches!(time_ms.div_euclid(DAY_MS).rem_euclid(7), 2 | 3);
        let peak = |centre: f64| (-((hour - centre) / 1.3).powi(2)).exp();
        let rush = if is_weekend { 0.3 * peak(13.0) } else { peak(8.0) + peak(17.0) };
        let noise = 0.06 * (fastrand::Rng::with_seed(time_ms.cast_unsigned() * 8 + road as u64).f64() - 0.5);
        free * (1.0 - rush_share * rush)
            * (1.0 + noise)
            * if self.is_jammed(road, time_ms) { 0.3 } else { 1.0 }
    }

    fn is_jammed(self, road: usize, time_ms: i64) -> bool {
        let since_first_ms = time_ms - self.start_ms - FIRST_JAM_MS;
        if since_first_ms >= 0 {
            return (since_first_ms / JAM_EVERY_MS) as usize % ROADS.len() == road
                && since_first_ms % JAM_EVERY_MS < JAM_MS;
        }
        // The last hour is calm, so that the first jam stands out.
        let mut day = fastrand::Rng::with_seed(time_ms.div_euclid(DAY_MS).cast_unsigned());
        let (jammed, from_ms) = (day.usize(..ROADS.len()), day.i64(0..DAY_MS - PAST_JAM_MS));
        jammed == road
            && since_first_ms < -HOUR_MS
            && (from_ms..from_ms + PAST_JAM_MS).contains(&time_ms.rem_euclid(DAY_MS))
    }
}
