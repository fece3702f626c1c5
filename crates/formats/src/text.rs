//! Users' text, made safe to show on a terminal.

use std::borrow::Cow;

const EXCERPT_CHARACTERS_MAX: usize = 200;

/// Escapes whatever could move the cursor, start an escape sequence or reorder the line.
pub(crate) fn harmless(text: &str) -> Cow<'_, str> {
    let is_harmful =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_harmful) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_harmful(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    Cow::Owned(escaped)
}

/// The start of some input, fit for an error message.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let start = &bytes[..bytes.len().min(4 * (EXCERPT_CHARACTERS_MAX + 1))];
    let text = String::from_utf8_lossy(start.trim_ascii()).replace('\t', " ");
    match text.char_indices().nth(EXCERPT_CHARACTERS_MAX) {
        Some((end, _)) => format!("{}…", harmless(&text[..end])),
        None => harmless(&text).into_owned(),
    }
}
