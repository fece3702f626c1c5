//! How a language defines an aggregate.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Frames, Sweep};
use crate::{Error, Result};

/// An aggregate whose states can be merged in any order and grouping.
///
/// One that is only given [runs](crate::RunSource) can rely on more: rows are added in the order of their times,
/// and two states that are merged are neighbours in time, though either may be the earlier.
pub trait Fold: Debug + Send + Sync + 'static {
    /// The partial aggregate of a pane. Its default stands for no rows.
    type State: Clone + Default + Serialize + DeserializeOwned + Send + Sync;

    /// The memory that a state takes for each row added to it, if it keeps its rows.
    const BYTES_PER_ROW: usize = 0;

    /// Adds row `i` of `arguments` to `states[panes[i]]`, for every row.
    fn add(&self, states: &mut [Self::State], panes: &[u32], arguments: &[ArrayRef]);

    /// Adds the rows of `other` to `state`.
    fn merge(&self, state: &mut Self::State, other: &Self::State);

    /// The aggregate of each stretch of `sweep`.
    fn finish(&self, states: &[Self::State], sweep: &Sweep) -> ArrayRef;

    /// Whether the result also depends on the instant, so that no stretch may have more than one.
    fn reads_instant(&self) -> bool {
        false
    }

    /// The aggregate of each frame of `arguments`. A fold that can tell it without panes should do so.
    fn of_frames(&self, frames: &Frames, arguments: &[ArrayRef]) -> ArrayRef {
        frames.fold(self, arguments)
    }

    /// Whether a state means the same in another process, and so may be stored.
    fn is_portable(&self, _state: &Self::State) -> bool {
        true
    }
}

/// A [`Fold`] with any type of state.
pub trait AggregateFunction: Debug + Send + Sync {
    /// An empty column of states.
    fn states(self: Arc<Self>) -> Box<dyn States>;

    /// [`Fold::reads_instant`].
    fn needs_each_instant(&self) -> bool;

    /// [`Fold::of_frames`].
    fn frame_results(&self, frames: &Frames, arguments: &[ArrayRef]) -> ArrayRef;
}

impl<F: Fold> AggregateFunction for F {
    fn states(self: Arc<Self>) -> Box<dyn States> {
        Box::new(Column { fold: self, states: Vec::new(), rows: 0 })
    }

    fn needs_each_instant(&self) -> bool {
        self.reads_instant()
    }

    fn frame_results(&self, frames: &Frames, arguments: &[ArrayRef]) -> ArrayRef {
        self.of_frames(frames, arguments)
    }
}

/// The states of one aggregate, by pane.
pub trait States: Any + Send + Sync {
    fn grow(&mut self, panes: usize);
    fn add(&mut self, panes: &[u32], arguments: &[ArrayRef]);
    /// Merges the state `sources[i]` of `other`, which belongs to the same function, into `panes[i]`.
    fn absorb(&mut self, panes: &[u32], other: &dyn States, sources: &[u32]);
    fn encode(&self) -> Result<BinaryArray>;
    fn decode(&mut self, panes: &[u32], encoded: &BinaryArray) -> Result<()>;
    fn finish(&self, sweep: &Sweep) -> ArrayRef;
    fn is_portable(&self) -> bool;
    fn bytes(&self) -> usize;
}

struct Column<F: Fold> {
    fold: Arc<F>,
    states: Vec<F::State>,
    /// About how many rows the states stand for.
    rows: usize,
}

impl<F: Fold> States for Column<F> {
    fn grow(&mut self, panes: usize) {
        self.states.resize_with(panes, Default::default);
    }

    fn add(&mut self, panes: &[u32], arguments: &[ArrayRef]) {
        self.rows += panes.len();
        self.fold.add(&mut self.states, panes, arguments);
    }

    fn absorb(&mut self, panes: &[u32], other: &dyn States, sources: &[u32]) {
        let other: &Self = (other as &dyn Any).downcast_ref().expect("merged panes have the same functions");
        self.rows += other.rows * sources.len() / other.states.len().max(1);
        for (&pane, &source) in panes.iter().zip(sources) {
            self.fold.merge(&mut self.states[pane as usize], &other.states[source as usize]);
        }
    }

    fn encode(&self) -> Result<BinaryArray> {
        let encoded = self.states.iter().map(postcard::to_allocvec).collect::<Result<Vec<_>, _>>();
        Ok(BinaryArray::from_iter_values(encoded.map_err(bad_state)?))
    }

    fn decode(&mut self, panes: &[u32], encoded: &BinaryArray) -> Result<()> {
        for (row, &pane) in panes.iter().enumerate() {
            let state = postcard::from_bytes(encoded.value(row)).map_err(bad_state)?;
            self.fold.merge(&mut self.states[pane as usize], &state);
        }
        Ok(())
    }

    fn finish(&self, sweep: &Sweep) -> ArrayRef {
        self.fold.finish(&self.states, sweep)
    }

    fn is_portable(&self) -> bool {
        self.states.iter().all(|state| self.fold.is_portable(state))
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.states[..]) + self.rows * F::BYTES_PER_ROW
    }
}

fn bad_state(error: postcard::Error) -> Error {
    Error::Execution(format!("a pane's state could not be exchanged: {error}"))
}
