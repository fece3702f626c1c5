//! Which units to share.
//!
//! A unit is either *open*, and then paid for once, or not, and then paid for by each aggregate that uses it. Given
//! the open units, queries are independent, and the least cost over all sets of open units is the optimum. Only
//! units that two aggregates contest matter, and they fall into components that are searched apart.

use itertools::Itertools;

use crate::alternatives::{Alternative, Choice, Lister};
use crate::costs::{Bill, Costs};
use crate::tree::{Outcome, TIE, Tree};
use crate::units::{Kept, Phase, Unit, Units, grouped};
use crate::work::{Pace, Steps};
use crate::workload::{Deployment, Workload};

/// A component is searched greedily if it has more sets of units at ingestion time, or more sets in all.
const INGESTION_SETS_MAX: usize = 16;
const SETS_MAX: usize = 128;
/// While a plan is over a budget, space is made this many times as dear.
const PRESSURE: f64 = 4.0;
const PRESSURE_ROUNDS_MAX: usize = 24;

/// The plan for a workload.
pub struct Solution<'a> {
    pub(crate) costs: &'a Costs,
    pub(crate) units: Vec<Unit>,
    pub(crate) trees: Vec<Tree<'a>>,
    pub(crate) outcomes: Vec<Outcome>,
    pub(crate) is_optimal: bool,
    /// Whether a cheaper plan was over a budget.
    pub(crate) is_squeezed: bool,
}

/// Chooses how to compute each aggregate of `workload`. A query that cannot meet its latency gets its fastest plan.
pub fn plan<'a>(workload: &'a Workload, costs: &'a Costs) -> Solution<'a> {
    let deployment = &workload.deployment;
    let paces: Vec<_> = workload.queries.iter().map(|query| Pace::of(query, deployment, costs)).collect();
    let units = Units::of(workload, &paces, costs);
    let tree = |(number, query)| {
        Tree::new(query, &Lister { query, number, pace: paces[number], units: &units, deployment, costs })
    };
    let trees = workload.queries.iter().enumerate().map(tree).collect();
    let mut solution = Solution {
        costs,
        units: units.all,
        trees,
        outcomes: Vec::new(),
        is_optimal: true,
        is_squeezed: false,
    };
    let mut prices = costs.clone();
    for _ in 0..PRESSURE_ROUNDS_MAX {
        (solution.outcomes, solution.is_optimal) = Search::new(&solution, &prices).run();
        let over = solution.overdrafts(deployment);
        if over == [false; 2] {
            break;
        }
        solution.is_squeezed = true;
        for (price, is_over) in
            [&mut prices.memory_gb_ms_per_s, &mut prices.disk_gb_ms_per_s].into_iter().zip(over)
        {
            *price = if is_over { PRESSURE * price.max(0.01) } else { *price };
        }
    }
    if solution.is_squeezed {
        solution.is_optimal = false;
        solution.use_up(deployment);
    }
    solution
}

