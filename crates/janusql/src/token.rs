//! Splits the text into SPARQL's tokens, nested by their brackets. Each remembers its place.
//!
//! Comments and white space are dropped here, so no later step can mistake them, or the inside of a
//! string or an IRI, for a clause.

use std::ops::Range;

use crate::limits::NESTING_MAX;
use bifrons_diagnostic::{QueryError, Quoted, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A keyword or the name of a built-in function.
    Word,
    /// Its text starts with `?`, even if the query has `$`.
    Variable,
    /// Its text has no angle brackets.
    Iri,
    /// `mqtt://host/topic`, which only a window's source may be.
    BareIri,
    /// `ex:name`, until it is resolved to an [`Kind::Iri`].
    Prefixed,
    Blank,
    String,
    Language,
    Number,
    Symbol,
    /// Anything between the square brackets of a window, where `PT0.5S` and dates are one token.
    Setting,
    Braces,
    Parentheses,
    Brackets,
}

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub kind: Kind,
    /// For a group, its opening bracket.
    pub text: String,
    /// For a group, from bracket to bracket.
    pub span: Range<usize>,
    pub children: Vec<Token>,
}

impl Token {
    /// Whether this is the given keyword, in any case, or the given symbol.
    pub fn is(&self, word: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol | Kind::Setting) && self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    pub fn closer(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Braces => Some("}"),
            Kind::Parentheses => Some(")"),
            Kind::Brackets => Some("]"),
            _ => None,
        }
    }

    /// The token's span, or the opening bracket's.
    pub fn start(&self) -> Range<usize> {
        if self.closer().is_some() { self.span.start..self.span.start + 1 } else { self.span.clone() }
    }

    /// The closing bracket's span.
    pub fn end(&self) -> Range<usize> {
        self.span.end - 1..self.span.end
    }

    pub fn error(&self, message: impl Into<String>) -> QueryError {
        QueryError::new(&self.start(), message)
    }
}

pub(crate) fn tokenise(text: &str) -> Result<Vec<Token>> {
    let mut tree = Tree { text, top: Vec::new(), open: Vec::new(), misaligned: None };
    let mut position = if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
    while let Some(first) = text[position..].chars().next() {
        let rest = &text[position..];
        let start = position;
        position += first.len_utf8();
        match first {
            '#' => position = start + length_while(rest, |c| c != '\n' && c != '\r'),
            '{' => tree.open(Kind::Braces, start)?,
            '(' => tree.open(Kind::Parentheses, start)?,
            '[' => tree.open(Kind::Brackets, start)?,
            '}' | ')' | ']' => tree.close(start)?,
            _ if first.is_whitespace() => {}
            _ => {
                let scanned = if tree.is_in_window() { Ok(scan_setting(rest)) } else { scan(rest, first) };
                let (kind, length) = scanned.map_err(|(message, help)| {
                    QueryError::new(&(start..position), message).with_help(help)
                })?;
                position = start + length;
                let text = match kind {
                    Kind::Iri => rest[1..length - 1].to_owned(),
                    Kind::Variable => format!("?{}", &rest[1..length]),
                    _ => rest[..length].to_owned(),
                };
                tree.push(Token { kind, text, span: start..position, children: Vec::new() });
            }
        }
    }
    match tree.open.last() {
        Some(group) => Err(tree.unclosed(group)),
        None => Ok(tree.top),
    }
}

struct Tree<'a> {
    text: &'a str,
    top: Vec<Token>,
    open: Vec<Token>,
    /// The first `{` whose `}` is indented less than it. If a brace is missing, it is likely this one's.
    misaligned: Option<Range<usize>>,
}

