//! Other engines' spellings, and what a short form leaves unsaid, rewritten in the syntax tree.

use std::ops::ControlFlow;

use bifrons_engine::{Error, Result};
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, GroupByExpr, NamedWindowDefinition, NamedWindowExpr, Query, SelectItem, Spanned,
    TableFactor, TableWithJoins, VisitMut, VisitorMut, WindowType, visit_expressions, visit_expressions_mut,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use itertools::Itertools;

use super::error::at;
use super::windows::inside;
use crate::syntax::{SESSION_KEYS, WINDOWS, argument, parser, window_call};

/// The letters of a Java date pattern, longest first, with what `to_char` has for them.
const DATE_LETTERS: [(&str, &str); 14] = [
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("dd", "%d"),
    ("HH", "%H"),
    ("hh", "%I"),
    ("mm", "%M"),
    ("ss", "%S"),
    ("SSS", "%3f"),
    ("EEEE", "%A"),
    ("EEE", "%a"),
    ("a", "%p"),
];

pub(super) fn query(query: &mut Query) -> Result<()> {
    query.visit(&mut Rewriter).break_value().map_or(Ok(()), Err)
}

struct Rewriter;

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        named_windows(select);
        group_window(select)
            .and_then(|()| session_keys(select))
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_expr(&mut self, value: &mut Expr) -> ControlFlow<Error> {
        let respelt =
            function(value).and_then(|text| text.map(|text| parse(&text, Parser::parse_expr)).transpose());
        respelt
            .map(|own| own.into_iter().for_each(|own| *value = own))
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

fn parse<T>(text: &str, parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
    Ok(parse(&mut parser().try_with_sql(text)?)?)
}

/// The call in DataFusion's terms, if it needs to be.
fn function(value: &Expr) -> Result<Option<String>> {
    let Expr::Function(call) = value else { return Ok(None) };
    let name = call.name.to_string().to_lowercase();
    let filter = call.filter.iter().map(|filter| format!(" AND ({filter})")).join("");
    let best = |value, by, order| {
        format!(
            "first_value({value} ORDER BY {by} {order}, {value} DESC) FILTER (WHERE ({value}) IS NOT NULL AND ({by}) IS NOT NULL{filter})"
        )
    };
    Ok(Some(match (name.as_str(), &inside(value, &name).unwrap_or_default()[..]) {
        _ if call.over.is_some() => return Ok(None),
        ("mod", [dividend, divisor]) => format!("(({dividend}) % ({divisor}))"),
        ("if", [condition, then, otherwise]) => {
            format!("CASE WHEN {condition} THEN {then} ELSE {otherwise} END")
        }
        ("year" | "month" | "day" | "hour" | "minute" | "second", [time]) => {
            format!("date_part('{name}', {time})")
        }
        ("epoch_ms", [time]) => format!("CAST(CAST({time} AS TIMESTAMP) AS BIGINT)"),
        ("max_by" | "arg_max", [value, by]) => best(value, by, "DESC"),
        ("min_by" | "arg_min", [value, by]) => best(value, by, "ASC"),
        ("regexp_extract", [text, pattern]) => format!("regexp_extract({text}, {pattern}, 0)"),
        ("strftime", [time, pattern @ Expr::Value(_)] | [pattern @ Expr::Value(_), time]) => {
            format!("to_char({time}, {pattern})")
        }
        ("time_bucket", _) => {
            return Err(at(call.name.span(), "write date_bin(interval, time) for time_bucket"));
        }
        ("to_char", [_, Expr::Value(pattern)]) if !pattern.to_string().contains('%') => {
            return Err(at(pattern.span, "to_char takes a pattern with %, such as '%Y-%m-%d %H:%M:%S'"));
        }
        ("date_format", [time, Expr::Value(pattern)]) => {
            match pattern.clone().into_string().filter(|own| !own.contains('%')) {
                Some(own) => {
                    let own = date_pattern(&own)
                        .ok_or_else(|| at(pattern.span, "this pattern has a letter that is not supported"))?;
                    format!("to_char({time}, {})", ast::Value::SingleQuotedString(own))
                }
                None => return Ok(None),
            }
        }
        _ => return Ok(None),
    }))
}

fn date_pattern(mut java: &str) -> Option<String> {
    let mut own = String::new();
    while let Some(first) = java.chars().next() {
        let (text, rest) = match first {
            '\'' => java[1..].split_once('\'')?,
            _ if first.is_ascii_alphabetic() => {
                DATE_LETTERS.iter().find_map(|(letters, own)| Some((*own, java.strip_prefix(letters)?)))?
            }
            _ => java.split_at(first.len_utf8()),
        };
        own += text;
        java = rest;
    }
    Some(own)
}

/// Writes out the named windows in `QUALIFY`, where DataFusion does not find them.
fn named_windows(select: &mut ast::Select) {
    let _ = visit_expressions_mut(&mut select.qualify, |value| {
        if let Expr::Function(ast::Function { over: Some(over), .. }) = value
            && let WindowType::NamedWindow(name) = over
            && let Some(NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(own))) =
                select.named_window.iter().find(|known| known.0.value == name.value)
        {
            *over = WindowType::WindowSpec(own.clone());
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Makes a table function of `GROUP BY TUMBLE(time, …)`, and columns of `TUMBLE_START(…)` and `TUMBLE_END(…)`.
fn group_window(select: &mut ast::Select) -> Result<()> {
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return Ok(()) };
    let window =
        |key: &Expr| WINDOWS.into_iter().find_map(|kind| Some((kind, inside(key, kind)?.iter().join(", "))));
    let Some((index, (kind, arguments))) =
        keys.iter().enumerate().find_map(|(index, key)| Some((index, window(key)?)))
    else {
        return Ok(());
    };
    let [TableWithJoins { relation, joins }] = &mut select.from[..] else {
        return Err(at(
            keys[index].span(),
            "a window in GROUP BY needs one table; use the window in FROM instead",
        ));
    };
    let filter = select.selection.take().iter().map(|filter| format!(" WHERE {filter}")).join("");
    let rows = format!(
        "SELECT * FROM {relation}{}{filter}",
        std::mem::take(joins).iter().map(|join| format!(" {join}")).join("")
    );
    *relation = parse(&format!("{kind}(({rows}), {arguments})"), Parser::parse_table_factor)?;
    let edges = ["start", "end"]
        .map(|edge| (format!("{kind}_{edge}"), Expr::Identifier(format!("window_{edge}").as_str().into())));
    keys.splice(index..=index, edges.iter().map(|(_, column)| column.clone()));
    let mut to_column = |value: &mut Expr| {
        if let Some((_, column)) = edges.iter().find(|(function, _)| inside(value, function).is_some()) {
            *value = column.clone();
        }
        ControlFlow::<()>::Continue(())
    };
    let _ = visit_expressions_mut(&mut select.projection, &mut to_column);
    let _ = visit_expressions_mut(&mut select.having, &mut to_column);
    Ok(())
}

/// Gives a short `SESSION` without `PARTITION BY` the keys of its `GROUP BY`.
fn session_keys(select: &mut ast::Select) -> Result<()> {
    let Some(TableWithJoins { relation, .. }) = select.from.first_mut() else { return Ok(()) };
    let is_explicit = |own: &FunctionArg| {
        argument(own)
            .is_some_and(|own| inside(own, SESSION_KEYS).or_else(|| inside(own, "descriptor")).is_some())
    };
    if window_call(relation)
        .is_none_or(|(kind, arguments)| kind != "session" || arguments.iter().any(is_explicit))
    {
        return Ok(());
    }
    let TableFactor::Table { name, alias, args: Some(arguments), .. } = relation else { return Ok(()) };
    let GroupByExpr::Expressions(keys, _) = &select.group_by else {
        return Err(at(name.span(), "with GROUP BY ALL, write SESSION(table PARTITION BY key, time, gap)"));
    };
    let selected = |key: &Expr| {
        let is_meant = |(index, item): &(usize, &SelectItem)| {
            key.to_string() == (index + 1).to_string()
                || matches!((item, key), (SelectItem::ExprWithAlias { alias, .. }, Expr::Identifier(name)) if alias.value == name.value)
        };
        match select.projection.iter().enumerate().find(is_meant) {
            Some((_, SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. })) => expr.clone(),
            _ => key.clone(),
        }
    };
    let mut keys = keys.iter().map(selected).collect_vec();
    // The session's own alias means nothing inside it.
    let _ = visit_expressions_mut(&mut keys, |value| {
        if let Expr::CompoundIdentifier(parts) = value
            && alias.as_ref().is_some_and(|alias| alias.name.value == parts[0].value)
        {
            *value = if parts.len() == 2 {
                Expr::Identifier(parts[1].clone())
            } else {
                Expr::CompoundIdentifier(parts[1..].to_vec())
            };
        }
        ControlFlow::<()>::Continue(())
    });
    let find_edge = |value: &Expr| match value {
        Expr::Identifier(name) if ["window_start", "window_end"].contains(&name.value.as_str()) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    let keys = keys.iter().filter(|key| visit_expressions(*key, find_edge).is_continue()).join(", ");
    arguments.args.push(FunctionArg::Unnamed(
        parse(&format!("\"{SESSION_KEYS}\"({keys})"), Parser::parse_expr)?.into(),
    ));
    Ok(())
}
