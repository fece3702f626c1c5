//! From text to a typed tree, in which every node knows its place in the text.

mod parser;
mod scanner;
mod selector;
mod signatures;

use std::fmt;
use std::ops::Range;

use bifrons_metrics::Matcher;
use serde::{Deserialize, Serialize};

pub(crate) use self::parser::{duration_ms, expression, matchers};

/// What an expression gives at an instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// A number.
    Scalar,
    /// A text.
    String,
    /// A value for each series.
    Vector,
    /// A stretch of samples for each series.
    Range,
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Scalar => "scalar",
            Self::String => "string",
            Self::Vector => "instant vector",
            Self::Range => "range vector",
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Expression {
    pub(crate) form: Form,
    pub(crate) gives: Type,
    pub(crate) place: Range<usize>,
    /// The levels of the tree from here down.
    height: usize,
}

impl Expression {
    /// Itself and all expressions within it, each before its own parts.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            pending.pop().inspect(|next| pending.extend(next.form.children().iter().rev()))
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Form {
    Number(f64),
    String(String),
    /// An instant vector, or with a range a range vector.
    Selector {
        matchers: Vec<Matcher>,
        range_ms: Option<i64>,
        shift: Shift,
    },
    Subquery {
        inner: Box<Expression>,
        range_ms: i64,
        step_ms: Option<i64>,
        shift: Shift,
    },
    Call {
        function: String,
        arguments: Vec<Expression>,
    },
    /// The last argument is the vector, and one before it the parameter.
    Aggregation {
        function: String,
        grouping: Grouping,
        arguments: Vec<Expression>,
    },
    Negation(Box<Expression>),
    Binary {
        operation: Operation,
        sides: Box<[Expression; 2]>,
    },
}

impl Form {
    fn children(&self) -> &[Expression] {
        match self {
            Self::Number(_) | Self::String(_) | Self::Selector { .. } => &[],
            Self::Subquery { inner, .. } | Self::Negation(inner) => std::slice::from_ref(inner),
            Self::Call { arguments, .. } | Self::Aggregation { arguments, .. } => arguments,
            Self::Binary { sides, .. } => &sides[..],
        }
    }
}

/// The modifiers `offset` and `@`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shift {
    pub(crate) offset_ms: Option<i64>,
    pub(crate) at: Option<At>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum At {
    Time(i64),
    Start,
    End,
}

/// The labels that tell groups apart. This is also `on` and `ignoring`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Grouping {
    By(Vec<String>),
    /// All but these and the metric's name.
    Without(Vec<String>),
}

/// A binary operator with its modifiers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Operation {
    /// In lower case, as in `>=` or `unless`.
    pub(crate) symbol: String,
    /// The modifier `bool`.
    pub(crate) gives_truth: bool,
    pub(crate) matching: Grouping,
    /// `group_left` or `group_right`: the side with many series to a match, and the labels that they get from
    /// the other.
    pub(crate) many: Option<(Side, Vec<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Side {
    Left,
    Right,
}

impl Operation {
    pub(crate) fn is_comparison(&self) -> bool {
        matches!(&*self.symbol, "==" | "!=" | "<" | "<=" | ">" | ">=")
    }

    /// Whether it drops samples and leaves the others as they are.
    pub(crate) fn is_filter(&self) -> bool {
        self.is_comparison() && !self.gives_truth
    }

    pub(crate) fn is_on_sets(&self) -> bool {
        matches!(&*self.symbol, "and" | "or" | "unless")
    }
}
