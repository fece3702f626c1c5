//! A result as the rows that it deletes, and then those that it adds.
//!
//! Both names of a change are functions of what is stored, so one that is sent again is the same to the byte. Its *key*
//! names the change. Its *id* names the row, and is shared by its addition and its deletion: a hash of the instant and
//! of the row's group, or of the whole row if the query has no group key.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::Arc;

use bifrons::arrow::array::{ArrayRef, RecordBatch, TimestampMillisecondArray, UInt32Array};
use bifrons::arrow::compute::take_record_batch;
use bifrons::arrow::datatypes::Schema;
use bifrons::live::{Origin, QueryResult, QueryStatus, Subscription};
use bifrons::output::{JsonRows, Shape, WINDOW_END};
use bifrons::{Language, time};
use itertools::Itertools;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use super::Revisions;
use crate::error::{Error, Result, internal, invalid};

/// Which result some rows belong to.
#[derive(Clone, Copy)]
pub(crate) struct Heading {
    pub seq: u64,
    pub revision: u64,
    pub window_end: Option<i64>,
    pub origin: Origin,
}

impl Heading {
    pub fn of(result: &QueryResult) -> Self {
        let QueryResult { seq, revision, window_end, origin, .. } = *result;
        // Rows that go out as their events arrive belong to no instant.
        Self { seq, revision, window_end: Some(window_end).filter(|_| origin != Origin::Arrival), origin }
    }
}

/// Compares the results of one registration of a query.
pub(crate) struct Differ {
    pub query: String,
    /// Keeps apart the names of different queries, and of one that was removed and registered again.
    pub registration: u64,
    pub shape: Shape,
    /// Whether a row by itself begins with `window_end`, as it does but in SQL.
    pub shows_instant: bool,
    /// The columns that name a group, if the rows are groups.
    pub key: Option<Vec<String>>,
    pub revisions: Revisions,
}

/// Rows that one result deletes, or that it adds.
pub(crate) struct Changes<'a> {
    differ: &'a Differ,
    heading: Heading,
    pub is_deletion: bool,
    /// How many changes of the result precede these.
    first: usize,
    rows: RecordBatch,
    /// There are none without an instant, since nothing can take such a row back.
    ids: Vec<u128>,
}

impl Differ {
    pub fn of_query(query: &QueryStatus, registration: u64, revisions: Revisions) -> Self {
        Self {
            query: query.id.clone(),
            registration,
            shape: query.shape,
            shows_instant: query.definition.language != Language::Sql,
            key: query.key.clone(),
            revisions,
        }
    }

    /// The revisions before `result` that it must be compared with.
    pub async fn earlier(&self, result: &QueryResult, results: &Subscription) -> Result<Vec<RecordBatch>> {
        Ok(match self.revisions {
            _ if result.revision == 0 => Vec::new(),
            Revisions::Ignore => results.earlier(result).await?,
            _ => Vec::from_iter(results.replaced(result).await?),
        })
    }

