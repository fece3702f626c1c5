//! Arithmetic, and the choice of a loop by the types of a batch's numbers.

use sparopt::algebra::Expression;

use super::batch::{Argument, Batch, Ids, Memo};
use super::library::Call;
use crate::term::tag;
use crate::{Number, Term};

const INTEGERS: u8 = 1;
const DECIMALS: u8 = 2;
const DOUBLES: u8 = 4;
const OTHERS: u8 = 8;

/// The bit of each tag's type. Unbound has none, since every loop passes over it.
const TYPE_OF_TAG: [u8; 256] = {
    let mut types = [OTHERS; 256];
    let mut index = 0;
    while index < types.len() {
        types[index] = match index as u8 {
            tag::UNBOUND => 0,
            tag::INTEGER | tag::WRITTEN_INTEGER => INTEGERS,
            tag::DECIMAL..tag::DOUBLE => DECIMALS,
            tag::DOUBLE..tag::FLOAT | tag::WRITTEN_DOUBLE => DOUBLES,
            _ => OTHERS,
        };
        index += 1;
    }
    types
};

#[inline(always)]
fn type_of(term: Term) -> u8 {
    TYPE_OF_TAG[usize::from(term.tag())]
}

fn types_in(argument: Argument<'_>) -> u8 {
    argument.0.iter().fold(0, |types, &id| types | type_of(Term(id)))
}

/// A function of two numbers. It is a trait so that each loop can insist on a copy of its own, in
/// which the compiler knows the operands' type.
pub(super) trait Binary: Copy {
    fn call(self, left: Number, right: Number, batch: &Batch<'_>) -> Option<Term>;
}

/// Applies `function` in a loop for one type, if every row of the batch is promoted to that type.
pub(super) fn uniform(batch: &Batch<'_>, function: impl Binary) -> Option<Ids> {
    let (left, right) = (types_in(batch.arguments[0]), types_in(batch.arguments[1]));
    let either_is = |only: u8| left == only || right == only;
    match left | right {
        INTEGERS => Some(batch.zip(
            |term| term.is_bound().then_some(term.payload() as i64),
            #[inline(always)]
            |left, right| function.call(Number::Integer(left), Number::Integer(right), batch),
        )),
        both if both < DOUBLES && either_is(DECIMALS) => Some(batch.zip(
            |term| match type_of(term) {
                DECIMALS => Some(term.payload()),
                INTEGERS => Number::Integer(term.payload() as i64).to_decimal(),
                _ => None,
            },
            #[inline(always)]
            |left, right| function.call(Number::Decimal(left), Number::Decimal(right), batch),
        )),
        both if both < OTHERS && either_is(DOUBLES) => Some(batch.zip(
            #[inline(always)]
            |term| match type_of(term) {
                DOUBLES => Some(f64::from_bits(term.payload() as u64)),
                _ => term.number().map(Number::to_f64),
            },
            #[inline(always)]
            |left, right| function.call(Number::Double(left), Number::Double(right), batch),
        )),
        _ => None,
    }
}

#[derive(Clone, Copy)]
struct Operator<const SYMBOL: char>;

impl<const SYMBOL: char> Binary for Operator<SYMBOL> {
    #[inline(always)]
    fn call(self, left: Number, right: Number, batch: &Batch<'_>) -> Option<Term> {
        let result = match SYMBOL {
            '+' => left.checked_add(right),
            '-' => left.checked_sub(right),
            '*' => left.checked_mul(right),
            _ => left.checked_div(right),
        };
        Some(batch.view.of_number(result?))
    }
}

/// The sum or difference of inline instants and durations, if that is inline too.
#[inline(always)]
fn of_times(symbol: char, left: Term, right: Term) -> Option<Term> {
    let (left_ms, right_ms) = (left.payload() as i64, right.payload() as i64);
    let result_ms =
        if symbol == '+' { left_ms.checked_add(right_ms) } else { left_ms.checked_sub(right_ms) }?;
    match (left.tag(), symbol, right.tag()) {
        (tag::INSTANT, '+' | '-', tag::DURATION) => Some(Term::date_time(result_ms)),
        (tag::INSTANT, '-', tag::INSTANT) | (tag::DURATION, '+' | '-', tag::DURATION) => {
            Term::duration(result_ms)
        }
        _ => None,
    }
}

/// Applies an operator to numbers. Other dates, times and durations than inline ones go to `temporal`, if it has one.
fn binary<const SYMBOL: char>(batch: &Batch<'_>, temporal: Option<fn() -> Call>) -> Ids {
    uniform(batch, Operator::<SYMBOL>).unwrap_or_else(|| {
        let (temporal, mut memo) = (temporal.map(|call| call()), Memo::default());
        batch.zip(Some, |left, right| match (batch.view.number(left), batch.view.number(right)) {
            (Some(left), Some(right)) => Operator::<SYMBOL>.call(left, right, batch),
            (None, None) => of_times(SYMBOL, left, right)
                .or_else(|| temporal.as_ref()?.remembered(&[left, right], &mut memo, &batch.view)),
            _ => None,
        })
    })
}

pub(super) fn add(batch: &Batch<'_>) -> Ids {
    binary::<'+'>(batch, Some(|| Call::binary(Expression::Add)))
}

pub(super) fn subtract(batch: &Batch<'_>) -> Ids {
    binary::<'-'>(batch, Some(|| Call::binary(Expression::Subtract)))
}

pub(super) fn multiply(batch: &Batch<'_>) -> Ids {
    binary::<'*'>(batch, None)
}

pub(super) fn divide(batch: &Batch<'_>) -> Ids {
    binary::<'/'>(batch, None)
}

/// Applies `function` to numbers. Durations go to `temporal`, if it has one.
fn unary(batch: &Batch<'_>, function: impl Fn(Number) -> Option<Number>, temporal: Option<Call>) -> Ids {
    let mut memo = Memo::default();
    batch.map(|term| match batch.view.number(term) {
        Some(number) => Some(batch.view.of_number(function(number)?)),
        None => temporal.as_ref()?.remembered(&[term], &mut memo, &batch.view),
    })
}

pub(super) fn plus(batch: &Batch<'_>) -> Ids {
    unary(batch, Some, Some(Call::unary(Expression::UnaryPlus)))
}

pub(super) fn minus(batch: &Batch<'_>) -> Ids {
    unary(batch, Number::checked_neg, Some(Call::unary(Expression::UnaryMinus)))
}

pub(super) fn abs(batch: &Batch<'_>) -> Ids {
    unary(batch, Number::checked_abs, None)
}

pub(super) fn ceil(batch: &Batch<'_>) -> Ids {
    unary(batch, Number::checked_ceil, None)
}

pub(super) fn floor(batch: &Batch<'_>) -> Ids {
    unary(batch, Number::checked_floor, None)
}

pub(super) fn round(batch: &Batch<'_>) -> Ids {
    unary(batch, Number::checked_round, None)
}
