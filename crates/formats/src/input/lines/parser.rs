//! Splits lines into terms. This is the hot path of every load.
//!
//! It only finds where a term ends. A column's dictionary holds nothing but valid, canonical spellings, so a
//! term found there needs no further look; any other goes to the [`Speller`].

use bifrons_term::spelling::is_plain_number;
use memchr::{memchr, memchr2};

use super::{LINE_BYTES_MAX, Rules, Speller};
use crate::input::builder::Column;
use crate::input::dictionary::equal;
use crate::input::{BadInput, InputFormat, QuadBuilder, ReadError, Summary};
use crate::{text, time};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
const INTEGER_SUFFIX: &[u8] = b"^^<http://www.w3.org/2001/XMLSchema#integer>";
const DECIMAL_SUFFIX: &[u8] = b"^^<http://www.w3.org/2001/XMLSchema#decimal>";

/// Why a line made no event. It is boxed to keep the results of the hot path in registers.
type Fault = Box<Reason>;

enum Reason {
    Line(String),
    Input(ReadError),
}

#[cold]
fn fault(cause: impl Into<String>) -> Fault {
    Box::new(Reason::Line(cause.into()))
}

#[cold]
fn expected(what: &str, found: &[u8]) -> Fault {
    match found.split(u8::is_ascii_whitespace).next() {
        None | Some([]) => fault(format!("expected {what}, but the line ends")),
        Some(word) => fault(format!("expected {what}, but found `{}`", text::excerpt(word))),
    }
}

/// Adds the events of `text`, and counts its line ends. After an error, the caller rolls the builder back.
pub(in crate::input) fn parse(
    builder: &mut QuadBuilder,
    name: &str,
    mut text: &[u8],
    rules: Rules,
) -> Result<(Summary, u64), ReadError> {
    let rows_before = builder.len();
    let mut parser = Parser { builder, rules, timestamp: b"", time_ms: 0 };
    let (mut summary, mut line_ends) = (Summary::default(), 0);
    while !text.is_empty() {
        let (line, rest) = text.split_at(memchr2(b'\n', b'\r', text).unwrap_or(text.len()));
        let mark = rules.skip_bad.then(|| parser.builder.mark());
        if let Err(fault) = parser.line(line, text) {
            let cause = match *fault {
                Reason::Line(cause) => cause,
                Reason::Input(error) => return Err(error),
            };
            summary.skip(rules.skip_bad, || BadInput::new(name, Some(line_ends + 1), line, &cause))?;
            mark.into_iter().for_each(|mark| parser.builder.roll_back(mark));
        }
        let ([b'\r', b'\n', after @ ..] | [_, after @ ..]) = rest else { break };
        text = after;
        line_ends += 1;
    }
    summary.events = (parser.builder.len() - rows_before) as u64;
    Ok((summary, line_ends))
}

struct Parser<'a> {
    builder: &'a mut QuadBuilder,
    rules: Rules,
    /// The latest timestamp as written, with the space after it, and its value.
    timestamp: &'a [u8],
    time_ms: i64,
}

