//! The plan of a running query, and when it needs another.

use arrow::datatypes::SchemaRef;
use bifrons_engine::{Emission, Evaluator, Options, Plan, Streams};
use bifrons_formats::output::Shape;
use itertools::Itertools;

use super::ahead::Ahead;
use super::compare::Likeness;
use super::due::Input;
use super::results::Layout;
use super::rows::Rows;
use crate::error::{Error, Result};
use crate::front::Compiled;
use crate::planning::Membership;
use crate::query::Prepared;

/// Joins are ordered anew when the streams have grown by this factor. If nothing changes, the caches stay.
const REPLAN_GROWTH: u64 = 16;

/// Each stream that a plan depends on, with its id and columns if it exists.
type Basis = Vec<(String, Option<(u64, SchemaRef)>)>;

pub(super) struct Planned {
    pub evaluator: Evaluator,
    pub inputs: Vec<Input>,
    pub shape: Shape,
    pub likeness: Likeness,
    pub layout: Layout,
    pub ahead: Ahead,
    /// Its place in the planner's workload, once it runs.
    pub membership: Option<Membership>,
    no_rows: Rows,
    basis: Basis,
    /// The events in the streams for which the plan was made.
    events: u64,
}

impl Planned {
    /// Compiles a query for live operation over `streams`.
    pub fn new(query: &Prepared, streams: &Streams) -> Result<Self> {
        let compiled = Self::compile(query, streams)?;
        let (outline, Compiled { plan, shape, is_ordered, .. }) = (compiled.outline(), compiled);
        let baseline = query.front.baseline().map(|it| query.with(it.front).compile(streams)).transpose()?;
        let (no_rows, baseline) = (Rows::of(&plan), baseline.map(|baseline| Rows::of(&baseline.plan)));
        let (inputs, options) =
            (Input::all(&plan), Options { live: true, ..query.store.evaluation_options() });
        let planned = Self {
            events: 0,
            inputs,
            evaluator: Evaluator::new(plan, options),
            shape,
            likeness: Likeness { is_ordered, is_spelled: shape != Shape::Rows },
            layout: Layout::new(no_rows.schema(), Some(&outline), baseline.as_ref().map(|it| &**it.schema())),
            ahead: Ahead::default(),
            membership: None,
            no_rows,
            basis: basis(query, streams),
        };
        Ok(Self { events: planned.events_in(streams), ..planned })
    }

    /// Only its plan, unless it cannot run live.
    pub fn compile(query: &Prepared, streams: &Streams) -> Result<Compiled> {
        match query.compile(streams)? {
            Compiled { refusal: Some(reason), .. } => {
                Err(Error::Invalid(format!("the query can run as a backtest, but not live: {reason}")))
            }
            compiled => Ok(compiled),
        }
    }

    /// The same plan, with what the planner precomputes for the running query `id`.
    pub fn joined(self, id: &str, query: &Prepared, streams: &Streams) -> Result<Self> {
        if !matches!(self.plan().emission(), Emission::Watermark | Emission::Early) {
            return Ok(self);
        }
        let (plan, membership) =
            query.store.planning.join(id, query.request(self.plan().clone(), streams))?;
        let options = Options { live: true, ..query.store.evaluation_options() };
        Ok(Self { evaluator: Evaluator::new(plan, options), membership: Some(membership), ..self })
    }

    pub fn plan(&self) -> &Plan {
        self.evaluator.plan()
    }

    pub fn no_rows(&self) -> Rows {
        self.no_rows.clone()
    }

    /// How many events its inputs have had.
    pub fn events_in(&self, streams: &Streams) -> u64 {
        self.streams().filter_map(|name| Some(streams.get(name)?.next_position())).sum()
    }

    /// Whether it is still the plan for `streams`.
    pub fn fits(&self, query: &Prepared, streams: &Streams) -> bool {
        self.events_in(streams) / REPLAN_GROWTH <= self.events
            && self.basis == basis(query, streams)
            && !self.membership.as_ref().is_some_and(Membership::is_stale)
    }

    /// Itself, or the `earlier` plan with its caches if that does the same.
    pub fn or_same(self, earlier: Option<Self>, query: &Prepared) -> Self {
        let words = |planned: &Self| query.front.describe(planned.plan());
        let is_alike = |earlier: &Self| {
            self.membership.iter().zip(&earlier.membership).all(|(own, other)| own.is_like(other))
        };
        match earlier {
            Some(earlier)
                if earlier.basis == self.basis && is_alike(&earlier) && words(&earlier) == words(&self) =>
            {
                Self { events: self.events, membership: self.membership, ..earlier }
            }
            _ => self,
        }
    }

    pub fn streams(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().map(|input| input.stream.as_str()).unique()
    }
}

fn basis(query: &Prepared, streams: &Streams) -> Basis {
    let version = |name: &str| streams.get(name).map(|stream| (stream.id(), stream.spec().schema.clone()));
    query.front.streams(streams).into_iter().map(|name| (name.clone(), version(&name))).collect()
}