impl Solution<'_> {
    /// How each aggregate of a query is computed. One that a sketch above it replaces has the default.
    pub fn choices(&self, query: usize) -> Vec<Choice> {
        let tree = &self.trees[query];
        let mut choices = vec![Choice::default(); tree.alternatives.len()];
        for &(index, pick) in &self.outcomes[query].picks {
            choices[index] = tree.alternatives[index][pick].choice;
        }
        choices
    }

    /// When the instants of a query are computed.
    pub fn steps(&self, query: usize) -> Steps {
        let tree = &self.trees[query];
        let is_late =
            tree.query.goals.latency_ms.is_some_and(|bound| self.outcomes[query].latency_ms > bound);
        match tree.pace.reused_bytes {
            _ if is_late && tree.latency_ms_max.is_none() => Steps::Ahead,
            Some(_) => Steps::Reused,
            None => Steps::Computed,
        }
    }

    /// How long a run of a query should take.
    pub fn latency_ms(&self, query: usize) -> f64 {
        self.outcomes[query].latency_ms
    }

    /// The summary of a [`Choice::unit`], unless that is a scan.
    pub fn kept(&self, unit: usize) -> Option<&Kept> {
        self.units[unit].kept.as_ref()
    }

    /// The alternatives of an outcome of a query.
    pub(crate) fn picked<'s>(
        &'s self,
        query: usize,
        outcome: &'s Outcome,
    ) -> impl Iterator<Item = &'s Alternative> {
        outcome.picks.iter().map(move |&(index, pick)| &self.trees[query].alternatives[index][pick])
    }

    /// Whether the plan needs more memory, and more disk space, than it may have.
    fn overdrafts(&self, deployment: &Deployment) -> [bool; 2] {
        let bill = self.bill();
        [bill.memory_bytes > deployment.memory_budget_bytes, bill.disk_bytes > deployment.disk_budget_bytes]
    }

    /// Gives what is left of the budgets to one query after another, since a price turns all alike away at once.
    fn use_up(&mut self, deployment: &Deployment) {
        let mut is_paid = vec![false; self.units.len()];
        for query in 0..self.outcomes.len() {
            let Some(unhindered) = best(self, self.costs, query, |unit| is_paid[unit], None) else {
                continue;
            };
            if unhindered.picks != self.outcomes[query].picks {
                let cost = self.bill().cost(self.costs);
                let squeezed = std::mem::replace(&mut self.outcomes[query], unhindered);
                if self.overdrafts(deployment) != [false; 2] || self.bill().cost(self.costs) > cost {
                    self.outcomes[query] = squeezed;
                }
            }
            for unit in self.picked(query, &self.outcomes[query]).filter_map(|picked| picked.choice.unit) {
                is_paid[unit] = true;
            }
        }
    }

    /// What the whole plan takes.
    pub(crate) fn bill(&self) -> Bill {
        let picked =
            || self.outcomes.iter().enumerate().flat_map(|(query, outcome)| self.picked(query, outcome));
        let units =
            picked().filter_map(|picked| picked.choice.unit).unique().map(|unit| self.units[unit].bill);
        self.trees.iter().map(|tree| tree.base).chain(picked().map(|picked| picked.bill)).chain(units).sum()
    }
}

/// The best outcome of a query, when the units for which `is_paid` holds cost it nothing.
pub(crate) fn best(
    solution: &Solution<'_>,
    prices: &Costs,
    query: usize,
    is_paid: impl Fn(usize) -> bool,
    pin: Option<(usize, usize)>,
) -> Option<Outcome> {
    let price = |alternative: &Alternative| {
        let unit = alternative.choice.unit.filter(|&unit| !is_paid(unit));
        alternative.bill.cost(prices) + unit.map_or(0.0, |unit| solution.units[unit].bill.cost(prices))
    };
    solution.trees[query].best(&price, pin)
}

struct Search<'a> {
    solution: &'a Solution<'a>,
    prices: &'a Costs,
    open: Vec<bool>,
    /// The queries that could use each unit, once for each aggregate that could.
    users: Vec<Vec<usize>>,
}

impl<'a> Search<'a> {
    fn new(solution: &'a Solution<'a>, prices: &'a Costs) -> Self {
        let mut users = vec![Vec::new(); solution.units.len()];
        for (query, tree) in solution.trees.iter().enumerate() {
            for alternatives in &tree.alternatives {
                let valid = alternatives.iter().filter(|alternative| alternative.rejected.is_none());
                valid
                    .filter_map(|alternative| alternative.choice.unit)
                    .unique()
                    .for_each(|unit| users[unit].push(query));
            }
        }
        Self { solution, prices, open: vec![false; users.len()], users }
    }

    /// The outcome of each query, and whether they are provably the best.
    fn run(mut self) -> (Vec<Outcome>, bool) {
        let mut is_optimal = true;
        for component in self.components() {
            let is_maintained =
                |unit: &&usize| self.solution.kept(**unit).is_some_and(|kept| kept.phase == Phase::Ingestion);
            let sets = |units: usize| 2_usize.saturating_pow(units as u32);
            if sets(component.iter().filter(is_maintained).count()) <= INGESTION_SETS_MAX
                && sets(component.len()) <= SETS_MAX
            {
                self.try_all(&component);
            } else {
                self.add_greedily(&component);
                is_optimal = false;
            }
        }
        (
            (0..self.solution.trees.len()).map(|query| self.outcome(query, |unit| self.open[unit])).collect(),
            is_optimal,
        )
    }

