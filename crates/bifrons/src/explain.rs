//! A query in words: its windows, its instants and its plan.

use bifrons_engine::Instants;
use bifrons_formats::time::format as time;

use crate::error::Result;
use crate::query::{Bounds, Prepared, Query, instants};
use crate::runtime::with_deep_stack;

impl Query {
    /// What a [run](Self::run) would do: the stream and extent of each window, the instants, the operators, which
    /// patterns match once per event, and what is precomputed and why.
    pub fn explain(&self, bounds: Bounds) -> Result<String> {
        let (Prepared { front, .. }, streams) = (&self.prepared, self.prepared.store.streams());
        let plan = self.prepared.compile_within(&streams, bounds)?.plan;
        let when = if self.is_continuous() {
            instants_in_words(&instants(&plan, &streams, bounds)?)
        } else {
            "once".to_owned()
        };
        let sections = [
            ("Windows", front.describe_windows(&plan, &streams)),
            ("Instants", when),
            ("Plan", with_deep_stack(|| front.describe(&plan))),
        ];
        let section = |(title, body): &(&str, String)| {
            format!("{title}\n{}", body.lines().map(|line| format!("  {line}\n")).collect::<String>())
        };
        Ok(sections.iter().filter(|(_, body)| !body.is_empty()).map(section).collect::<Vec<_>>().join("\n"))
    }
}

fn instants_in_words(instants: &Instants) -> String {
    match instants.first().zip(instants.last()) {
        Some((first, last)) => format!("whenever a window closes, from {} to {}", time(first), time(last)),
        None => "none: no window closes on an event within the bounds".to_owned(),
    }
}
