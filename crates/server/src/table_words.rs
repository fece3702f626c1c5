//! The options of a table as users write them in a URL or among a stream's settings.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use bifrons::input::{ReadError, TableOptions};
use serde::{Deserialize, Deserializer, de};

use crate::values::Word;

/// A request that has the options of a table beside fields of its own.
pub trait Around {
    /// Those fields, for the message about an unknown one.
    const FIELDS: &str;
}

/// Flattened into the request `R`, this takes all keys that nothing else has, and refuses the unknown ones.
#[derive(Debug, Default)]
pub struct TableWords<R>(BTreeMap<String, Word>, PhantomData<R>);

impl<'de, R: Around> Deserialize<'de> for TableWords<R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let words = BTreeMap::<String, Word>::deserialize(deserializer)?;
        if let Some(key) = words.keys().find(|key| !TableOptions::KEYS.contains(&&*key.replace('-', "_"))) {
            let known = format!("{}, {}", R::FIELDS, TableOptions::KEYS.join(", "));
            return Err(de::Error::custom(format!("unknown field `{key}`, expected one of {known}")));
        }
        Ok(Self(words, PhantomData))
    }
}

impl<R> TableWords<R> {
    /// `options` with these words applied.
    pub fn over(&self, mut options: TableOptions) -> Result<TableOptions, ReadError> {
        for (key, value) in &self.0 {
            options.set(key, &value.0)?;
        }
        Ok(options)
    }
}
