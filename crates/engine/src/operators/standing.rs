//! Keeps the panes of a live query from one evaluation to the next, so that each event is read once.
//!
//! That is sound when every row of the aggregate's input stems from one event: a scan, under filters,
//! projections and joins with constant data. More events then only add rows, whether they are new or late.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlan;
use tokio::sync::Mutex;

use super::aggregate::{Filled, Recipe};
use crate::Result;
use crate::exec::Run;
use crate::instants::Span;
use crate::node::{Node, Scan, Step};
use crate::reach::{Mark, Reach, Stamp, is_constant};
use crate::scope::{Events, Scope};
use crate::window::Window;

pub(crate) struct Standing {
    scan: Scan,
    /// The constant data that the events are joined with.
    joined: Vec<Reach>,
    kept: Mutex<Option<KeptPanes>>,
}

/// Panes of exactly the events within `times` that the stream had at `mark`.
struct KeptPanes {
    filled: Filled,
    times: Span,
    mark: Mark,
    joined: Stamp,
}

impl Standing {
    /// A place for the panes of `input`, if they can be kept.
    pub(crate) fn of(input: &LogicalPlan) -> Option<Self> {
        let (mut plan, mut joined) = (input, Vec::new());
        loop {
            plan = match (plan, Node::of(plan)) {
                (LogicalPlan::Filter(filter), _) => &filter.input,
                (LogicalPlan::Projection(projection), _) => &projection.input,
                (_, Some(Node { step: Step::Join { .. }, inputs, .. })) if is_constant(&inputs[1]) => {
                    joined.extend(Reach::all(&inputs[1]));
                    &inputs[0]
                }
                (_, Some(Node { step: Step::Scan(scan), .. })) => {
                    return Some(Self { scan: scan.clone(), joined, kept: Mutex::new(None) });
                }
                _ => return None,
            };
        }
    }

    /// Brings the panes up to the scope and returns its rows, unless it lies before what they cover.
    pub(crate) async fn advance(&self, recipe: &Arc<Recipe>, run: &Run) -> Result<Option<RecordBatch>> {
        let (scope, mut slot) = (&run.scope, self.kept.lock().await);
        let needed = self.scan.window.reads(scope.span());
        let mark = Mark::of(&scope.streams, &self.scan.stream);
        if slot.as_ref().is_some_and(|kept| needed.since < kept.times.since && mark.extends(kept.mark)) {
            return Ok(None);
        }
        let reading = |only| run.scoped(Scope { only: Some(only), ..Scope::clone(scope) });
        // The panes are out of their slot meanwhile, so that a failure or a cancellation leaves none half done.
        let usable = |mut kept: KeptPanes| {
            let usable = mark.extends(kept.mark)
                && needed.since <= kept.times.until
                && kept.joined.renew(&scope.streams);
            usable.then_some(kept)
        };
        let mut kept = match slot.take().and_then(usable) {
            Some(mut kept) => {
                let late = Events { times: kept.times, from_position: kept.mark.position };
                let new = Events::within(Span::new(kept.times.until, needed.until));
                for events in [late, new].into_iter().filter(|events| self.may_have(scope, *events)) {
                    for batches in reading(events).inputs(0)? {
                        recipe.add(&mut kept.filled, batches, Span::ALWAYS).await?;
                    }
                }
                KeptPanes {
                    times: Span::new(kept.times.since, kept.times.until.max(needed.until)),
                    mark,
                    ..kept
                }
            }
            None => KeptPanes {
                filled: recipe.fill(&reading(Events::within(needed)), Span::ALWAYS).await?,
                times: needed,
                mark,
                joined: Stamp::new(&self.joined, &scope.streams),
            },
        };
        let rows = kept.filled.panes.finish(&scope.instants, &run.schema)?;
        self.expire(&mut kept, scope.span())?;
        *slot = Some(kept);
        Ok(Some(rows))
    }

    fn may_have(&self, scope: &Scope, events: Events) -> bool {
        !scope.streams.parts(&self.scan.stream, self.scan.cluster.as_deref(), events).is_empty()
    }

    /// Keeps what these instants need, and at least those of one range, since most late events revise those.
    fn expire(&self, kept: &mut KeptPanes, instants: Span) -> Result<()> {
        if let Window::Sliding(window) = self.scan.window {
            let oldest =
                window.grid.floor(instants.last().saturating_sub(window.range_ms).min(instants.since));
            kept.times.since = kept.times.since.max(window.content(oldest).since);
            kept.filled.panes.expire(oldest)?;
        }
        kept.filled.account()
    }
}