impl<'a> Parser<'a> {
    /// `text` starts with the line.
    #[inline]
    fn line(&mut self, line: &'a [u8], text: &[u8]) -> Result<(), Fault> {
        if line.len() > LINE_BYTES_MAX {
            return Err(fault(format!("the line is longer than the limit of {} MiB", LINE_BYTES_MAX >> 20)));
        }
        // Files that were joined end to end have a byte order mark on later lines too.
        let mut rest = skip_space(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line));
        let is_event = self.rules.format == InputFormat::EventLines;
        let time_ms = match rest {
            [] | [b'#', ..] => return Ok(()),
            [b'0'..=b'9' | b'-', ..] if is_event => Some(self.timestamp(&mut rest)?),
            _ => self.rules.default_time_ms,
        };
        let QuadBuilder { subjects, predicates, objects, graphs, speller, .. } = &mut *self.builder;
        let subject = match rest {
            [b'<' | b'_', ..] => node(subjects, speller, &mut rest)?,
            _ => return Err(no_subject(rest, is_event)),
        };
        let predicate = match rest {
            [b'<', ..] => node(predicates, speller, &mut rest)?,
            _ => return Err(expected("a predicate (an <IRI>)", rest)),
        };
        let object = match rest {
            [b'"', ..] if is_event => {
                let ahead = &text[line.len() - rest.len()..];
                reading(objects, speller, &mut rest, ahead)?
            }
            [b'"', ..] => literal(objects, speller, &mut rest, false)?,
            [b'<' | b'_', ..] => node(objects, speller, &mut rest)?,
            _ => return Err(expected("an object (an <IRI>, a _:label or a value in double quotes)", rest)),
        };
        let graph = match rest {
            [b'<' | b'_', ..] if self.rules.format != InputFormat::NTriples => {
                Some(node(graphs, speller, &mut rest)?)
            }
            _ => None,
        };
        match rest {
            [b'.', after @ ..] => rest = skip_space(after),
            [] | [b'#', ..] if is_event => {}
            _ => return Err(expected("the final dot", rest)),
        }
        if !matches!(rest, [] | [b'#', ..]) {
            return Err(expected("the end of the line", rest));
        }
        let time_ms = time_ms.ok_or_else(|| {
            fault(
                "the line has no timestamp: start it with one, in milliseconds or RFC 3339, or name the \
                 predicate that holds the time with --time",
            )
        })?;
        self.builder.push_ids(time_ms, [subject, predicate, object], graph);
        Ok(())
    }

    #[inline]
    fn timestamp(&mut self, rest: &mut &'a [u8]) -> Result<i64, Fault> {
        if let Some((start, after @ [b'<' | b'_', ..])) = rest.split_at_checked(self.timestamp.len())
            && equal(start, self.timestamp)
        {
            *rest = after;
            return Ok(self.time_ms);
        }
        // Fourteen digits are always within the range of times.
        let (mut time_ms, mut digits) = (0, 0);
        for byte in rest.iter().take(14).take_while(|byte| byte.is_ascii_digit()) {
            (time_ms, digits) = (time_ms * 10 + i64::from(byte - b'0'), digits + 1);
        }
        let mut after = skip_space(&rest[digits..]);
        if !matches!(after, [b'<' | b'_', ..]) {
            (time_ms, after) = unusual_timestamp(rest)?;
        }
        (self.timestamp, self.time_ms) = (&rest[..rest.len() - after.len()], time_ms);
        *rest = after;
        Ok(time_ms)
    }
}

fn unusual_timestamp(line: &[u8]) -> Result<(i64, &[u8]), Fault> {
    let word_end = |start: usize| {
        let is_end = |byte: &u8| matches!(byte, b' ' | b'\t' | b'<' | b'_');
        line[start..].iter().position(is_end).map_or(line.len(), |length| start + length)
    };
    let mut end = word_end(0);
    // RFC 3339 allows a space between the date and the time.
    if let [b' ', b'0'..=b'9', ..] = line[end..] {
        end = word_end(end + 1);
    }
    match time::parse(&String::from_utf8_lossy(&line[..end])) {
        Ok(time_ms) => Ok((time_ms, skip_space(&line[end..]))),
        Err(error) => Err(fault(format!("`{}` is not a timestamp: {error}", text::excerpt(&line[..end])))),
    }
}

#[cold]
fn no_subject(rest: &[u8], is_event: bool) -> Fault {
    if [&b"@prefix"[..], b"@base", b"PREFIX", b"BASE"].iter().any(|keyword| rest.starts_with(keyword)) {
        fault("this looks like Turtle: give the file the extension .ttl, or name its format")
    } else if !is_event && rest.first().is_some_and(u8::is_ascii_digit) {
        fault("standard RDF has no timestamps: read event lines as a stream")
    } else {
        expected("a subject (an <IRI> or a _:label)", rest)
    }
}

#[inline(always)]
fn skip_space(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = text {
        text = rest;
    }
    text
}

/// Takes an IRI or a blank node, and the space after it.
#[inline(always)]
fn node(column: &mut Column, speller: &mut Speller, rest: &mut &[u8]) -> Result<u32, Fault> {
    let (id, length) = match column.predict(rest) {
        Some(predicted) => predicted,
        None => unpredicted_node(column, speller, rest)?,
    };
    *rest = skip_space(&rest[length..]);
    Ok(id)
}

fn unpredicted_node(column: &mut Column, speller: &mut Speller, text: &[u8]) -> Result<(u32, usize), Fault> {
    let length = if text.starts_with(b"<") {
        iri_length(text)?
    } else {
        let end = text.iter().position(|byte| matches!(byte, b' ' | b'\t' | b'<' | b'"' | b'#'));
        // A label may hold dots, but not end with one.
        text[..end.unwrap_or(text.len())].iter().rposition(|&byte| byte != b'.').map_or(0, |last| last + 1)
    };
    let token = &text[..length];
    let id = match column.terms.find(token) {
        Some(id) => id,
        None => intern(column, speller.spell(token).map_err(fault)?)?,
    };
    column.observe(id);
    Ok((id, length))
}

