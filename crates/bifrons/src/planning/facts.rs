//! Puts a plan in the planner's terms, with rates and sizes that are observed or declared.

use bifrons_engine::summaries::{Outline, Read, Target};
use bifrons_engine::{Events, Instants, Options, Span, Streams, Window};
use bifrons_planner::{Aggregate, Arrival, Goals, Query, Range, Recurrence, Scan, Shape, Size};
use itertools::Itertools;

/// What is assumed of a stream without events, and of groups that nobody has counted.
pub(super) const EVENTS_PER_S: f64 = 1000.0;
pub(super) const GROUPS: f64 = 100.0;
const GROUP_BYTES: f64 = 48.0;
/// About this many events are aggregated to see what they are like.
const SAMPLE_EVENTS: f64 = 65_536.0;

/// What is known of an aggregate that reads events. What is absent is guessed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Facts {
    pub events_per_s: Option<f64>,
    pub groups: Option<f64>,
    pub group_bytes: Option<f64>,
    /// How many times as many groups and events its summary has, if that is widened.
    pub breadth: Option<f64>,
    /// Whether its panes have turned out to hold what cannot be stored.
    pub is_unstorable: bool,
}

/// A query that runs once. `scan` describes each of its scans, and `facts` are those of its first targets.
pub(super) fn query(
    outline: &Outline,
    facts: &[Facts],
    goals: &Goals,
    scan: &dyn Fn(&Read) -> Scan,
) -> Query {
    let mut aggregates = Vec::<Aggregate>::new();
    for (index, target) in outline.targets.iter().enumerate() {
        let facts = facts.get(index).copied().unwrap_or_default();
        let breadth = facts.breadth.unwrap_or(1.0);
        let scan = |read| {
            let scan = scan(read);
            Scan { events_per_s: facts.events_per_s.unwrap_or(scan.events_per_s), breadth, ..scan }
        };
        let input_groups =
            target.inputs.iter().map(|&input| aggregates[input].groups).sum1().unwrap_or(GROUPS);
        let groups = facts.groups.unwrap_or(GROUPS.min(input_groups));
        let size = |shape: &Shape| Size {
            groups: if shape.keys.is_empty() { 1.0 } else { breadth * groups },
            group_bytes: facts.group_bytes.unwrap_or(GROUP_BYTES),
            is_translated: target.has_numbered_keys(),
        };
        let shape = target.shape.as_ref().filter(|_| !facts.is_unstorable);
        aggregates.push(Aggregate {
            name: target.name.clone(),
            kind: target.kind,
            measures: target.measures,
            groups: if target.is_grouped { groups } else { 1.0 },
            inputs: target.inputs.clone(),
            scans: target.reads.iter().map(scan).collect(),
            is_incremental: target.is_incremental,
            shape: shape.map(|shape| (shape.clone(), size(shape))),
        });
    }
    // What an index selects says more than the stream does.
    let is_indexed = outline.targets.iter().any(|target| target.shape.is_some() && !target.is_incremental);
    let streams = reads(outline)
        .map(|Read { scan, .. }| if is_indexed { &scan.source } else { &scan.stream })
        .unique()
        .join(", ");
    Query {
        name: aggregates.first().map_or(streams.clone(), |first| format!("{} of {streams}", first.name)),
        recurrence: Recurrence::Once(1),
        is_predictable: false,
        range: None,
        goals: goals.clone(),
        aggregates,
        scans: outline.reads.iter().map(scan).collect(),
    }
}

/// All scans of a plan, in the order in which [`scans`] gives those of its query.
pub(super) fn reads(outline: &Outline) -> impl Iterator<Item = &Read> {
    outline.targets.iter().flat_map(|target| &target.reads).chain(&outline.reads)
}

pub(super) fn scans(query: &mut Query) -> impl Iterator<Item = &mut Scan> {
    query.aggregates.iter_mut().flat_map(|aggregate| &mut aggregate.scans).chain(&mut query.scans)
}

/// The steps of a run, if it has several.
pub(super) fn range(instants: &Instants) -> Option<Range> {
    let (first, last) = instants.first().zip(instants.last()).filter(|(first, last)| first < last)?;
    let steps = (last.abs_diff(first) / instants.step_ms().cast_unsigned()) as f64 + 1.0;
    Some(Range { step_ms: instants.step_ms(), steps, new_steps: steps })
}

