//! What a plan reads. A reach's window maps instants to the events that they need, and events to the instants
//! that they affect.

use datafusion::logical_expr::LogicalPlan;

use crate::instants::Span;
use crate::node::{Node, Scan, Step};
use crate::part::PartReader;
use crate::scope::{Events, Streams};
use crate::window::Window;

/// The events of one stream that a plan depends on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reach {
    /// The stream's name.
    pub stream: String,
    /// The one value of the stream's cluster column that matters, if there is one.
    pub cluster: Option<String>,
    /// Holds, at each instant, every event that the instant's rows depend on.
    pub window: Window,
}

impl Reach {
    /// The reaches of all scans in `plan`, without repeats.
    pub(crate) fn all(plan: &LogicalPlan) -> Vec<Self> {
        let mut reaches: Vec<_> = plan.inputs().into_iter().flat_map(Self::all).collect();
        match Node::of(plan).map(|node| &node.step) {
            Some(Step::Scan(Scan { stream, cluster, window, .. })) => {
                reaches.push(Self { stream: stream.clone(), cluster: cluster.clone(), window: *window });
            }
            Some(Step::Trail { duration_ms, .. }) => {
                reaches.iter_mut().for_each(|reach| reach.window = reach.window.trailing(*duration_ms));
            }
            Some(Step::Changes(_)) => {
                for reach in &mut reaches {
                    if let Window::Sliding(window) = reach.window {
                        reach.window = reach.window.trailing(window.grid.step_ms());
                    }
                }
            }
            _ => {}
        }
        reaches.sort();
        reaches.dedup();
        reaches
    }
}

/// Whether a plan's rows are the same at every instant.
pub(crate) fn is_constant(plan: &LogicalPlan) -> bool {
    match Node::of(plan).map(|node| &node.step) {
        Some(Step::Scan(scan)) => scan.window.is_fixed(),
        Some(Step::Clock | Step::Trail { .. } | Step::Changes(_) | Step::Expand(_)) => false,
        _ => plan.inputs().into_iter().all(is_constant),
    }
}

/// How far one stream had got: its id, which changes when it is replaced, and its next position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) id: Option<u64>,
    pub(crate) position: u64,
}

impl Mark {
    pub(crate) fn of(streams: &Streams, name: &str) -> Self {
        let stream = streams.get(name);
        Self {
            id: stream.map(|stream| stream.id()),
            position: stream.map_or(0, |stream| stream.next_position()),
        }
    }

    /// Whether the stream at `self` has all events that it had at `earlier`.
    pub(crate) fn extends(self, earlier: Self) -> bool {
        self.id == earlier.id && self.position >= earlier.position
    }
}

/// Tells whether the input of something computed from fixed windows is still the same.
pub(crate) struct Stamp(Vec<(Reach, Mark)>);

impl Stamp {
    pub(crate) fn new(reaches: &[Reach], streams: &Streams) -> Self {
        let fixed = reaches.iter().filter(|reach| reach.window.is_fixed());
        Self(fixed.map(|reach| (reach.clone(), Mark::of(streams, &reach.stream))).collect())
    }

    /// Whether `streams` hold the same events in those windows. If so, the stamp moves up to them, so that
    /// no event is examined twice.
    pub(crate) fn renew(&mut self, streams: &Streams) -> bool {
        self.0.iter_mut().all(|(reach, mark)| {
            let now = Mark::of(streams, &reach.stream);
            let added = Events { times: reach.window.reads(Span::ALWAYS), from_position: mark.position };
            // A flush puts new events into one part with old ones, so statistics alone would see a change.
            let lacks = |part| PartReader::new(part, None).select(added).is_ok_and(|rows| rows.is_empty());
            let same = now == *mark
                || now.extends(*mark)
                    && streams.parts(&reach.stream, reach.cluster.as_deref(), added).into_iter().all(lacks);
            if same {
                *mark = now;
            }
            same
        })
    }
}
