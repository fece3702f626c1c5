//! What a plan reads. A reach's window maps instants to the events that they need, and events to the instants
//! that they affect.

use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use crate::custom::Custom;
use crate::instants::Span;
use crate::node::{Node, Scan, Step};
use crate::part::PartReader;
use crate::scope::{Events, Streams};
use crate::timing::Depth;
use crate::window::{Sliding, Window};

/// The events of one stream that a plan depends on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Reach {
    /// The stream's name.
    pub stream: String,
    /// The one value of the stream's cluster column that matters, if there is one.
    pub cluster: Option<String>,
    /// Holds, at each instant, every event that the instant's rows depend on.
    pub window: Window,
    /// Whether they also depend on some of the events before those, however old.
    pub recalls: bool,
}

impl Reach {
    /// The reach with another window in the place of a sliding one.
    #[must_use]
    pub fn sliding(self, change: impl FnOnce(Sliding) -> Sliding) -> Self {
        match self.window {
            Window::Sliding(window) => Self { window: Window::Sliding(change(window)), ..self },
            Window::Fixed(_) => self,
        }
    }

    /// The reaches of all scans in `plan`, without repeats.
    pub(crate) fn all(plan: &LogicalPlan) -> Vec<Self> {
        Self::of(plan, false)
    }

    /// Sliding windows, with their streams, of which one holds an event whenever `plan` has a row that stems from
    /// any. A join has rows only while its left side has.
    pub(crate) fn drivers(plan: &LogicalPlan) -> Vec<(String, Sliding)> {
        let sliding = |reach: Self| match reach.window {
            Window::Sliding(window) => Some((reach.stream, window)),
            Window::Fixed(_) => None,
        };
        Self::of(plan, true).into_iter().filter_map(sliding).collect()
    }

    fn of(plan: &LogicalPlan, only_driving: bool) -> Vec<Self> {
        let step = Node::of(plan).map(|node| &node.step);
        let mut reaches: Vec<_> = match step {
            Some(Step::Scan(Scan { stream, cluster, window, .. })) => {
                vec![Self {
                    stream: stream.clone(),
                    cluster: cluster.clone(),
                    window: *window,
                    recalls: false,
                }]
            }
            Some(Step::Custom(Custom { reaches: Some(reaches), .. })) => reaches.clone(),
            Some(Step::Join { .. }) if only_driving => Self::of(plan.inputs()[0], true),
            Some(Step::Seasonal(season)) if !only_driving => {
                let with_earlier = |reach: Self| {
                    let mut all = vec![reach.clone()];
                    if let Window::Sliding(window) = reach.window {
                        all.extend(season.earlier(window).map(|earlier| reach.clone().sliding(|_| earlier)));
                    }
                    all
                };
                Self::all(plan.inputs()[0]).into_iter().flat_map(with_earlier).collect()
            }
            _ => {
                let inputs = plan.inputs().into_iter().flat_map(|input| Self::of(input, only_driving));
                inputs.map(|reach| reach.above(step)).collect()
            }
        };
        reaches.sort();
        reaches.dedup();
        reaches
    }

    /// The reach of an input, as one of the step that reads it.
    pub(crate) fn above(self, step: Option<&Step>) -> Self {
        let recalls = self.recalls || !self.window.is_fixed();
        match step {
            Some(Step::Trail { duration_ms, .. } | Step::Linger { duration_ms, .. }) => {
                self.sliding(|window| window.widened(*duration_ms, 0))
            }
            Some(Step::Changes(_)) => self.sliding(|window| window.widened(window.grid.step_ms(), 0)),
            Some(&Step::Shift { later_ms }) => self.sliding(|window| Sliding {
                grid: window.grid.shifted(later_ms),
                ..window.widened(later_ms, -later_ms)
            }),
            Some(Step::Rewindow(rewindow)) => self.sliding(|window| rewindow.around(window)),
            Some(Step::Recall { depth: Depth::Rows(_), .. }) => Self { recalls, ..self },
            Some(Step::Recall { depth: Depth::Gap(gap_ms), .. }) => {
                Self { recalls, ..self }.sliding(|window| window.widened(*gap_ms, 0))
            }
            Some(&Step::Whole { bounds, .. }) => {
                let is_bounded = !self.recalls && bounds != Span::ALWAYS;
                let times = if is_bounded { self.window.reads(bounds) } else { Span::ALWAYS };
                Self { window: Window::Fixed(times), recalls: false, ..self }
            }
            _ => self,
        }
    }
}

/// Whether a plan's rows are the same at every instant.
pub(crate) fn is_constant(plan: &LogicalPlan) -> bool {
    match Node::of(plan).map(|node| &node.step) {
        Some(Step::Scan(scan)) => scan.window.is_fixed(),
        Some(Step::Whole { .. }) => true,
        Some(Step::Custom(Custom { reaches: Some(reaches), .. })) => {
            !reaches.is_empty() && reaches.iter().all(|reach| reach.window.is_fixed())
        }
        Some(Step::Clock | Step::Trail { .. } | Step::Changes(_) | Step::Expand(_)) => false,
        Some(Step::Tick | Step::Rewindow(_) | Step::Seasonal(_)) => false,
        _ => plan.inputs().into_iter().all(is_constant),
    }
}

/// How far one stream had got: its id, which changes when it is replaced, and its next position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) id: Option<u64>,
    pub(crate) position: u64,
    settled_position: u64,
}

impl Mark {
    pub(crate) fn of(streams: &Streams, name: &str) -> Self {
        let stream = streams.get(name);
        Self {
            id: stream.map(|stream| stream.id()),
            position: stream.map_or(0, |stream| stream.next_position()),
            settled_position: stream.map_or(0, |stream| stream.settled_position()),
        }
    }

    /// Whether the stream at `self` has all events that it had at `earlier`, and can tell them from later ones.
    pub(crate) fn extends(self, earlier: Self) -> bool {
        self.id == earlier.id && (self.settled_position..=self.position).contains(&earlier.position)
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
