//! The state of the window operator: one partial aggregate for each key and pane.
//!
//! A pane is the rows of one key that have the same span. For events, the spans are cut at the real edges of
//! their window, whatever its range and step. A row is added to one pane, and a [`Sweep`] then combines panes
//! into results at a constant cost each. States are only ever merged, never subtracted, so a spike or a NaN
//! leaves no trace once it is out of the window.

mod fold;
mod frames;
mod sweep;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use hashbrown::HashMap;

use self::fold::States;
pub use self::fold::{AggregateFunction, Fold};
pub use self::frames::Frames;
use self::sweep::Cuts;
pub use self::sweep::Sweep;
use crate::Result;
use crate::columns::{SpanColumns, Spans, gather, schema_of};
use crate::instants::{Instants, Span};
use crate::keys::Keys;

/// What a key has as its newest pane before it has any.
const NO_PANE: (Span, u32) = (Span::NEVER, u32::MAX);

/// Partial aggregates by key and span.
pub struct Panes {
    functions: Vec<Arc<dyn AggregateFunction>>,
    keys: Keys,
    /// The key of each pane.
    owners: Vec<u32>,
    /// The span of each pane.
    spans: Vec<Span>,
    /// The latest pane of each key, which is where rows in time order go.
    newest: Vec<(Span, u32)>,
    /// The panes of rows that came after a later one. These may repeat a pane, which does no harm.
    late: HashMap<(u32, Span), u32>,
    /// The span of every pane, while each key has one pane with its own number. The four above are then empty.
    only_span: Option<Span>,
    states: Vec<Box<dyn States>>,
}

impl Panes {
    /// No panes yet, for keys with these fields.
    pub fn new(keys: &[FieldRef], functions: &[Arc<dyn AggregateFunction>]) -> Self {
        Self {
            functions: functions.to_vec(),
            keys: Keys::new(keys),
            owners: Vec::new(),
            spans: Vec::new(),
            newest: Vec::new(),
            late: HashMap::new(),
            only_span: None,
            states: functions.iter().map(|function| Arc::clone(function).states()).collect(),
        }
    }

    /// Adds rows, given by their keys, their spans, and the arguments of each function.
    pub fn add(
        &mut self,
        keys: &[ArrayRef],
        spans: impl ExactSizeIterator<Item = Span>,
        arguments: &[Vec<ArrayRef>],
    ) -> Result<()> {
        let panes = self.place(keys, spans)?;
        self.add_to(&panes, arguments);
        Ok(())
    }

    /// Adds rows that all have one span. While no other has been seen, as in a fixed window, the number of a
    /// key is also that of its pane.
    pub(crate) fn add_within(
        &mut self,
        span: Span,
        keys: &[ArrayRef],
        rows: usize,
        arguments: &[Vec<ArrayRef>],
    ) -> Result<()> {
        if !self.fits(span) {
            return self.add(keys, std::iter::repeat_n(span, rows), arguments);
        }
        let panes = self.keys.intern(keys, rows)?;
        self.add_to(&panes, arguments);
        Ok(())
    }

    /// Whether `span` is that of every pane, as it becomes if there is none.
    fn fits(&mut self, span: Span) -> bool {
        if self.len() == 0 {
            self.only_span = Some(span);
        }
        self.only_span == Some(span)
    }

    /// Lists each pane's key and span, so that other spans can follow.
    fn spell_out(&mut self) {
        if let Some(span) = self.only_span.take() {
            self.owners = (0..self.keys.len() as u32).collect();
            self.spans = vec![span; self.keys.len()];
            self.newest = self.owners.iter().map(|&pane| (span, pane)).collect();
        }
    }

    fn add_to(&mut self, panes: &[u32], arguments: &[Vec<ArrayRef>]) {
        self.grow();
        for (states, arguments) in self.states.iter_mut().zip(arguments) {
            states.add(panes, arguments);
        }
    }

    fn grow(&mut self) {
        let panes = self.len();
        self.states.iter_mut().for_each(|states| states.grow(panes));
    }

    /// The panes as a batch: the key columns, a binary column for each function's state, and the span.
    pub fn to_batch(&mut self) -> Result<RecordBatch> {
        self.spell_out();
        let state = |index| Arc::new(Field::new(format!("$state{index}"), DataType::Binary, false));
        let schema = schema_of(self.keys.fields().iter().cloned().chain((0..self.states.len()).map(state)));
        let mut columns = gather(&self.keys.columns()?, &self.owners.clone().into())?;
        for states in &self.states {
            columns.push(Arc::new(states.encode()?));
        }
        self.spans.iter().copied().collect::<SpanColumns>().with_values(&schema, columns)
    }

