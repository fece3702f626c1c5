//! The ways in which a query makes one series' labels from another's.

use bifrons_engine::{Error, Result};
use bifrons_metrics::{LABELS_BYTES_MAX, Label, Labels, NAME};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::registry::{NAMELESS, Registry, SeriesId, describes_metric};
use crate::syntax::Grouping;

impl Grouping {
    pub(crate) fn keeps(&self, name: &str) -> bool {
        match self {
            Self::By(names) => names.iter().any(|listed| listed == name),
            Self::Without(names) => name != NAME && names.iter().all(|listed| listed != name),
        }
    }

    /// What the series of one group have in common.
    pub(crate) fn key(&self, registry: &mut Registry, series: SeriesId) -> SeriesId {
        registry.narrowed(series, |label| self.keeps(label.name()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Relabel {
    /// To the series' group. If that has a name, the caller decides whether it is shown.
    Group(Grouping),
    Set(Vec<(String, String)>),
    Replace {
        target: String,
        replacement: String,
        source: String,
        pattern: Pattern,
    },
    Join {
        target: String,
        separator: String,
        sources: Vec<String>,
    },
}

impl Relabel {
    pub(crate) fn apply(&self, registry: &mut Registry, series: SeriesId) -> Result<SeriesId> {
        let text = |name: &String| registry.labels(series).get(name).unwrap_or_default();
        Ok(match self {
            Self::Group(grouping) => {
                let is_shown = |label: &Label| {
                    series & NAMELESS == 0 || label.name() == NAME || !describes_metric(label)
                };
                registry.narrowed(series, |label| grouping.keeps(label.name()) && is_shown(label))
            }
            Self::Set(labels) => {
                labels.iter().fold(series, |series, (name, value)| set(registry, series, name, value))
            }
            Self::Replace { target, replacement, source, pattern } => {
                let Some(captures) = pattern.regex.captures(text(source)) else {
                    return Ok(series);
                };
                check_length(replacement.len() + replacement.matches('$').count() * text(source).len())?;
                let mut value = String::new();
                captures.expand(replacement, &mut value);
                set(registry, series, target, &value)
            }
            Self::Join { target, separator, sources } => {
                check_length(sources.iter().map(|source| text(source).len() + separator.len()).sum())?;
                let value = sources.iter().map(text).collect::<Vec<_>>().join(separator);
                set(registry, series, target, &value)
            }
        })
    }
}

/// Nested calls can double a label at each level.
fn check_length(bytes: usize) -> Result<()> {
    if bytes > LABELS_BYTES_MAX {
        let limit_kib = LABELS_BYTES_MAX >> 10;
        return Err(Error::Execution(format!("a label would be longer than the limit of {limit_kib} KiB")));
    }
    Ok(())
}

/// The series with another value in one label, or without that label if the value is empty. A name that is set
/// is shown.
pub(crate) fn set(registry: &mut Registry, series: SeriesId, name: &str, value: &str) -> SeriesId {
    let others = registry.labels(series).iter().filter(|label| label.name() != name);
    let labels: Labels = others.cloned().chain([Label::new(name, value)]).collect();
    registry.add(&labels) | if name == NAME { 0 } else { series & NAMELESS }
}

/// A regular expression that must match a whole text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Pattern {
    text: String,
    regex: Regex,
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(Self { regex: bifrons_metrics::anchored(&text).map_err(|error| error.to_string())?, text })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}
