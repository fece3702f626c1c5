//! The cheapest alternatives for the aggregates of one query, by a dynamic program over their tree.
//!
//! The best of a subtree is the least, over the alternatives of its root, of that alternative's cost and the best
//! of what it reads. A latency bound spans the whole tree, so with one a subtree keeps each outcome that no other
//! beats in both cost and latency. At most one sketch lies on a path, so that errors do not compound.

use crate::alternatives::{Alternative, Lister};
use crate::costs::Bill;
use crate::work::{NS_PER_MS, Pace};
use crate::workload::{Query, Recurrence};

/// Costs that differ by less than this share are a tie, which the lower latency wins, and then the earlier.
pub(crate) const TIE: f64 = 1e-9;

/// One query with its alternatives.
pub(crate) struct Tree<'a> {
    pub(crate) query: &'a Query,
    pub(crate) pace: Pace,
    pub(crate) alternatives: Vec<Vec<Alternative>>,
    /// What a run costs whatever is chosen.
    pub(crate) base: Bill,
    base_ms: f64,
    /// The latency that the search must keep.
    pub(crate) latency_ms_max: Option<f64>,
    /// The aggregates that no other reads.
    roots: Vec<usize>,
}

/// An alternative for each aggregate of a subtree that is computed, as pairs of their indices.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    pub(crate) picks: Vec<(usize, usize)>,
    pub(crate) cost: f64,
    pub(crate) latency_ms: f64,
    is_approximate: bool,
}

/// What an alternative costs, with its unit unless that is paid for.
pub(crate) type Price<'a> = &'a dyn Fn(&Alternative) -> f64;

impl<'a> Tree<'a> {
    pub(crate) fn new(query: &'a Query, lister: &Lister<'_>) -> Self {
        let (pace, count) = (lister.pace, query.aggregates.len());
        let scans =
            query.scans.iter().map(|scan| scan.events(pace.read_ms(scan)) * scan.row_ns(lister.costs));
        let base_ms = (lister.costs.run_ns + scans.sum::<f64>()) / NS_PER_MS;
        let is_read =
            |index: &usize| query.aggregates.iter().any(|aggregate| aggregate.inputs.contains(index));
        let can_be_ahead = lister.deployment.ingestion_time && can_be_ahead(query);
        Self {
            query,
            pace,
            alternatives: (0..count).map(|index| lister.list(index)).collect(),
            base: Bill {
                memory_bytes: pace.reused_bytes.unwrap_or(0.0),
                ..Bill::work(pace.runs_per_s * base_ms)
            },
            base_ms,
            latency_ms_max: query.goals.latency_ms.filter(|_| !can_be_ahead),
            roots: (0..count).filter(|index| !is_read(index)).collect(),
        }
    }

    /// The cheapest outcome within the latency bound, or else the fastest. With a `pin`, only those with that pick.
    pub(crate) fn best(&self, price: Price<'_>, pin: Option<(usize, usize)>) -> Option<Outcome> {
        let base = Outcome { latency_ms: self.base_ms, ..Outcome::default() };
        let outcomes = self.combined(base, &self.roots, price, pin);
        let excess = |outcome: &Outcome| {
            self.latency_ms_max.map_or(0.0, |bound| (outcome.latency_ms - bound).max(0.0))
        };
        let least = outcomes.iter().map(excess).fold(f64::INFINITY, f64::min);
        let within = outcomes.into_iter().filter(|outcome| excess(outcome) == least);
        within.reduce(|best, other| if other.is_cheaper(&best) { other } else { best })
    }

    /// The first alternative of every aggregate.
    pub(crate) fn plainest(&self) -> Outcome {
        let latency_ms = self.alternatives.iter().map(|alternatives| alternatives[0].latency_ms).sum();
        Outcome {
            picks: (0..self.alternatives.len()).map(|index| (index, 0)).collect(),
            latency_ms,
            ..Outcome::default()
        }
    }

