//! Janus's nine functions for comparing a live value with a historical one.
//!
//! As in Janus, an argument is any literal whose text is a number, the arithmetic is that of
//! doubles, and a numeric result is an `xsd:decimal`.

use bifrons_janusql::FUNCTION_NAMESPACE;

use super::batch::{Batch, Ids, id};
use crate::lexicon::View;
use crate::spelling::Spelled;
use crate::{Number, Term, decimal};

/// The arguments of one call, followed by zeros.
type Arguments = [f64; 4];

#[derive(Debug)]
enum Formula {
    Measure(fn(Arguments) -> f64),
    Test(fn(Arguments) -> bool),
}

#[derive(Debug)]
pub(super) struct Janus {
    pub name: &'static str,
    pub parameters: &'static [&'static str],
    formula: Formula,
}

pub(super) static FUNCTIONS: [Janus; 9] = [
    Janus::measure("abs_diff", &["a", "b"], |[a, b, ..]| (a - b).abs()),
    Janus::measure("relative_change", &["live", "past"], |[live, past, ..]| (live - past) / past),
    Janus::measure("zscore", &["x", "mean", "sigma"], |[x, mean, sigma, _]| zscore(x, mean, sigma)),
    Janus::test("absolute_threshold_exceeded", &["live", "past", "limit"], |[live, past, limit, _]| {
        (live - past).abs() > limit
    }),
    Janus::test("relative_threshold_exceeded", &["live", "past", "limit"], |[live, past, limit, _]| {
        (live - past) / past > limit
    }),
    Janus::test("catch_up", &["past", "live", "limit"], |[past, live, limit, _]| past - live > limit),
    Janus::test("volatility_increase", &["live_sigma", "past_sigma", "buffer"], |[live, past, buffer, _]| {
        live > past + buffer
    }),
    Janus::test("is_outlier", &["x", "mean", "sigma", "limit"], |[x, mean, sigma, limit]| {
        zscore(x, mean, sigma).abs() > limit
    }),
    Janus::test("trend_divergent", &["live_slope", "past_slope", "limit"], |[live, past, limit, _]| {
        (live - past).abs() > limit
    }),
];

fn zscore(x: f64, mean: f64, sigma: f64) -> f64 {
    if sigma.abs() < f64::EPSILON { 0.0 } else { (x - mean) / sigma }
}

impl Janus {
    const fn measure(
        name: &'static str,
        parameters: &'static [&'static str],
        formula: fn(Arguments) -> f64,
    ) -> Self {
        Self { name, parameters, formula: Formula::Measure(formula) }
    }

    const fn test(
        name: &'static str,
        parameters: &'static [&'static str],
        formula: fn(Arguments) -> bool,
    ) -> Self {
        Self { name, parameters, formula: Formula::Test(formula) }
    }

    pub fn named(iri: &str) -> Option<&'static Self> {
        let name = iri.strip_prefix(FUNCTION_NAMESPACE)?;
        FUNCTIONS.iter().find(|function| function.name == name)
    }

    pub fn apply(&self, batch: &Batch<'_>) -> Ids {
        let constants: Vec<_> = batch.arguments.iter().map(|it| read(it.constant()?, &batch.view)).collect();
        let row = |row| {
            let mut values = Arguments::default();
            for ((value, argument), constant) in values.iter_mut().zip(batch.arguments).zip(&constants) {
                *value = constant.or_else(|| read(argument.get(row), &batch.view))?;
            }
            Some(match self.formula {
                Formula::Measure(formula) => {
                    batch.view.of_number(Number::Decimal(decimal::from_f64(formula(values))?))
                }
                Formula::Test(formula) => Term::boolean(formula(values)),
            })
        };
        (0..batch.rows).map(row).map(id).collect()
    }
}

#[inline]
fn read(term: Term, view: &View<'_>) -> Option<f64> {
    match term.number() {
        // The text of a float says more than its 24 bits do.
        None | Some(Number::Float(_)) => view.with_parts(term, |parts| match parts {
            Spelled::Literal { lexical, .. } => lexical.parse().ok(),
            _ => None,
        }),
        Some(number) => Some(number.to_f64()),
    }
}
