//! One query, and the names that it reads.

use std::ops::{ControlFlow, Range};

use bifrons_diagnostic::{QueryError, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, Query, TableFactor, Visit, Visitor,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use itertools::Itertools;

use super::limits::{self, NESTING_MAX, TABLES_MAX};
use super::{Text, WINDOWS, extensions};

/// A query whose syntax has been checked.
#[derive(Clone, Debug)]
pub struct Select {
    /// The query as it was written.
    pub text: String,
    /// Where that is in its script.
    pub span: Range<usize>,
    pub(crate) script: Text,
    pub(crate) tokens: Vec<TokenWithSpan>,
    tables: Vec<(String, Range<usize>)>,
}

impl Select {
    /// From tokens, of which there is at least one.
    pub(super) fn new(tokens: &[TokenWithSpan], script: &Text) -> Result<Self> {
        limits::check(tokens, script)?;
        let span = script.bytes(tokens[0].span.union(&tokens[tokens.len() - 1].span));
        let (text, tokens) =
            (script.whole[span.clone()].to_owned(), extensions::rewrite(tokens.to_vec(), script)?);
        let mut select = Self { text, span, script: script.clone(), tokens, tables: Vec::new() };
        let (query, mut names) = (select.query(select.tokens.clone())?, Names::default());
        if let Some(message) = limits::excess(&query) {
            return Err(select.error(message));
        }
        if query.visit(&mut names).is_break() {
            return Err(select.error(format!("the query reads tables more than {TABLES_MAX} times")));
        }
        let tables = names.tables.into_iter().map(|name| (name.value, script.bytes(name.span)));
        select.tables = tables.unique_by(|(name, _)| name.clone()).collect();
        Ok(select)
    }

    /// The streams, tables and views that it reads, as they are written, each with its place in the script.
    pub fn tables(&self) -> &[(String, Range<usize>)] {
        &self.tables
    }

    /// Parses its tokens, or respelt ones.
    pub(crate) fn query(&self, tokens: Vec<TokenWithSpan>) -> Result<Box<Query>> {
        let mut parser = parser().with_tokens_with_locations(tokens);
        let query = parser.parse_query().and_then(|query| match parser.peek_token() {
            end if end.token == Token::EOF => Ok(query),
            other => parser.expected("the end of the query", other),
        });
        query.map_err(|error| self.script.syntax_error(&error, self.span.end))
    }

    /// An error about the query as a whole.
    pub(crate) fn error(&self, message: impl Into<String>) -> QueryError {
        self.script.error(self.tokens[0].span, message)
    }
}

pub(crate) fn parser() -> Parser<'static> {
    Parser::new(&GenericDialect).with_recursion_limit(3 * NESTING_MAX)
}

/// The value of an argument, whether it is named or not.
pub(crate) fn argument(argument: &FunctionArg) -> Option<&Expr> {
    let (FunctionArg::Named { arg, .. } | FunctionArg::ExprNamed { arg, .. } | FunctionArg::Unnamed(arg)) =
        argument;
    match arg {
        FunctionArgExpr::Expr(value) => Some(value),
        _ => None,
    }
}

/// Which of the [`WINDOWS`] a table in `FROM` is, with its arguments.
pub(crate) fn window_call(table: &TableFactor) -> Option<(&'static str, &[FunctionArg])> {
    let TableFactor::Table { name, args: Some(arguments), .. } = table else { return None };
    let name = WINDOWS.into_iter().find(|window| window.eq_ignore_ascii_case(&name.to_string()))?;
    Some((name, &arguments.args))
}

/// Collects the tables that are no `WITH` query. It breaks off if too many are read.
#[derive(Default)]
struct Names {
    tables: Vec<Ident>,
    open: Vec<Open>,
}

/// A query that is being visited.
#[derive(Default)]
struct Open {
    /// The names of its `WITH` queries that are still to come, the next one last.
    coming: Vec<String>,
    /// The others, each with how many tables it reads.
    defined: Vec<(String, usize)>,
    reads: usize,
}

impl Names {
    fn count(&mut self, reads: usize) -> ControlFlow<()> {
        let Some(open) = self.open.last_mut() else { return ControlFlow::Continue(()) };
        open.reads += reads;
        if open.reads > TABLES_MAX { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Visitor for Names {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let queries = query.with.iter().flat_map(|with| &with.cte_tables).rev();
        let coming = queries.map(|query| query.alias.name.value.to_lowercase()).collect();
        self.open.push(Open { coming, ..Open::default() });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        let reads = self.open.pop().map_or(0, |open| open.reads).max(1);
        // The `WITH` queries are the first that a query contains.
        if let Some(outer) = self.open.last_mut()
            && let Some(name) = outer.coming.pop()
        {
            outer.defined.push((name, reads));
            return ControlFlow::Continue(());
        }
        self.count(reads)
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        let name = match (table, window_call(table)) {
            (TableFactor::Table { name, args: None, .. }, _) => {
                name.0.last().and_then(|last| last.as_ident())
            }
            (_, Some((_, [first, ..]))) if let Some(Expr::Identifier(name)) = argument(first) => Some(name),
            (TableFactor::UNNEST { .. }, _) => return self.count(1),
            _ => None,
        };
        let Some(name) = name else { return ControlFlow::Continue(()) };
        let mut defined = self.open.iter().flat_map(|open| &open.defined).rev();
        let reads = defined.find(|(own, _)| *own == name.value.to_lowercase()).map(|(_, reads)| *reads);
        self.tables.extend(reads.is_none().then(|| name.clone()));
        self.count(reads.unwrap_or(1))
    }
}
