//! The common functions on strings.

use memchr::memmem::Finder;
use oxrdf::LiteralRef;

use super::batch::{Batch, Ids};
use crate::lexicon::View;
use crate::value::Text;
use crate::{Number, Term};

/// A longer result is an error, since nested calls would otherwise fill the memory.
pub(super) const TEXT_BYTES_MAX: usize = 16 << 20;

pub(super) fn intern(content: &str, language: Option<&str>, view: &View<'_>) -> Term {
    view.intern(match language {
        Some(language) => LiteralRef::new_language_tagged_literal_unchecked(content, language),
        None => LiteralRef::new_simple_literal(content),
    })
}

/// `STRLEN`, in code points.
pub(super) fn length(batch: &Batch<'_>) -> Ids {
    batch.map(|term| Some(Term::integer(Text::of(term, &batch.view)?.content.chars().count() as i64)))
}

/// A test of a string and a part.
fn test(batch: &Batch<'_>, holds: impl Fn(&str, &str) -> bool) -> Ids {
    batch.zip(
        |term| Text::of(term, &batch.view),
        |whole, part| {
            are_compatible(&whole, &part).then(|| Term::boolean(holds(&whole.content, &part.content)))
        },
    )
}

/// A part must have the language tag of the whole, or none.
fn are_compatible(whole: &Text<'_>, part: &Text<'_>) -> bool {
    part.language.is_none() || part.language == whole.language
}

/// What is on one side of a part's first occurrence. Without one, it is empty and has no language tag.
fn beside(batch: &Batch<'_>, is_after: bool) -> Ids {
    batch.distinct(|terms| {
        let (whole, part) = (Text::of(terms[0], &batch.view)?, Text::of(terms[1], &batch.view)?);
        are_compatible(&whole, &part).then(|| match whole.content.split_once(&*part.content) {
            Some((before, after)) => {
                intern(if is_after { after } else { before }, whole.language, &batch.view)
            }
            None => intern("", None, &batch.view),
        })
    })
}

pub(super) fn before(batch: &Batch<'_>) -> Ids {
    beside(batch, false)
}

pub(super) fn after(batch: &Batch<'_>) -> Ids {
    beside(batch, true)
}

/// `SUBSTR`: the code points whose positions, counted from 1, are within the range.
pub(super) fn substring(batch: &Batch<'_>) -> Ids {
    let integer = |term: &Term| if let Number::Integer(value) = term.number()? { Some(value) } else { None };
    batch.distinct(|terms| {
        let (Text { content, language }, start) = (Text::of(terms[0], &batch.view)?, integer(&terms[1])?);
        let end =
            terms.get(2).map_or(Some(i64::MAX), |length| Some(start.saturating_add(integer(length)?)))?;
        let offset = |position: i64| {
            let skipped = usize::try_from(position.saturating_sub(1)).unwrap_or(0);
            content.char_indices().nth(skipped).map_or(content.len(), |(offset, _)| offset)
        };
        Some(intern(&content[offset(start)..offset(end.max(start))], language, &batch.view))
    })
}

pub(super) fn contains(batch: &Batch<'_>) -> Ids {
    match batch.arguments[1].constant().and_then(|part| Text::of(part, &batch.view)) {
        Some(part) => {
            let finder = Finder::new(part.content.as_bytes());
            test(batch, |whole, _| finder.find(whole.as_bytes()).is_some())
        }
        None => test(batch, |whole, part| whole.contains(part)),
    }
}

pub(super) fn starts_with(batch: &Batch<'_>) -> Ids {
    test(batch, |whole, part| whole.starts_with(part))
}

pub(super) fn ends_with(batch: &Batch<'_>) -> Ids {
    test(batch, |whole, part| whole.ends_with(part))
}

/// `CONCAT`. The result has a language tag if all the parts have the same one.
pub(super) fn concatenate(batch: &Batch<'_>) -> Ids {
    let mut content = String::new();
    batch.distinct(|terms| {
        content.clear();
        let mut language = None;
        for (index, &term) in terms.iter().enumerate() {
            let part = Text::of(term, &batch.view)
                .filter(|part| content.len() + part.content.len() <= TEXT_BYTES_MAX)?;
            content.push_str(&part.content);
            language = part.language.filter(|_| index == 0 || part.language == language);
        }
        Some(intern(&content, language, &batch.view))
    })
}

fn convert(batch: &Batch<'_>, convert: fn(&str) -> String) -> Ids {
    batch.distinct(|terms| {
        let text = Text::of(terms[0], &batch.view)?;
        Some(intern(&convert(&text.content), text.language, &batch.view))
    })
}

pub(super) fn uppercase(batch: &Batch<'_>) -> Ids {
    convert(batch, str::to_uppercase)
}

pub(super) fn lowercase(batch: &Batch<'_>) -> Ids {
    convert(batch, str::to_lowercase)
}
