//! The common functions on strings.

use memchr::memmem::Finder;
use oxrdf::LiteralRef;

use super::batch::{Batch, Ids};
use crate::Term;
use crate::lexicon::View;
use crate::value::Text;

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

/// A test of a string and a part, which has the string's language tag or none.
fn test(batch: &Batch<'_>, holds: impl Fn(&str, &str) -> bool) -> Ids {
    batch.zip(
        |term| Text::of(term, &batch.view),
        |whole, part| {
            let compatible = part.language.is_none() || part.language == whole.language;
            compatible.then(|| Term::boolean(holds(&whole.content, &part.content)))
        },
    )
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
            let part = Text::of(term, &batch.view)?;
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
