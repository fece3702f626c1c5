//! The grammar of JSON. Each function takes the place where something starts, and says where it ends.
//!
//! `NaN` and `Infinity` are numbers, as Python writes them.

use super::fault::Malformed;
use super::numbers;
use super::scan::find;

const DEPTH_MAX: usize = 128;

type Scanned<T = usize> = Result<T, Malformed>;

#[cold]
fn malformed<T>(text: &[u8], at: usize, cause: &'static str) -> Scanned<T> {
    Err(match at < text.len() {
        true => Malformed { at: Some(at), cause },
        false => Malformed { at: None, cause: "the JSON ends within this record" },
    })
}

#[inline(always)]
pub(super) fn skip_space(text: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\n' | b'\r' | b'\t') = text.get(at) {
        at += 1;
    }
    at
}

/// The content of the string at `at`, and its end. `scratch` holds the content if it has escapes.
#[inline(always)]
pub(super) fn string<'a>(text: &'a [u8], at: usize, scratch: &'a mut Vec<u8>) -> Scanned<(&'a [u8], usize)> {
    let stop = find(text, at + 1, *b"\"\\\n");
    if text.get(stop) == Some(&b'"') {
        Ok((&text[at + 1..stop], stop + 1))
    } else {
        unescape(text, at + 1, scratch)
    }
}

fn unescape<'a>(text: &[u8], mut at: usize, content: &'a mut Vec<u8>) -> Scanned<(&'a [u8], usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..)?.strip_prefix(b"\\u")?.get(..4)?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    content.clear();
    loop {
        let stop = find(text, at, *b"\"\\\n");
        content.extend_from_slice(&text[at..stop]);
        at = stop + 2;
        match text[stop..] {
            [b'"', ..] => return Ok((content, stop + 1)),
            [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => content.push(byte),
            [b'\\', letter, ..] if let Some(index) = b"bfnrt".iter().position(|&known| known == letter) => {
                content.push(b"\x08\x0C\n\r\t"[index]);
            }
            [b'\\', ..] if let Some(first) = unit(stop) => {
                // JavaScript writes half of a pair when it has cut a string short.
                let units = [first].into_iter().chain(unit(stop + 6));
                let decoded = char::decode_utf16(units).next().and_then(Result::ok).unwrap_or('\u{FFFD}');
                content.extend_from_slice(decoded.encode_utf8(&mut [0; 4]).as_bytes());
                at = stop + 6 * decoded.len_utf16();
            }
            [b'\\', ..] => {
                let may_go_on = text.len() < stop + 6 && !text[stop..].contains(&b'"');
                return malformed(
                    text,
                    if may_go_on { text.len() } else { stop },
                    "a string has an unknown escape: write a backslash as \\\\",
                );
            }
            _ => return malformed(text, stop, "a string is not closed on its line"),
        }
    }
}

/// A number, `true`, `false` or `null`.
fn bare(text: &[u8], at: usize) -> Scanned {
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let end = at + text[at.min(text.len())..].iter().take_while(is_part).count();
    let token = text.get(at..end).unwrap_or_default();
    let is_number = || {
        numbers::plain(text, at, Some(b'.')).is_some_and(|(_, plain_end)| plain_end == end)
            || lexical_core::parse::<f64>(token).is_ok()
    };
    if end < text.len() && (matches!(token, b"true" | b"false" | b"null") || is_number()) {
        return Ok(end);
    }
    malformed(
        text,
        if end < text.len() { at } else { end },
        "this is not a JSON value: text needs double quotes",
    )
}

/// From the `{` or `[` at `at`, or else from the end of a value, to the next name or item. Its `Err` is the end
/// of the object or array.
#[inline]
pub(super) fn advance(text: &[u8], at: usize, is_first: bool, close: u8) -> Scanned<Result<usize, usize>> {
    let at = skip_space(text, at + usize::from(is_first));
    match text.get(at) {
        Some(&byte) if byte == close => Ok(Err(at + 1)),
        _ if is_first => Ok(Ok(at)),
        Some(b',') if text.get(skip_space(text, at + 1)) == Some(&close) => {
            malformed(text, at, "JSON allows no comma after the last item")
        }
        Some(b',') => Ok(Ok(skip_space(text, at + 1))),
        _ => malformed(text, at, "a comma or a closing bracket is missing"),
    }
}

/// The name at `at`, and the start of its value.
#[inline]
pub(super) fn name<'a>(text: &'a [u8], at: usize, scratch: &'a mut Vec<u8>) -> Scanned<(&'a [u8], usize)> {
    if text.get(at) != Some(&b'"') {
        return malformed(text, at, "a field's name needs double quotes");
    }
    let (name, end) = string(text, at, scratch)?;
    let colon = skip_space(text, end);
    if text.get(colon) == Some(&b':') {
        Ok((name, skip_space(text, colon + 1)))
    } else {
        malformed(text, colon, "a colon is missing after a field's name")
    }
}

/// Calls `visit` with the start of each name of an object or item of an array. It says where the value ends.
#[inline]
pub(super) fn each<E: From<Malformed>>(
    text: &[u8],
    at: usize,
    close: u8,
    mut visit: impl FnMut(usize) -> Result<usize, E>,
) -> Result<usize, E> {
    let mut next = advance(text, at, true, close)?;
    loop {
        match next {
            Ok(start) => next = advance(text, visit(start)?, false, close)?,
            Err(end) => return Ok(end),
        }
    }
}

/// Checks a value that lies within `depth` others.
pub(super) fn value_end(text: &[u8], at: usize, depth: usize, scratch: &mut Vec<u8>) -> Scanned {
    let at = skip_space(text, at);
    match text.get(at) {
        Some(b'"') => Ok(string(text, at, scratch)?.1),
        Some(b'{' | b'[') if depth >= DEPTH_MAX => {
            malformed(text, at, "the JSON is nested more than 128 deep")
        }
        Some(b'{') => {
            each(text, at, b'}', |at| value_end(text, name(text, at, scratch)?.1, depth + 1, scratch))
        }
        Some(b'[') => each(text, at, b']', |at| value_end(text, at, depth + 1, scratch)),
        _ => bare(text, at),
    }
}

pub(super) fn record_end(text: &[u8], at: usize) -> Scanned {
    if text.get(at) != Some(&b'{') {
        return malformed(text, at, "a row must be a JSON object, and JSON has no comments");
    }
    value_end(text, at, 0, &mut Vec::new())
}

/// How the first record starts: its indentation, its brace and its first name.
pub(super) fn opening(text: &[u8]) -> &[u8] {
    let brace = find(text, 0, [b'{'; 3]);
    let indented =
        text[..brace].iter().rposition(|byte| !b" \t".contains(byte)).filter(|&before| text[before] == b'\n');
    &text[indented.unwrap_or(brace)..find(text, brace, [b':'; 3])]
}
