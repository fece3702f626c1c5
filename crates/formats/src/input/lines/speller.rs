//! Validates one term in N-Triples syntax, and gives its spelling.
//!
//! `oxttl` decides what is valid. To stay fast when every term is new, this remembers the parts that it has
//! accepted: an IRI's scheme and authority, and a literal's datatype or language. A term made of such a part
//! and of characters that need no thought is its own spelling.

use bifrons_term::spelling::spell;
use hashbrown::{HashMap, HashSet};
use memchr::{memchr, memrchr};
use oxiri::Iri;
use oxrdf::Term;
use oxrdf::vocab::xsd;
use oxttl::NTriplesParser;

use crate::text;

const REMEMBERED_MAX: usize = 4096;
const REMEMBERED_BYTES_MAX: usize = 512;

/// The bytes that an IRI may hold anywhere in its path, query and fragment.
const IS_PLAIN_IN_IRI: [bool; 256] = {
    let mut table = [false; 256];
    let mut index = 0;
    while index < table.len() {
        table[index] =
            matches!(index as u8, b'!' | b'$' | b'&'..=b';' | b'=' | b'?'..=b'Z' | b'_' | b'a'..=b'z' | b'~');
        index += 1;
    }
    table
};

#[derive(Default)]
pub(in crate::input) struct Speller {
    /// Accepted starts of IRIs, and endings of literals that are spelled as they are written.
    parts: HashSet<Box<str>>,
    /// Terms that are not spelled as they are written.
    respelled: HashMap<Box<str>, Box<str>>,
    spelling: String,
}

impl Speller {
    /// The spelling of a token, or what is wrong with it.
    pub fn spell<'a>(&'a mut self, token: &'a [u8]) -> Result<&'a str, String> {
        let token = str::from_utf8(token).map_err(|_| "this is not UTF-8 text: save it as UTF-8")?;
        let is_spelling = match token.as_bytes() {
            [b'<', .., b'>'] => self.is_plain_iri(&token[1..token.len() - 1]),
            [b'_', b':', label @ ..] => {
                label.first().is_some_and(u8::is_ascii_alphanumeric)
                    && label.iter().all(|&byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
            }
            [b'"', ..] => self.is_plain_literal(token),
            _ => false,
        };
        if is_spelling {
            return Ok(token);
        }
        self.spelling.clear();
        match self.respelled.get(token) {
            Some(spelling) => self.spelling.push_str(spelling),
            None => self.parse(token)?,
        }
        Ok(&self.spelling)
    }

    fn is_plain_iri(&mut self, iri: &str) -> bool {
        let start = scheme_and_authority(iri).filter(|start| is_plain_after_authority(&iri[start.len()..]));
        if start.is_some_and(|start| self.parts.contains(start)) {
            return true;
        }
        let is_valid = Iri::parse(iri).is_ok();
        if let Some(start) = start.filter(|_| is_valid) {
            self.remember(start);
        }
        is_valid
    }

    fn is_plain_literal(&self, token: &str) -> bool {
        let Some(quote) = memrchr(b'"', token.as_bytes()).filter(|&quote| quote > 0) else { return false };
        // 0xEF starts U+FFFE and U+FFFF, which are spelled as escapes.
        let is_special = |byte: u8| byte < 0x20 || matches!(byte, b'"' | b'\\' | 0x7F | 0xEF);
        !token.as_bytes()[1..quote].iter().fold(false, |found, &byte| found | is_special(byte))
            && (quote + 1 == token.len() || self.parts.contains(&token[quote..]))
    }

    fn parse(&mut self, token: &str) -> Result<(), String> {
        let invalid = |cause: &str| {
            let hint =
                if cause.contains("No scheme") { " (write it in full, as in <http://…>)" } else { "" };
            format!("{} is not a valid term: {cause}{hint}", text::excerpt(token.as_bytes()))
        };
        let statement = format!("<a:s> <a:p> {token} .");
        let mut triples = NTriplesParser::new().for_slice(&statement);
        let term = match (triples.next(), triples.next()) {
            (Some(Ok(triple)), None) => triple.object,
            (Some(Err(error)), _) | (_, Some(Err(error))) => return Err(invalid(error.message())),
            _ => return Err(invalid("it is not one term")),
        };
        spell(term.as_ref(), &mut self.spelling);
        if self.spelling != token {
            if self.respelled.len() == REMEMBERED_MAX {
                self.respelled.clear();
            }
            if token.len() <= REMEMBERED_BYTES_MAX {
                self.respelled.insert(token.into(), self.spelling.as_str().into());
            }
        } else if let (Term::Literal(literal), Some(quote)) = (&term, token.rfind('"'))
            // How these two are spelled depends on the lexical form.
            && ![xsd::INTEGER, xsd::DECIMAL].contains(&literal.datatype())
        {
            self.remember(&token[quote..]);
        }
        Ok(())
    }

    fn remember(&mut self, part: &str) {
        if self.parts.len() == REMEMBERED_MAX {
            self.parts.clear();
        }
        if part.len() <= REMEMBERED_BYTES_MAX {
            self.parts.insert(part.into());
        }
    }
}

/// `http://example.org/` or `urn:`. It never starts with a quote, as the ending of a literal does.
fn scheme_and_authority(iri: &str) -> Option<&str> {
    let bytes = iri.as_bytes();
    bytes.first().filter(|first| first.is_ascii_alphabetic())?;
    let scheme = bytes.iter().position(|&byte| byte == b':')? + 1;
    let Some(authority) = bytes[scheme..].strip_prefix(b"//") else { return Some(&iri[..scheme]) };
    let length = memchr(b'/', authority)?;
    (!authority[..length].contains(&b'#')).then(|| &iri[..scheme + 2 + length + 1])
}

fn is_plain_after_authority(rest: &str) -> bool {
    let is_plain = |part: &str| part.bytes().fold(true, |all, byte| all & IS_PLAIN_IN_IRI[usize::from(byte)]);
    is_plain(rest)
        || rest.split_once('#').is_some_and(|(before, fragment)| is_plain(before) && is_plain(fragment))
}