pub(super) fn length_ms(times: Span) -> i64 {
    times.until.saturating_sub(times.since).max(0)
}

/// A scan of a stream at rest whose events lie within `stored`, by a run whose last instant is `instant_ms`.
pub(super) fn scan(read: &Read, stored: Span, instant_ms: i64, events_per_s: f64) -> Scan {
    let (times, origin_ms) = match read.scan.window {
        Window::Sliding(window) => (window.content(instant_ms), Some(window.content(instant_ms).since)),
        Window::Fixed(times) => (times.intersect(stored), None),
    };
    Scan {
        stream: read.scan.stream.clone(),
        selection: read.scan.cluster.clone().unwrap_or_else(|| read.scan.source.clone()),
        arrival: Arrival::AtRest,
        events_per_s,
        arriving_per_s: 0.0,
        breadth: 1.0,
        // Within a fixed window, the times need not be read.
        row_bytes: 8.0 * (read.columns + usize::from(!read.scan.window.is_fixed())) as f64,
        range_ms: length_ms(times).max(1),
        offset_ms: length_ms(Span::new(times.until, stored.until)),
        extent_ms: 0,
        origin_ms,
    }
}

/// From a stream's first event to its last, and its events in a second of that.
pub(super) fn stored(streams: &Streams, name: &str) -> (Span, f64) {
    let known = streams.get(name).and_then(|stream| Some((stream.time_span()?, stream.events())));
    known.map_or((Span::new(0, 0), EVENTS_PER_S), |((first, last), events)| {
        let times = Span::through(first, last);
        (times, 1e3 * events as f64 / length_ms(times).max(1000) as f64)
    })
}

/// Finds out about an aggregate of the events of `times`, from the statistics of their parts and from a sample.
pub(super) fn observe(target: &Target, times: Span, streams: &Streams, options: &Options) -> Facts {
    let [Read { scan, .. }] = &target.reads[..] else { return Facts::default() };
    let mut parts = streams.parts(&scan.stream, scan.cluster.as_deref(), Events::within(times));
    let span = |part: &bifrons_log::Part| Span::through(part.time_span().0, part.time_span().1);
    let within = |times: Span, parts: &[bifrons_log::Part]| {
        let share = |part| length_ms(span(part).intersect(times)) as f64 / length_ms(span(part)) as f64;
        parts.iter().map(|part| part.rows() as f64 * share(part)).sum::<f64>()
    };
    parts.sort_by_key(span);
    let Some((first, last)) = parts.first().zip(parts.iter().map(|part| span(part).until).max()) else {
        return Facts::default();
    };
    let times = Span::new(span(first).since, last).intersect(times);
    let events = within(times, &parts);
    let events_per_s = 1e3 * events / length_ms(times).max(1000) as f64;

    let since = if events > SAMPLE_EVENTS {
        span(&parts[parts.len() / 2]).since.max(times.since)
    } else {
        times.since
    };
    let mut sampled = Span::new(since, times.until);
    while within(sampled, &parts) > 2.0 * SAMPLE_EVENTS && length_ms(sampled) > 1 {
        sampled.until = sampled.since.midpoint(sampled.until);
    }
    // A query that fails here will say so itself.
    let sample =
        futures::executor::block_on(tokio::task::unconstrained(target.sample(streams, sampled, options)));
    let Some(sample) = sample.ok().flatten().filter(|sample| sample.rows > 0) else {
        return Facts {
            events_per_s: Some(events_per_s).filter(|_| target.is_incremental),
            ..Facts::default()
        };
    };
    let (rows, groups, share) = (sample.rows as f64, sample.groups as f64, within(sampled, &parts) / events);
    Facts {
        // An index finds the runs that a scan wants, so that it reads no others.
        events_per_s: Some(events_per_s * if target.is_incremental { 1.0 } else { rows / (share * events) }),
        // Where most rows have a group of their own, more events make more groups.
        groups: Some(if groups > rows / 2.0 { groups / share } else { groups }),
        group_bytes: sample
            .bytes
            .filter(|_| target.kind == bifrons_planner::Kind::Accumulator)
            .map(|bytes| bytes as f64 / groups),
        breadth: None,
        is_unstorable: sample.bytes.is_none(),
    }
}
