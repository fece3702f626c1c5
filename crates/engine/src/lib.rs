//! The one evaluator of Bifrons: a plan, some instants and a snapshot of the log go in, rows come out.
//!
//! # Spans
//!
//! Every row of a [`Relation`] carries the [`Span`] of instants at which it holds. An event holds for
//! as long as its [`Window`] contains it, and static data holds always. A join intersects spans, an
//! aggregate cuts them into stretches over which its value is constant, and only the last operator
//! repeats a row for each of its instants. So the cost of a query follows its events and results, and
//! not the number of windows that contain an event.
//!
//! # Invariants
//!
//! - An operator's rows are right at the instants of its scope. Outside them they mean nothing.
//! - Time is an input. Nothing here reads a clock or the network, or knows a query language: a front end
//!   supplies its sources and functions through [`Language`].
//! - Whatever an [`Evaluator`] keeps between evaluations is a cache, and dropping it changes no answer.

mod arrivals;
mod calendar;
mod codec;
mod codes;
mod columns;
mod custom;
mod density;
mod describe;
mod division;
mod entries;
mod evaluator;
mod exec;
mod groups;
mod instants;
mod keys;
mod language;
mod node;
mod numbering;
mod numeric;
mod operators;
mod ordered;
mod panes;
mod part;
mod physical;
mod plan;
mod ranks;
mod reach;
mod relation;
mod runs;
mod scope;
mod seasons;
mod slices;
pub mod summaries;
mod timing;
mod window;

pub use datafusion::common::{DataFusionError as Error, Result};

pub use crate::arrivals::Positions;
pub use crate::codes::codes;
pub use crate::columns::{
    BATCH_ROWS, HIDDEN_INSTANT, INSTANT, SINCE, SpanColumns, Spans, UNTIL, flatten, gather,
};
pub use crate::custom::{Custom, CustomOperator, Invocation};
pub use crate::division::{Division, Grain, Piece};
pub use crate::evaluator::{Evaluation, Evaluator, Options, Progress};
pub use crate::exec::{Batches, Held, Thin};
pub use crate::groups::Groups;
pub use crate::instants::{Grid, Instants, Span};
pub use crate::language::{CompileError, Language};
pub use crate::node::{Call, Change, JoinKind, Limit, Order, Scan};
pub use crate::numeric::{Comoments, Compensated, Moments};
pub use crate::panes::{AggregateFunction, Fold, Frames, Panes, Sweep};
pub use crate::part::{PartReader, Selection, Source};
pub use crate::plan::{Emission, Plan, Schedule};
pub use crate::ranks::{Rank, Ranks};
pub use crate::reach::Reach;
pub use crate::relation::{Relation, column};
pub use crate::runs::{RunBatch, RunSource, Runs};
pub use crate::scope::{Events, Streams};
pub use crate::seasons::{PERIODS_MAX, Season, Statistic, time_zone};
pub use crate::timing::{Depth, Rewindow};
pub use crate::window::{Sliding, Window};
