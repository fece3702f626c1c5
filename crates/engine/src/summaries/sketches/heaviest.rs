//! The heaviest items of each group, from Count-Min or Count-Sketch with a heap.
//!
//! An *item* is all columns of a row but its group and its weight. The sketch bounds the error of each item's
//! weight. The heap only decides which items are asked about, so one that is close to the last may be missing.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use bifrons_planner::Sketch;
use datafusion::common::{internal_datafusion_err, internal_err};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Values;
use crate::Result;
use crate::columns::{flat_field, gather, positions, schema_of, values};
use crate::instants::Instants;
use crate::operators::aggregate::Recipe;
use crate::panes::{Fold, Panes, Sweep};
use crate::summaries::{Dialect, Ranking};

/// An item that is kept exactly takes as much room as this many counters.
const COUNTERS_PER_ITEM: usize = 8;

#[derive(Debug)]
pub(crate) struct Heaviest {
    is_signed: bool,
    width: usize,
    depth: usize,
    heap: usize,
    count: usize,
    are_counts: bool,
    /// The input's columns that form the groups, the weight, and the rest.
    groups: Vec<usize>,
    weight: usize,
    item: Vec<usize>,
    converter: RowConverter,
    values: Values,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// Row by row. While there are none, `items` has every item, with its exact weight.
    counters: Vec<f64>,
    items: HashMap<Box<[u8]>, f64, foldhash::fast::RandomState>,
    /// What an item must weigh to be remembered.
    floor: f64,
}

impl Heaviest {
    pub(crate) fn new(
        ranking: &Ranking,
        sketch: Sketch,
        are_counts: bool,
        input: &Schema,
        dialect: Arc<dyn Dialect>,
    ) -> Result<Self> {
        let Sketch::Counters { is_signed, width, depth, heap } = sketch else {
            return internal_err!("{sketch} ranks nothing");
        };
        let (groups, weight) = (positions(input, &ranking.groups)?, input.index_of(&ranking.weight)?);
        let item: Vec<_> = (0..values(input.fields()).len())
            .filter(|index| *index != weight && !groups.contains(index))
            .collect();
        let fields = item.iter().map(|&index| SortField::new(input.field(index).data_type().clone()));
        Ok(Self {
            is_signed,
            width: width as usize,
            depth: depth.into(),
            heap: heap as usize,
            count: ranking.count,
            are_counts,
            converter: RowConverter::new(fields.collect())?,
            values: Values { dialect, result: flat_field(&input.fields()[weight]).data_type().clone() },
            groups,
            weight,
            item,
        })
    }

    pub(crate) fn recipe(self: &Arc<Self>, input: &Schema) -> Recipe {
        Recipe {
            key_fields: self.groups.iter().map(|&group| Arc::clone(&input.fields()[group])).collect(),
            keys: self.groups.clone(),
            functions: vec![Arc::clone(self) as _],
            arguments: vec![[&[self.weight][..], &self.item].concat()],
        }
    }

    /// The heaviest rows of each group, with the columns of the input.
    pub(crate) fn rows(
        &self,
        panes: &mut Panes,
        instants: &Instants,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let groups = self.groups.iter().map(|&group| flat_field(&schema.fields()[group]));
        let lists = panes.finish(
            instants,
            &schema_of(groups.chain([Arc::new(Field::new("$items", DataType::Binary, true))])),
        )?;
        let (mut owners, mut items, mut weights, parser) =
            (Vec::new(), Vec::new(), Vec::new(), self.converter.parser());
        for (owner, list) in (0..).zip(lists.column(self.groups.len()).as_binary::<i32>()) {
            let list: Vec<(&[u8], f64)> = postcard::from_bytes(list.unwrap_or_default())
                .map_err(|error| internal_datafusion_err!("{error}"))?;
            owners.resize(owners.len() + list.len(), owner);
            items.extend(list.iter().map(|(item, _)| parser.parse(item)));
            weights
                .extend(list.iter().map(|&(_, weight)| {
                    Some(if self.are_counts { weight.round().max(0.0) } else { weight })
                }));
        }
        let mut repeated = gather(lists.columns(), &UInt32Array::from(owners))?;
        let spans = repeated.split_off(self.groups.len() + 1);
        let mut columns: Vec<_> = self.groups.iter().copied().zip(repeated).collect();
        columns.extend(self.item.iter().copied().zip(self.converter.convert_rows(items)?));
        columns.push((self.weight, self.values.results(weights, self.are_counts)));
        columns.sort_by_key(|column| column.0);
        let typed = columns.iter().map(|(index, column)| cast(column, schema.field(*index).data_type()));
        Ok(RecordBatch::try_new(
            Arc::clone(schema),
            typed.chain(spans.into_iter().map(Ok)).collect::<Result<_, _>>()?,
        )?)
    }

