//! `REGEX` and `REPLACE`, on the `regex` crate, whose matching takes linear time.
//!
//! A pattern written in the query is compiled once. One that is computed is compiled once for each
//! batch in which it occurs.

use std::borrow::Cow;

use oxrdf::vocab::xsd;
use regex::{Regex, RegexBuilder};
use spargebra::algebra::Expression;

use super::batch::{Batch, Ids, Memo, id};
use super::text;
use crate::Term;
use crate::value::Text;

/// The pattern of one call, if it and its flags are written in the query and are valid.
#[derive(Debug)]
pub(super) struct Pattern(Option<Regex>);

impl Pattern {
    pub fn new(pattern: Option<&Expression>, flags: Option<&Expression>) -> Self {
        fn written(expression: &Expression) -> Option<&str> {
            match expression {
                Expression::Literal(literal) if literal.datatype() == xsd::STRING => Some(literal.value()),
                _ => None,
            }
        }
        Self(pattern.and_then(|pattern| compile(written(pattern)?, flags.map_or(Some(""), written)?)))
    }

    /// `REGEX(text, pattern, flags?)`.
    pub fn matches(&self, batch: &Batch<'_>) -> Ids {
        self.each(batch, 2, |regex, row| {
            Some(Term::boolean(regex.is_match(&Text::of(batch.arguments[0].get(row), &batch.view)?.content)))
        })
    }

    /// `REPLACE(text, pattern, replacement, flags?)`.
    pub fn replace(&self, batch: &Batch<'_>) -> Ids {
        let mut memo = Memo::default();
        self.each(batch, 3, |regex, row| {
            let terms =
                [0, 1, 2, 3].map(|index| batch.arguments.get(index).map_or(Term::UNBOUND, |it| it.get(row)));
            memo.get(&terms, || {
                let (text, replacement) =
                    (Text::of(terms[0], &batch.view)?, Text::simple(terms[2], &batch.view)?);
                let template = if Text::simple(terms[3], &batch.view).is_some_and(|flags| flags.contains('q'))
                {
                    replacement.replace('$', "$$")
                } else {
                    template(&replacement, regex.captures_len())?
                };
                // Each match adds the template, and each reference in that at most the text again.
                let copies = 1 + template.matches("${").count();
                let fits =
                    |matches| matches * template.len() + copies * text.content.len() <= text::TEXT_BYTES_MAX;
                if !fits(text.content.len() + 1) && !fits(regex.find_iter(&text.content).count()) {
                    return None;
                }
                Some(text::intern(&regex.replace_all(&text.content, template), text.language, &batch.view))
            })
        })
    }

    /// Calls `function` with each row and its pattern, holding one compiled pattern at a time.
    fn each(
        &self,
        batch: &Batch<'_>,
        flags_index: usize,
        mut function: impl FnMut(&Regex, usize) -> Option<Term>,
    ) -> Ids {
        if let Some(regex) = &self.0 {
            return (0..batch.rows).map(|row| id(function(regex, row))).collect();
        }
        let source =
            |row| (batch.arguments[1].get(row).0, batch.arguments.get(flags_index).map(|it| it.get(row).0));
        let mut rows: Vec<_> = (0..batch.rows).collect();
        rows.sort_unstable_by_key(|&row| source(row));
        let mut ids = vec![Term::UNBOUND.0; batch.rows];
        for rows in rows.chunk_by(|&left, &right| source(left) == source(right)) {
            let (pattern, flags) = source(rows[0]);
            let read = |term| Text::simple(Term(term), &batch.view);
            let flags = flags.map_or(Some(Cow::Borrowed("")), read);
            if let Some(regex) =
                read(pattern).zip(flags).and_then(|(pattern, flags)| compile(&pattern, &flags))
            {
                rows.iter().for_each(|&row| ids[row] = id(function(&regex, row)));
            }
        }
        ids
    }
}

/// Compiles a pattern with XPath's flags.
fn compile(pattern: &str, flags: &str) -> Option<Regex> {
    if !flags.chars().all(|flag| "smixq".contains(flag)) {
        return None;
    }
    let pattern: Cow<'_, str> = match (flags.contains('q'), flags.contains('x')) {
        (true, _) => regex::escape(pattern).into(),
        (_, true) => without_whitespace(pattern).into(),
        _ => pattern.into(),
    };
    let mut builder = RegexBuilder::new(&pattern);
    builder.dot_matches_new_line(flags.contains('s')).multi_line(flags.contains('m'));
    builder.case_insensitive(flags.contains('i')).build().ok()
}

/// XPath's `x`. The crate's own flag would also drop spaces in a class, and read `#` as a comment.
fn without_whitespace(pattern: &str) -> String {
    let (mut class_depth, mut escaped) = (0_usize, false);
    let keep = |&character: &char| {
        if class_depth == 0 && matches!(character, ' ' | '\t' | '\n' | '\r') {
            return false;
        }
        match character {
            '[' if !escaped => class_depth += 1,
            ']' if !escaped => class_depth = class_depth.saturating_sub(1),
            _ => {}
        }
        escaped = !escaped && character == '\\';
        true
    };
    pattern.chars().filter(keep).collect()
}

/// Turns XPath's replacement into the crate's, in which `$1st` would name a group `1st`.
fn template(replacement: &str, groups: usize) -> Option<String> {
    let mut template = String::with_capacity(replacement.len());
    let mut characters = replacement.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' => template.push_str(match characters.next()? {
                '\\' => "\\",
                '$' => "$$",
                _ => return None,
            }),
            '$' => {
                // A further digit belongs to the number only if the pattern has such a group.
                let mut group = characters.next()?.to_digit(10)? as usize;
                while let Some(digit) = characters.peek().and_then(|next| next.to_digit(10))
                    && group * 10 + (digit as usize) < groups
                {
                    group = group * 10 + digit as usize;
                    characters.next();
                }
                template.extend(["${", itoa::Buffer::new().format(group), "}"]);
            }
            _ => template.push(character),
        }
    }
    Some(template)
}
