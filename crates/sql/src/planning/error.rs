//! DataFusion's errors as errors of a query, in its user's terms and at their place.

use bifrons_diagnostic::{QueryError, nearest};
use bifrons_engine::Error;
use datafusion::common::{Diagnostic, SchemaError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};
use itertools::Itertools;

use crate::Select;

/// An error of ours about a place in the query.
pub(super) fn at(span: Span, message: impl Into<String>) -> Error {
    let (message, span) = (message.into(), datafusion::common::Span::try_from_sqlparser_span(span));
    Error::Plan(message.clone()).with_diagnostic(Diagnostic::new_error(message, span))
}

/// What went wrong, without the wrappers around it.
pub(crate) fn message(error: &Error) -> String {
    match first(error).find_root() {
        Error::NotImplemented(what) => format!("this is not supported: {what}"),
        Error::Plan(text) | Error::Execution(text) | Error::Internal(text) => {
            text.trim().replace("\n\t", " ").replace("While expanding wildcard, ", "")
        }
        other => other.strip_backtrace(),
    }
}

fn first(error: &Error) -> &Error {
    error.iter().next().unwrap_or(error)
}

/// The message, the help and the function's name, if `cause` is about the types of a call or of arithmetic.
fn mistyped(cause: &str) -> Option<(String, Option<String>, Option<&str>)> {
    const CAST: &str = "to compute with text, cast it first, as in CAST(name AS DOUBLE)";
    let Some((_, rest)) = cause.split_once("No function matches the given name and argument types '") else {
        let is_on_text = cause.contains("arithmetic expression") && cause.contains("Utf8");
        return is_on_text.then(|| (cause.replace("Utf8", "text"), Some(CAST.to_owned()), None));
    };
    let (call, rest) = rest.split_once("'. ")?;
    let (name, given) = call.split_once('(')?;
    let (_, forms) = rest.split_once("Candidate functions:")?;
    let (message, help) = if given.contains("Utf8") && forms.contains("Float64") && !forms.contains("String")
    {
        (format!("{name} takes numbers, and is given text"), CAST.to_owned())
    } else {
        (format!("{name} does not take ({given}"), format!("there is {}", forms.split_whitespace().join(" ")))
    };
    Some((message, Some(help), Some(name)))
}

pub(crate) fn explain(select: &Select, error: &Error) -> QueryError {
    let cause;
    let (message, help, word) = match first(error).find_root() {
        Error::SchemaError(cause, _) if let SchemaError::FieldNotFound { field, valid_fields } = &**cause => {
            let known =
                valid_fields.iter().map(|column| column.name()).filter(|name| !name.contains(['(', '$']));
            let help = match nearest(field.name(), known.clone()).filter(|name| *name != field.name()) {
                Some(name) => format!("did you mean {name}?"),
                None => format!("the columns here are {}", known.unique().take(40).join(", ")),
            };
            (format!("there is no column {}", field.flat_name()), Some(help), Some(field.name()))
        }
        Error::SchemaError(cause, _) if let SchemaError::AmbiguousReference { field } = &**cause => {
            let help = "put the name of its table and a dot before it".to_owned();
            (format!("more than one table has a column {}", field.name()), Some(help), Some(field.name()))
        }
        Error::NotImplemented(what) if what.contains("OuterReferenceColumn") => {
            let message = "a subquery cannot read a nested field of its outer query with a dot".to_owned();
            (message, Some("write table.column['field']".to_owned()), None)
        }
        _ => {
            cause = message(error);
            mistyped(&cause).unwrap_or_else(|| (cause.clone(), None, None))
        }
    };
    let given = first(error).diagnostic().and_then(|diagnostic| diagnostic.span).map(|span| {
        select.script.offset(span.start.line, span.start.column)
            ..select.script.offset(span.end.line, span.end.column)
    });
    let is_word = |token: &Token| matches!(token, Token::Word(own) if word.is_some_and(|word| own.value.eq_ignore_ascii_case(word)));
    let token = select.tokens.iter().find(|token| is_word(&token.token)).unwrap_or(&select.tokens[0]);
    let span = given
        .filter(|span| select.span.contains(&span.start))
        .unwrap_or_else(|| select.script.bytes(token.span));
    QueryError::at(&select.script.whole, span, message, help)
}