    fn outcome(&self, query: usize, is_paid: impl Fn(usize) -> bool) -> Outcome {
        // Only a plan that is asked for by name can put two sketches on one path. It then gets the plainest.
        best(self.solution, self.prices, query, is_paid, None)
            .unwrap_or_else(|| self.solution.trees[query].plainest())
    }

    fn unit_cost(&self, unit: usize) -> f64 {
        self.solution.units[unit].bill.cost(self.prices)
    }

    fn cost(&self, queries: impl Iterator<Item = usize>) -> f64 {
        queries.map(|query| self.outcome(query, |unit| self.open[unit]).cost).sum()
    }

    /// The units that are contested and could pay off, grouped so that no query can use two groups.
    fn components(&self) -> Vec<Vec<usize>> {
        let count = self.solution.trees.len();
        let spread = |query| self.outcome(query, |_| false).cost - self.outcome(query, |_| true).cost;
        let spreads: Vec<_> = (0..count).map(spread).collect();
        let could_pay = |unit: &usize| {
            let saving: f64 = self.users[*unit].iter().dedup().map(|&query| spreads[query]).sum();
            self.users[*unit].len() > 1 && saving > self.unit_cost(*unit)
        };
        let contested: Vec<_> = (0..self.users.len()).filter(could_pay).collect();
        let mut leaders: Vec<_> = (0..count).collect();
        for (&one, &other) in contested.iter().flat_map(|&unit| self.users[unit].iter().tuple_windows()) {
            let (one, other) = (leader(&mut leaders, one), leader(&mut leaders, other));
            leaders[other] = one;
        }
        grouped(contested.into_iter(), |&unit| leader(&mut leaders, self.users[unit][0]))
    }

    fn try_all(&mut self, units: &[usize]) {
        let queries: Vec<_> = units.iter().flat_map(|&unit| self.users[unit].clone()).unique().collect();
        let (mut least, mut best) = (f64::INFINITY, 0);
        for set in 0..1_usize << units.len() {
            self.open_only(units, set);
            let paid: f64 =
                units.iter().filter(|&&unit| self.open[unit]).map(|&unit| self.unit_cost(unit)).sum();
            let cost = if paid < least { paid + self.cost(queries.iter().copied()) } else { paid };
            if cost < least * (1.0 - TIE) {
                (least, best) = (cost, set);
            }
        }
        self.open_only(units, best);
    }

    fn open_only(&mut self, units: &[usize], set: usize) {
        units.iter().enumerate().for_each(|(bit, &unit)| self.open[unit] = set >> bit & 1 == 1);
    }

    /// Opens the unit that saves most, until none saves anything. A saving seldom grows as others open, so only
    /// the one that leads is worked out again.
    fn add_greedily(&mut self, units: &[usize]) {
        let mut savings: Vec<_> = units.iter().rev().map(|&unit| (self.saving(unit), unit)).collect();
        savings.sort_by(|one, other| one.0.total_cmp(&other.0));
        while let Some((_, unit)) = savings.pop().filter(|(saving, _)| *saving > 0.0) {
            let saving = self.saving(unit);
            if savings.last().is_none_or(|next| saving >= next.0) {
                self.open[unit] = saving > 0.0;
            } else {
                savings.insert(savings.partition_point(|other| other.0 < saving), (saving, unit));
            }
        }
    }

    fn saving(&mut self, unit: usize) -> f64 {
        let mut cost = |is_open| {
            self.open[unit] = is_open;
            self.cost(self.users[unit].iter().copied().dedup())
        };
        let (open, closed) = (cost(true), cost(false));
        closed - open - self.unit_cost(unit)
    }
}

/// The query that stands for all that are joined to `query`.
fn leader(leaders: &mut [usize], mut query: usize) -> usize {
    while leaders[query] != query {
        leaders[query] = leaders[leaders[query]];
        query = leaders[query];
    }
    query
}
