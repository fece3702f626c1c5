//! Decides what to precompute. A [`Workload`] and [`Costs`] go in; a [`Choice`] for each aggregate comes out,
//! with the cost of every alternative or the reason why it was rejected.
//!
//! 1. Each aggregate gets its alternatives: exact or a [`Sketch`], by each [`Method`].
//! 2. What several of them can use, a scan or a [`Summary`], is a *unit* that is paid for once.
//! 3. For each set of units, a dynamic program over each query's tree finds its cheapest alternatives within its
//!    latency bound. The cheapest set wins.
//!
//! The crate is pure: it reads no file, clock or data, and knows no query language. A declared workload and the
//! running engine describe themselves in the same terms.

mod alternatives;
mod costs;
#[cfg(test)]
mod exhaustive;
mod goals;
mod layout;
mod render;
mod report;
mod search;
mod sketch;
mod tree;
mod units;
mod work;
mod workload;

pub use crate::alternatives::{Choice, Method};
pub use crate::costs::Costs;
pub use crate::goals::Goals;
pub use crate::layout::Layout;
pub use crate::report::{AggregateReport, AlternativeReport, QueryReport, Report, SummaryReport};
pub use crate::search::{Solution, plan};
pub use crate::sketch::{Bound, Sketch};
pub use crate::units::{Kept, Phase, Summary};
pub use crate::work::Steps;
pub use crate::workload::{
    Aggregate, Arrival, Deployment, Kind, Query, Range, Recurrence, Scan, Shape, Size, Workload,
};