    /// The changes that lead from the [`earlier`](Self::earlier) revisions to `rows`.
    pub fn changes(
        &self,
        heading: Heading,
        rows: &RecordBatch,
        earlier: &[RecordBatch],
    ) -> Result<Vec<Changes<'_>>> {
        let Some(window_end) = heading.window_end else {
            let (rows, ids) = (rows.clone(), Vec::new());
            return Ok(vec![Changes { differ: self, heading, is_deletion: false, first: 0, rows, ids }]);
        };
        let seed = xxh3_64_with_seed(&window_end.to_le_bytes(), self.registration);
        let ids = self.ids(rows, seed)?;
        let mut all = Vec::<Changes>::new();
        let mut pick = |is_deletion, rows: &RecordBatch, ids: &[u128], picked: Vec<u32>| {
            let (first, ids) =
                (all.iter().map(Changes::len).sum(), picked.iter().map(|&row| ids[row as usize]).collect());
            let rows = match picked.len() == rows.num_rows() {
                true => rows.clone(),
                false => take_record_batch(rows, &UInt32Array::from(picked)).map_err(internal)?,
            };
            all.push(Changes { differ: self, heading, is_deletion, first, rows, ids });
            Ok::<_, Error>(())
        };
        match (&self.revisions, earlier) {
            (Revisions::Ignore, _) | (_, []) => {
                let seen: Vec<_> =
                    earlier.iter().map(|rows| self.ids(rows, seed)).flatten_ok().try_collect()?;
                pick(false, rows, &ids, missing(&ids, &seen))?;
            }
            (revisions, [.., old]) => {
                let old_ids = self.ids(old, seed)?;
                let (before, after) = (self.hashes(old, None, &old_ids)?, self.hashes(rows, None, &ids)?);
                let gone = match revisions {
                    Revisions::Upsert(key) => {
                        missing(&self.hashes(old, Some(key), &old_ids)?, &self.hashes(rows, Some(key), &ids)?)
                    }
                    _ => missing(&before, &after),
                };
                pick(true, old, &old_ids, gone)?;
                pick(false, rows, &ids, missing(&after, &before))?;
            }
        }
        all.retain(|changes| changes.len() > 0);
        Ok(all)
    }

    /// They also count the equal rows that precede, since a result may repeat a row.
    fn ids(&self, rows: &RecordBatch, seed: u64) -> Result<Vec<u128>> {
        let mut ids = self.hashes(rows, self.key.as_deref(), &vec![seed.into(); rows.num_rows()])?;
        let mut occurrences =
            HashMap::with_capacity_and_hasher(ids.len(), foldhash::fast::RandomState::default());
        for id in &mut ids {
            *id = id.wrapping_add(*occurrences.entry(*id).and_modify(|count| *count += 1).or_insert(0_u128));
        }
        Ok(ids)
    }

    /// A hash of each row's seed with these columns, or with all.
    fn hashes(&self, rows: &RecordBatch, columns: Option<&[String]>, seeds: &[u128]) -> Result<Vec<u128>> {
        let rows = match columns {
            // The instant is the same in all of them.
            Some(names) => {
                let names = names
                    .iter()
                    .filter(|name| !(self.shows_instant && name.eq_ignore_ascii_case(WINDOW_END)));
                &select(rows, names)?
            }
            None => rows,
        };
        let (mut json, mut text) = (self.json(rows)?, Vec::new());
        let hash = |(row, seed): (usize, &u128)| {
            text.clear();
            json.write(row, &mut text);
            xxh3_128_with_seed(&text, *seed as u64)
        };
        Ok(seeds.iter().enumerate().map(hash).collect())
    }

    fn json(&self, rows: &RecordBatch) -> Result<JsonRows> {
        if self.shape == Shape::Rows { JsonRows::typed(rows) } else { JsonRows::new(rows) }.map_err(internal)
    }
}

/// A [`Differ::registration`]. The stores of a group's partitions may all register a query in the same millisecond.
pub(super) fn registration(query: &QueryStatus, partition: Option<i32>) -> u64 {
    let own = xxh3_64_with_seed(query.id.as_bytes(), query.registered_at_ms.cast_unsigned());
    partition.map_or(own, |partition| xxh3_64_with_seed(&partition.to_le_bytes(), own))
}

/// The result that one of [`Changes::keys`] belongs to, if that is of this registration.
pub(super) fn seq_of_key(key: &[u8], registration: u64) -> Option<u64> {
    let (own, seq, _) = str::from_utf8(key).ok()?.split('-').collect_tuple()?;
    seq.parse().ok().filter(|_| u64::from_str_radix(own, 16) == Ok(registration))
}

/// The places in `these` of what `those` lacks.
fn missing(these: &[u128], those: &[u128]) -> Vec<u32> {
    let those: HashSet<_, foldhash::fast::RandomState> = those.iter().collect();
    (0..).zip(these).filter(|(_, hash)| !those.contains(hash)).map(|(row, _)| row).collect()
}

/// The place of a column, whose letter case matters only where it must.
pub(crate) fn column(schema: &Schema, name: &str) -> Result<usize> {
    let names = || schema.fields().iter().map(|field| field.name());
    let place = names()
        .position(|own| own == name)
        .or_else(|| names().position(|own| own.eq_ignore_ascii_case(name)));
    place.ok_or_else(|| invalid!("there is no column {name}, only {}", names().join(", ")))
}