#[inline]
fn iri_length(text: &[u8]) -> Result<usize, Fault> {
    memchr(b'>', text).map(|last| last + 1).ok_or_else(|| fault("an IRI lacks its closing >"))
}

/// Takes an event's literal, and the space after it. `ahead` starts as `rest` does, and goes on past the line.
///
/// Readings are mostly short numbers of varying length. Treating one as a machine word spares the branches on
/// that length, which the processor cannot predict.
#[inline(always)]
fn reading(column: &mut Column, speller: &mut Speller, rest: &mut &[u8], ahead: &[u8]) -> Result<u32, Fault> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let Some(word) = ahead[1..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) else {
        return literal(column, speller, rest, true);
    };
    // The lowest bit set here is the top bit of the first quote.
    let others = word ^ (ONES * u64::from(b'"'));
    let quotes = others.wrapping_sub(ONES) & !others & (ONES << 7);
    let after = rest.get(2 + quotes.trailing_zeros() as usize / 8..).map(skip_space);
    let Some(after) = after.filter(|after| quotes != 0 && !matches!(after, [b'^' | b'@', ..])) else {
        return literal(column, speller, rest, true);
    };
    let key = word & (quotes ^ (quotes - 1));
    if let Some(&id) = column.short_numbers.get(&key) {
        *rest = after;
        return Ok(id);
    }
    let known = column.terms.len();
    let id = literal(column, speller, rest, true)?;
    // Bytes that were read as a number hold no escaped quote, so the quote found above did end them.
    if (id as usize) < known && matches!(column.terms.get_bytes(id), [b'0'..=b'9' | b'-', ..]) {
        column.short_numbers.insert(key, id);
    }
    Ok(id)
}

/// Takes a literal, and the space after it. In an event, an untyped plain number is a number.
fn literal(
    column: &mut Column,
    speller: &mut Speller,
    rest: &mut &[u8],
    is_event: bool,
) -> Result<u32, Fault> {
    let (quoted, length) = literal_lengths(rest)?;
    let (token, lexical, suffix) = (&rest[..length], &rest[1..quoted - 1], &rest[quoted..length]);
    *rest = skip_space(&rest[length..]);
    let untyped_is_number = is_event && suffix.is_empty();
    // Only a number's spelling starts with a digit or a minus, so whatever this finds is one.
    if matches!(lexical, [b'0'..=b'9' | b'-', ..])
        && (untyped_is_number
            || (suffix == INTEGER_SUFFIX && !lexical.contains(&b'.'))
            || (suffix == DECIMAL_SUFFIX && lexical.contains(&b'.')))
    {
        if let Some(id) = column.terms.find(lexical) {
            return Ok(id);
        }
        if let Some(number) = str::from_utf8(lexical).ok().filter(|text| is_plain_number(text)) {
            return intern(column, number);
        }
    }
    if let Some(id) = column.terms.find(token) {
        return Ok(id);
    }
    let spelling = speller.spell(token).map_err(fault)?;
    // Digits may have been written as escapes.
    let number =
        untyped_is_number.then(|| &spelling[1..spelling.len() - 1]).filter(|text| is_plain_number(text));
    intern(column, number.unwrap_or(spelling))
}

/// The length of a literal's quoted part, and its length with its datatype or language.
#[inline(always)]
fn literal_lengths(text: &[u8]) -> Result<(usize, usize), Fault> {
    let mut quoted = 1;
    loop {
        let found = text.get(quoted..).and_then(|rest| memchr2(b'"', b'\\', rest));
        quoted += 1 + found.ok_or_else(|| fault("a literal lacks its closing quote"))?;
        if text[quoted - 1] == b'"' {
            break;
        }
        quoted += 1;
    }
    let suffix = skip_space(&text[quoted..]);
    let suffix_length = match suffix {
        [b'^', b'^', datatype @ ..] if skip_space(datatype).starts_with(b"<") => iri_length(suffix)?,
        [b'^', ..] => return Err(expected("^^ and a datatype's full <IRI>", suffix)),
        [b'@', tag @ ..] => {
            1 + tag.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'-').count()
        }
        _ => return Ok((quoted, quoted)),
    };
    Ok((quoted, text.len() - suffix.len() + suffix_length))
}

fn intern(column: &mut Column, spelling: &str) -> Result<u32, Fault> {
    column.intern(spelling).map_err(|error| Box::new(Reason::Input(error)))
}
