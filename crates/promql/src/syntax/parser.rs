//! Expressions, by precedence climbing. Types are checked as the tree is built.

use std::ops::Range;

use bifrons_diagnostic::{QueryError, Result};
use bifrons_metrics::Matcher;

use super::scanner::Scanner;
use super::signatures::{Signature, experimental, for_native_histograms, mismatch};
use super::{Expression, Form, Grouping, Operation, Shift, Side, Type};

/// How deep parentheses, calls and chains of operators may nest.
const DEPTH_MAX: usize = 128;
/// The length of a query, which also bounds the size of its plan.
const TEXT_BYTES_MAX: usize = 1 << 20;

/// The binary operators, from the loosest to the tightest. Only the last binds to the right.
const OPERATORS: [&[&str]; 6] = [
    &["or"],
    &["and", "unless"],
    &["==", "!=", "<=", "<", ">=", ">"],
    &["+", "-"],
    &["*", "/", "%", "atan2"],
    &["^"],
];
const POWER: usize = OPERATORS.len() - 1;

/// The expression that is all of `text`.
pub(crate) fn expression(text: &str) -> Result<Expression> {
    whole(text, "an operator", |scanner| scanner.binary(0, 0))
}

/// The selector, without modifiers, that is all of `text`.
pub(crate) fn matchers(text: &str) -> Result<Vec<Matcher>> {
    whole(text, "nothing more", |scanner| {
        if scanner.peek_word().is_empty() && !scanner.sees("{") {
            return Err(scanner.unexpected("a selector"));
        }
        scanner.matchers()
    })
}

/// The duration that is all of `text`.
pub(crate) fn duration_ms(text: &str) -> Result<i64> {
    whole(text, "nothing more", |scanner| scanner.duration_ms())
}

fn whole<T>(text: &str, sequel: &str, read: impl FnOnce(&mut Scanner) -> Result<T>) -> Result<T> {
    if text.len() > TEXT_BYTES_MAX {
        return Err(QueryError::new(&(0..0), "the query is longer than 1 MiB"));
    }
    let mut scanner = Scanner::new(text);
    let result = read(&mut scanner);
    let result = result
        .and_then(|read| if scanner.rest().is_empty() { Ok(read) } else { Err(scanner.unexpected(sequel)) });
    result.map_err(|error| error.in_text(text))
}

fn too_deep(place: &Range<usize>) -> QueryError {
    QueryError::new(place, format!("the query nests deeper than {DEPTH_MAX} levels"))
}