fn select<'a>(rows: &RecordBatch, names: impl Iterator<Item = &'a String>) -> Result<RecordBatch> {
    let places: Vec<_> = names.map(|name| column(rows.schema_ref(), name)).try_collect()?;
    rows.project(&places).map_err(internal)
}

impl Changes<'_> {
    pub fn len(&self) -> usize {
        self.rows.num_rows()
    }

    pub fn heading(&self) -> Heading {
        self.heading
    }

    pub fn registration(&self) -> u64 {
        self.differ.registration
    }

    pub fn shape(&self) -> Shape {
        self.differ.shape
    }

    pub fn operation(&self) -> &'static str {
        if self.is_deletion { "delete" } else { "add" }
    }

    /// The rows as `bifrons run` has them.
    pub fn rows(&self) -> Result<RecordBatch> {
        let Some(window_end) = self.heading.window_end.filter(|_| self.differ.shows_instant) else {
            return Ok(self.rows.clone());
        };
        let instants =
            TimestampMillisecondArray::from_value(window_end, self.len()).with_data_type(time::data_type());
        let own = self.rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let columns =
            std::iter::once(Arc::new(instants) as ArrayRef).chain(self.rows.columns().iter().cloned());
        RecordBatch::try_from_iter(std::iter::once(WINDOW_END).chain(own).zip(columns)).map_err(internal)
    }

    /// Those rows as JSON: all of their columns, or these.
    pub fn json(&self, columns: Option<&[String]>) -> Result<JsonRows> {
        let rows = self.rows()?;
        self.differ.json(&columns.map_or(Ok(rows.clone()), |names| select(&rows, names.iter()))?)
    }

    /// Appends the key of a row to a text, which has no character that JSON or HTTP would need escaped.
    pub fn keys(&self) -> impl Fn(usize, &mut Vec<u8>) + use<> {
        let (prefix, first) =
            (format!("{:016x}-{}-", self.differ.registration, self.heading.seq), self.first);
        move |row, text| {
            text.extend_from_slice(prefix.as_bytes());
            text.extend_from_slice(itoa::Buffer::new().format(first + row).as_bytes());
        }
    }

    /// The id of a row, in hexadecimal.
    pub fn id(&self, row: usize) -> Option<[u8; 32]> {
        let id = self.ids.get(row)?;
        Some(std::array::from_fn(|digit| b"0123456789abcdef"[(id >> (124 - 4 * digit)) as usize & 15]))
    }

    /// The envelopes, for an outlet that picks values out of them.
    pub fn parsed_envelopes(&self) -> Result<Vec<serde_json::Value>> {
        self.envelopes()?.map(|text| serde_json::from_slice(&text).map_err(internal)).collect()
    }

    /// Each row within a JSON object that says all about it.
    pub fn envelopes(&self) -> Result<impl Iterator<Item = Vec<u8>>> {
        let Heading { seq, revision, window_end, origin } = self.heading;
        let (mut common, query) = (Vec::new(), serde_json::Value::from(&*self.differ.query));
        let source = if origin == Origin::Historical { "historical" } else { "live" };
        let instant = window_end.map(|time_ms| format!(r#""window_end":"{}","#, time::format(time_ms)));
        let instant = instant.unwrap_or_default();
        write!(
            common,
            r#"","query":{query},"seq":{seq},"revision":{revision},{instant}"source":"{source}","row":"#
        )
        .map_err(internal)?;
        let (mut json, write_key, mut capacity) = (self.differ.json(&self.rows)?, self.keys(), 0);
        Ok((0..self.len()).map(move |row| {
            let mut text = Vec::with_capacity(capacity);
            text.extend_from_slice(br#"{"key":""#);
            write_key(row, &mut text);
            text.extend_from_slice(br#"","op":""#);
            text.extend_from_slice(self.operation().as_bytes());
            if let Some(id) = self.id(row) {
                text.extend_from_slice(br#"","id":""#);
                text.extend_from_slice(&id);
            }
            text.extend_from_slice(&common);
            json.write(row, &mut text);
            text.push(b'}');
            capacity = text.len() + text.len() / 8;
            text
        }))
    }
}
