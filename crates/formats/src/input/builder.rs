//! Rows of quads, gathered into one batch.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, DictionaryArray, Int32Array, Int64Array, StringArray, TimestampMillisecondArray, UInt8Array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::record_batch::RecordBatch;
use bifrons_term::Packed;
use hashbrown::HashMap;

use super::ReadError;
use super::dictionary::{Dictionary, equal};
use super::lines::Speller;
use crate::{quads, time};

/// Half of what Arrow's 32-bit offsets can address.
const COLUMN_TEXT_BYTES_MAX: usize = 1 << 30;

/// The spellings of a subject, a predicate, an object and perhaps a graph name.
pub(super) type Terms<'a> = ([&'a str; 3], Option<&'a str>);

/// Gathers many small messages into one batch, on the caller's thread. Keep one per stream: it stays warm
/// across batches.
///
/// ```
/// use bifrons_formats::input::{InputFormat, QuadBuilder, ReadOptions, Timing};
///
/// let options = ReadOptions { timing: Timing::Clock(1_000), ..ReadOptions::default() };
/// let mut builder = QuadBuilder::new();
/// assert!(builder.add(b"<urn:road:1> <urn:speed> \"52\"", InputFormat::EventLines, &options).is_ok());
/// assert!(builder.add(b"<urn:road:1> <urn:speed>", InputFormat::EventLines, &options).is_err());
/// assert_eq!(builder.finish().num_rows(), 1);
/// ```
#[derive(Default)]
pub struct QuadBuilder {
    times_ms: Vec<i64>,
    pub(super) subjects: Column,
    pub(super) predicates: Column,
    pub(super) objects: Column,
    /// Its keys stop at the last row in a named graph, and are -1 for the default graph.
    pub(super) graphs: Column,
    pub(super) speller: Speller,
}

/// A state to which a builder can return.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    rows: usize,
    terms: [usize; 4],
}

impl QuadBuilder {
    /// An empty builder.
    pub fn new() -> Self {
        Self::default()
    }

    /// The rows added since the last [`finish`](Self::finish).
    pub fn len(&self) -> usize {
        self.times_ms.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.times_ms.is_empty()
    }

    /// The size of their distinct terms.
    pub fn text_bytes(&self) -> usize {
        self.columns().iter().map(|column| column.terms.text_bytes()).sum()
    }

    /// Hands over the rows, and leaves the builder empty.
    pub fn finish(&mut self) -> RecordBatch {
        let rows = self.len();
        let times = TimestampMillisecondArray::from(hand_over(&mut self.times_ms)).with_timezone(time::ZONE);
        let [subjects, predicates, objects] =
            [&mut self.subjects, &mut self.predicates, &mut self.objects].map(|column| column.finish(None));
        let (digits, forms) = pack(objects.0.values(), &objects.1);
        let graphs = if self.graphs.keys.is_empty() {
            (Int32Array::new_null(rows), self.graphs.terms.finish())
        } else {
            self.graphs.keys.resize(rows, -1);
            let named = BooleanBuffer::collect_bool(rows, |row| self.graphs.keys[row] >= 0);
            self.graphs.keys.iter_mut().for_each(|key| *key = (*key).max(0));
            self.graphs.finish(Some(named.into()))
        };
        let mut columns: Vec<ArrayRef> = vec![Arc::new(times)];
        for (keys, values) in [subjects, predicates, objects, graphs] {
            columns.push(Arc::new(DictionaryArray::new(keys, Arc::new(values))));
        }
        columns.extend([Arc::new(digits) as ArrayRef, Arc::new(forms)]);
        RecordBatch::try_new(quads::schema(), columns).expect("the columns are those of the schema")
    }

    fn columns(&self) -> [&Column; 4] {
        [&self.subjects, &self.predicates, &self.objects, &self.graphs]
    }