impl Scanner<'_> {
    /// The node from `start` to here.
    fn node(&self, start: usize, form: Form, gives: Type) -> Result<Expression> {
        let (height, place) =
            (form.children().iter().map(|child| child.height + 1).max().unwrap_or(0), self.since(start));
        if height > DEPTH_MAX { Err(too_deep(&place)) } else { Ok(Expression { form, gives, place, height }) }
    }

    /// Operands with the operators of this level and tighter ones between them.
    fn binary(&mut self, loosest: usize, depth: usize) -> Result<Expression> {
        let start = self.start;
        if depth > DEPTH_MAX {
            return Err(too_deep(&(start..start + 1)));
        }
        let mut left = self.operand(depth + 1)?;
        while let Some((level, symbol)) = self.operator(loosest) {
            let modifiers = self.start;
            if matches!(symbol, "<" | ">") && self.sees("/") {
                return Err(for_native_histograms(&(self.end - 1..modifiers + 1), &format!("{symbol}/")));
            }
            let operation = self.operation(symbol)?;
            let place = modifiers..self.end.max(modifiers);
            let sides = Box::new([left, self.binary(POWER.min(level + 1), depth + 1)?]);
            let gives = check(&operation, &sides, if place.is_empty() { self.since(start) } else { place })?;
            left = self.node(start, Form::Binary { operation, sides }, gives)?;
        }
        Ok(left)
    }

    fn operator(&mut self, loosest: usize) -> Option<(usize, &'static str)> {
        let symbols = |level: usize| OPERATORS[level].iter().map(move |&symbol| (level, symbol));
        (loosest..OPERATORS.len()).flat_map(symbols).find(|(_, symbol)| self.eat(symbol))
    }

    /// The modifiers after an operator.
    fn operation(&mut self, symbol: &str) -> Result<Operation> {
        let (gives_truth, mut many) = (self.eat("bool"), None);
        let matching = self.grouping("on", "ignoring")?;
        for (keyword, side) in [("group_left", Side::Left), ("group_right", Side::Right)] {
            if self.sees(keyword) && (matching.is_none() || many.is_some()) {
                return Err(self.unexpected("`on (…)` or `ignoring (…)` before it, or an operand"));
            } else if self.eat(keyword) {
                many = Some((side, if self.sees("(") { self.label_names()? } else { Vec::new() }));
            }
        }
        let mut ahead = *self;
        if ["fill", "fill_left", "fill_right"].iter().any(|word| ahead.eat(word)) && ahead.sees("(") {
            return Err(experimental(&ahead.since(self.start), &format!("`{}`", self.peek_word())));
        }
        let matching = matching.unwrap_or(Grouping::Without(Vec::new()));
        Ok(Operation { symbol: symbol.to_owned(), gives_truth, matching, many })
    }

    fn grouping(&mut self, by: &str, without: &str) -> Result<Option<Grouping>> {
        if self.eat(by) {
            return Ok(Some(Grouping::By(self.label_names()?)));
        }
        self.eat(without).then(|| self.label_names().map(Grouping::Without)).transpose()
    }

    /// An expression without a binary operator at its top.
    fn operand(&mut self, depth: usize) -> Result<Expression> {
        let (start, is_negated) = (self.start, self.sees("-"));
        if self.eat("-") || self.eat("+") {
            let inner = self.binary(POWER, depth)?;
            return match inner.gives {
                Type::String | Type::Range => Err(mismatch(&inner, Type::Vector, "a sign")),
                gives if is_negated => self.node(start, Form::Negation(Box::new(inner)), gives),
                _ => Ok(inner),
            };
        }
        if self.eat("(") {
            let inner = self.binary(0, depth)?;
            self.expect(")")?;
            return self.modified(Expression { place: self.since(start), ..inner }, true);
        }
        let primary = self.primary(depth)?;
        self.modified(primary, false)
    }

    fn primary(&mut self, depth: usize) -> Result<Expression> {
        let (start, mut ahead) = (self.start, *self);
        let (form, gives) = if let Some(number) = self.number()? {
            (Form::Number(number), Type::Scalar)
        } else if self.sees_string() {
            (Form::String(self.string("string")?), Type::String)
        } else if ahead.word().is_none() && !self.sees("{") {
            return Err(self.unexpected("an expression"));
        } else if ["(", "by", "without"].iter().any(|token| ahead.sees(token)) {
            return self.call(depth);
        } else {
            (
                Form::Selector { matchers: self.matchers()?, range_ms: None, shift: Shift::default() },
                Type::Vector,
            )
        };
        self.node(start, form, gives)
    }

    /// A function or an aggregation.
    fn call(&mut self, depth: usize) -> Result<Expression> {
        let (start, name) = (self.start, self.word().unwrap_or_default());
        let function = name.to_ascii_lowercase();
        let aggregation = Signature::of_aggregation(&function);
        let signature = aggregation.map_or_else(|| Signature::of_function(name, &self.since(start)), Ok)?;
        let before = if aggregation.is_some() { self.grouping("by", "without")? } else { None };
        self.expect("(")?;
        if function == "count_values" && self.sees_string() {
            { *self }.string("label name")?;
        }
        let arguments = self.list(")", |scanner| scanner.binary(0, depth))?;
        let gives = signature.check(&function, &arguments, &self.since(start))?;
        if aggregation.is_none() {
            return self.node(start, Form::Call { function, arguments }, gives);
        }
        let grouping = if before.is_some() { before } else { self.grouping("by", "without")? };
        let grouping = grouping.unwrap_or(Grouping::By(Vec::new()));
        self.node(start, Form::Aggregation { function, grouping, arguments }, gives)
    }

    /// Applies the ranges, `offset` and `@` that follow `inner`.
    fn modified(&mut self, mut inner: Expression, mut is_enclosed: bool) -> Result<Expression> {
        loop {
            let start = self.start;
            if self.eat("anchored") || self.eat("smoothed") {
                return Err(experimental(&self.since(start), "a selector that is `anchored` or `smoothed`"));
            }
            let Some(modifier) = ["[", "offset", "@"].into_iter().find(|token| self.eat(token)) else {
                return Ok(inner);
            };
            if modifier == "[" {
                inner = self.ranged(inner, is_enclosed, start)?;
                is_enclosed = false;
                continue;
            }
            let (Form::Selector { shift, .. } | Form::Subquery { shift, .. }, false) =
                (&mut inner.form, is_enclosed)
            else {
                let message = format!("`{modifier}` must directly follow a selector or a subquery");
                return Err(QueryError::new(&self.since(start), message));
            };
            let earlier = match modifier {
                "@" => shift.at.replace(self.at()?).map(drop),
                _ => shift.offset_ms.replace(self.duration_ms()?).map(drop),
            };
            if earlier.is_some() {
                return Err(QueryError::new(&self.since(start), format!("`{modifier}` is given twice")));
            }
            inner.place.end = self.end;
        }
    }

    /// `inner` with the brackets that opened at `start`.
    fn ranged(&mut self, inner: Expression, is_enclosed: bool, start: usize) -> Result<Expression> {
        let ((range_ms, step_ms), whole) = (self.brackets()?, inner.place.start);
        let form = match (step_ms, inner.form) {
            (Some(step_ms), form) => {
                let inner = Box::new(Expression { form, ..inner });
                if inner.gives != Type::Vector {
                    return Err(mismatch(&inner, Type::Vector, "a subquery"));
                }
                Form::Subquery { inner, range_ms, step_ms, shift: Shift::default() }
            }
            (
                None,
                Form::Selector {
                    matchers,
                    range_ms: None,
                    shift: shift @ Shift { offset_ms: None, at: None },
                },
            ) if !is_enclosed => Form::Selector { matchers, range_ms: Some(range_ms), shift },
            (None, _) => {
                return Err(QueryError::new(&self.since(start), "a range must directly follow a selector")
                    .with_help(
                        "`offset` and `@` come after it; for anything else, write a subquery such as `[5m:]`",
                    ));
            }
        };
        self.node(whole, form, Type::Range)
    }
}