impl Tree<'_> {
    fn push(&mut self, token: Token) {
        self.open.last_mut().map_or(&mut self.top, |group| &mut group.children).push(token);
    }

    fn open(&mut self, kind: Kind, start: usize) -> Result<()> {
        let span = start..start + 1;
        if let Some(window) = self.open.last().filter(|_| self.is_in_window()) {
            return Err(self.unclosed(window));
        }
        if self.open.len() == NESTING_MAX {
            return Err(QueryError::new(&span, format!("brackets nest more than {NESTING_MAX} deep")));
        }
        self.open.push(Token { kind, text: self.text[span.clone()].to_owned(), span, children: Vec::new() });
        Ok(())
    }

    fn close(&mut self, start: usize) -> Result<()> {
        let closer = &self.text[start..=start];
        let Some(mut group) = self.open.pop_if(|group| group.closer() == Some(closer)) else {
            return Err(match self.open.last() {
                Some(group) if self.open.iter().any(|outer| outer.closer() == Some(closer)) => {
                    self.unclosed(group)
                }
                _ => QueryError::new(&(start..start + 1), format!("this `{closer}` closes nothing"))
                    .with_help("remove it, or add the bracket that opens it"),
            });
        };
        let starts_line = self.text[..start].trim_end_matches([' ', '\t']).ends_with('\n');
        if closer == "}" && starts_line && self.indentation(start) < self.indentation(group.span.start) {
            self.misaligned.get_or_insert(group.start());
        }
        group.span.end = start + 1;
        self.push(group);
        Ok(())
    }

    fn indentation(&self, position: usize) -> usize {
        length_while(self.text[..position].rsplit('\n').next().unwrap_or_default(), char::is_whitespace)
    }

    fn unclosed(&self, group: &Token) -> QueryError {
        let likely = self
            .misaligned
            .clone()
            .filter(|span| group.kind == Kind::Braces && span.start > group.span.start);
        QueryError::new(&likely.unwrap_or(group.start()), format!("this `{}` is never closed", group.text))
            .with_help(format!("add the missing `{}`", group.closer().unwrap_or_default()))
    }

    /// Whether the open group is the `[…]` after a window's source. SPARQL has no `[` outside braces.
    fn is_in_window(&self) -> bool {
        matches!(&self.open[..], [group] if group.kind == Kind::Brackets)
    }
}

fn length_while(text: &str, accept: impl Fn(char) -> bool) -> usize {
    text.find(|c| !accept(c)).unwrap_or(text.len())
}

fn scan_setting(rest: &str) -> (Kind, usize) {
    (Kind::Setting, length_while(rest, |c| !c.is_whitespace() && !"[]{}()#".contains(c)))
}

/// The kind and length of the token that `rest` starts with, or a message and its help.
fn scan(rest: &str, first: char) -> Result<(Kind, usize), (String, &'static str)> {
    let after = &rest[first.len_utf8()..];
    if let Some(length) = scan_number(rest) {
        return Ok((Kind::Number, length));
    }
    Ok(match first {
        '"' | '\'' => {
            let help = "close it on the same line, or use three quotes for a string of several lines";
            (Kind::String, scan_string(rest).ok_or(("this string is never closed".to_owned(), help))?)
        }
        '?' | '$' if after.starts_with(is_variable_character) => {
            (Kind::Variable, 1 + length_while(after, is_variable_character))
        }
        '@' => (Kind::Language, 1 + length_while(after, |c| c.is_ascii_alphanumeric() || c == '-')),
        '_' if after.starts_with(':') => (Kind::Blank, 2 + name_length(&after[1..])),
        _ if first == ':' || is_letter(first) => scan_name(rest),
        _ => {
            let iri_length = || length_while(after, |c| c > ' ' && !"<>\"{}|^`".contains(c));
            if first == '<' && after[iri_length()..].starts_with('>') {
                (Kind::Iri, iri_length() + 2)
            } else if ["^^", "&&", "||", "<=", ">=", "!=", "=="].iter().any(|pair| rest.starts_with(pair)) {
                (Kind::Symbol, 2)
            } else if ".,;*/+-!=<>|^?".contains(first) {
                (Kind::Symbol, 1)
            } else {
                let help = match first {
                    '&' => "write `&&`",
                    '“' | '”' | '‘' | '’' | '`' => "strings take straight quotes: \"text\"",
                    _ => "remove it, or put it in a string; a comment starts with `#`",
                };
                return Err((
                    format!("unexpected character {}", Quoted(&first.escape_debug().to_string())),
                    help,
                ));
            }
        }
    })
}

