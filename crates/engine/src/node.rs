//! The engine's own nodes in a DataFusion logical plan. They are plain data; `operators` runs them.

use std::cmp::Ordering;
use std::fmt;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::custom::Custom;
use crate::division::Cut;
use crate::instants::{Grid, Span};
use crate::seasons::Season;
use crate::summaries::Planned;
use crate::timing::{Depth, Rewindow};
use crate::window::Window;

/// The events of a stream in a window, one row each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Scan {
    /// The stream's name. A stream that does not exist is empty.
    pub stream: String,
    /// Which events hold when.
    pub window: Window,
    /// The one value of the stream's cluster column that the source wants, to skip parts by.
    pub cluster: Option<String>,
    /// What [`Language::source`](crate::Language::source) reads from each event.
    pub source: String,
}

/// An aggregate applied to columns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Call {
    /// What [`Language::aggregate`](crate::Language::aggregate) computes.
    pub function: String,
    /// The names of its argument columns.
    pub arguments: Vec<String>,
}

/// One key of a sort.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Order {
    /// The name of the column.
    pub column: String,
    /// Whether the largest comes first.
    pub descending: bool,
}

/// The first rows of each group at each instant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Limit {
    /// The columns that form the groups.
    pub groups: Vec<String>,
    /// What comes first.
    pub order: Vec<Order>,
    /// How many rows are passed over.
    pub skip: usize,
    /// How many of the rest are kept.
    pub keep: usize,
}

/// What a join makes of a left row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub enum JoinKind {
    /// A row for each match.
    Inner,
    /// The same, and the row with nulls while nothing matches.
    Left,
    /// The row with a flag that says whether anything matches.
    Mark,
}

/// A difference between one instant and the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub enum Change {
    /// The rows that were not there.
    Entered,
    /// The rows that are no longer there.
    Left,
}

/// What a node does. The methods of [`Relation`](crate::Relation) describe each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) enum Step {
    Scan(Scan),
    Table(String),
    Clock,
    Distinct,
    Aggregate {
        keys: Vec<String>,
        calls: Vec<Call>,
    },
    Join {
        kind: JoinKind,
        on: Vec<String>,
    },
    Closure {
        node: String,
        next: String,
        along: Vec<String>,
    },
    Limit(Limit),
    Trail {
        grid: Grid,
        duration_ms: i64,
    },
    Changes(Change),
    Shift {
        later_ms: i64,
    },
    Tick,
    Rewindow(Rewindow),
    Meet,
    Early {
        is_complete: String,
    },
    Whole {
        grid: Grid,
        bounds: Span,
    },
    Recall {
        keys: Vec<String>,
        depth: Depth,
    },
    Linger {
        keys: Vec<String>,
        duration_ms: i64,
    },
    Seasonal(Season),
    Custom(Custom),
    /// An aggregate for which the planner has chosen more than to read its window.
    Planned(Planned),
    /// Takes what other processes have made of its input.
    Cut(Cut),
    /// Makes one partition of all, for an operator of DataFusion's that needs all rows together.
    Gather,
    Expand(Vec<Order>),
    /// Keeps the rows of a constant input for as long as the log does not change them.
    Keep,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub(crate) step: Step,
    pub(crate) inputs: Vec<LogicalPlan>,
    /// What a pair of rows must satisfy in a join, beyond having equal keys.
    pub(crate) condition: Option<Expr>,
    pub(crate) schema: DFSchemaRef,
}

impl Node {
    /// The node at the root of `plan`, unless that is one of DataFusion's.
    pub(crate) fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }
}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.step, &self.inputs, &self.condition)
            .partial_cmp(&(&other.step, &other.inputs, &other.condition))
            .filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for Node {
    fn name(&self) -> &str {
        "Bifrons"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.condition.iter().cloned().collect()
    }

    fn fmt_for_explain(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.step)
    }

    fn with_exprs_and_inputs(&self, mut expressions: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self {
            step: self.step.clone(),
            inputs,
            condition: expressions.pop(),
            schema: self.schema.clone(),
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |lead: &str, names: &[String]| match names {
            [] => String::new(),
            _ => format!(" {lead} {}", names.join(", ")),
        };
        let sorted = |order: &[Order]| {
            let key =
                |key: &Order| format!("{}{}", key.column, if key.descending { " descending" } else { "" });
            list("sorted by", &order.iter().map(key).collect::<Vec<_>>())
        };
        match self {
            Self::Scan(scan) => write!(out, "Scan {}", scan.stream),
            Self::Table(_) => write!(out, "Table"),
            Self::Clock => write!(out, "Clock"),
            Self::Distinct => write!(out, "Distinct"),
            Self::Aggregate { keys, calls } => {
                let call = |call: &Call| format!("{}({})", call.function, call.arguments.join(", "));
                let calls: Vec<_> = calls.iter().map(call).collect();
                write!(out, "Aggregate{}{}", list("to", &calls), list("by", keys))
            }
            Self::Join { kind, on } => write!(out, "{kind:?} join{}", list("on", on)),
            Self::Closure { node, .. } => write!(out, "Closure of {node}"),
            Self::Limit(Limit { groups, order, skip, keep }) => {
                let keep = if *keep == usize::MAX { "all".to_owned() } else { keep.to_string() };
                write!(out, "Limit to {keep} after {skip}{}{}", list("per", groups), sorted(order))
            }
            Self::Trail { duration_ms, .. } => write!(out, "Pool the last {duration_ms} ms"),
            Self::Changes(Change::Entered) => write!(out, "Rows that entered"),
            Self::Changes(Change::Left) => write!(out, "Rows that left"),
            Self::Shift { later_ms } => write!(out, "Shift by {later_ms} ms"),
            Self::Tick => write!(out, "Repeat for each instant"),
            Self::Rewindow(Rewindow { time, window, .. }) => {
                write!(out, "Window of {} ms on {time}, every {} ms", window.range_ms, window.grid.step_ms())
            }
            Self::Meet => write!(out, "Each pair once, when its later row comes"),
            Self::Early { .. } => write!(out, "Complete groups before the watermark"),
            Self::Whole { .. } => write!(out, "All of history"),
            Self::Recall { keys, depth: Depth::Rows(count) } => {
                write!(out, "Recall the last {count} rows{}", list("per", keys))
            }
            Self::Recall { keys, .. } => write!(out, "Recall the open session{}", list("per", keys)),
            Self::Linger { duration_ms, .. } => write!(out, "Keep silent groups for {duration_ms} ms"),
            Self::Seasonal(Season { value, periods, period_ms, .. }) => {
                write!(out, "Compare {value} with {periods} earlier periods of {period_ms} ms")
            }
            Self::Custom(custom) => out.write_str(&custom.label),
            Self::Gather => write!(out, "Gather"),
            Self::Expand(order) => write!(out, "Rows per instant{}", sorted(order)),
            Self::Planned(planned) => planned.fmt(out),
            Self::Cut(cut) => cut.fmt(out),
            Self::Keep => write!(out, "Keep"),
        }
    }
}
