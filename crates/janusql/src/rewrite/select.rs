//! Rewrites the clauses of a query or subquery, and checks what it projects.

use super::expression::Context;
use super::pattern::already_bound;
use super::{Place, Rewriter, Scope, alias};
use crate::token::{Kind, Token};
use crate::vocabulary::is_aggregate;
use bifrons_diagnostic::{QueryError, Result};

const MODIFIERS: [&str; 6] = ["GROUP", "HAVING", "ORDER", "LIMIT", "OFFSET", "VALUES"];

/// A query's tokens, cut around the braces of its `WHERE` clause.
pub(crate) struct Outline<'a> {
    pub head: &'a [Token],
    pub body: Option<&'a Token>,
    pub modifiers: &'a [Token],
}

impl<'a> Outline<'a> {
    pub fn of(tokens: &'a [Token]) -> Self {
        let end = tokens.iter().position(|token| token.is_any(&MODIFIERS)).unwrap_or(tokens.len());
        let is_template = |index: usize| index > 0 && tokens[index - 1].is("CONSTRUCT");
        match (0..end).find(|&index| tokens[index].kind == Kind::Braces && !is_template(index)) {
            Some(index) => {
                Self { head: &tokens[..index], body: Some(&tokens[index]), modifiers: &tokens[index + 1..] }
            }
            None => Self { head: &tokens[..end], body: None, modifiers: &tokens[end..] },
        }
    }

    /// The variables that survive grouping, if the query groups.
    fn keys(&self) -> Option<Scope<'a>> {
        let mut clauses = self.modifiers.chunk_by(|_, next| !next.is_any(&MODIFIERS));
        let group_by = clauses.clone().find(|clause| clause[0].is("GROUP"));
        if group_by.is_none() && !has_aggregate(self.head) && !has_aggregate(self.modifiers) {
            return None;
        }
        let mut keys = Scope::default();
        for pair in group_by.unwrap_or_default().windows(2) {
            let is_call = pair[0].kind == Kind::Iri || pair[0].kind == Kind::Word && !pair[0].is("BY");
            let mut key = alias(&pair[1]).unwrap_or(&pair[1]);
            while let ([only], false) = (&key.children[..], is_call) {
                key = only;
            }
            if key.kind == Kind::Variable {
                keys.add(key);
            }
        }
        if let Some([_, header, ..]) = clauses.find(|clause| clause[0].is("VALUES")) {
            let variables = std::iter::once(header).chain(&header.children);
            variables.filter(|token| token.kind == Kind::Variable).for_each(|variable| keys.add(variable));
        }
        Some(keys)
    }
}

