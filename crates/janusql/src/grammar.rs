//! Runs `spargebra` on the rewritten pieces, and puts its complaints into plain words.

use oxiri::Iri;
use spargebra::SparqlParser;

use crate::rewrite::{Piece, Place};
use crate::token::Kind;
use bifrons_diagnostic::{QueryError, Quoted, Result};

/// `spargebra` reports a failed keyword at its would-be end. With more than a keyword's length of
/// spaces after each piece, that is still on the piece's own line.
const PADDING: &str = "                \n";

const ORDER_HELP: &str =
    "the order is PREFIX, SELECT, FROM, WHERE { … }, GROUP BY, HAVING, ORDER BY, LIMIT, VALUES";
const DIRECTION_HELP: &str = "the direction comes first: ORDER BY DESC(?v)";
const TRIPLE_HELP: &str = "a triple pattern is a subject, a predicate and an object; `.` ends it, \
    `;` repeats its subject, and `,` repeats its subject and predicate";

pub(crate) fn parse(text: &str, pieces: &[Piece], base: Option<&Iri<String>>) -> Result<spargebra::Query> {
    let mut parser = SparqlParser::new();
    if let Some(base) = base {
        parser = parser
            .with_base_iri(base.as_str())
            .map_err(|error| QueryError::new(&(0..0), error.to_string()))?;
    }
    let render =
        |separator| pieces.iter().flat_map(|piece| [piece.text.as_str(), separator]).collect::<String>();
    parser.clone().parse_query(&render("\n")).or_else(|_| parser.parse_query(&render(PADDING))).map_err(
        |error| {
            // The error keeps its position private, but prints as "error at LINE:COLUMN: …".
            let line =
                error.to_string().split([' ', ':']).find_map(|word| word.parse().ok()).unwrap_or(usize::MAX);
            let mut lines = 0;
            let index = pieces.iter().position(|piece| {
                lines += 1 + piece.text.matches('\n').count();
                lines >= line
            });
            match index {
                Some(index) => unexpected(text, &pieces[index], &pieces[..index]),
                None => ends_early(pieces.last()),
            }
        },
    )
}

fn ends_early(last: Option<&Piece>) -> QueryError {
    let is_direction = last.is_some_and(|last| ["ASC", "DESC"].contains(&last.text.to_uppercase().as_str()));
    QueryError::new(&last.map_or(0..0, |last| last.span.clone()), "the query ends too early")
        .with_help(if is_direction { DIRECTION_HELP } else { ORDER_HELP })
}

fn unexpected(text: &str, piece: &Piece, before: &[Piece]) -> QueryError {
    let written = &text[piece.span.clone()];
    let error = |message: &str, help: &str| QueryError::new(&piece.span, message).with_help(help);
    let found = format!("unexpected {}", Quoted(written));
    let Some(previous) = before.last() else {
        return error(&found, "a query starts with SELECT, CONSTRUCT, ASK or DESCRIBE");
    };
    let follows = |word: &str| previous.text.eq_ignore_ascii_case(word);
    let is_any = |words: &[&str]| words.iter().any(|word| written.eq_ignore_ascii_case(word));
    let is_reused = || before.iter().any(|other| other.text == piece.text);
    match (piece.place, piece.kind) {
        (_, Kind::String) if written.contains('\\') && !is_term(previous) => {
            error("this string has an invalid `\\` escape", "write `\\\\` for a backslash, as in \"\\\\d+\"")
        }
        (Place::Pattern, Kind::Blank) if is_reused() => error(
            &format!("the blank node {} is used in two groups", Quoted(written)),
            "use a variable instead",
        ),
        _ if written == "==" => error(&found, "write `=`"),
        _ if follows("GROUP") || follows("ORDER") => error(&found, "BY is missing before it"),
        _ if follows("ASC") || follows("DESC") => error(&found, DIRECTION_HELP),
        _ if follows("HAVING") => error(&found, "write HAVING(…), with round brackets"),
        _ if follows("LIMIT") || follows("OFFSET") => error(&found, "expected a whole number"),
        _ if ["OPTIONAL", "MINUS", "UNION", "WHERE", "EXISTS"].into_iter().any(follows) => {
            error(&found, &format!("write {} {{ … }}, with braces", previous.text))
        }
        (Place::Projection | Place::Clauses | Place::Data, _) if written == "," => {
            error(&found, "this list is separated by spaces; remove the comma")
        }
        (Place::Clauses, _) if follows("SELECT") => error(&found, "SELECT needs `*` or variables"),
        (Place::Clauses, _) => error(&found, ORDER_HELP),
        (Place::Projection, _) => {
            error(&found, "select `*`, or variables and expressions such as (?a + 1 AS ?b)")
        }
        (Place::Data, _) => error(&found, "write VALUES ?v { 1 2 }, or VALUES (?a ?b) { (1 2) (3 UNDEF) }"),
        (Place::Expression, _) if is_any(&["NOT"]) || follows("NOT") => {
            error(&found, "negate with `!`, NOT IN or NOT EXISTS")
        }
        (Place::Expression, Kind::Iri) if written.starts_with('<') && is_term(previous) => {
            error(&found, "put a space after `<` in a comparison, and write `!=` for inequality")
        }
        (Place::Expression, _) if is_term(piece) && is_term(previous) => {
            error(&found, "an operator or a comma is missing before it")
        }
        (Place::Expression, _) => error(&found, "the expression is incomplete, or has one operator too many"),
        (Place::Pattern, _) if is_any(&["SELECT"]) => {
            error(&found, "a subquery needs braces of its own: { SELECT … }")
        }
        (Place::Pattern, _) if is_any(&["UNION"]) => {
            error(&found, "each side needs braces of its own: { … } UNION { … }")
        }
        (Place::Pattern, _) if is_any(&["GROUP", "HAVING", "ORDER", "LIMIT", "FROM"]) => {
            error(&found, ORDER_HELP)
        }
        (Place::Pattern, _) if is_term(piece) && is_term(previous) && starts_line(text, piece) => {
            QueryError::new(&previous.span, "this triple pattern is not ended")
                .with_help("add `.` after it, or `;` if the next one has the same subject")
        }
        (Place::Pattern, _) => error(&found, TRIPLE_HELP),
    }
}

fn is_term(piece: &Piece) -> bool {
    matches!(
        piece.kind,
        Kind::Variable | Kind::Iri | Kind::Blank | Kind::String | Kind::Language | Kind::Number
    )
}

fn starts_line(text: &str, piece: &Piece) -> bool {
    text[..piece.span.start].trim_end_matches([' ', '\t']).ends_with(['\n', '\r'])
}
