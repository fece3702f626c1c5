//! A query's windows in words.

use bifrons_engine::Streams;
use bifrons_formats::time::format as time;
use bifrons_janusql::{Extent, Window};
use bifrons_time::format_duration;

use super::Janus;
use crate::front::Binding;
use crate::front::words::before;

impl Janus {
    pub(in crate::front) fn describe_windows(&self, streams: &Streams) -> String {
        let windows = self.parsed.windows.iter().zip(&self.bindings).map(|(window, binding)| {
            window_in_words(window, binding, streams.get(&binding.stream).map_or(0, |stream| stream.events()))
        });
        windows.collect()
    }
}

fn window_in_words(window: &Window, binding: &Binding, events: u64) -> String {
    let sliding = |offset_ms, range_ms, step_ms, origin_ms| {
        let origin = if origin_ms == 0 { String::new() } else { format!(" from {}", time(origin_ms)) };
        format!(
            "[{}, {}) every {}{origin}",
            before(offset_ms),
            before(offset_ms - range_ms),
            format_duration(step_ms)
        )
    };
    let extent = match window.extent {
        Extent::Live { range_ms, step_ms, origin_ms } => sliding(range_ms, range_ms, step_ms, origin_ms),
        Extent::Offset { offset_ms, range_ms, step_ms, origin_ms } => {
            sliding(offset_ms, range_ms, step_ms, origin_ms)
        }
        Extent::Fixed { start_ms, end_ms } => format!("[{}, {}]", time(start_ms), time(end_ms)),
    };
    let mut text =
        format!("{} holds {extent} of the stream \"{}\" ({events} events)\n", window.name, binding.stream);
    if binding.by_default {
        text += &format!("  {} is no stream, so it means the only one there is\n", window.source);
    }
    if window.distinct {
        text += "  DISTINCT: aggregates count a repeated triple once\n";
    }
    text
}
