//! The options of one source or sink, whether they come from `WITH (…)` or from `bifrons.toml`.
//!
//! Whoever knows an option takes it, and what is left in the end is refused. No error repeats a value, since a
//! password may stand in the wrong place.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bifrons::pipeline::Connection;
use bifrons_diagnostic::nearest;
use itertools::Itertools;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::config::Secret;
use crate::error::{Result, invalid};

/// Keys and their values as text. The letter case of a key does not matter.
#[derive(Clone, Debug, Default)]
pub struct Options {
    values: BTreeMap<String, Secret>,
    /// Where relative paths start.
    pub(crate) folder: PathBuf,
    /// The keys that have been looked for.
    known: Vec<String>,
}

impl Options {
    /// Sets or replaces an option.
    pub fn set(&mut self, key: &str, value: impl Into<Secret>) {
        self.values.insert(key.to_lowercase(), value.into());
    }

    /// The options of a pipeline's statement, with its address under `address_key`.
    pub(crate) fn declared(connection: &Connection, address_key: &str) -> Result<Self> {
        let mut options = Self { folder: connection.folder().to_owned(), ..Self::default() };
        for key in connection.keys() {
            options.set(key, connection.option(key)?.unwrap_or_default());
        }
        options.set(address_key, connection.address()?);
        Ok(options)
    }

    pub(crate) fn text(&mut self, key: &str) -> Option<String> {
        self.known.push(key.to_owned());
        self.values.remove(key).map(|value| value.reveal().to_owned())
    }

    pub(crate) fn required(&mut self, key: &str) -> Result<String> {
        self.text(key).filter(|text| !text.is_empty()).ok_or_else(|| invalid!("it needs the option {key}"))
    }

    /// `expected` says what the value must be.
    pub(crate) fn parsed<T: FromStr>(&mut self, key: &str, expected: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            text.trim().to_lowercase().parse().map_err(|_| invalid!("{key} must be {expected}"))
        };
        self.text(key).map(parse).transpose()
    }

    pub(crate) fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.parsed(key, "true or false")
    }

    /// What the word that it has stands for. The first is the default.
    pub(crate) fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.text(key);
        let is_given =
            |word: &str| given.as_ref().is_none_or(|given| given.trim().eq_ignore_ascii_case(word));
        let refusal = || invalid!("{key} must be {}", choices.iter().map(|(word, _)| word).join(" or "));
        choices.iter().find(|(word, _)| is_given(word)).map(|&(_, choice)| choice).ok_or_else(refusal)
    }

    pub(crate) fn period(&mut self, key: &str) -> Result<Option<Duration>> {
        let expected = "from a second to an hour, such as 30s";
        match self.parsed::<humantime::Duration>(key, expected)? {
            Some(period) if !(1..=3600).contains(&period.as_secs()) => {
                Err(invalid!("{key} must be {expected}"))
            }
            period => Ok(period.map(Duration::from)),
        }
    }

    pub(crate) fn path(&mut self, key: &str) -> Option<PathBuf> {
        self.text(key).map(|path| self.resolve(path))
    }

    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }

    /// Takes all options whose key is `wanted`.
    pub(crate) fn matching(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<(String, Secret)> {
        self.values.extract_if(.., |key, _| wanted(key)).collect()
    }

    /// Takes the options that begin with `prefix`, and gives them without it.
    pub(crate) fn prefixed(&mut self, prefix: &str) -> Vec<(String, Secret)> {
        self.known.push(format!("{prefix}NAME"));
        let found = self.matching(|key| key.starts_with(prefix)).into_iter();
        found.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect()
    }

    /// Refuses an option that nobody has taken.
    pub(crate) fn finish(self) -> Result<()> {
        let Some(key) = self.values.keys().next() else { return Ok(()) };
        let advice = match nearest(key, self.known.iter().map(String::as_str)) {
            Some(near) => format!("did you mean {near}?"),
            None => format!("its options are {}", self.known.iter().unique().join(", ")),
        };
        Err(invalid!("it has no option {key}: {advice}"))
    }

    /// TOML reads a key with dots as tables within tables.
    fn flatten(&mut self, key: &str, value: Value) {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match value {
            Value::Object(table) => {
                table.into_iter().for_each(|(inner, value)| self.flatten(&format!("{key}.{inner}"), value));
            }
            Value::Array(items) => self.set(key, items.iter().map(text).join(",")),
            value => self.set(key, text(&value)),
        }
    }
}

impl<'de> Deserialize<'de> for Options {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Value::Object(table) = Value::deserialize(deserializer)? else {
            return Err(de::Error::custom(
                "expected a table for each, such as [sources.NAME] or [sinks.NAME]",
            ));
        };
        let mut options = Self::default();
        table.into_iter().for_each(|(key, value)| options.flatten(&key, value));
        Ok(options)
    }
}

/// What a URL begins with, in lower case. A path has none.
pub(crate) fn scheme(url: &str) -> Option<String> {
    url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase())
}