fn scan_number(rest: &str) -> Option<usize> {
    let digits_end = |start: usize| start + length_while(&rest[start..], |c| c.is_ascii_digit());
    let sign_end = |start: usize| start + usize::from(rest[start..].starts_with(['+', '-']));
    let exponent_end = |start: usize| {
        let digits = rest[start..].starts_with(['e', 'E']).then(|| sign_end(start + 1))?;
        Some(digits_end(digits)).filter(|end| *end > digits)
    };
    let mut end = digits_end(sign_end(0));
    let has_whole = end > sign_end(0);
    if rest[end..].starts_with('.')
        && (digits_end(end + 1) > end + 1 || has_whole && exponent_end(end + 1).is_some())
    {
        end = digits_end(end + 1);
    } else if !has_whole {
        return None;
    }
    Some(exponent_end(end).unwrap_or(end))
}

fn scan_string(rest: &str) -> Option<usize> {
    let bytes = rest.as_bytes();
    let quote = if bytes.starts_with(&[bytes[0]; 3]) { &bytes[..3] } else { &bytes[..1] };
    let mut position = quote.len();
    while !bytes.get(position..)?.starts_with(quote) {
        position += match bytes.get(position)? {
            b'\n' | b'\r' if quote.len() == 1 => return None,
            b'\\' => 2,
            _ => 1,
        };
    }
    Some(position + quote.len())
}

/// A keyword, a prefixed name or an IRI without brackets.
fn scan_name(rest: &str) -> (Kind, usize) {
    let prefix_length = name_length(rest);
    let Some(local) = rest[prefix_length..].strip_prefix(':') else {
        let word_length = length_while(rest, is_variable_character);
        // A run of words and dots is taken whole, or it would be scanned again from each dot.
        let is_dotted = rest[word_length..prefix_length].matches(['.', '-']).nth(2).is_some();
        return (Kind::Word, if is_dotted { prefix_length } else { word_length });
    };
    if local.starts_with("//") {
        return (Kind::BareIri, length_while(rest, |c| !c.is_whitespace() && !"[]{}()<>".contains(c)));
    }
    let mut length = 0;
    let mut characters = local.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some((_, escaped)) if "_~.-!$&'()*+,;=/?#@%".contains(escaped) => length = index + 2,
                _ => break,
            },
            '.' | '-' if index == 0 => break,
            '.' => {}
            _ if is_variable_character(character) || "-:%".contains(character) => {
                length = index + character.len_utf8()
            }
            _ => break,
        }
    }
    (Kind::Prefixed, prefix_length + 1 + length)
}

/// The length of a prefix or a blank node's label, which may hold dots but not end in one.
fn name_length(text: &str) -> usize {
    text[..length_while(text, |c| is_variable_character(c) || c == '-' || c == '.')]
        .trim_end_matches('.')
        .len()
}

/// The grammar's [`PN_CHARS_BASE`](https://www.w3.org/TR/sparql11-query/#rPN_CHARS_BASE).
fn is_letter(character: char) -> bool {
    character.is_ascii_alphabetic()
        || matches!(u32::from(character),
            0xC0..=0xD6 | 0xD8..=0xF6 | 0xF8..=0x2FF | 0x370..=0x37D | 0x37F..=0x1FFF | 0x200C..=0x200D
            | 0x2070..=0x218F | 0x2C00..=0x2FEF | 0x3001..=0xD7FF | 0xF900..=0xFDCF | 0xFDF0..=0xFFFD
            | 0x10000..=0xEFFFF)
}

fn is_variable_character(character: char) -> bool {
    is_letter(character)
        || matches!(character, '_' | '0'..='9' | '\u{B7}' | '\u{300}'..='\u{36F}' | '\u{203F}'..='\u{2040}')
}
