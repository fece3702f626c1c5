//! Window functions: each row gets values that depend on the other rows of its partition.
//!
//! Rows that are equal in the order stay as they came, which for events is as they were stored. Aggregates merge
//! panes as in any window, so a frame costs the same whatever its length, and no float is ever subtracted.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, TimestampMillisecondArray,
    UInt32Array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, cast, take, take_record_batch};
use arrow::datatypes::{DataType, Float64Type, SchemaRef, TimestampMillisecondType};
use bifrons_engine::{
    BATCH_ROWS, Batches, CustomOperator, Frames, Groups, Instants, Invocation, Ranks, Result, Span, Thin,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::frame::{Arranged, Bound, Frame};
use crate::folds::Function;

/// Adds a column for each call.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Over {
    pub(crate) keys: Vec<String>,
    pub(crate) order: Vec<SortKey>,
    pub(crate) calls: Vec<Call>,
    /// Only so many rows of each partition are wanted, and no call looks further.
    pub(crate) first_rows: Option<usize>,
    /// How far before and after the instants the input is needed.
    pub(crate) margins_ms: (i64, i64),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SortKey {
    pub(crate) column: String,
    pub(crate) descending: bool,
    pub(crate) nulls_first: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(usize),
    /// The value in the row of a frame that has this index, or from -1 on, counted from its end.
    Pick {
        value: String,
        frame: Frame,
        index: i64,
        ignores_nulls: bool,
        default: Option<String>,
    },
    Fold {
        function: String,
        arguments: Vec<String>,
        frame: Frame,
    },
    /// The edge of the row's session, for an order by a time in milliseconds.
    Session {
        gap_ms: i64,
        is_end: bool,
    },
}

impl Call {
    pub(crate) fn data_type(&self, input: impl Fn(&str) -> DataType) -> Result<DataType> {
        Ok(match self {
            Self::RowNumber | Self::Rank | Self::DenseRank | Self::Ntile(_) => DataType::Int64,
            Self::PercentRank | Self::CumeDist => DataType::Float64,
            Self::Pick { value, .. } => input(value),
            Self::Fold { function, .. } => function.parse::<Function>()?.result(),
            Self::Session { .. } => bifrons_formats::time::data_type(),
        })
    }

    fn bounds(&self) -> Vec<Bound> {
        match self {
            Self::Pick { frame, .. } | Self::Fold { frame, .. } => vec![frame.start, frame.end],
            Self::Rank | Self::DenseRank | Self::PercentRank | Self::CumeDist => vec![Bound::Peers],
            Self::RowNumber | Self::Ntile(_) | Self::Session { .. } => Vec::new(),
        }
    }
}

impl CustomOperator for Over {
    fn run(self: Arc<Self>, call: Invocation) -> Result<Batches> {
        let compute = async move {
            let (span, (before_ms, after_ms)) = (call.instants().span(), self.margins_ms);
            let wider = call
                .instants()
                .within(Span::new(span.since.saturating_sub(before_ms), span.until.saturating_add(after_ms)));
            let instants: Instants =
                wider.within(Span::new(wider.first().unwrap_or(span.since), wider.span().until));
            let own = Arc::clone(&self);
            let thin =
                self.first_rows.map(|_| Arc::new(move |rows: &RecordBatch| own.first_of(rows)) as Thin);
            let all = self.evaluate(call.collect(0, instants, thin).await?.rows(), call.schema())?;
            let starts = (0..all.num_rows()).step_by(BATCH_ROWS);
            Result::<_>::Ok(stream::iter(
                starts.map(move |start| Ok(all.slice(start, BATCH_ROWS.min(all.num_rows() - start)))),
            ))
        };
        Ok(stream::once(compute).try_flatten().boxed())
    }
}

impl Over {
    fn evaluate(&self, input: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let (rows, mut arranged) = self.arrange(input)?;
        let batch = take_record_batch(input, &rows)?;
        if self.needs(|bound| matches!(bound, Bound::Range(_))) {
            arranged.ranks = self.order[0].ranks(&batch)?;
        }
        let (values, ends) = batch.columns().split_at(batch.num_columns() - 2);
        let added =
            self.calls.iter().map(|call| self.column(call, &batch, &arranged)).collect::<Result<Vec<_>>>()?;
        Ok(RecordBatch::try_new(Arc::clone(schema), [values, &added, ends].concat())?)
    }

    fn needs(&self, is_it: impl Fn(Bound) -> bool) -> bool {
        self.calls.iter().flat_map(Call::bounds).any(is_it)
    }

    /// The wanted rows of each partition, in order.
    fn partitions(&self, input: &RecordBatch) -> Result<(Groups, Ranks)> {
        let column = |name: &String| Arc::clone(&input[name.as_str()]);
        let ranks = Ranks::new(self.order.iter().map(|key| {
            (column(&key.column), SortOptions { descending: key.descending, nulls_first: key.nulls_first })
        }))?;
        let keys: Vec<_> = self.keys.iter().map(column).collect();
        let groups = match self.first_rows {
            Some(count) => Groups::first_by(&keys, input.num_rows(), count, |row| ranks.of(row))?,
            None => Groups::by(&keys, input.num_rows(), |row| ranks.of(row))?,
        };
        Ok((groups, ranks))
    }

    fn first_of(&self, input: &RecordBatch) -> Result<RecordBatch> {
        Ok(take_record_batch(input, &UInt32Array::from(self.partitions(input)?.0.into_rows()))?)
    }

    /// The rows of `input` in their new order.
    fn arrange(&self, input: &RecordBatch) -> Result<(UInt32Array, Arranged)> {
        let (groups, ranks) = self.partitions(input)?;
        let rank = |row: u32| ranks.of(row);
        let (mut rows, mut partitions, mut peers) =
            (Vec::with_capacity(input.num_rows()), Vec::new(), Vec::new());
        let needs_peers = self.needs(|bound| bound == Bound::Peers);
        for own in groups.iter() {
            partitions.push(rows.len()..rows.len() + own.len());
            rows.extend_from_slice(own);
            for equal in own.chunk_by(|&a, &b| rank(a) == rank(b)).take_while(|_| needs_peers) {
                peers.resize(peers.len() + equal.len(), peers.len()..peers.len() + equal.len());
            }
        }
        Ok((rows.into(), Arranged { partitions, peers, ranks: Vec::new() }))
    }

    fn column(&self, call: &Call, batch: &RecordBatch, arranged: &Arranged) -> Result<ArrayRef> {
        type Partition<'a> = &'a std::ops::Range<usize>;
        let integers = |number: &mut dyn FnMut(usize, Partition) -> usize| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(arranged.rows().map(|(row, own)| number(row, own) as i64)))
        };
        let shares = |share: &dyn Fn(usize, Partition) -> (usize, usize)| -> ArrayRef {
            let shares = arranged.rows().map(|(row, own)| share(row, own));
            Arc::new(Float64Array::from_iter_values(
                shares.map(|(part, all)| part as f64 / all.max(1) as f64),
            ))
        };
        let (peers, mut dense) = (&arranged.peers, 0);
        Ok(match call {
            Call::RowNumber => integers(&mut |row, own| row - own.start + 1),
            Call::Rank => integers(&mut |row, own| peers[row].start - own.start + 1),
            Call::DenseRank => integers(&mut |row, own| {
                dense = if row == own.start { 1 } else { dense + usize::from(row == peers[row].start) };
                dense
            }),
            Call::PercentRank => shares(&|row, own| (peers[row].start - own.start, own.len() - 1)),
            Call::CumeDist => shares(&|row, own| (peers[row].end - own.start, own.len())),
            Call::Ntile(tiles) => integers(&mut |row, own| {
                // The first tiles have one row more than the others.
                let (index, size, larger) = (row - own.start, own.len() / tiles, own.len() % tiles);
                1 + if index < larger * (size + 1) { index / (size + 1) } else { (index - larger) / size }
            }),
            Call::Pick { value, frame, index, ignores_nulls, default } => {
                let rows = picked(&batch[value.as_str()], arranged.frames(*frame), *index, *ignores_nulls);
                let values = take(&batch[value.as_str()], &rows, None)?;
                match default.as_deref().zip(rows.nulls()) {
                    Some((default, found)) => {
                        zip(&BooleanArray::from(found.inner().clone()), &values, &batch[default])?
                    }
                    None => values,
                }
            }
            Call::Fold { function, arguments, frame } => {
                let arguments: Vec<_> =
                    arguments.iter().map(|name| Arc::clone(&batch[name.as_str()])).collect();
                folded(function.parse()?, &arguments, &arranged.frames(*frame).collect::<Vec<_>>())?
            }
            &Call::Session { gap_ms, is_end } => {
                let times =
                    batch[self.order[0].column.as_str()].as_primitive::<TimestampMillisecondType>().values();
                let own = arranged.partitions.iter().map(|own| &times[own.clone()]);
                let sessions = own.flat_map(|times| times.chunk_by(|a, b| b.saturating_sub(*a) < gap_ms));
                let edge = |times: &[i64]| {
                    if is_end { times[times.len() - 1].saturating_add(gap_ms) } else { times[0] }
                };
                let edges = sessions.flat_map(|times| std::iter::repeat_n(edge(times), times.len()));
                Arc::new(TimestampMillisecondArray::from(edges.collect::<Vec<_>>()).with_timezone("UTC"))
            }
        })
    }
}

