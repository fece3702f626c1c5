//! How large a query can be. Past these, planning would take minutes or overflow a stack.

use std::ops::ControlFlow;

use bifrons_diagnostic::Result;
use datafusion::sql::sqlparser::ast::{Expr, GroupByExpr, OrderByKind, Query, Select, Visit, Visitor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{Text, parser};

pub(super) const TEXT_BYTES_MAX: usize = 1 << 20;
/// Of brackets and `CASE`.
pub(super) const NESTING_MAX: usize = 40;
/// The tables that a query reads, counting those of a view or a `WITH` query each time that it is used.
pub(crate) const TABLES_MAX: usize = 256;
/// The operators that one expression chains together.
const OPERATORS_MAX: usize = 500;
/// Of a `SELECT`, a `GROUP BY` or an `ORDER BY`.
const COLUMNS_MAX: usize = 4096;
/// The nesting of forms of which each doubles the work.
const DOUBLINGS_MAX: usize = 12;

/// The forms that the parser reads again, as plain calls, if they hold a mistake.
const REREAD: [Keyword; 14] = {
    use Keyword::*;
    [
        ARRAY, CASE, CAST, CEIL, CONVERT, EXTRACT, FLOOR, NOT, OVERLAY, POSITION, SAFE_CAST, SUBSTR,
        SUBSTRING, TRY_CAST,
    ]
};
/// The functions that are rewritten with an argument twice, as `BETWEEN` is.
pub(crate) const REPEATING: [&str; 8] =
    ["coalesce", "ifnull", "nvl", "nvl2", "max_by", "min_by", "arg_max", "arg_min"];

/// A bracket or a `CASE` that has not ended yet.
#[derive(Default)]
struct Open {
    /// Since its latest comma or clause.
    operators: usize,
    is_case: bool,
    is_reread: bool,
}

/// Makes the checks that must come before parsing.
pub(super) fn check(tokens: &[TokenWithSpan], text: &Text) -> Result<()> {
    let (mut reader, mut open) =
        (parser().with_tokens_with_locations(tokens.to_vec()), vec![Open::default()]);
    let (mut branches, mut follows_operator) = (0, false);
    for (index, token) in tokens.iter().enumerate() {
        let before = |steps| index.checked_sub(steps).map_or(&Token::EOF, |index| &tokens[index].token);
        let (depth, is_operator) =
            (open.len() - 1, reader.get_next_precedence().is_ok_and(|level| level > 0));
        reader.advance_token();
        // The first dot of a name only qualifies it.
        let is_qualifier = token.token == Token::Period && *before(2) != Token::Period;
        open[depth].operators += usize::from(is_operator && !is_qualifier);
        match (&token.token, keyword(&token.token)) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                open.push(Open { is_reread: REREAD.contains(&keyword(before(1))), ..Open::default() });
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                open.truncate(open.iter().rposition(|open| !open.is_case).unwrap_or(0).max(1));
            }
            (Token::Comma, _) => open[depth].operators = 0,
            // After a dot or an operator, these words are the names of columns.
            (_, Keyword::CASE) if *before(1) != Token::Period => {
                open.push(Open { is_case: true, ..Open::default() })
            }
            (_, Keyword::END) if open[depth].is_case && !follows_operator => open.truncate(depth),
            (_, Keyword::WHEN | Keyword::SELECT) if !follows_operator => open[depth].operators = 0,
            (_, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS) => branches += 1,
            _ => {}
        }
        follows_operator = is_operator;
        let message = if open.len() > NESTING_MAX + 1 {
            format!("brackets and CASE are nested more than {NESTING_MAX} deep")
        } else if open.iter().filter(|open| open.is_reread).count() > DOUBLINGS_MAX {
            format!("CAST, NOT, SUBSTRING and the like are nested more than {DOUBLINGS_MAX} deep")
        } else if open.iter().map(|open| open.operators).sum::<usize>() > OPERATORS_MAX {
            format!("an expression chains more than {OPERATORS_MAX} operators; use IN for a long list")
        } else if branches >= TABLES_MAX {
            format!("the query has more than {TABLES_MAX} branches")
        } else {
            continue;
        };
        return Err(text.error(token.span, message));
    }
    Ok(())
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// Which limit a parsed query passes, if any.
pub(super) fn excess(query: &Query) -> Option<String> {
    query.visit(&mut Size { doublings: 0 }).break_value()
}

struct Size {
    doublings: usize,
}

impl Visitor for Size {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(keys)) => columns(keys.len()),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            columns(keys.len())?;
        }
        columns(select.projection.len())
    }

    fn pre_visit_expr(&mut self, value: &Expr) -> ControlFlow<String> {
        self.doublings += usize::from(repeats(value));
        if self.doublings > DOUBLINGS_MAX {
            return ControlFlow::Break(format!(
                "coalesce, BETWEEN and the like are nested more than {DOUBLINGS_MAX} deep"
            ));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, value: &Expr) -> ControlFlow<String> {
        self.doublings -= usize::from(repeats(value));
        ControlFlow::Continue(())
    }
}

fn columns(count: usize) -> ControlFlow<String> {
    if count > COLUMNS_MAX {
        return ControlFlow::Break(format!("a clause lists more than {COLUMNS_MAX} columns"));
    }
    ControlFlow::Continue(())
}

fn repeats(value: &Expr) -> bool {
    match value {
        Expr::Function(call) => REPEATING.contains(&call.name.to_string().to_lowercase().as_str()),
        other => matches!(other, Expr::Between { .. }),
    }
}