    /// The aggregates that an alternative of the one at `index` reads.
    pub(crate) fn reads(&self, index: usize, alternative: &Alternative) -> &[usize] {
        let inputs = &self.query.aggregates[index].inputs;
        if alternative.choice.is_direct { &self.query.aggregates[inputs[0]].inputs } else { inputs }
    }

    /// `start` together with the outcomes of each subtree in `roots`.
    fn combined(
        &self,
        start: Outcome,
        roots: &[usize],
        price: Price<'_>,
        pin: Option<(usize, usize)>,
    ) -> Vec<Outcome> {
        roots.iter().fold(vec![start], |outcomes, &root| {
            let mut front = Vec::new();
            for below in self.outcomes(root, price, pin) {
                for outcome in &outcomes {
                    self.offer(&mut front, outcome.with(&below));
                }
            }
            front
        })
    }

    fn outcomes(&self, index: usize, price: Price<'_>, pin: Option<(usize, usize)>) -> Vec<Outcome> {
        let (mut front, mut below) = (Vec::<Outcome>::new(), [None, None]);
        for (number, alternative) in self.alternatives[index].iter().enumerate() {
            let (is_direct, is_approximate) =
                (alternative.choice.is_direct, alternative.choice.sketch.is_some());
            let breaks_pin = pin.is_some_and(|(pinned, pick)| {
                pinned == index && pick != number
                    || is_direct && self.query.aggregates[index].inputs[0] == pinned
            });
            if alternative.rejected.is_some() || breaks_pin {
                continue;
            }
            let own = Outcome {
                picks: Vec::new(),
                cost: price(alternative),
                latency_ms: alternative.latency_ms,
                is_approximate,
            };
            let below = below[usize::from(is_direct)].get_or_insert_with(|| {
                self.combined(Outcome::default(), self.reads(index, alternative), price, pin)
            });
            for below in below.iter().filter(|below| !(below.is_approximate && is_approximate)) {
                if let Some(kept) = self.offer(&mut front, own.with(below)) {
                    kept.picks.push((index, number));
                }
            }
        }
        front
    }

    /// Adds `outcome` to `front` unless one there is as good in every way, and drops those that it beats.
    fn offer<'f>(&self, front: &'f mut Vec<Outcome>, outcome: Outcome) -> Option<&'f mut Outcome> {
        let covers = |one: &Outcome, other: &Outcome| {
            !other.is_cheaper(one)
                && (self.latency_ms_max.is_none() || one.latency_ms <= other.latency_ms)
                && (other.is_approximate || !one.is_approximate)
        };
        if front.iter().any(|known| covers(known, &outcome)) {
            return None;
        }
        front.retain(|known| !covers(&outcome, known));
        front.push(outcome);
        front.last_mut()
    }
}

impl Outcome {
    fn with(&self, other: &Self) -> Self {
        Self {
            picks: [&self.picks[..], &other.picks[..]].concat(),
            cost: self.cost + other.cost,
            latency_ms: self.latency_ms + other.latency_ms,
            is_approximate: self.is_approximate || other.is_approximate,
        }
    }

    fn is_cheaper(&self, other: &Self) -> bool {
        let is_tie = (self.cost - other.cost).abs() <= TIE * self.cost.max(other.cost);
        if is_tie { self.latency_ms < other.latency_ms } else { self.cost < other.cost }
    }
}

/// Whether a whole query can be computed at ingestion time: its instants are known, and no window is longer than
/// their interval, so that no aggregate reads a merge of panes. All of its aggregates then move together, so
/// nothing at ingestion time ever waits for something at query time. Registering a query runs it this way.
fn can_be_ahead(query: &Query) -> bool {
    let Recurrence::Every { interval_ms, has_phase: true } = query.recurrence else { return false };
    let interval_ms = query.range.map_or(interval_ms, |range| range.step_ms);
    let mut scans = query.aggregates.iter().flat_map(|aggregate| &aggregate.scans).chain(&query.scans);
    query.is_predictable && scans.all(|scan| scan.arrival.goes_on() && scan.range_ms <= interval_ms)
}