impl SortKey {
    fn ranks(&self, batch: &RecordBatch) -> Result<Vec<f64>> {
        let keys = &batch[self.column.as_str()];
        let numbers = match keys.data_type() {
            DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => {
                cast(&cast(keys, &bifrons_formats::time::data_type())?, &DataType::Float64)?
            }
            _ => cast(keys, &DataType::Float64)?,
        };
        let null = if self.nulls_first { f64::NEG_INFINITY } else { f64::INFINITY };
        let rank = |number: f64| {
            let number = if number.is_nan() { f64::MAX } else { number };
            if self.descending { -number } else { number }
        };
        Ok(numbers.as_primitive::<Float64Type>().iter().map(|number| number.map_or(null, rank)).collect())
    }
}

/// The row with this index in each frame, if it has one.
fn picked(
    values: &ArrayRef,
    frames: impl Iterator<Item = std::ops::Range<usize>>,
    index: i64,
    ignores_nulls: bool,
) -> UInt32Array {
    let counted = values
        .logical_nulls()
        .filter(|_| ignores_nulls)
        .map(|nulls| nulls.valid_indices().collect::<Vec<_>>());
    let place =
        |row: usize| counted.as_ref().map_or(row, |counted| counted.partition_point(|&other| other < row));
    let pick = |frame: std::ops::Range<usize>| {
        let places = place(frame.start)..place(frame.end);
        let place = if index < 0 { places.end } else { places.start }.checked_add_signed(index as isize)?;
        places.contains(&place).then(|| counted.as_ref().map_or(place, |counted| counted[place]) as u32)
    };
    frames.map(pick).collect()
}

/// The aggregate of each frame. One that repeats is computed once.
fn folded(function: Function, arguments: &[ArrayRef], frames: &[std::ops::Range<usize>]) -> Result<ArrayRef> {
    let mut distinct = Vec::new();
    let number = |frame: &std::ops::Range<usize>| {
        let frame = Some(frame.start as u32..frame.end as u32).filter(|frame| !frame.is_empty())?;
        if distinct.last() != Some(&frame) {
            distinct.push(frame);
        }
        Some(distinct.len() as u32 - 1)
    };
    let numbers: UInt32Array = frames.iter().map(number).collect();
    let results =
        take(&function.fold().frame_results(&Frames::of_rows(distinct), arguments), &numbers, None)?;
    Ok(match results.nulls().filter(|_| function.is_count()) {
        Some(found) => zip(&BooleanArray::from(found.inner().clone()), &results, &Int64Array::new_scalar(0))?,
        None => results,
    })
}
