//! Answers in the form in which Janus hashes them, whichever system gave them.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;
use sha2::{Digest, Sha256};

/// The bare IRI or lexical form of each variable.
pub type Row = BTreeMap<String, String>;

/// How numbers are spelled for a hash, since one system computes with decimals where another has floats.
#[derive(Clone, Copy)]
pub enum Numbers {
    /// Rounded to nine decimals, without zeros at the end.
    Shortest,
    SixDecimals,
}

impl Numbers {
    fn spell(self, cell: &str) -> String {
        let Ok(number) = cell.parse::<f64>() else { return cell.to_owned() };
        // Means often lie exactly half-way, where the last bit of a float would decide the rounding.
        let number = number + 1e-11;
        match self {
            Self::Shortest => ((number * 1e9).round() / 1e9).to_string(),
            Self::SixDecimals => format!("{number:.6}"),
        }
    }
}

pub fn row<const N: usize>(cells: [(&str, String); N]) -> Row {
    cells.into_iter().map(|(name, cell)| (name.to_owned(), cell)).collect()
}

pub fn number(row: &Row, name: &str) -> Option<f64> {
    row.get(name)?.parse().ok()
}

/// Each row as its pairs of name and value, all sorted, with duplicates kept.
pub fn canonical<'a>(
    rows: impl IntoIterator<Item = &'a Row>,
    numbers: Numbers,
) -> Vec<Vec<(String, String)>> {
    let pairs = |row: &Row| row.iter().map(|(name, cell)| (name.clone(), numbers.spell(cell))).collect();
    rows.into_iter().map(pairs).sorted().collect()
}

/// The SHA-256 of a compact JSON array.
pub fn hash(items: impl IntoIterator<Item = impl Serialize>) -> String {
    let mut digest = Sha256::new_with_prefix("[");
    for (index, item) in items.into_iter().enumerate() {
        digest.update(if index == 0 { "" } else { "," });
        digest.update(json_text(&item));
    }
    digest.chain_update("]").finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn json_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("texts, numbers and lists of them can be written as JSON")
}
