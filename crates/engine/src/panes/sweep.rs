//! From panes to results: cuts each key's time into stretches in which the same panes hold, and combines those.

use std::cmp::Ordering;
use std::ops::Range;

use super::Fold;
use crate::columns::SpanColumns;
use crate::groups::{Groups, pairs};
use crate::instants::{Instants, Span};

/// Which panes make up each stretch. Stretches are numbered key by key, in time order.
pub struct Sweep {
    /// The panes, in the order in which they enter.
    panes: Vec<u32>,
    /// The stretches in which each of `panes` holds.
    covers: Vec<Range<u32>>,
    stretches: usize,
    /// Whether panes leave in the order in which they enter, as those of plain events do.
    first_in_first_out: bool,
    instants: Vec<i64>,
}

/// Where a key's time is cut, besides the ends of its panes.
#[derive(Clone, Copy)]
pub(super) struct Cuts<'a> {
    pub(crate) within: Span,
    /// Whether the stretches without a pane count.
    pub(crate) gaps: bool,
    /// Present if each of them needs a stretch of its own.
    pub(crate) instants: Option<&'a Instants>,
}

/// The key and span of each stretch.
#[derive(Default)]
pub(crate) struct Stretches {
    pub(crate) keys: Vec<u32>,
    pub(crate) spans: SpanColumns,
}

impl Sweep {
    /// The stretches of `within` in which a key has any pane.
    pub(crate) fn new(owners: &[u32], keys: usize, spans: &[Span], within: Span) -> (Self, Stretches) {
        Self::cut(owners, keys, spans, Cuts { within, gaps: false, instants: None })
    }

    pub(super) fn cut(owners: &[u32], keys: usize, spans: &[Span], cuts: Cuts) -> (Self, Stretches) {
        let span = |pane: u32| spans[pane as usize].intersect(cuts.within);
        let groups = Groups::new(pairs(owners).filter(|&(pane, _)| !span(pane).is_empty()), keys, |_| ());
        let ranges: Vec<_> = (0..keys as u32).map(|key| groups.range(key)).collect();
        let mut panes = groups.into_rows();
        let mut covers = vec![0..0; panes.len()];
        let mut out = Stretches {
            keys: Vec::with_capacity(panes.len()),
            spans: SpanColumns::with_capacity(panes.len()),
        };
        let mut cutter = Cutter { cuts, spans: Vec::new(), ends: Vec::new(), first_in_first_out: true };
        for (key, range) in (0..).zip(ranges) {
            cutter.load(&mut panes[range.clone()], span);
            cutter.cut(&mut covers[range], &mut out.spans);
            out.keys.resize(out.spans.len(), key);
        }
        let instants = if cuts.instants.is_some() { out.spans.starts().to_vec() } else { Vec::new() };
        let (stretches, first_in_first_out) = (out.keys.len(), cutter.first_in_first_out);
        (Self { panes, covers, stretches, first_in_first_out, instants }, out)
    }

    /// The sweep of panes that leave in the order in which they enter, over stretches that begin at `instants`.
    pub(crate) fn in_order(panes: Vec<u32>, covers: Vec<Range<u32>>, instants: Vec<i64>) -> Self {
        Self { panes, covers, stretches: instants.len(), first_in_first_out: true, instants }
    }

    /// The sweep of so many panes, of which each is a stretch.
    pub(super) fn one_by_one(count: usize) -> Self {
        let (panes, covers) = (0..count as u32).map(|pane| (pane, pane..pane + 1)).unzip();
        Self { stretches: count, ..Self::in_order(panes, covers, Vec::new()) }
    }

    /// Whether each stretch is one pane, as in tumbling windows.
    fn is_one_by_one(&self) -> bool {
        self.covers.len() == self.stretches
            && (0..).zip(&self.covers).all(|(own, cover)| *cover == (own..own + 1))
    }

    /// The number of stretches.
    pub fn stretches(&self) -> usize {
        self.stretches
    }

    /// The instant of each stretch, for a fold that [reads it](Fold::reads_instant).
    pub fn instants(&self) -> &[i64] {
        &self.instants
    }