impl<'a> Rewriter<'a> {
    /// Writes a query, and returns the variables that it selects. With a `window`, the `WHERE` clause
    /// is matched in that.
    pub fn query(&mut self, tokens: &'a [Token], window: Option<&Token>) -> Result<Scope<'a>> {
        let outline = Outline::of(tokens);
        let keys = outline.keys();
        let is_select = tokens.first().is_some_and(|form| form.is("SELECT"));
        let (projection, datasets) = outline.head.split_at(
            outline
                .head
                .iter()
                .position(|token| token.is_any(&["FROM", "WHERE"]))
                .unwrap_or(outline.head.len()),
        );
        let mut selected = Scope::default();
        let mut star = None;
        if is_select {
            star = self.projection(projection, keys.as_ref(), &mut selected)?;
        } else {
            self.clauses_of(projection)?;
        }
        self.clauses_of(datasets)?;

        // `spargebra` groups only in a SELECT, so the other forms get a subquery that does it.
        let wrapper = outline.body.zip(keys.as_ref()).filter(|_| !is_select);
        if let Some((body, keys)) = wrapper {
            let members = if keys.0.is_empty() { "(COUNT(*) AS ?_rows)".to_owned() } else { list(keys) };
            self.put(format!("{{ SELECT {members}"), body, Place::Clauses);
        }
        let mut scope = outline.body.map(|body| self.body(body, window)).transpose()?.unwrap_or_default();
        self.modifiers(outline.modifiers, &mut scope)?;
        if let Some((body, _)) = wrapper {
            self.put_closer(body, Place::Clauses);
        }

        let visible = keys.as_ref().unwrap_or(&scope);
        if let Some(variable) =
            projection.iter().filter_map(alias).find(|variable| is_select && visible.has(variable))
        {
            return Err(already_bound(variable));
        }
        // `spargebra` would sort the variables of `*` by name.
        if let Some(index) = star.filter(|_| !scope.0.is_empty()) {
            self.pieces[index].text = list(&scope);
            return Ok(scope);
        }
        Ok(selected)
    }

    fn body(&mut self, body: &'a Token, window: Option<&Token>) -> Result<Scope<'a>> {
        let Some(window) = window else { return self.group(body) };
        self.put("{ GRAPH", body, Place::Pattern);
        self.put_window(window)?;
        let scope = self.group(body)?;
        self.put_closer(body, Place::Pattern);
        Ok(scope)
    }

    /// Writes tokens that hold no expression.
    fn clauses_of(&mut self, tokens: &'a [Token]) -> Result<()> {
        tokens.iter().try_for_each(|token| match token.kind {
            Kind::Braces => self.group(token).map(drop),
            Kind::Parentheses | Kind::Brackets => self.parentheses(token, Context::GROUP),
            _ => self.put_token(token, Place::Clauses),
        })
    }

    /// Writes `SELECT …`, and returns the index of the piece that is its `*`.
    fn projection(
        &mut self,
        tokens: &'a [Token],
        keys: Option<&Scope<'a>>,
        selected: &mut Scope<'a>,
    ) -> Result<Option<usize>> {
        let mut grouped = keys.map(|keys| Scope(keys.0.clone()));
        let mut star = None;
        for token in tokens {
            let variable = if token.kind == Kind::Parentheses {
                let variable = alias(token).ok_or_else(|| unnamed(token))?;
                self.parentheses(token, Context { allows_aggregates: true, grouped: grouped.as_ref() })?;
                grouped.iter_mut().for_each(|grouped| grouped.add(variable));
                variable
            } else if token.is("*") && keys.is_some() {
                return Err(token.error("a query that groups cannot select `*`").with_help(
                    "list the variables of GROUP BY, and aggregates such as (COUNT(*) AS ?count)",
                ));
            } else if is_aggregate(token) {
                return Err(unnamed(token));
            } else {
                star = star.or(token.is("*").then_some(self.pieces.len()));
                self.put_token(token, Place::Projection)?;
                token
            };
            if variable.kind != Kind::Variable {
                continue;
            }
            if selected.has(variable) {
                return Err(variable
                    .error(format!("{} is selected twice", variable.text))
                    .with_help("remove or rename one"));
            }
            if grouped.as_ref().is_some_and(|grouped| !grouped.has(variable)) {
                return Err(not_grouped(variable));
            }
            selected.add(variable);
        }
        Ok(star)
    }

    fn modifiers(&mut self, tokens: &'a [Token], scope: &mut Scope<'a>) -> Result<()> {
        for clause in tokens.chunk_by(|_, next| !next.is_any(&MODIFIERS)) {
            let (keywords, rest) =
                clause.split_at(if clause.get(1).is_some_and(|word| word.is("BY")) { 2 } else { 1 });
            if clause[0].is("VALUES") {
                let rest = self.values(&clause[0], &clause[1..], scope)?;
                self.clauses_of(rest)?;
                continue;
            }
            self.clauses_of(keywords)?;
            let start = self.pieces.len();
            if clause[0].is("GROUP") {
                for keys in rest.split_inclusive(|token| alias(token).is_some()) {
                    self.group_keys(keys)?;
                }
            } else if clause[0].is_any(&["HAVING", "ORDER"]) {
                rest.iter().try_for_each(|token| self.count_part(token))?;
                self.expression(rest, Context::GROUP)?;
            } else {
                self.clauses_of(rest)?;
            }
            let outermost = |piece: &&mut super::Piece| {
                rest.binary_search_by_key(&piece.span.start, |token| token.span.start).is_ok()
            };
            self.pieces[start..].iter_mut().filter(outermost).for_each(|piece| piece.place = Place::Clauses);
        }
        Ok(())
    }

    /// Writes keys of `GROUP BY`, of which only the last may have an alias.
    fn group_keys(&mut self, keys: &'a [Token]) -> Result<()> {
        keys.iter().try_for_each(|key| self.count_part(key))?;
        let Some((last, others)) = keys.split_last().filter(|(last, _)| alias(last).is_some()) else {
            return self.expression(keys, Context::ROW);
        };
        // `spargebra` would forget the alias in `(?a AS ?b)`.
        let (value, naming) = last.children.split_at(last.children.len() - 2);
        self.expression(others, Context::ROW)?;
        self.put("(COALESCE((", last, Place::Expression);
        self.expression(value, Context::ROW)?;
        self.put("))", &naming[0], Place::Expression);
        self.expression(naming, Context::ROW)?;
        self.put_closer(last, Place::Expression);
        Ok(())
    }
}

fn has_aggregate(tokens: &[Token]) -> bool {
    tokens.windows(2).any(|pair| is_aggregate(&pair[0]) && pair[1].kind == Kind::Parentheses)
        || tokens.iter().any(|token| token.kind == Kind::Parentheses && has_aggregate(&token.children))
}

fn list(variables: &Scope) -> String {
    variables.0.iter().map(|variable| variable.text.as_str()).collect::<Vec<_>>().join(" ")
}

fn unnamed(token: &Token) -> QueryError {
    QueryError::new(&token.span, "a selected expression needs brackets and a name")
        .with_help("write it like (AVG(?v) AS ?mean)")
}

pub(super) fn not_grouped(variable: &Token) -> QueryError {
    let name = &variable.text;
    variable
        .error(format!("{name} is selected but not grouped"))
        .with_help(format!("add {name} to GROUP BY, or aggregate it, as in (SAMPLE({name}) AS ?some)"))
}