    pub(super) fn push(&mut self, time_ms: i64, (triple, graph): Terms<'_>) -> Result<(), ReadError> {
        let [subject, predicate, object] = triple;
        let ids = [
            self.subjects.intern(subject)?,
            self.predicates.intern(predicate)?,
            self.objects.intern(object)?,
        ];
        let graph = graph.map(|graph| self.graphs.intern(graph)).transpose()?;
        self.push_ids(time_ms, ids, graph);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn push_ids(&mut self, time_ms: i64, triple: [u32; 3], graph: Option<u32>) {
        if let Some(graph) = graph {
            self.graphs.keys.resize(self.times_ms.len(), -1);
            self.graphs.keys.push(graph as i32);
        }
        self.times_ms.push(time_ms);
        self.subjects.keys.push(triple[0] as i32);
        self.predicates.keys.push(triple[1] as i32);
        self.objects.keys.push(triple[2] as i32);
    }

    #[inline]
    pub(super) fn mark(&self) -> Mark {
        Mark { rows: self.len(), terms: self.columns().map(|column| column.terms.len()) }
    }

    pub(super) fn roll_back(&mut self, mark: Mark) {
        self.times_ms.truncate(mark.rows);
        let columns = [&mut self.subjects, &mut self.predicates, &mut self.objects, &mut self.graphs];
        for (column, terms) in columns.into_iter().zip(mark.terms) {
            column.keys.truncate(mark.rows);
            if terms < column.terms.len() {
                column.short_numbers.clear();
            }
            column.terms.truncate(terms);
            column.successors.truncate(terms);
        }
    }
}

/// One dictionary column.
#[derive(Default)]
pub(super) struct Column {
    pub terms: Dictionary,
    keys: Vec<i32>,
    /// For each term, the other term that last came after it. Only a guess: it may be no id at all.
    successors: Vec<u32>,
    latest: u32,
    /// The ids of recurring numbers of up to seven characters, by those characters as one word.
    pub short_numbers: HashMap<u64, u32>,
}

impl Column {
    pub fn intern(&mut self, spelling: &str) -> Result<u32, ReadError> {
        if self.terms.text_bytes() + spelling.len() > COLUMN_TEXT_BYTES_MAX {
            return Err(ReadError::TooLarge("one batch holds over 1 GiB of terms: send it in parts".into()));
        }
        let id = self.terms.intern(spelling);
        self.successors.resize(self.terms.len(), u32::MAX);
        Ok(id)
    }

    /// Guesses the IRI with which `text` starts, and gives its id and length.
    ///
    /// Streams repeat themselves: a term is mostly the previous one again, or the one that followed it last
    /// time. Checking that takes one comparison, with no search for the term's end and no hash.
    #[inline(always)]
    pub fn predict(&mut self, text: &[u8]) -> Option<(u32, usize)> {
        let successor = *self.successors.get(self.latest as usize)?;
        for id in [self.latest, successor] {
            if (id as usize) < self.successors.len() {
                let spelling = self.terms.get_bytes(id);
                if text
                    .get(..spelling.len())
                    .is_some_and(|start| equal(start, spelling) && start.ends_with(b">"))
                {
                    self.latest = id;
                    return Some((id, spelling.len()));
                }
            }
        }
        None
    }

    /// Learns from a term that [`predict`](Self::predict) missed.
    #[inline]
    pub fn observe(&mut self, id: u32) {
        if let Some(successor) = self.successors.get_mut(self.latest as usize) {
            *successor = id;
        }
        self.latest = id;
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> (Int32Array, StringArray) {
        self.successors.clear();
        self.short_numbers.clear();
        (Int32Array::new(hand_over(&mut self.keys).into(), nulls), self.terms.finish())
    }
}

/// Takes the values, and leaves room for a batch of about the same size.
pub(super) fn hand_over<T>(values: &mut Vec<T>) -> Vec<T> {
    let capacity = values.len() + values.len() / 16;
    std::mem::replace(values, Vec::with_capacity(capacity))
}

/// The `digits` and `form` columns, with each distinct object read once.
fn pack(keys: &[i32], spellings: &StringArray) -> (Int64Array, UInt8Array) {
    let packed: Vec<_> = spellings.iter().map(|spelling| spelling.and_then(Packed::of)).collect();
    if packed.iter().all(Option::is_none) {
        return (Int64Array::new_null(keys.len()), UInt8Array::new_null(keys.len()));
    }
    let of = |key: i32| packed[key as usize].as_ref();
    let nulls = (packed.iter().any(Option::is_none))
        .then(|| BooleanBuffer::collect_bool(keys.len(), |row| of(keys[row]).is_some()).into());
    let digits: Vec<_> = keys.iter().map(|&key| of(key).map_or(0, |packed| packed.digits)).collect();
    let forms: Vec<_> = keys.iter().map(|&key| of(key).map_or(0, |packed| packed.form)).collect();
    (Int64Array::new(digits.into(), nulls.clone()), UInt8Array::new(forms.into(), nulls))
}
