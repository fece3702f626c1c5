//! A query in words: its windows, its instants and its plan.

use bifrons_engine::Instants;
use bifrons_formats::time::format as time;
use bifrons_janusql::{Extent, Window, format_duration};

use crate::binding::Binding;
use crate::error::Result;
use crate::query::{Bounds, Query, instants};
use crate::runtime::with_deep_stack;

impl Query {
    /// What a [run](Self::run) would do: the stream and extent of each window, the instants, the operators, which
    /// patterns match once per event, and what is precomputed and why.
    pub fn explain(&self, bounds: Bounds) -> Result<String> {
        let streams = self.store.streams();
        let plan = self.plan(&streams)?;
        let windows = self.parsed.windows.iter().zip(&self.bindings).map(|(window, binding)| {
            window_in_words(window, binding, streams.get(&binding.stream).map_or(0, |stream| stream.events()))
        });
        let when = if self.is_continuous() {
            instants_in_words(&instants(&plan, &streams, bounds)?)
        } else {
            "once".to_owned()
        };
        let sections = [
            ("Windows", windows.collect::<String>()),
            ("Instants", when),
            ("Plan", with_deep_stack(move || bifrons_sparql::describe(&plan))),
        ];
        let section = |(title, body): &(&str, String)| {
            format!("{title}\n{}", body.lines().map(|line| format!("  {line}\n")).collect::<String>())
        };
        Ok(sections.iter().filter(|(_, body)| !body.is_empty()).map(section).collect::<Vec<_>>().join("\n"))
    }
}

fn window_in_words(window: &Window, binding: &Binding, events: u64) -> String {
    let before = |duration_ms| {
        if duration_ms == 0 { "T".to_owned() } else { format!("T - {}", format_duration(duration_ms)) }
    };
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

fn instants_in_words(instants: &Instants) -> String {
    match instants.first().zip(instants.last()) {
        Some((first, last)) => format!("whenever a window closes, from {} to {}", time(first), time(last)),
        None => "none: no window closes on an event within the bounds".to_owned(),
    }
}
