//! A query in words: its windows, its instants and its plan.

use bifrons_engine::Instants;
use bifrons_formats::time::format as time;

use crate::error::Result;
use crate::live::Live;
use crate::planning::Report;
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
            (
                "Precomputing",
                Some(self.plan_report(bounds)?)
                    .filter(has_aggregates)
                    .map_or(String::new(), |report| report.to_string()),
            ),
        ];
        let section = |(title, body): &(&str, String)| {
            format!("{title}\n{}", body.lines().map(|line| format!("  {line}\n")).collect::<String>())
        };
        Ok(sections.iter().filter(|(_, body)| !body.is_empty()).map(section).collect::<Vec<_>>().join("\n"))
    }

    /// How each of its aggregates would be computed, what the alternatives would cost or why they are rejected, and
    /// how long its runs have taken.
    pub fn plan_report(&self, bounds: Bounds) -> Result<Report> {
        let (prepared, streams) = (&self.prepared, self.prepared.store.streams());
        with_deep_stack(|| {
            let plan = prepared.compile_within(&streams, bounds)?.plan;
            let instants = instants(&plan, &streams, bounds)?;
            prepared.store.planning.explain(&prepared.request(plan, &streams), &instants)
        })
    }
}

impl Live {
    /// The same of a registered query. The report has no queries unless that is running, and waits for a watermark.
    pub fn plan_report(&self, id: &str) -> Result<Report> {
        self.query(id)?;
        Ok(self.store().planning.report_live(id, &self.store().streams()))
    }
}

fn has_aggregates(report: &Report) -> bool {
    report.queries.iter().any(|query| !query.aggregates.is_empty())
}

fn instants_in_words(instants: &Instants) -> String {
    match instants.first().zip(instants.last()) {
        Some((first, last)) => format!("whenever a window closes, from {} to {}", time(first), time(last)),
        None => "none: no window closes on an event within the bounds".to_owned(),
    }
}
