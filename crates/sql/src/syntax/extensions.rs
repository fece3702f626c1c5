//! Rewrites what the SQL parser does not know into calls of marker functions. Tokens keep their places in the text.
//!
//! | Written | Parsed |
//! |---|---|
//! | `TABLE(HOP(TABLE t PARTITION BY k, …))` | `HOP(t, $keys(k), …)` |
//! | `ASOF JOIN t ON c`, `ASOF JOIN t MATCH_CONDITION (c)` | `JOIN t ON $asof() AND c` |
//! | `HAVING h EMIT WHEN c EMIT EMPTY FOR d` | `HAVING (h) AND $when(c) AND $empty(d)` |

use bifrons_diagnostic::Result;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Text;

pub(crate) const WINDOWS: [&str; 3] = ["tumble", "hop", "session"];
pub(crate) const SESSION_KEYS: &str = "$keys";
pub(crate) const ASOF: &str = "$asof";
pub(crate) const EMIT_WHEN: &str = "$when";
pub(crate) const EMIT_EMPTY: &str = "$empty";

/// The words that end a `HAVING` or an `EMIT` clause.
const CLAUSES: [&str; 10] =
    ["emit", "having", "order", "limit", "offset", "union", "except", "intersect", "window", "qualify"];

/// Whether `token` is `word` in any letter case and without quotes, or is that sign.
pub(super) fn is(token: &Token, word: &str) -> bool {
    match token {
        Token::Word(own) => own.quote_style.is_none() && own.value.eq_ignore_ascii_case(word),
        Token::LParen => word == "(",
        Token::RParen => word == ")",
        Token::Comma => word == ",",
        _ => false,
    }
}

pub(super) fn rewrite(tokens: Vec<TokenWithSpan>, text: &Text) -> Result<Vec<TokenWithSpan>> {
    let (mut tokens, mut at) = (Tokens(tokens), 0);
    while at < tokens.0.len() {
        if tokens.are(at, &["table", "("]) && tokens.is_window(at + 2) {
            let end = tokens.find(at + 2, |_| false);
            tokens.replace(end..end + 1, &[]);
            tokens.replace(at..at + 2, &[]);
        }
        if tokens.is_window(at) {
            tokens.window_arguments(at + 2);
        } else if tokens.are(at, &["asof"])
            && ["join", "left", "inner"].iter().any(|word| tokens.are(at + 1, &[word]))
        {
            let span = tokens.0[at].span;
            tokens
                .asof(at)
                .ok_or_else(|| text.error(span, "an ASOF JOIN needs ON with a comparison of two times"))?;
        } else if tokens.are(at, &["having"]) || tokens.emit(at).is_some() {
            tokens.having(at);
        } else if tokens.are(at, &["user"])
            && let Token::Word(word) = &mut tokens.0[at].token
        {
            // To the parser it is a function, and to everyone else a column.
            word.keyword = Keyword::NoKeyword;
        }
        at += 1;
    }
    Ok(tokens.0)
}

struct Tokens(Vec<TokenWithSpan>);

impl Tokens {
    fn are(&self, at: usize, words: &[&str]) -> bool {
        (at..).zip(words).all(|(at, word)| self.0.get(at).is_some_and(|token| is(&token.token, word)))
    }

    fn is_window(&self, at: usize) -> bool {
        WINDOWS.iter().any(|name| self.are(at, &[name, "("]))
    }

    /// The first wanted place from `from` on that is in no further bracket, or else where the present one ends.
    fn find(&self, from: usize, is_wanted: impl Fn(usize) -> bool) -> usize {
        let mut depth = 0;
        let is_found = |&at: &usize| {
            let is_found = depth == 0 && is_wanted(at);
            depth += i32::from(self.are(at, &["("])) - i32::from(self.are(at, &[")"]));
            is_found || depth < 0
        };
        (from..self.0.len()).find(is_found).unwrap_or(self.0.len())
    }

    fn replace(&mut self, old: std::ops::Range<usize>, new: &[&str]) {
        let span = self.0[old.start.min(self.0.len() - 1)].span;
        let token = |word: &&str| match *word {
            "(" => Token::LParen,
            ")" => Token::RParen,
            "," => Token::Comma,
            marker if marker.starts_with('$') => Token::make_word(marker, Some('"')),
            keyword => Token::make_keyword(keyword),
        };
        let old = old.start.min(self.0.len())..old.end.min(self.0.len());
        self.0.splice(old, new.iter().map(token).map(|token| TokenWithSpan::new(token, span)));
    }

    fn insert(&mut self, at: usize, new: &[&str]) {
        self.replace(at..at, new);
    }

    fn window_arguments(&mut self, first: usize) {
        let table = self.find(first, |at| self.are(at, &["table"]) || self.are(at, &[","]));
        if self.are(table, &["table"]) {
            self.replace(table..table + 1, &[]);
        }
        let partition = self.find(first, |at| self.are(at, &["partition", "by"]));
        if self.are(partition, &["partition", "by", "("]) {
            self.replace(partition..partition + 2, &[",", SESSION_KEYS]);
        } else if self.are(partition, &["partition"]) {
            let time = self.find(partition, |at| self.are(at, &[",", "descriptor"]));
            let end =
                if self.are(time, &[","]) { time } else { self.find(partition, |at| self.are(at, &[","])) };
            self.insert(end, &[")"]);
            self.replace(partition..partition + 2, &[",", SESSION_KEYS, "("]);
        }
    }

    fn asof(&mut self, at: usize) -> Option<()> {
        self.replace(at..at + 1, &[]);
        let table = self.find(at, |at| self.are(at, &["join"])) + 1;
        let on =
            self.find(table, |at| ["on", "match_condition", "join"].iter().any(|word| self.are(at, &[word])));
        if self.are(on, &["match_condition", "("]) {
            let after = self.find(on + 2, |_| false) + 1;
            if self.are(after, &["on"]) {
                self.replace(after..after + 1, &["AND"]);
            }
        } else if !self.are(on, &["on"]) {
            return None;
        }
        self.replace(on..on + 1, &["ON", ASOF, "(", ")", "AND"]);
        Some(())
    }

    /// The marker of the `EMIT` clause that begins here, and the number of its words.
    fn emit(&self, at: usize) -> Option<(&'static str, usize)> {
        let when = self.are(at, &["emit", "when"]).then_some((EMIT_WHEN, 2));
        when.or(self.are(at, &["emit", "empty", "for"]).then_some((EMIT_EMPTY, 3)))
    }

    /// Joins the `HAVING` and `EMIT` clauses that begin here, in any order, into one.
    fn having(&mut self, mut at: usize) {
        let mut lead = "HAVING";
        while let Some((marker, words)) = self.emit(at).or(self.are(at, &["having"]).then_some(("", 1))) {
            let end = self.find(at + words, |at| CLAUSES.iter().any(|word| self.are(at, &[word])));
            self.insert(end, &[")"]);
            let opening: Vec<_> = [lead, marker, "("].into_iter().filter(|word| !word.is_empty()).collect();
            self.replace(at..at + words, &opening);
            (at, lead) = (end + 1 + opening.len() - words, "AND");
        }
    }
}
