//! Divides an evaluation among processes, by time and in two stages.
//!
//! The second stage is the plan at consecutive *ranges* of its instants. Each reads again the events that it
//! shares with the one before, which defeats the purpose when a window is long or fixed. So the aggregate over
//! such a window is *cut* from the plan. In the first stage, each [`Piece`] of its event times becomes panes, and
//! the second merges those in the place of reading the events.
//!
//! What crosses processes holds no ids. A piece whose panes would, or would be about as many as its events, gives
//! none, and the second stage reads those times itself. So no way of dividing changes an answer.

mod cuts;
mod operators;
mod ranges;

use std::sync::Arc;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

pub(crate) use self::cuts::Cut;
use self::cuts::Cutter;
pub(crate) use self::operators::{Merge, Replay};
use self::ranges::Divider;
use crate::Result;
use crate::instants::{Instants, Span};
use crate::plan::Plan;
use crate::scope::Streams;

/// How finely to divide.
#[derive(Clone, Copy, Debug)]
pub struct Grain {
    /// The events that a task should take in. By default that follows the size of the whole.
    pub events: Option<f64>,
    /// A task takes in at least this many times the events that other tasks read too.
    pub repeats: f64,
}

impl Default for Grain {
    fn default() -> Self {
        Self { events: None, repeats: 4.0 }
    }
}

/// An evaluation as tasks. The rows of the ranges, one after another, are those of the whole.
pub struct Division {
    /// The plan with its cuts.
    pub plan: Plan,
    /// The first stage, which may be empty.
    pub pieces: Vec<Piece>,
    /// The second stage, which is not.
    pub ranges: Vec<Instants>,
}

/// Some of the times that are read below a cut.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Piece {
    cut: usize,
    times: Span,
}

/// A piece with the rows that [`Plan::evaluate_piece`] has made of it.
pub(crate) type Supplied = (Piece, Arc<[RecordBatch]>);

impl Plan {
    /// Divides the evaluation at `instants`. This reads no segment, and needs a deep stack.
    pub fn divide(mut self, instants: &Instants, streams: &Streams, grain: Grain) -> Result<Division> {
        let (divider, span) = (Divider { streams, grain }, instants.span());
        let mut cutter = Cutter { language: &*self.language, divider, instants: span, pieces: Vec::new() };
        if instants.first().is_some() {
            self.logical = cutter.visit(self.logical, &mut Vec::new())?;
        }
        let pieces = cutter.pieces;
        let ranges = divider.ranges(&cuts::uncut_reaches(&self.logical)?, instants, pieces.len());
        Ok(Division {
            plan: self,
            pieces,
            ranges: ranges.into_iter().map(|it| instants.within(it)).collect(),
        })
    }

    /// The plan of a [`Division`], ready for its second stage: with the rows of all its pieces, in their order.
    #[must_use]
    pub fn supplied(self, pieces: impl IntoIterator<Item = (Piece, Vec<RecordBatch>)>) -> Self {
        let mut plan = self;
        plan.supplied = pieces.into_iter().map(|(piece, rows)| (piece, rows.into())).collect();
        plan
    }
}
