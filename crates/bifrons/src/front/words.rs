//! What a plan reads, in words, for the languages whose windows have no names.

use bifrons_engine::{Plan, Reach, Span, Streams, Window};
use bifrons_formats::time::format as time;
use bifrons_time::format_duration;
use itertools::Itertools;

pub(super) fn reaches(plan: &Plan, streams: &Streams) -> String {
    let line = |Reach { stream, window, recalls, .. }: &Reach| {
        let events = streams.get(stream).map_or(0, |stream| stream.events());
        let extent = match *window {
            Window::Fixed(Span::ALWAYS) => "all".to_owned(),
            Window::Fixed(Span { since: i64::MIN, until }) => format!("all before {}", time(until)),
            Window::Fixed(Span { since, until: i64::MAX }) => format!("all from {}", time(since)),
            Window::Fixed(times) => format!("[{}, {})", time(times.since), time(times.until)),
            Window::Sliding(it) if (it.grid.step_ms(), it.range_ms) == (1, 1) => "each event".to_owned(),
            Window::Sliding(it) => {
                let (since, until) = (before(it.offset_ms), before(it.offset_ms.saturating_sub(it.range_ms)));
                format!("[{since}, {until}) every {}", format_duration(it.grid.step_ms()))
            }
        };
        let earlier = if *recalls { ", and earlier events of the same keys" } else { "" };
        format!("{extent} of the stream \"{stream}\" ({events} events){earlier}\n")
    };
    plan.reaches().iter().map(line).unique().collect()
}

/// The time that lies so long before the instant.
pub(super) fn before(duration_ms: i64) -> String {
    match duration_ms {
        0 => "T".to_owned(),
        1.. => format!("T - {}", format_duration(duration_ms)),
        _ => format!("T + {}", format_duration(duration_ms.saturating_neg())),
    }
}