    /// Merges in the panes of [`to_batch`](Self::to_batch).
    pub fn add_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let (keys, encoded) = batch.columns().split_at(self.keys.fields().len());
        self.add_states(keys, Spans::of(batch).iter(), encoded)
    }

    /// Merges in panes that are given by their keys, their spans, and the encoded states of each function.
    pub(crate) fn add_states(
        &mut self,
        keys: &[ArrayRef],
        spans: impl ExactSizeIterator<Item = Span>,
        encoded: &[ArrayRef],
    ) -> Result<()> {
        let panes = self.place(keys, spans)?;
        self.states
            .iter_mut()
            .zip(encoded)
            .try_for_each(|(states, encoded)| states.decode(&panes, encoded.as_binary()))
    }

    /// How many panes there are.
    pub(crate) fn len(&self) -> usize {
        if self.only_span.is_some() { self.keys.len() } else { self.spans.len() }
    }

    /// Whether all states may be stored.
    pub(crate) fn is_portable(&self) -> bool {
        self.states.iter().all(|states| states.is_portable())
    }

    /// Merges in those panes of `other` that hold at or after `since`.
    pub(crate) fn absorb(&mut self, mut other: Self, since: i64) -> Result<()> {
        let (wanted, panes): (Vec<u32>, _);
        if other.only_span.is_some_and(|span| span.until > since && self.fits(span)) {
            wanted = (0..other.len() as u32).collect();
            panes = self.keys.intern_from(&mut other.keys, &wanted)?;
            self.grow();
        } else {
            self.spell_out();
            other.spell_out();
            wanted = (0..).zip(&other.spans).filter(|(_, span)| span.until > since).map(|it| it.0).collect();
            let owners: Vec<_> = wanted.iter().map(|&pane| other.owners[pane as usize]).collect();
            let keys = self.keys.intern_from(&mut other.keys, &owners)?;
            panes = self.panes_of(keys, wanted.iter().map(|&pane| other.spans[pane as usize]));
        }
        for (states, others) in self.states.iter_mut().zip(&other.states) {
            states.absorb(&panes, others.as_ref(), &wanted);
        }
        Ok(())
    }

    /// Drops the panes that end by `since`, and their keys, once they are the majority.
    pub(crate) fn expire(&mut self, since: i64) -> Result<()> {
        self.spell_out();
        if self.spans.iter().filter(|span| span.until <= since).count() > self.spans.len() / 2 {
            let empty = Self::new(self.keys.fields(), &self.functions);
            let old = std::mem::replace(self, empty);
            self.absorb(old, since)?;
        }
        Ok(())
    }

    /// The aggregates at `instants`: for each key, a row for each stretch in which they stay the same.
    pub fn finish(&mut self, instants: &Instants, schema: &SchemaRef) -> Result<RecordBatch> {
        let cuts = Cuts {
            within: instants.span(),
            gaps: self.keys.fields().is_empty(),
            instants: self.functions.iter().any(|function| function.needs_each_instant()).then_some(instants),
        };
        let whole = self.only_span.filter(|_| !cuts.gaps && cuts.instants.is_none());
        let (sweep, mut columns, spans) = match whole.map(|span| span.intersect(cuts.within)) {
            Some(span) if !span.is_empty() => {
                (Sweep::one_by_one(self.len()), self.keys.columns()?, SpanColumns::repeat(span, self.len()))
            }
            _ => {
                self.spell_out();
                let keys = if cuts.gaps { 1 } else { self.keys.len() };
                let (sweep, stretches) = Sweep::cut(&self.owners, keys, &self.spans, cuts);
                (sweep, gather(&self.keys.columns()?, &stretches.keys.into())?, stretches.spans)
            }
        };
        columns.extend(self.states.iter().map(|states| states.finish(&sweep)));
        spans.with_values(schema, columns)
    }

    pub(crate) fn bytes(&self) -> usize {
        let states: usize = self.states.iter().map(|states| states.bytes()).sum();
        let panes =
            size_of_val(&self.spans[..]) + size_of_val(&self.owners[..]) + size_of_val(&self.newest[..]);
        self.keys.bytes() + self.late.allocation_size() + panes + states
    }

    /// The pane of each row, which is made if need be.
    fn place(&mut self, keys: &[ArrayRef], spans: impl ExactSizeIterator<Item = Span>) -> Result<Vec<u32>> {
        self.spell_out();
        let numbers = self.keys.intern(keys, spans.len())?;
        Ok(self.panes_of(numbers, spans))
    }

    /// The same from the numbers of their keys.
    fn panes_of(&mut self, mut numbers: Vec<u32>, spans: impl Iterator<Item = Span>) -> Vec<u32> {
        self.newest.resize(self.keys.len(), NO_PANE);
        let mut pane = 0;
        for (number, span) in numbers.iter_mut().zip(spans) {
            let (newest, next) = (self.newest[*number as usize], pane as usize + 1);
            pane = if span == newest.0 && newest.1 != NO_PANE.1 {
                newest.1
            } else if self.spans.get(next) == Some(&span) && self.owners[next] == *number {
                // Where one member of a group after another goes through time, the panes recur in order.
                pane + 1
            } else {
                self.open(*number, span)
            };
            *number = pane;
        }
        self.grow();
        numbers
    }

    #[inline(always)]
    fn open(&mut self, key: u32, span: Span) -> u32 {
        let next = self.spans.len() as u32;
        let newest = &mut self.newest[key as usize];
        if span >= newest.0 {
            *newest = (span, next);
        } else if let Err(known) = self.late.try_insert((key, span), next) {
            return *known.entry.get();
        }
        self.owners.push(key);
        self.spans.push(span);
        next
    }
}
