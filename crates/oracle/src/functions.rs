//! The functions and aggregates of the `fn:` namespace, straight from their formulas.

use std::str::FromStr;

use bifrons_janusql::{FUNCTION_NAMESPACE, quantile_of, walk};
use chrono::DateTime;
use oxrdf::vocab::xsd;
use oxrdf::{Literal, NamedNode, Term};
use oxsdatatypes::Decimal;
use spareval::{AggregateFunctionAccumulator, ExpressionTerm, QueryEvaluator};
use spargebra::algebra::{AggregateExpression, AggregateFunction, Expression, GraphPattern};

use crate::graphs::own;

const FUNCTIONS: [&str; 9] = [
    "abs_diff",
    "relative_change",
    "zscore",
    "absolute_threshold_exceeded",
    "relative_threshold_exceeded",
    "catch_up",
    "volatility_increase",
    "is_outlier",
    "trend_divergent",
];

/// An evaluator that knows Janus's functions, and the extension aggregates of `pattern`.
pub(crate) fn evaluator(pattern: &GraphPattern) -> QueryEvaluator {
    let mut evaluator = QueryEvaluator::new().with_custom_function(own("point"), point);
    for name in FUNCTIONS {
        let iri = NamedNode::new_unchecked(format!("{FUNCTION_NAMESPACE}{name}"));
        evaluator = evaluator.with_custom_function(iri, move |arguments| call(name, arguments));
    }
    for name in aggregates_in(&mut pattern.clone()) {
        let start = name.clone();
        evaluator = evaluator
            .with_custom_aggregate_function(name, move || Box::new(Collector(start.clone(), Vec::new())));
    }
    evaluator
}

fn aggregates_in(pattern: &mut GraphPattern) -> Vec<NamedNode> {
    fn in_expression(expression: &mut Expression) -> Vec<NamedNode> {
        match expression {
            Expression::Exists(pattern) => aggregates_in(pattern),
            _ => walk::operands(expression).into_iter().flat_map(in_expression).collect(),
        }
    }
    let mut names = Vec::new();
    if let GraphPattern::Group { aggregates, .. } = pattern {
        for (_, aggregate) in aggregates {
            if let AggregateExpression::FunctionCall { name: AggregateFunction::Custom(name), .. } = aggregate
            {
                names.push(name.clone());
            }
        }
    }
    let (patterns, expressions) = walk::children(pattern);
    names.extend(
        patterns.into_iter().flat_map(aggregates_in).chain(expressions.into_iter().flat_map(in_expression)),
    );
    names
}

/// Any literal whose text is a number will do as an argument.
fn call(name: &str, arguments: &[Term]) -> Option<Term> {
    let numbers = arguments.iter().map(|term| text(term)?.parse().ok()).collect::<Option<Vec<f64>>>()?;
    let zscore =
        |x: f64, mean: f64, sigma: f64| if sigma.abs() < f64::EPSILON { 0.0 } else { (x - mean) / sigma };
    let decimal = |value: f64| {
        let value =
            Decimal::from_str(&value.to_string()).or_else(|_| Decimal::from_str(&format!("{value:.18}")));
        Some(Literal::from(value.ok()?).into())
    };
    let boolean = |value: bool| Some(Literal::from(value).into());
    match (name, &numbers[..]) {
        ("abs_diff", &[a, b]) => decimal((a - b).abs()),
        ("relative_change", &[live, past]) => decimal((live - past) / past),
        ("zscore", &[x, mean, sigma]) => decimal(zscore(x, mean, sigma)),
        ("absolute_threshold_exceeded" | "trend_divergent", &[live, past, limit]) => {
            boolean((live - past).abs() > limit)
        }
        ("relative_threshold_exceeded", &[live, past, limit]) => boolean((live - past) / past > limit),
        ("catch_up", &[past, live, limit]) => boolean(past - live > limit),
        ("volatility_increase", &[live, past, buffer]) => boolean(live > past + buffer),
        ("is_outlier", &[x, mean, sigma, limit]) => boolean(zscore(x, mean, sigma).abs() > limit),
        _ => None,
    }
}

fn text(term: &Term) -> Option<&str> {
    match term {
        Term::Literal(literal) => Some(literal.value()),
        _ => None,
    }
}

/// The value of a literal of a numeric type.
pub(crate) fn number(term: &Term) -> Option<f64> {
    match ExpressionTerm::from(term.clone()) {
        ExpressionTerm::IntegerLiteral(_) | ExpressionTerm::DecimalLiteral(_) => text(term)?.parse().ok(),
        ExpressionTerm::FloatLiteral(value) => Some(value.into()),
        ExpressionTerm::DoubleLiteral(value) => Some(value.into()),
        _ => None,
    }
}

pub(crate) fn time_ms(term: &Term) -> Option<i64> {
    Some(DateTime::parse_from_rfc3339(text(term)?).ok()?.timestamp_millis())
}

/// A time and a value as one term, since an aggregate takes one argument.
fn point(arguments: &[Term]) -> Option<Term> {
    Some(Literal::from(format!("{} {}", time_ms(arguments.first()?)?, number(arguments.get(1)?)?)).into())
}

/// An aggregate's name, and its arguments so far.
struct Collector(NamedNode, Vec<Term>);

impl AggregateFunctionAccumulator for Collector {
    fn accumulate(&mut self, element: Term) {
        self.1.push(element);
    }

    fn finish(&mut self) -> Option<Term> {
        let Self(name, terms) = self;
        let numbers = || terms.iter().map(number).collect::<Option<Vec<_>>>();
        let value = match name.as_str().strip_prefix(FUNCTION_NAMESPACE)? {
            "variance" => variance(&numbers()?)?,
            "stddev" => variance(&numbers()?)?.sqrt(),
            "slope" => slope(terms)?,
            _ => quantile(numbers()?, quantile_of(name)?)?,
        };
        Some(Literal::new_typed_literal(oxsdatatypes::Double::from(value).to_string(), xsd::DOUBLE).into())
    }
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The sum of the products of two series' deviations from their means.
fn comoment(xs: &[f64], ys: &[f64]) -> f64 {
    let (x_mean, y_mean) = (mean(xs), mean(ys));
    xs.iter().zip(ys).map(|(x, y)| (x - x_mean) * (y - y_mean)).sum()
}

fn variance(values: &[f64]) -> Option<f64> {
    (values.len() > 1).then(|| comoment(values, values) / (values.len() - 1) as f64)
}

fn quantile(mut values: Vec<f64>, fraction: f64) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let rank = fraction * values.len().checked_sub(1)? as f64;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

fn slope(points: &[Term]) -> Option<f64> {
    let parse = |term| {
        let (time_ms, value) = text(term)?.split_once(' ')?;
        Some((time_ms.parse::<i64>().ok()?, value.parse::<f64>().ok()?))
    };
    let (times_ms, values): (Vec<_>, Vec<_>) = points.iter().map(parse).collect::<Option<_>>()?;
    let seconds: Vec<_> = times_ms.iter().map(|time_ms| (time_ms - times_ms[0]) as f64 / 1000.0).collect();
    seconds
        .iter()
        .any(|second| *second != 0.0)
        .then(|| comoment(&seconds, &values) / comoment(&seconds, &seconds))
}
