//! The one string that stands for a term in stored quads and in results.
//!
//! It is canonical N-Triples (`<iri>`, `_:b`, `"x"`, `"x"@en`, `"x"^^<datatype>`), except that an
//! `xsd:integer` matching `-?(0|[1-9][0-9]*)`, and an `xsd:decimal` that goes on with `\.[0-9]+`,
//! are bare: `52`, `20.50`. Lexical forms are kept as written, so two spellings are equal exactly
//! when their terms are.

use std::borrow::Cow;
use std::fmt::Write;

use oxrdf::vocab::{rdf, xsd};
use oxrdf::{BlankNode, Literal, LiteralRef, NamedNode, TermRef};

use crate::notation::Plain;

/// Begins the label of a blank node that a query has made, which differs from one evaluation to the next.
pub const FRESH_LABEL_PREFIX: &str = "fresh-";

/// Appends the spelling of `term` to `out`.
pub fn spell(term: TermRef<'_>, out: &mut String) {
    match term {
        TermRef::NamedNode(iri) => out.extend(["<", iri.as_str(), ">"]),
        TermRef::BlankNode(node) => out.extend(["_:", node.as_str()]),
        TermRef::Literal(literal) => spell_literal(literal, out),
    }
}

fn spell_literal(literal: LiteralRef<'_>, out: &mut String) {
    let (lexical, datatype) = (literal.value(), literal.datatype());
    if bare_datatype(lexical) == Some(datatype.as_str()) {
        return out.push_str(lexical);
    }
    // 0xEF starts U+FFFE and U+FFFF, which are escaped too.
    if lexical.bytes().any(|byte| matches!(byte, ..0x20 | b'"' | b'\\' | 0x7F | 0xEF)) {
        // Writing to a string cannot fail.
        let _ = write!(out, "{}", LiteralRef::new_simple_literal(lexical));
    } else {
        out.extend(["\"", lexical, "\""]);
    }
    if let Some(language) = literal.language() {
        out.extend(["@", language]);
    } else if datatype != xsd::STRING {
        out.extend(["^^<", datatype.as_str(), ">"]);
    }
}

/// Whether `text` is a bare integer or a bare decimal: `52` and `20.50`, but not `007` or `1e3`.
#[inline]
pub fn is_plain_number(text: &str) -> bool {
    Plain::parse(text).is_some()
}

/// The datatype that `lexical` has when it stands bare.
fn bare_datatype(lexical: &str) -> Option<&'static str> {
    Some(if Plain::parse(lexical)?.fraction.is_empty() { xsd::INTEGER } else { xsd::DECIMAL }.as_str())
}

/// A spelling taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spelled<'a> {
    /// An IRI, without its brackets.
    Iri(&'a str),
    /// A blank node's label, without `_:`.
    Blank(&'a str),
    /// A literal.
    Literal {
        /// The lexical form, with its escapes decoded.
        lexical: Cow<'a, str>,
        /// The datatype's IRI, which is `xsd:string` or `rdf:langString` where none is written.
        datatype: &'a str,
        /// The language tag, without `@`.
        language: Option<&'a str>,
    },
}

impl<'a> Spelled<'a> {
    /// Takes a spelling apart without checking it. Other text gives some term, and never a panic.
    pub fn parse(spelling: &'a str) -> Self {
        if let Some(iri) = spelling.strip_prefix('<') {
            Self::Iri(iri.strip_suffix('>').unwrap_or(iri))
        } else if let Some(quoted) = spelling.strip_prefix('"') {
            Self::parse_quoted(quoted)
        } else if let Some(label) = spelling.strip_prefix("_:") {
            Self::Blank(label)
        } else {
            let datatype = if spelling.contains('.') { xsd::DECIMAL } else { xsd::INTEGER }.as_str();
            Self::Literal { lexical: spelling.into(), datatype, language: None }
        }
    }

    fn parse_quoted(quoted: &'a str) -> Self {
        // Neither a language tag nor an IRI holds a quote, so the last one closes the lexical form.
        let (escaped, suffix) = match memchr::memrchr(b'"', quoted.as_bytes()) {
            Some(end) => (&quoted[..end], &quoted[end + 1..]),
            None => (quoted, ""),
        };
        let language = suffix.strip_prefix('@');
        let datatype = match suffix.strip_prefix("^^<").and_then(|iri| iri.strip_suffix('>')) {
            Some(datatype) => datatype,
            None if language.is_some() => rdf::LANG_STRING.as_str(),
            None => xsd::STRING.as_str(),
        };
        Self::Literal { lexical: unescape(escaped), datatype, language }
    }

    /// The term as Oxigraph's libraries hold it.
    pub fn to_term(&self) -> oxrdf::Term {
        match self {
            Self::Iri(iri) => NamedNode::new_unchecked(*iri).into(),
            Self::Blank(label) => BlankNode::new_unchecked(*label).into(),
            Self::Literal { lexical, language: Some(language), .. } => {
                Literal::new_language_tagged_literal_unchecked(lexical.as_ref(), *language).into()
            }
            Self::Literal { lexical, datatype, language: None } => {
                Literal::new_typed_literal(lexical.as_ref(), NamedNode::new_unchecked(*datatype)).into()
            }
        }
    }
}

/// Decodes the escapes that [`spell`] writes.
#[inline]
pub(crate) fn unescape(escaped: &str) -> Cow<'_, str> {
    if memchr::memchr(b'\\', escaped.as_bytes()).is_some() { decode(escaped).into() } else { escaped.into() }
}

fn decode(escaped: &str) -> String {
    let mut text = String::with_capacity(escaped.len());
    let mut characters = escaped.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            text.push(character);
            continue;
        }
        text.extend(match characters.next() {
            Some('b') => Some('\u{8}'),
            Some('t') => Some('\t'),
            Some('n') => Some('\n'),
            Some('f') => Some('\u{C}'),
            Some('r') => Some('\r'),
            Some('u') => (characters.by_ref().take(4))
                .try_fold(0, |code, digit| Some(code * 16 + digit.to_digit(16)?))
                .and_then(char::from_u32),
            itself => itself,
        });
    }
    text
}
