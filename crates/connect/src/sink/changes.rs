//! A result as messages: the rows that it deletes, then those that it adds.
//!
//! Both names in a message are functions of what is stored, so a message that is sent again is the same to the byte.
//! `key` names the message. `id` names the row, and is shared by its addition and its deletion.

use std::collections::{HashMap, HashSet};

use bifrons::arrow::array::{Array, AsArray, RecordBatch};
use bifrons::live::{Origin, QueryResult};
use bifrons::output::JsonRows;
use bytes::Bytes;
use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::error::Result;

/// Writes the messages of one registration of a query.
pub(super) struct Changes {
    query: Value,
    /// Keeps apart the names of different queries, and of one that was removed and registered again.
    registration: u64,
}

impl Changes {
    pub fn new(query: &str, registered_at_ms: i64) -> Self {
        let registration = xxh3_64_with_seed(query.as_bytes(), registered_at_ms.cast_unsigned());
        Self { query: query.into(), registration }
    }

    /// Appends the messages that turn the rows `replaced` into those of `result`.
    pub fn write(
        &self,
        result: &QueryResult,
        replaced: Option<&RecordBatch>,
        messages: &mut Vec<Bytes>,
    ) -> Result<()> {
        let source = if result.origin == Origin::Live { "live" } else { "historical" };
        let instant =
            format!(r#""window_end":"{}","source":"{source}""#, bifrons::time::format(result.window_end));
        let seed = xxh3_64_with_seed(instant.as_bytes(), self.registration);
        let Self { query, registration } = self;
        let QueryResult { seq, revision, .. } = result;
        let common = format!(r#""query":{query},"seq":{seq},"revision":{revision},{instant}"#);

        let old_ids = replaced.map(|rows| row_ids(rows, seed)).unwrap_or_default();
        let new_ids = row_ids(&result.rows, seed);
        let first = messages.len();
        for (operation, rows, ids, others) in
            [("delete", replaced, &old_ids, &new_ids), ("add", Some(&result.rows), &new_ids, &old_ids)]
        {
            let Some(rows) = rows else { continue };
            let mut json =
                JsonRows::new(rows).map_err(|error| bifrons::Error::Internal(error.to_string()))?;
            let unchanged: HashSet<_> = others.iter().collect();
            for (row, id) in ids.iter().enumerate().filter(|(_, id)| !unchanged.contains(id)) {
                let key = format_args!("{registration:016x}-{seq}-{}", messages.len() - first);
                let mut message =
                    format!(r#"{{"key":"{key}","op":"{operation}","id":"{id:032x}",{common},"row":"#)
                        .into_bytes();
                json.write(row, &mut message);
                message.push(b'}');
                messages.push(message.into());
            }
        }
        Ok(())
    }
}

/// A hash of each row's terms and of how many equal rows precede it, since a result may repeat a row.
fn row_ids(rows: &RecordBatch, seed: u64) -> Vec<u128> {
    let columns: Vec<_> = rows.columns().iter().filter_map(|column| column.as_string_opt::<i32>()).collect();
    let (mut text, mut occurrences) = (Vec::new(), HashMap::new());
    let id = |row| {
        text.clear();
        for column in &columns {
            text.extend_from_slice(if column.is_valid(row) { column.value(row).as_bytes() } else { b"" });
            // No spelling is empty or holds a line end.
            text.push(b'\n');
        }
        let hash = xxh3_128_with_seed(&text, seed);
        hash.wrapping_add(*occurrences.entry(hash).and_modify(|count| *count += 1).or_insert(0))
    };
    (0..rows.num_rows()).map(id).collect()
}
