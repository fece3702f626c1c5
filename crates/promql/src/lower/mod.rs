//! From the tree of an expression to the engine's algebra.

mod aggregation;
mod function;
mod operator;
mod range;

use std::cell::RefCell;
use std::sync::Arc;

use bifrons_diagnostic::QueryError;
use bifrons_engine::{
    CompileError, Custom, Grid, JoinKind, Plan, Reach, Relation, Schedule, Sliding, Window, column,
};
use datafusion::logical_expr::{Expr, lit};

use crate::formulas;
use crate::kernel::Kernel;
use crate::language::{Promql, json};
use crate::operators::{Action, Step};
use crate::registry::NAMELESS;
use crate::syntax::{Expression, Form};
use crate::vector::{SERIES, vector_fields};
use crate::{Compiled, LABELS, Options, Query, Timing, Type, VALUE};

type Result<T, E = CompileError> = std::result::Result<T, E>;

/// How many instants a range query or a subquery may have.
const INSTANTS_MAX: i64 = 1_000_000;
/// How far from 1970 an instant may be, which leaves room to add any ranges and offsets.
const TIME_MS_MAX: u64 = 1 << 60;
/// How many selectors, operators and functions a query may have.
const PARTS_MAX: usize = 10_000;

/// What is the same for all parts of a query.
struct Context<'a> {
    text: &'a str,
    options: &'a Options,
    language: Arc<Promql>,
    hints: RefCell<Vec<String>>,
}

/// Lowers the expressions that are evaluated at the same instants.
#[derive(Clone, Copy)]
struct Lowering<'a> {
    context: &'a Context<'a>,
    grid: Grid,
    /// From the first instant to the last. A continuous query counts as one instant.
    length_ms: i64,
    /// Whether this is the query's only instant, so that an order of series can be seen.
    is_single: bool,
    /// How many times the calls of `usual` around it evaluate the expression.
    periods: usize,
}

pub(crate) fn query(query: &Query, options: &Options) -> Result<Compiled> {
    let context = Context { text: &query.text, options, language: Arc::default(), hints: RefCell::default() };
    let (expression, lowering) = (&query.expression, Lowering::new(&context, &query.expression)?);
    let relation = match expression.gives {
        Type::Scalar | Type::Vector => lowering.vector(expression)?,
        Type::Range if lowering.is_single => lowering.range(expression)?.samples,
        Type::String if lowering.is_single => number(f64::NAN)?,
        other => {
            let message = format!(
                "invalid expression type \"{other}\" for range query, must be Scalar or instant Vector"
            );
            return Err(lowering.refusal(expression, message));
        }
    };
    let silence_ms = expression.parts().map(silence_ms).max().unwrap_or(0);
    let schedule = Schedule { grids: vec![lowering.grid], drivers: drivers(&relation, silence_ms) };
    let logical = if let Timing::Every { .. } = options.timing {
        let labels = lowering.call(Kernel::Spell, vec![column(SERIES)]);
        let shown = step("Show each series once", Action::Show, vec![relation])?;
        shown.project([(LABELS.to_owned(), labels), (VALUE.to_owned(), column(VALUE))])?.expand(Vec::new())?
    } else {
        relation.stretches()
    };
    let Context { language, hints, .. } = context;
    Ok(Compiled {
        plan: Plan::new(logical, schedule, language.clone())?,
        language,
        timing: options.timing,
        gives: expression.gives,
        string: (expression.gives == Type::String).then(|| string(expression)),
        hints: hints.into_inner(),
    })
}

/// The windows that decide a continuous query's first and last instant: those that lag least, and so much longer
/// that the query sees `silence_ms` without a sample.
fn drivers(relation: &Relation, silence_ms: i64) -> Vec<(String, Sliding)> {
    let sliding = |reach: Reach| match reach.window {
        Window::Sliding(window) => Some((reach.stream, window.widened(silence_ms, 0))),
        Window::Fixed(_) => None,
    };
    let lag_ms = |window: &Sliding| window.offset_ms.saturating_sub(window.range_ms).max(-1);
    let mut drivers: Vec<_> = relation.reaches().into_iter().filter_map(sliding).collect();
    let least_ms = drivers.iter().map(|(_, window)| lag_ms(window)).min();
    drivers.retain(|(_, window)| Some(lag_ms(window)) == least_ms);
    drivers
}

/// For how long an expression is evaluated after its windows have emptied, since it may tell of just that.
fn silence_ms(expression: &Expression) -> i64 {
    const HOUR_MS: i64 = 3_600_000;
    match &expression.form {
        Form::Call { function, .. } if function.starts_with("absent") => 24 * HOUR_MS,
        Form::Binary { operation, .. } if matches!(&*operation.symbol, "or" | "unless") => HOUR_MS,
        _ => 0,
    }
}

