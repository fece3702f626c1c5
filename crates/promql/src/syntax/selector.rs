//! Lists of labels, label matchers, and the modifiers that say which times a selector reads.

use bifrons_diagnostic::{QueryError, Result};
use bifrons_metrics::{Matcher, NAME, Operator};

use super::At;
use super::scanner::Scanner;
use super::signatures::experimental;

impl Scanner<'_> {
    /// Items with commas between them, and perhaps one after them, up to and with `close`.
    pub(super) fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.sees(close) {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// Label names in parentheses.
    pub(super) fn label_names(&mut self) -> Result<Vec<String>> {
        self.expect("(")?;
        self.list(")", Self::label_name)
    }

    fn label_name(&mut self) -> Result<String> {
        if self.sees_string() {
            return self.string("label name");
        }
        let name = if self.peek_word().contains(':') { None } else { self.word() };
        name.map(str::to_owned).ok_or_else(|| self.unexpected("a label name"))
    }

    /// A metric's name, matchers in braces, or both.
    pub(super) fn matchers(&mut self) -> Result<Vec<Matcher>> {
        let (start, name) = (self.start, self.word());
        let mut matchers = if self.eat("{") { self.list("}", Self::matcher)? } else { Vec::new() };
        let refuse = |message| QueryError::new(&self.since(start), message);
        if let Some(name) = name {
            if matchers.iter().any(|matcher| matcher.name() == NAME) {
                return Err(refuse("the metric's name is given twice"));
            }
            matchers.insert(0, self.compiled(start, NAME, Operator::Equal, name)?);
        }
        if matchers.iter().all(|matcher| matcher.matches("")) {
            return Err(refuse(
                "a selector needs a metric name, or a matcher that an absent label does not satisfy",
            )
            .with_help("`{__name__=~\".+\"}` selects everything"));
        }
        Ok(matchers)
    }

    fn matcher(&mut self) -> Result<Matcher> {
        use Operator::{Equal, Matches, NotEqual, NotMatches};
        let (start, is_quoted, name) = (self.start, self.sees_string(), self.label_name()?);
        let operators = [("=~", Matches), ("!~", NotMatches), ("!=", NotEqual), ("=", Equal)];
        match operators.into_iter().find(|(symbol, _)| self.eat(symbol)) {
            Some((_, operator)) => {
                let (start, value) = (self.start, self.string("label value")?);
                self.compiled(start, &name, operator, &value)
            }
            None if is_quoted => self.compiled(start, NAME, Equal, &name),
            None => Err(self.unexpected("`=`, `!=`, `=~` or `!~`")),
        }
    }

    fn compiled(&self, start: usize, name: &str, operator: Operator, value: &str) -> Result<Matcher> {
        Matcher::new(name, operator, value)
            .map_err(|error| QueryError::new(&self.since(start), error.to_string()))
    }

    /// What follows `[`, up to and with `]`: the range, and for a subquery its step, if it states one.
    pub(super) fn brackets(&mut self) -> Result<(i64, Option<Option<i64>>)> {
        let range_ms = self.length_ms()?;
        let step = |scanner: &mut Self| (!scanner.sees("]")).then(|| scanner.length_ms()).transpose();
        let step_ms = self.eat(":").then(|| step(self)).transpose()?;
        self.expect("]")?;
        Ok((range_ms, step_ms))
    }

    fn length_ms(&mut self) -> Result<i64> {
        let (start, length_ms) = (self.start, self.duration_ms()?);
        if self.rest().starts_with(['+', '-', '*', '/', '%', '^']) {
            return Err(experimental(&(start..self.start + 1), "a duration expression"));
        }
        if length_ms <= 0 {
            return Err(QueryError::new(&self.since(start), "a range or step must be at least 1ms"));
        }
        Ok(length_ms)
    }

    pub(super) fn duration_ms(&mut self) -> Result<i64> {
        let start = self.start;
        self.milliseconds()?.ok_or_else(|| {
            if ["(", "step", "range", "min_of", "max_of"].iter().any(|token| self.sees(token)) {
                experimental(&(start..self.start + self.peek_word().len().max(1)), "a duration expression")
            } else {
                self.unexpected("a duration such as `5m`")
            }
        })
    }

    /// What follows `@`.
    pub(super) fn at(&mut self) -> Result<At> {
        for (name, at) in [("start", At::Start), ("end", At::End)] {
            if self.eat(name) {
                return self.expect("(").and_then(|()| self.expect(")")).map(|()| at);
            }
        }
        self.milliseconds()?.map(At::Time).ok_or_else(|| self.unexpected("a Unix time, `start()` or `end()`"))
    }
}
