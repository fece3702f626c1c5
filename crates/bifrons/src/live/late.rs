//! What new events mean for a query: where its instants begin, and which of them are stale.

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, TimestampMillisecondType};
use bifrons_engine::{Events, Instants, Sliding, Span, Streams};
use bifrons_log::{POSITION, Part, TIME};
use hashbrown::HashMap;
use itertools::Itertools;

use super::due::Input;
use super::progress::Progress;
use crate::error::Result;

/// The sliding windows on `stream`, each with its input.
fn windows<'a>(inputs: &'a [Input], stream: &'a str) -> impl Iterator<Item = (Sliding, &'a Input)> + Clone {
    let own = inputs.iter().filter(move |input| input.stream == stream);
    own.filter_map(|input| Some((input.sliding()?, input)))
}

/// The event time from which events of `stream` matter only to instants that are still to come.
pub(super) fn on_time_from(progress: &Progress, inputs: &[Input], stream: &str) -> i64 {
    let bound = |(window, input): (Sliding, &Input)| match progress.first_ms {
        None if input.drives => i64::MAX,
        _ => window.content(progress.next_ms().saturating_sub(1)).until,
    };
    windows(inputs, stream).map(bound).max().unwrap_or(i64::MIN)
}

/// The first instant of which retention has deleted neither input nor results.
pub(super) fn intact_from(inputs: &[Input], streams: &Streams, results: &str) -> i64 {
    let horizon = |stream: &str| streams.get(stream)?.horizon_ms();
    let whole_from = |input: &Input| {
        let (window, horizon_ms) = input.sliding().zip(horizon(&input.stream))?;
        Some(window.holds(horizon_ms.saturating_sub(1)).until)
    };
    inputs.iter().filter_map(whole_from).chain(horizon(results)).max().unwrap_or(i64::MIN)
}

/// The first of `instants` at which a window holds an event that is stored already.
pub(super) fn first_holding(
    streams: &Streams,
    stream: &str,
    window: Sliding,
    instants: &Instants,
) -> Result<Option<i64>> {
    let Some(from_ms) = instants.first() else { return Ok(None) };
    let events = Events::within(Span::new(window.content(from_ms).since, i64::MAX));
    let mut first_ms = None;
    for part in streams.parts(stream, None, events).into_iter().sorted_by_key(Part::time_span) {
        if first_ms.is_some_and(|first_ms| first_ms <= window.holds(part.time_span().0).since.max(from_ms)) {
            break;
        }
        let holds = panes(&part, events, &[window])?.into_keys().map(|pane| window.holds(pane.since));
        let firsts = holds.filter(|holds| !holds.is_empty()).map(|holds| holds.since.max(from_ms));
        first_ms = firsts.chain(first_ms).min();
    }
    Ok(first_ms)
}

/// Examines the events that have arrived since the marks, and moves those up.
pub(super) fn notice(
    progress: &mut Progress,
    inputs: &[Input],
    streams: &Streams,
    intact_ms: i64,
) -> Result<()> {
    for name in inputs.iter().map(|input| &input.stream).unique() {
        let Some(stream) = streams.get(name) else { continue };
        let from_position = progress.seen(stream);
        progress.mark(stream);
        let events =
            Events { times: Span::new(i64::MIN, on_time_from(progress, inputs, name)), from_position };
        let sliding = windows(inputs, name).map(|(window, _)| window).collect_vec();
        for part in streams.parts(name, None, events) {
            let mut stale = Vec::new();
            for (pane, count) in panes(&part, events, &sliding)? {
                let mut is_lost = false;
                for (window, input) in windows(inputs, name) {
                    is_lost |= !place(progress, window, input, pane.since, intact_ms, &mut stale);
                }
                progress.totals.unrevised_events += if is_lost { count } else { 0 };
            }
            progress.add_stale(stale);
        }
    }
    Ok(())
}

/// Takes in an event of one window. Returns whether every instant that holds it will reflect it.
fn place(
    progress: &mut Progress,
    window: Sliding,
    &Input { drives, recalls, .. }: &Input,
    time_ms: i64,
    intact_ms: i64,
    stale: &mut Vec<Span>,
) -> bool {
    let (holds, revisable_ms) =
        (window.holds(time_ms), progress.start_ms.max(intact_ms.min(progress.until_ms)));
    if recalls {
        stale.push(Span::new(holds.since.max(revisable_ms), i64::MAX));
    }
    if holds.is_empty() {
        return true;
    }
    let open = holds.intersect(Span::new(revisable_ms, i64::MAX));
    if open.is_empty() {
        return false;
    }
    match progress.first_ms {
        Some(first_ms) if drives && open.since < first_ms => {
            // The old first instant now has one before it, to which ISTREAM and DSTREAM compare it.
            stale.push(Span::through(open.since, first_ms));
            progress.first_ms = Some(open.since);
        }
        None if drives => progress.first_ms = Some(open.since),
        _ => {}
    }
    stale.push(open);
    open == holds
}

/// How many of `events` a part has in each stretch of time whose events all `windows` treat alike.
pub(super) fn panes(part: &Part, events: Events, windows: &[Sliding]) -> Result<HashMap<Span, u64>> {
    let pane_of = |time_ms| {
        let own = windows.iter().map(|window| window.pane(window.holds(time_ms)));
        let pane = own.fold(Span::ALWAYS, Span::intersect);
        // Arithmetic saturates at the ends of time.
        if pane.contains(time_ms) { pane } else { Span::new(time_ms, time_ms) }
    };
    let times = part.read(TIME)?;
    let is_all_new = part.position_span().0 >= events.from_position;
    let positions = (!is_all_new).then(|| part.read(POSITION)).transpose()?;
    let positions = positions.as_ref().map(|positions| positions.as_primitive::<Int64Type>().values());
    let (mut counts, mut pane, mut count) = (HashMap::new(), Span::NEVER, 0);
    for (row, &time_ms) in times.as_primitive::<TimestampMillisecondType>().values().iter().enumerate() {
        let is_new = positions.is_none_or(|positions| positions[row].cast_unsigned() >= events.from_position);
        if is_new && events.times.contains(time_ms) {
            if !pane.contains(time_ms) {
                *counts.entry(pane).or_default() += count;
                (pane, count) = (pane_of(time_ms), 0);
            }
            count += 1;
        }
    }
    *counts.entry(pane).or_default() += count;
    counts.retain(|_, count| *count > 0);
    Ok(counts)
}