/// The type of a binary expression, if it is sound. Its errors point at `place`.
fn check(operation: &Operation, sides: &[Expression; 2], place: Range<usize>) -> Result<Type> {
    let fits = |side: &&Expression| {
        side.gives == Type::Vector || side.gives == Type::Scalar && !operation.is_on_sets()
    };
    if let Some(side) = sides.iter().find(|side| !fits(side)) {
        return Err(mismatch(side, Type::Vector, &format!("`{}`", operation.symbol)));
    }
    let vectors = sides.iter().filter(|side| side.gives == Type::Vector).count();
    let (Grouping::By(matched) | Grouping::Without(matched)) = &operation.matching;
    let is_matched = |name: &String| matches!(operation.matching, Grouping::By(_)) && matched.contains(name);
    let message = match &operation.many {
        _ if operation.gives_truth && !operation.is_comparison() => "`bool` only goes with a comparison",
        _ if operation.is_filter() && vectors == 0 => {
            "a comparison of two scalars needs `bool`, as in `1 < bool 2`"
        }
        _ if vectors < 2 && !matched.is_empty() => "`on` and `ignoring` need an instant vector on both sides",
        Some(_) if operation.is_on_sets() => "`and`, `or` and `unless` take no `group_left` or `group_right`",
        Some((_, included)) if included.iter().any(is_matched) => {
            "a label cannot be both matched `on` and included"
        }
        _ => {
            return Ok(if vectors == 0 { Type::Scalar } else { Type::Vector });
        }
    };
    Err(QueryError::new(&place, message))
}
