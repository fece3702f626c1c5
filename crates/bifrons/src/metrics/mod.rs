//! Metrics as Prometheus's clients know them: remote write in, and PromQL's own answers out.
//!
//! [`Store::load`] reads OpenMetrics, and [`Store::prepare_in`] gives the rows of a PromQL query. Every function
//! here that reads sees all streams of metrics as one.

mod answer;
mod intake;
mod rows;
mod sweep;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bifrons_metrics::Selection;
pub use bifrons_metrics::remote::{LeftOut, read_request};
pub use bifrons_metrics::{Label, Labels, Matcher, Metadata, NAME, Operator};
pub use bifrons_promql::{Answer, Series, Timing, Value, duration};
use itertools::Itertools;

pub use self::answer::{Basis, Question, selector};
pub use self::intake::{Intake, Message, Taken};
pub(crate) use self::rows::{copy, load, newest};
use crate::error::Result;
use crate::store::Store;

impl Store {
    /// Calls `visit` for each series that passes all `matchers` and has a sample within `times_ms`.
    pub fn series(
        &self,
        matchers: &[Matcher],
        times_ms: RangeInclusive<i64>,
        visit: impl FnMut(&Labels),
    ) -> Result<()> {
        let streams = self.streams();
        let names = bifrons_metrics::streams(streams.snapshots());
        Selection::new(streams.snapshots(), &names, matchers)?.present(times_ms)?.for_each(visit);
        Ok(())
    }

    /// What senders have said about their metrics, in order of name.
    pub fn metric_metadata(&self) -> Result<BTreeSet<Metadata>> {
        let said: Vec<_> = self.streams().snapshots().iter().map(bifrons_metrics::metadata).try_collect()?;
        Ok(said.iter().flat_map(|all| all.iter().cloned()).collect())
    }
}
