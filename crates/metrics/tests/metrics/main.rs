//! Tests of metrics through the public API, over a real log.

mod model;
mod remote;
mod selecting;
mod sweeping;
mod text;

use bifrons_log::Log;
use bifrons_metrics::{Labels, Matcher, NAME, Selection, streams};

fn labels(name: &str, others: &[(&str, &str)]) -> Labels {
    others.iter().copied().chain([(NAME, name)]).collect()
}

/// Each selected sample as `labels time value`, in order.
fn stored(logs: &[&Log], matchers: &[Matcher]) -> Vec<String> {
    let snapshots: Vec<_> = logs.iter().map(|log| log.snapshot()).collect();
    let (selection, mut lines) =
        (Selection::new(&snapshots, &streams(&snapshots), matchers).unwrap(), Vec::new());
    let visit = |series, times_ms: &[i64], values: &[f64]| {
        let samples = times_ms.iter().zip(values);
        lines.extend(samples.map(|(time_ms, value)| (selection.labels(series).clone(), *time_ms, *value)));
    };
    selection.reader(i64::MIN..=i64::MAX).read(0..selection.len(), visit).unwrap();
    lines.sort_by_key(|(labels, ..)| labels.clone());
    lines.iter().map(|(labels, time_ms, value)| format!("{labels} {time_ms} {value}")).collect()
}