    /// Merges the states of each stretch's panes, and maps the outcome.
    pub fn fold<F: Fold, T>(
        &self,
        fold: &F,
        states: &[F::State],
        mut map: impl FnMut(&F::State) -> T,
    ) -> Vec<T> {
        if self.is_one_by_one() {
            self.panes.iter().map(|&pane| map(&states[pane as usize])).collect()
        } else if self.first_in_first_out {
            self.slide(fold, states, map)
        } else {
            self.spread(fold, states).iter().skip(self.stretches).map(&mut map).collect()
        }
    }

    /// A queue from two stacks: three merges a stretch, however many panes it has. `front` holds, for the
    /// older panes, each one merged with all that follow it there, and `back` is the newer ones merged.
    fn slide<F: Fold, T>(
        &self,
        fold: &F,
        states: &[F::State],
        mut map: impl FnMut(&F::State) -> T,
    ) -> Vec<T> {
        /// States are copied out in order, this many at a time, so that their cache misses overlap.
        const AHEAD: usize = 256;
        let (mut queue, mut queue_start) = (Vec::<F::State>::new(), 0);
        let (mut front, mut back) = (Vec::<F::State>::new(), F::State::default());
        let (mut oldest, mut middle, mut next) = (0, 0, 0);
        let mut results = Vec::with_capacity(self.stretches);
        for stretch in 0..self.stretches as u32 {
            while oldest < next && self.covers[oldest].end <= stretch {
                oldest += 1;
            }
            if oldest > middle {
                front.clear();
                let mut merged = F::State::default();
                for state in queue[oldest - queue_start..next - queue_start].iter().rev() {
                    fold.merge(&mut merged, state);
                    front.push(merged.clone());
                }
                (middle, back) = (next, F::State::default());
            }
            while self.covers.get(next).is_some_and(|cover| cover.start <= stretch) {
                if next - queue_start == queue.len() {
                    queue.drain(..middle - queue_start);
                    queue_start = middle;
                    let ahead = self.panes[next..].iter().take(AHEAD);
                    queue.extend(ahead.map(|&pane| states[pane as usize].clone()));
                }
                fold.merge(&mut back, &queue[next - queue_start]);
                next += 1;
            }
            let mut whole = back.clone();
            if oldest < middle {
                fold.merge(&mut whole, &front[middle - oldest - 1]);
            }
            results.push(map(&whole));
        }
        results
    }

    /// A segment tree, for panes of any length: each is merged into the nodes that tile it, and then each node
    /// into its children. The second half of the result has the stretches.
    fn spread<F: Fold>(&self, fold: &F, states: &[F::State]) -> Vec<F::State> {
        let mut tree = vec![F::State::default(); 2 * self.stretches];
        for (&pane, cover) in self.panes.iter().zip(&self.covers) {
            let (mut low, mut high) =
                (cover.start as usize + self.stretches, cover.end as usize + self.stretches);
            while low < high {
                if low % 2 == 1 {
                    fold.merge(&mut tree[low], &states[pane as usize]);
                }
                if high % 2 == 1 {
                    fold.merge(&mut tree[high - 1], &states[pane as usize]);
                }
                (low, high) = (low.div_ceil(2), high / 2);
            }
        }
        for node in 2..tree.len() {
            let (above, below) = tree.split_at_mut(node);
            fold.merge(&mut below[0], &above[node / 2]);
        }
        tree
    }

    /// For aggregates that need every value: maps the sorted values of each stretch.
    pub fn sorted<V: Clone, T>(
        &self,
        states: &[Vec<V>],
        compare: impl Fn(&V, &V) -> Ordering,
        mut map: impl FnMut(&[V]) -> T,
    ) -> Vec<T> {
        /// Up to this many changes, moving the rest along for each is cheaper than one pass over all.
        const FEW: usize = 16;
        let (mut held, mut changed) = (Vec::<V>::new(), Vec::<V>::new());
        let mut results = Vec::with_capacity(self.stretches);
        self.walk(|entered, left| {
            let values = |panes: &[u32], changed: &mut Vec<V>| {
                changed.clear();
                panes.iter().for_each(|&pane| changed.extend_from_slice(&states[pane as usize]));
            };
            let place = |held: &[V], value: &V| held.partition_point(|other| compare(other, value).is_lt());
            values(left, &mut changed);
            if changed.len() == held.len() {
                held.clear();
            } else if changed.len() <= FEW {
                changed.iter().for_each(|value| drop(held.remove(place(&held, value))));
            } else {
                changed.sort_unstable_by(&compare);
                let mut leaving = changed.iter().peekable();
                held.retain(|value| leaving.next_if(|other| compare(other, value).is_eq()).is_none());
            }
            values(entered, &mut changed);
            if changed.len() <= FEW {
                changed.drain(..).for_each(|value| held.insert(place(&held, &value), value));
            } else {
                changed.sort_unstable_by(&compare);
                held.append(&mut changed);
                held.sort_by(&compare);
            }
            results.push(map(&held));
        });
        results
    }

