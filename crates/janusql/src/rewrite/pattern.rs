//! Rewrites what stands between braces.

use super::expression::Context;
use super::{Place, Rewriter, Scope, Template, alias, is_signed};
use crate::clauses::WINDOW_SHAPE;
use crate::limits::DEPTH_MAX;
use crate::names::unclosed_iri;
use crate::token::{Kind, Token};
use crate::vocabulary::STAND_IN;
use bifrons_diagnostic::{QueryError, Result};

impl<'a> Rewriter<'a> {
    /// Writes `{…}`, a group or a subquery.
    pub(super) fn group(&mut self, braces: &'a Token) -> Result<Scope<'a>> {
        self.count_part(braces)?;
        self.put("{", braces, Place::Pattern);
        let scope = match braces.children.first() {
            Some(first) if first.is("SELECT") => self.query(&braces.children, None)?,
            _ => self.elements(&braces.children)?,
        };
        self.put_closer(braces, Place::Pattern);
        Ok(scope)
    }

    fn elements(&mut self, mut tokens: &'a [Token]) -> Result<Scope<'a>> {
        let mut scope = Scope::default();
        let mut links = 0;
        while let [token, rest @ ..] = tokens {
            tokens = match rest {
                [name, body, rest @ ..]
                    if token.is_any(&["WINDOW", "GRAPH"]) && body.kind == Kind::Braces =>
                {
                    scope.merge(self.block(token, name, body)?);
                    rest
                }
                _ if token.is("WINDOW") => {
                    return Err(token
                        .error("expected a name and `{` after WINDOW")
                        .with_help("write WINDOW ex:name { … }"));
                }
                [body, rest @ ..] if token.is("MINUS") && body.kind == Kind::Braces => {
                    self.put_token(token, Place::Pattern)?;
                    self.group(body)?;
                    rest
                }
                [arguments, rest @ ..] if token.is("BIND") && arguments.kind == Kind::Parentheses => {
                    self.bind(token, arguments, &mut scope)?;
                    rest
                }
                _ if token.is("FILTER") => self.filter(token, rest)?,
                _ if token.is("VALUES") => self.values(token, rest, &mut scope)?,
                _ if token.kind == Kind::Braces => {
                    scope.merge(self.group(token)?);
                    rest
                }
                _ => {
                    self.term(token, &mut scope, &mut links)?;
                    rest
                }
            };
            if token.kind == Kind::Braces || token.is_any(&[".", ";", "WINDOW", "GRAPH", "FILTER"]) {
                links = 0;
            }
        }
        Ok(scope)
    }

    /// Writes a part of a triple pattern. `links` counts the objects and path steps of one predicate,
    /// since each object gets a copy of the path.
    fn term(&mut self, token: &'a Token, scope: &mut Scope<'a>, links: &mut usize) -> Result<()> {
        *links += usize::from(token.is_any(&[",", "/", "|"]));
        if *links > DEPTH_MAX {
            return Err(token.error(format!("a predicate has more than {DEPTH_MAX} objects and path steps")));
        }
        match token.kind {
            Kind::Parentheses | Kind::Brackets | Kind::Braces => {
                self.put(&token.text, token, Place::Pattern);
                for child in &token.children {
                    self.count_part(child)?;
                    self.term(child, scope, links)?;
                }
                self.put_closer(token, Place::Pattern);
            }
            Kind::Symbol if token.is("<") => return Err(unclosed_iri(token)),
            Kind::Symbol if token.is("-") => {
                return Err(token
                    .error("unexpected `-`")
                    .with_help("a variable's name cannot hold `-`; use `_`"));
            }
            Kind::Number if is_signed(token) => self.put_signed(token, Place::Pattern),
            _ => {
                if token.kind == Kind::Variable {
                    scope.add(token);
                } else if token.is(",") {
                    self.count_part(token)?;
                }
                self.put_token(token, Place::Pattern)?;
            }
        }
        Ok(())
    }

    /// Writes `WINDOW name {…}` or `GRAPH name {…}`. The latter may name a window or a baseline too.
    fn block(&mut self, keyword: &Token, name: &'a Token, body: &'a Token) -> Result<Scope<'a>> {
        let is_window = keyword.is("WINDOW");
        let mut scope = Scope::default();
        self.put("GRAPH", keyword, Place::Pattern);
        if name.kind == Kind::Variable && is_window {
            if self.clauses.windows.is_empty() {
                return Err(name
                    .error("the query declares no window")
                    .with_help(format!("add {WINDOW_SHAPE}")));
            }
            self.put(format!("<{STAND_IN}windows> {{ GRAPH {}", name.text), name, Place::Pattern);
            scope.add(name);
            scope.merge(self.group(body)?);
            self.put_closer(body, Place::Pattern);
        } else if let Some(definition) = self.clauses.definition(name).filter(|_| !is_window) {
            self.put(format!("<{STAND_IN}template/{definition}>"), name, Place::Pattern);
            scope = self.group(body)?;
            if let Some(token) = body.children.iter().find(|token| is_beyond_triples(token)) {
                return Err(token
                    .error("a baseline's template holds only triples")
                    .with_help("move this out of the GRAPH block"));
            }
            self.templates.push(Template { definition, name, variables: Scope(scope.0.clone()) });
        } else {
            if is_window || self.clauses.windows.iter().any(|window| window.name.as_str() == name.text) {
                self.put_window(name)?;
            } else {
                self.term(name, &mut scope, &mut 0)?;
            }
            scope.merge(self.group(body)?);
        }
        Ok(scope)
    }

    pub(super) fn put_window(&mut self, name: &Token) -> Result<()> {
        self.put(format!("<{STAND_IN}window/{}>", self.clauses.window(name)?), name, Place::Pattern);
        Ok(())
    }

    fn bind(&mut self, keyword: &Token, arguments: &'a Token, scope: &mut Scope<'a>) -> Result<()> {
        let Some(variable) = alias(arguments) else {
            return Err(keyword.error("BIND names no variable").with_help("write BIND(expression AS ?name)"));
        };
        if scope.has(variable) {
            return Err(already_bound(variable));
        }
        scope.add(variable);
        self.put_token(keyword, Place::Pattern)?;
        self.parentheses(arguments, Context::ROW)
    }

    /// Writes a `FILTER`, and returns what follows it.
    fn filter(&mut self, keyword: &Token, rest: &'a [Token]) -> Result<&'a [Token]> {
        let is_name = |token: &Token| matches!(token.kind, Kind::Word | Kind::Iri);
        let length = rest.iter().take(2).take_while(|token| is_name(token)).count() + 1;
        if rest.get(length - 1).is_none_or(|last| last.closer().is_none()) {
            return Err(keyword.error("FILTER needs round brackets").with_help("write FILTER(?v > 10)"));
        }
        self.put_token(keyword, Place::Pattern)?;
        self.expression(&rest[..length], Context::ROW)?;
        Ok(&rest[length..])
    }

    /// Writes `VALUES`, and returns what follows it.
    pub(super) fn values(
        &mut self,
        keyword: &Token,
        rest: &'a [Token],
        scope: &mut Scope<'a>,
    ) -> Result<&'a [Token]> {
        let [header, rows, rest @ ..] = rest else {
            return Err(keyword.error("VALUES is incomplete").with_help("write VALUES ?v { 1 2 3 }"));
        };
        let mut columns = Scope::default();
        for variable in
            std::iter::once(header).chain(&header.children).filter(|token| token.kind == Kind::Variable)
        {
            if columns.has(variable) {
                return Err(variable
                    .error(format!("{} is listed twice", variable.text))
                    .with_help("remove one"));
            }
            columns.add(variable);
        }
        for row in rows.children.iter().filter(|row| row.kind == Kind::Parentheses) {
            let count =
                |accept: fn(&Token) -> bool| row.children.iter().filter(|token| accept(token)).count();
            let terms = count(|token| !matches!(token.kind, Kind::Symbol | Kind::Language));
            if terms != columns.0.len() + count(|token| token.is("^^")) {
                let message = format!("each row needs one value per variable, here {}", columns.0.len());
                return Err(QueryError::new(&row.span, message).with_help("write UNDEF for a missing value"));
            }
        }
        scope.merge(columns);
        self.count_part(keyword)?;
        [keyword, header, rows].into_iter().try_for_each(|token| self.data(token))?;
        Ok(rest)
    }

    fn data(&mut self, token: &Token) -> Result<()> {
        if token.is_any(&["+", "-"]) {
            return Err(token.error("a sign must touch its number").with_help("remove the space"));
        }
        self.put_token(token, Place::Data)?;
        if token.closer().is_some() {
            token.children.iter().try_for_each(|child| self.data(child))?;
            self.put_closer(token, Place::Data);
        }
        Ok(())
    }
}

fn is_beyond_triples(token: &Token) -> bool {
    token.kind == Kind::Braces || token.kind == Kind::Word && !token.is_any(&["a", "true", "false"])
}

pub(super) fn already_bound(variable: &Token) -> QueryError {
    variable
        .error(format!("{} is already bound here", variable.text))
        .with_help("give the new value another name")
}
