//! Labels, and the sets of them that name series. Both are cheap to clone, hash and compare.

use std::cmp::Ordering;
use std::fmt::{self, Write};
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use foldhash::quality::RandomState;

/// The name of the label that holds the name of a metric.
pub const NAME: &str = "__name__";

/// The longest that the labels of a series may be, as they are sent.
pub const LABELS_BYTES_MAX: usize = 256 << 10;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// A name and a value, ordered by the one and then the other.
#[derive(Clone, PartialEq, Eq)]
pub struct Label(Arc<Pair>);

#[derive(PartialEq, Eq)]
struct Pair {
    hash: u64,
    name_bytes: usize,
    /// The name, followed by the value.
    text: Box<str>,
}

impl Label {
    /// Copies both texts.
    pub fn new(name: &str, value: &str) -> Self {
        let (hash, text) = (Self::hash_of(name, value), [name, value].concat().into());
        Self(Arc::new(Pair { hash, name_bytes: name.len(), text }))
    }

    /// The name.
    #[inline]
    pub fn name(&self) -> &str {
        &self.0.text[..self.0.name_bytes]
    }

    /// The value.
    #[inline]
    pub fn value(&self) -> &str {
        &self.0.text[self.0.name_bytes..]
    }

    pub(crate) fn hash_of(name: &str, value: &str) -> u64 {
        HASHER.hash_one((name, value))
    }

    pub(crate) fn own_hash(&self) -> u64 {
        self.0.hash
    }
}

impl Hash for Label {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl Ord for Label {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other {
            Ordering::Equal
        } else {
            (self.name(), self.value()).cmp(&(other.name(), other.value()))
        }
    }
}

impl PartialOrd for Label {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", Name(self.name()), Quoted(self.value()))
    }
}

/// Labels in order of name. None has an empty value, since that means the same as no label.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels(Arc<[Label]>);

impl Labels {
    /// The value of the label `name`.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        self.find(name).map(Label::value)
    }

    /// The label `name`.
    #[inline]
    pub fn find(&self, name: &str) -> Option<&Label> {
        self.iter().find(|label| label.0.name_bytes == name.len() && label.name() == name)
    }

    /// Takes labels that are in order, and not empty.
    pub(crate) fn sorted(labels: &[Label]) -> Self {
        Self(labels.into())
    }

    pub(crate) fn own_hash(&self) -> u64 {
        HASHER.hash_one(self)
    }

    /// Says why these cannot name a stored series.
    pub(crate) fn check(&self) -> Result<(), String> {
        if let Some([label, _]) = self.array_windows().find(|[a, b]| a.name() == b.name()) {
            Err(format!("the label {} is there twice", Quoted(label.name())))
        } else if self.get("").is_some() {
            Err("a label has no name".into())
        } else if self.get(NAME).is_none() {
            Err("the metric has no name".into())
        } else {
            Ok(())
        }
    }
}

impl Deref for Labels {
    type Target = [Label];

    #[inline]
    fn deref(&self) -> &[Label] {
        &self.0
    }
}

impl FromIterator<Label> for Labels {
    fn from_iter<I: IntoIterator<Item = Label>>(labels: I) -> Self {
        let mut labels: Vec<_> = labels.into_iter().filter(|label| !label.value().is_empty()).collect();
        labels.sort();
        Self(labels.into())
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        pairs.into_iter().map(|(name, value)| Label::new(name, value)).collect()
    }
}

/// As a selector: `up{job="node", zone="a"}`.
impl fmt::Display for Labels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metric = self.get(NAME).filter(|name| is_plain(name, "_:"));
        formatter.write_str(metric.unwrap_or_default())?;
        if metric.is_some() && self.len() == 1 {
            return Ok(());
        }
        formatter.write_char('{')?;
        for (index, label) in self.iter().filter(|label| metric.is_none() || label.name() != NAME).enumerate()
        {
            write!(formatter, "{}{label:?}", if index == 0 { "" } else { ", " })?;
        }
        formatter.write_char('}')
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Whether a name needs no quotes, given the signs that it may have.
pub(crate) fn is_plain(name: &str, signs: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|each| each.is_ascii_alphanumeric() || signs.contains(each))
}

/// A label's name, in quotes if it needs them.
pub(crate) struct Name<'a>(pub &'a str);

impl fmt::Display for Name<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if is_plain(self.0, "_") { formatter.write_str(self.0) } else { Quoted(self.0).fmt(formatter) }
    }
}

/// A string as PromQL reads it.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_char('"')?;
        for each in self.0.chars() {
            match each {
                '"' | '\\' | '\n' | '\r' | '\t' => write!(formatter, "{}", each.escape_default())?,
                _ if each.is_control() => write!(formatter, "\\u{:04x}", u32::from(each))?,
                _ => formatter.write_char(each)?,
            }
        }
        formatter.write_char('"')
    }
}
