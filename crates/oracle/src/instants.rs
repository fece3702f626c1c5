//! When a query runs, and what its windows hold then.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use bifrons_janusql::{Extent, Mode, Window};

use crate::data::Data;
use crate::evaluate::Options;

/// The step and the origin of a window that slides.
fn schedule(extent: Extent) -> Option<(i64, i64)> {
    match extent {
        Extent::Live { step_ms, origin_ms, .. } | Extent::Offset { step_ms, origin_ms, .. } => {
            Some((step_ms, origin_ms))
        }
        Extent::Fixed { .. } => None,
    }
}

/// The last time that a window closed, at or before `instant_ms`.
fn last_closed(extent: Extent, instant_ms: i64) -> i64 {
    schedule(extent)
        .map_or(instant_ms, |(step_ms, origin_ms)| instant_ms - (instant_ms - origin_ms).rem_euclid(step_ms))
}

/// The event times that a window holds at an instant.
pub(crate) fn content(extent: Extent, instant_ms: i64) -> Range<i64> {
    let closed_ms = last_closed(extent, instant_ms);
    match extent {
        Extent::Live { range_ms, .. } => closed_ms - range_ms..closed_ms,
        Extent::Offset { offset_ms, range_ms, .. } => closed_ms - offset_ms..closed_ms - offset_ms + range_ms,
        Extent::Fixed { start_ms, end_ms } => start_ms..end_ms + 1,
    }
}

/// The instances of a window that feed a baseline at an instant.
pub(crate) fn baseline_instances(extent: Extent, mode: Mode, instant_ms: i64) -> Vec<Range<i64>> {
    let mut instances = vec![content(extent, instant_ms)];
    if let Extent::Offset { step_ms, .. } = extent {
        while let Some(last) =
            instances.last().filter(|last| last.end + step_ms <= last_closed(extent, instant_ms))
        {
            instances.push(last.start + step_ms..last.end + step_ms);
        }
    }
    if mode == Mode::Last { instances.split_off(instances.len() - 1) } else { instances }
}

/// The instants of a query in order. One whose windows do not slide runs once, at no instant.
pub(crate) fn instants(windows: &[Window], data: &Data, options: Options) -> Result<Vec<Option<i64>>> {
    if windows.iter().all(|window| schedule(window.extent).is_none()) {
        return Ok(vec![None]);
    }
    let closings = |first_ms: i64, last_ms: i64| -> BTreeSet<i64> {
        let steps = windows.iter().filter_map(|window| Some((window.extent, schedule(window.extent)?.0)));
        steps
            .flat_map(|(extent, step_ms)| (last_closed(extent, first_ms)..=last_ms).step_by(step_ms as usize))
            .filter(|instant_ms| *instant_ms >= first_ms)
            .collect()
    };
    let has_live = windows.iter().any(|window| matches!(window.extent, Extent::Live { .. }));
    let mut occupied = BTreeSet::new();
    for window in windows {
        let reach_ms = match window.extent {
            Extent::Live { range_ms, step_ms, .. } => range_ms + step_ms,
            Extent::Offset { offset_ms, step_ms, .. } if !has_live => offset_ms + step_ms,
            _ => continue,
        };
        let times: BTreeSet<i64> = data.stream_of(window)?.iter().map(|event| event.time_ms).collect();
        if let Some((first_ms, last_ms)) = times.first().zip(times.last()) {
            let holds_event =
                |instant_ms: &i64| times.range(content(window.extent, *instant_ms)).next().is_some();
            occupied.extend(closings(*first_ms, last_ms + reach_ms).into_iter().filter(holds_event));
        }
    }
    let bounds =
        options.from_ms.or(occupied.first().copied()).zip(options.to_ms.or(occupied.last().copied()));
    Ok(bounds.into_iter().flat_map(|(first_ms, last_ms)| closings(first_ms, last_ms)).map(Some).collect())
}
