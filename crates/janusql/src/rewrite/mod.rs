//! Writes tokens out as plain SPARQL 1.1 for `spargebra`, in pieces that remember their place.
//!
//! The grammar is left to `spargebra`. This pass follows the query only as far as it must to do
//! three things:
//!
//! - Replace what SPARQL lacks by stand-ins, which [`crate::restore`] turns back: a `WINDOW` becomes
//!   a `GRAPH`, and an extension aggregate a `GROUP_CONCAT` whose separator names it.
//! - Steer around the places where `spargebra` misreads SPARQL or backtracks exponentially. Each is
//!   noted where it is handled.
//! - Check the scope of variables, since `spargebra` reports those faults without name or place.

mod expression;
mod pattern;
mod select;

use std::ops::Range;

use oxiri::Iri;

pub(crate) use self::select::Outline;
use crate::clauses::Clauses;
use crate::limits::PARTS_MAX;
use crate::token::{Kind, Token};
use bifrons_diagnostic::{QueryError, Result};

/// The part of a query that a piece belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Clauses,
    Projection,
    Pattern,
    Data,
    Expression,
}

/// One token of the SPARQL text, or a few that stand for one token of the query.
pub(crate) struct Piece {
    pub text: String,
    pub span: Range<usize>,
    pub kind: Kind,
    pub place: Place,
}

/// The variables that a pattern binds, in order of first appearance.
#[derive(Default)]
pub(crate) struct Scope<'a>(pub Vec<&'a Token>);

impl<'a> Scope<'a> {
    pub fn has(&self, variable: &Token) -> bool {
        self.0.iter().any(|known| known.text == variable.text)
    }

    fn add(&mut self, variable: &'a Token) {
        if !self.has(variable) {
            self.0.push(variable);
        }
    }

    fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|variable| self.add(variable));
    }
}

/// A `GRAPH b {…}` whose `b` is a defined baseline.
pub(crate) struct Template<'a> {
    pub definition: usize,
    pub name: &'a Token,
    pub variables: Scope<'a>,
}

pub(crate) struct Rewriter<'a> {
    clauses: &'a Clauses<'a>,
    pub pieces: Vec<Piece>,
    pub templates: Vec<Template<'a>>,
    parts: usize,
    /// Inside an aggregate's argument, however deep.
    is_aggregating: bool,
}

impl<'a> Rewriter<'a> {
    pub fn new(clauses: &'a Clauses<'a>) -> Self {
        Self { clauses, pieces: Vec::new(), templates: Vec::new(), parts: 0, is_aggregating: false }
    }

    /// Writes `text` in the stead of `token`, or of its opening bracket.
    fn put(&mut self, text: impl Into<String>, token: &Token, place: Place) {
        self.pieces.push(Piece { text: text.into(), span: token.start(), kind: token.kind, place });
    }

    fn put_closer(&mut self, group: &Token, place: Place) {
        let text = group.closer().unwrap_or_default();
        match self.pieces.last_mut() {
            // `spargebra` takes `()` and `[]` only in one piece.
            Some(opener) if group.children.is_empty() && group.kind != Kind::Braces => {
                opener.text.push_str(text)
            }
            _ => self.pieces.push(Piece {
                text: text.to_owned(),
                span: group.end(),
                kind: Kind::Symbol,
                place,
            }),
        }
    }

    /// Writes a token that is no group.
    fn put_token(&mut self, token: &Token, place: Place) -> Result<()> {
        let text = match token.kind {
            Kind::Iri if Iri::parse(token.text.as_str()).is_err() => {
                let help = if token.text.contains("&&") {
                    "if this is a comparison, put a space after `<`"
                } else {
                    "write the whole IRI, or add BASE <https://example.org/> at the top"
                };
                let message =
                    format!("{} is a relative IRI, and there is no base", self.clauses.quote(token));
                return Err(token.error(message).with_help(help));
            }
            Kind::Iri => format!("<{}>", token.text),
            Kind::BareIri => {
                return Err(token
                    .error("an IRI needs angle brackets here")
                    .with_help(format!("write <{}>", token.text)));
            }
            // `spargebra` knows these two keywords in lower case only.
            Kind::Word if token.is_any(&["true", "false"]) => token.text.to_ascii_lowercase(),
            _ => token.text.clone(),
        };
        if token.kind == Kind::Symbol && !token.is_any(&[",", "^^"]) || token.is_any(&["AS", "FILTER"]) {
            self.count_part(token)?;
        }
        self.put(text, token, place);
        Ok(())
    }

    /// Writes a number with its sign as a literal. `spargebra` would take the sign for an operator: the
    /// path `:p+` in `?s :p +1`, and a negation that forgets the spelling in `STR(-1.50)`.
    fn put_signed(&mut self, number: &Token, place: Place) {
        let datatype = match &number.text {
            text if text.contains(['e', 'E']) => "double",
            text if text.contains('.') => "decimal",
            _ => "integer",
        };
        self.put(
            format!("\"{}\"^^<http://www.w3.org/2001/XMLSchema#{datatype}>", number.text),
            number,
            place,
        );
    }

    fn count_part(&mut self, token: &Token) -> Result<()> {
        self.parts += 1;
        if self.parts > PARTS_MAX { Err(too_many_parts(&token.start())) } else { Ok(()) }
    }
}

pub(crate) fn too_many_parts(span: &Range<usize>) -> QueryError {
    QueryError::new(span, format!("the query has more than {PARTS_MAX} patterns and operators"))
        .with_help("a long list of alternatives fits in VALUES or IN")
}

fn is_signed(token: &Token) -> bool {
    token.kind == Kind::Number && token.text.starts_with(['+', '-'])
}

/// The variable that `(… AS ?v)` binds.
fn alias(parentheses: &Token) -> Option<&Token> {
    match &parentheses.children[..] {
        [.., word, variable] if word.is("AS") && variable.kind == Kind::Variable => Some(variable),
        _ => None,
    }
}
