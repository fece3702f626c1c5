//! Runs what the planner has chosen.
//!
//! An [`Outline`] tells the planner what a plan aggregates, and [`Plan::decided`](crate::Plan::decided) rewrites
//! the plan by its [`Decision`]s. Three mechanisms carry them out:
//!
//! - a sketch takes the place of an exact fold;
//! - a [`Stored`] summary has the states of an aggregate by pane, on disk, for any query whose shape it covers;
//! - a [`Vintage`] says which finished instants of a plan the log has changed since.
//!
//! A summary is a cache of the log. Whatever it lacks, or has from before a late event, is read from the log, so it
//! can be built, dropped or damaged at any time without changing an answer. A [`Dialect`] is all that this module
//! knows of a language.

mod build;
mod dialect;
mod file;
mod flow;
mod frames;
mod logged;
mod operator;
mod outline;
mod rewrite;
mod shelf;
mod sketches;
mod stored;
mod vintage;

pub use self::build::Sample;
pub(crate) use self::dialect::Plain;
pub use self::dialect::{Dialect, Meaning, NotANumber, Opened, Ranking};
pub(crate) use self::operator::{Planned, PlannedOperator, Reader, Supply};
pub use self::outline::{Outline, Read, Target};
pub use self::rewrite::Decision;
pub use self::shelf::{Shelf, Site};
pub(crate) use self::sketches::{function, is_sketch};
pub use self::stored::{Stored, is_passing};
pub use self::vintage::Vintage;