    /// The counter of an item in each row, and the sign with which it counts there.
    fn cells(&self, item: &[u8]) -> impl Iterator<Item = (usize, f64)> {
        let hash = xxh3_64(item);
        (0..self.depth).map(move |row| {
            let mixed = xxh3_64([hash.to_le_bytes(), (row as u64).to_le_bytes()].as_flattened());
            let column = (((mixed >> 32) * self.width as u64) >> 32) as usize;
            (row * self.width + column, if self.is_signed && mixed & 1 == 1 { -1.0 } else { 1.0 })
        })
    }

    /// Adds to the weight of an item, and gives its estimate: the least of its counters, or their median.
    fn count(&self, counters: &mut [f64], item: &[u8], weight: f64) -> f64 {
        let estimates = self.cells(item).map(|(cell, sign)| {
            counters[cell] += sign * weight;
            sign * counters[cell]
        });
        if !self.is_signed {
            return estimates.fold(f64::INFINITY, f64::min);
        }
        *estimates.collect::<Vec<_>>().select_nth_unstable_by(self.depth / 2, f64::total_cmp).1
    }

    fn push(&self, state: &mut State, item: &[u8], weight: f64) {
        if state.counters.is_empty() {
            match state.items.get_mut(item) {
                Some(sum) => *sum += weight,
                None => drop(state.items.insert(item.into(), weight)),
            }
            if state.items.len() > (self.width * self.depth / COUNTERS_PER_ITEM).max(2 * self.heap) {
                self.begin_counting(state);
            }
        } else if self.count(&mut state.counters, item, weight) >= state.floor
            && !state.items.contains_key(item)
        {
            state.items.insert(item.into(), 0.0);
            if state.items.len() > 2 * self.heap {
                self.prune(state, self.heap);
            }
        }
    }

    fn begin_counting(&self, state: &mut State) {
        state.counters = vec![0.0; self.width * self.depth];
        for (item, &weight) in &state.items {
            self.count(&mut state.counters, item, weight);
        }
        self.prune(state, self.heap);
    }

    /// Keeps the heaviest `count` items, by their estimates as they are now.
    fn prune(&self, state: &mut State, count: usize) {
        let mut items: Vec<_> = state.items.drain().collect();
        for (item, weight) in items.iter_mut().filter(|_| !state.counters.is_empty()).collect::<Vec<_>>() {
            *weight = self.count(&mut state.counters, item, 0.0);
        }
        items.sort_unstable_by(|one, other| other.1.total_cmp(&one.1).then_with(|| one.0.cmp(&other.0)));
        items.truncate(count);
        state.floor = items.get(count - 1).map_or(f64::NEG_INFINITY, |last| last.1);
        state.items.extend(items);
    }
}

impl Fold for Heaviest {
    type State = State;
    const BYTES_PER_ROW: usize = 1;

    fn add(&self, states: &mut [State], panes: &[u32], arguments: &[ArrayRef]) {
        // With no column left for an item, all rows of a group are the same one.
        let items = self.converter.convert_columns(&arguments[1..]).ok().filter(|items| items.num_rows() > 0);
        for (row, (&pane, weight)) in panes.iter().zip(&self.values.floats(&arguments[0])).enumerate() {
            if let Some(weight) = weight.filter(|weight| weight.is_finite()) {
                self.push(
                    &mut states[pane as usize],
                    items.as_ref().map_or(&[], |items| items.row(row).data()),
                    weight,
                );
            }
        }
    }

    fn merge(&self, state: &mut State, other: &State) {
        if other.counters.is_empty() {
            return other.items.iter().for_each(|(item, &weight)| self.push(state, item, weight));
        }
        if state.counters.is_empty() {
            self.begin_counting(state);
        }
        state.counters.iter_mut().zip(&other.counters).for_each(|(counter, more)| *counter += more);
        state.items.extend(other.items.clone());
        self.prune(state, self.heap);
    }

    fn finish(&self, states: &[State], sweep: &Sweep) -> ArrayRef {
        let list = |state: &State| {
            let mut state = state.clone();
            self.prune(&mut state, self.count);
            postcard::to_allocvec(&state.items).ok()
        };
        Arc::new(BinaryArray::from_iter(sweep.fold(self, states, list)))
    }
}
