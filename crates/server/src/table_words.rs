//! The options of a table as users write them in a URL or among a stream's settings.

use std::collections::BTreeMap;

use bifrons::input::{ReadError, TableOptions};
use serde::{Deserialize, Deserializer, de};

use crate::values::Word;

/// Flattened into a request, this takes all keys that nothing else has, and refuses the unknown ones.
#[derive(Debug, Default)]
pub struct TableWords(BTreeMap<String, Word>);

impl<'de> Deserialize<'de> for TableWords {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let words = BTreeMap::<String, Word>::deserialize(deserializer)?;
        match words.keys().find(|key| !TableOptions::KEYS.contains(&key.replace('-', "_").as_str())) {
            Some(key) => Err(de::Error::custom(format!("unknown field `{key}`"))),
            None => Ok(Self(words)),
        }
    }
}

impl TableWords {
    /// `options` with these words applied.
    pub fn over(&self, mut options: TableOptions) -> Result<TableOptions, ReadError> {
        for (key, value) in &self.0 {
            options.set(key, &value.0)?;
        }
        Ok(options)
    }
}