    /// The same for the quantile at `fraction`, for which only the first, the last and the two values around it need be
    /// in their places. That saves the sorting where no pane is in two stretches.
    pub fn around<V: Clone, T>(
        &self,
        fraction: f64,
        states: &[Vec<V>],
        compare: impl Fn(&V, &V) -> Ordering,
        mut map: impl FnMut(&[V]) -> T,
    ) -> Vec<T> {
        if self.covers.iter().any(|cover| cover.len() > 1) {
            return self.sorted(states, compare, map);
        }
        let (mut values, mut results) = (Vec::new(), Vec::with_capacity(self.stretches));
        self.walk(|entered, _| {
            values.clear();
            entered.iter().for_each(|&pane| values.extend_from_slice(&states[pane as usize]));
            let last = values.len().saturating_sub(1);
            let (rank, count) = (last.min((fraction * last as f64) as usize), values.len());
            for (among, place) in
                [(0..count, rank), (0..rank, 0), (rank + 1..count, rank + 1), (rank + 2..count, last)]
            {
                if among.contains(&place) {
                    values[among.clone()].select_nth_unstable_by(place - among.start, &compare);
                }
            }
            results.push(map(&values));
        });
        results
    }

    /// Visits each stretch with the panes that have entered and left since the one before.
    pub(crate) fn walk(&self, mut visit: impl FnMut(&[u32], &[u32])) {
        if self.is_one_by_one() {
            let pane = |index: usize| &self.panes[index.saturating_sub(1)..index];
            return (0..self.stretches).for_each(|stretch| visit(pane(stretch + 1), pane(stretch)));
        }
        let ends = self.panes.iter().zip(&self.covers).map(|(&pane, cover)| (pane, cover.end));
        let leaving = Groups::new(ends, self.stretches + 1, |_| ());
        let mut next = 0;
        for stretch in 0..self.stretches as u32 {
            let entering = self.covers[next..].iter().take_while(|cover| cover.start == stretch).count();
            visit(&self.panes[next..next + entering], leaving.of(stretch));
            next += entering;
        }
    }
}

/// Cuts the time of one key after another.
struct Cutter<'a> {
    cuts: Cuts<'a>,
    /// The spans of the key's panes, sorted.
    spans: Vec<Span>,
    /// When each of them ends, with its index, sorted.
    ends: Vec<(i64, u32)>,
    first_in_first_out: bool,
}

impl Cutter<'_> {
    fn load(&mut self, panes: &mut [u32], span: impl Fn(u32) -> Span) {
        self.spans.clear();
        self.spans.extend(panes.iter().map(|&pane| span(pane)));
        if !self.spans.is_sorted() {
            panes.sort_by_key(|&pane| span(pane));
            self.spans.sort();
        }
        self.ends.clear();
        self.ends.extend(self.spans.iter().enumerate().map(|(index, span)| (span.until, index as u32)));
        if !self.spans.is_sorted_by_key(|span| span.until) {
            self.first_in_first_out = false;
            self.ends.sort_unstable();
        }
    }

    fn cut(&self, covers: &mut [Range<u32>], stretches: &mut SpanColumns) {
        let Cuts { within, gaps, instants } = self.cuts;
        let (mut entered, mut left, mut time) = (0, 0, within.since);
        while time < within.until {
            let stretch = stretches.len() as u32;
            while self.spans.get(entered).is_some_and(|span| span.since == time) {
                covers[entered].start = stretch;
                entered += 1;
            }
            let next_entry = self.spans.get(entered).map_or(within.until, |span| span.since);
            let mut until = self.ends.get(left).map_or(next_entry, |end| end.0.min(next_entry));
            if entered > left || gaps {
                until = instants.map_or(until, |instants| until.min(instants.next_point(time)));
                stretches.push(Span::new(time, until));
            }
            while let Some(&(_, index)) = self.ends.get(left).filter(|end| end.0 == until) {
                covers[index as usize].end = stretch + 1;
                left += 1;
            }
            time = until;
        }
    }
}