impl<'a> Lowering<'a> {
    fn new(context: &'a Context<'a>, whole: &Expression) -> Result<Self> {
        let Options { timing, lookback_ms, .. } = *context.options;
        let (start_ms, end_ms, step_ms) = match timing {
            Timing::Instant(time) => (time, time, 1),
            Timing::Range { start_ms, end_ms, step_ms } => (start_ms, end_ms, step_ms),
            Timing::Every { step_ms } => (0, 0, step_ms),
        };
        let (grid, length_ms) = (Grid::new(step_ms.max(1), start_ms), end_ms.saturating_sub(start_ms));
        let lowering =
            Self { context, grid, length_ms, is_single: matches!(timing, Timing::Instant(_)), periods: 1 };
        if step_ms < 1 || lookback_ms < 1 {
            return Err(lowering.refusal(whole, "the step and the lookback must be at least 1ms"));
        }
        if start_ms.unsigned_abs().max(end_ms.unsigned_abs()) > TIME_MS_MAX {
            return Err(lowering.refusal(whole, "the time is too far from the present"));
        }
        if length_ms < 0 {
            return Err(lowering.refusal(whole, "the end must not be before the start"));
        }
        if whole.parts().count() > PARTS_MAX {
            return Err(lowering.refusal(whole, format!("the query has more than {PARTS_MAX} parts")));
        }
        lowering.bounded(whole)
    }

    /// Refuses more instants than anyone can mean.
    fn bounded(self, expression: &Expression) -> Result<Self> {
        let instants = self.length_ms / self.grid.step_ms();
        if instants > INSTANTS_MAX {
            let message =
                format!("this has {instants} steps, and the limit is {INSTANTS_MAX}; use a longer step");
            return Err(self.refusal(expression, message));
        }
        Ok(self)
    }

    /// The relation of an instant vector or a scalar.
    fn vector(self, expression: &Expression) -> Result<Relation> {
        if let Some(value) = constant(expression) {
            return number(value);
        }
        match &expression.form {
            Form::Selector { .. } => self.latest(expression, "last"),
            Form::Call { function, arguments } => self.function(function, arguments, expression),
            Form::Aggregation { function, grouping, arguments } => {
                self.aggregation(function, grouping, arguments)
            }
            Form::Negation(inner) => computed(self.vector(inner)?, self.formula("negate", [column(VALUE)])?),
            Form::Binary { operation, sides } => self.binary(operation, sides),
            _ => {
                Err(self.refusal(expression, format!("expected an instant vector, got {}", expression.gives)))
            }
        }
    }

    /// Gives each row of `relation` the value of `scalar` at its instant.
    fn operand(self, relation: Relation, scalar: &Expression) -> Result<(Relation, Expr)> {
        match constant(scalar) {
            Some(value) => Ok((relation, lit(value))),
            None => attach(relation, self.vector(scalar)?),
        }
    }

    fn call(self, kernel: Kernel, arguments: Vec<Expr>) -> Expr {
        kernel.into_function(&self.context.language.shared).call(arguments)
    }

    fn formula(self, name: &str, arguments: impl Into<Vec<Expr>>) -> Result<Expr> {
        Ok(self.call(Kernel::named(name)?, arguments.into()))
    }

    fn error(self, expression: &Expression, message: impl Into<String>) -> QueryError {
        QueryError::at(self.context.text, expression.place.clone(), message, None)
    }

    fn refusal(self, expression: &Expression, message: impl Into<String>) -> CompileError {
        CompileError::Query(Box::new(self.error(expression, message)))
    }

    /// The line and column at which an expression begins, as a note gives them.
    fn position(self, expression: &Expression) -> String {
        let (line, column) = self.error(expression, "").line_and_column();
        format!("{line}:{column}")
    }
}

/// The value of a scalar that is written out.
fn constant(expression: &Expression) -> Option<f64> {
    match &expression.form {
        _ if expression.gives != Type::Scalar => None,
        Form::Number(value) => Some(*value),
        Form::Negation(inner) => constant(inner).map(|value| -value),
        Form::Call { function, .. } if function == "pi" => Some(std::f64::consts::PI),
        Form::Binary { operation, sides } => {
            Some(formulas::binary(&operation.symbol)?(constant(&sides[0])?, constant(&sides[1])?))
        }
        _ => None,
    }
}

/// The text of an expression whose type is a string, which only a literal has.
fn string(expression: &Expression) -> String {
    if let Form::String(text) = &expression.form { text.clone() } else { String::new() }
}

fn number(value: f64) -> Result<Relation> {
    Ok(Relation::table(value.to_string(), vector_fields())?)
}

fn vector_of(relation: Relation, series: Expr, value: Expr) -> Result<Relation> {
    Ok(relation.project([(SERIES.to_owned(), series), (VALUE.to_owned(), value)])?)
}

/// The same series with values that are no longer their metric's.
fn computed(relation: Relation, value: Expr) -> Result<Relation> {
    vector_of(relation, column(SERIES) | lit(NAMELESS), value)
}

/// Adds a column with the value that `scalar` has at each row's instant.
fn attach(relation: Relation, scalar: Relation) -> Result<(Relation, Expr)> {
    let mut names: Vec<_> = relation.fields().iter().map(|field| field.name().clone()).collect();
    let name = format!("scalar{}", names.len());
    names.push(name.clone());
    let scalar = scalar.project([(name.clone(), column(VALUE))])?;
    Ok((relation.join(scalar, JoinKind::Inner, Vec::new(), None, &names)?, column(&name)))
}

/// One of PromQL's own steps, which `explain` calls `label`.
fn step(label: &str, action: Action, inputs: Vec<Relation>) -> Result<Relation> {
    let step = Step { action, inputs: inputs.len(), is_constant: inputs.iter().all(Relation::is_constant) };
    let custom = Custom { label: label.to_owned(), description: json(&step), reaches: None };
    Ok(Relation::custom(custom, inputs, vector_fields())?)
}
