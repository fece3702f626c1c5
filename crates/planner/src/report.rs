//! A plan with its reasons, as plain data. It prints as text, draws as a diagram, and serialises as JSON.

use itertools::Itertools;
use serde::Serialize;

use crate::alternatives::{Choice, Method};
use crate::render::{duration, number};
use crate::search::{Solution, best};
use crate::sketch::Bound;
use crate::tree::{Outcome, TIE};
use crate::units::{Kept, Phase};
use crate::work::Steps;
use crate::workload::{Query, Recurrence};

/// The plan of a workload. Costs are milliseconds of evaluation a second, with space at its price.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The cost of the whole workload.
    pub cost_ms_per_s: f64,
    /// Whether no plan is cheaper. If not, units were added greedily, or dropped for a budget.
    pub is_optimal: bool,
    /// The memory of its panes and finished steps.
    pub memory_bytes: u64,
    /// The disk space of its summaries.
    pub disk_bytes: u64,
    /// The queries that were asked about.
    pub queries: Vec<QueryReport>,
    /// The summaries that they read.
    pub summaries: Vec<SummaryReport>,
}

/// The plan of one query.
#[derive(Clone, Debug, Serialize)]
pub struct QueryReport {
    /// Its name.
    pub name: String,
    /// How often it runs, in words.
    pub recurrence: String,
    /// When its instants are computed.
    pub steps: Steps,
    /// How long a run should take.
    pub estimated_ms: f64,
    /// How long its recent runs took, if it has had any with this plan.
    pub measured_ms: Option<f64>,
    /// Why no plan meets its latency bound, if none does.
    pub unmet: Option<String>,
    /// Its aggregates, each after those that it reads.
    pub aggregates: Vec<AggregateReport>,
}

/// The alternatives of one aggregate.
#[derive(Clone, Debug, Serialize)]
pub struct AggregateReport {
    /// What it computes.
    pub name: String,
    /// The aggregates of the query that it reads.
    pub inputs: Vec<usize>,
    /// The stream that it reads, if any.
    pub stream: Option<String>,
    /// Its error, unless it is exact.
    pub bound: Option<Bound>,
    /// The chosen one first, then by cost. None is chosen if a sketch above replaces the aggregate.
    pub alternatives: Vec<AlternativeReport>,
}

/// One way to compute an aggregate.
#[derive(Clone, Debug, Serialize)]
pub struct AlternativeReport {
    /// What [`Goals::plan`](crate::Goals::plan) calls it.
    pub name: String,
    /// What it does, in words.
    pub label: String,
    /// Whether it is in the plan.
    pub chosen: bool,
    /// When it reads its events.
    pub phase: Phase,
    /// Which of the report's summaries it reads, if it is chosen and reads one.
    pub summary: Option<usize>,
    /// The cost of the whole workload, if the query took this and the best of all else.
    pub cost_ms_per_s: Option<f64>,
    /// How long a run would then take.
    pub latency_ms: Option<f64>,
    /// Why it cannot be taken, if it cannot.
    pub rejected: Option<String>,
}

/// A summary of the plan.
#[derive(Clone, Debug, Serialize)]
pub struct SummaryReport {
    /// What it holds.
    pub name: String,
    /// The stream that it summarises.
    pub stream: String,
    /// When its panes are built.
    pub phase: Phase,
    /// The widths of its panes.
    pub widths_ms: Vec<i64>,
    /// For how long they are kept.
    pub retention_ms: i64,
    /// What keeping it up costs.
    pub cost_ms_per_s: f64,
    /// The memory of the panes that a run reads.
    pub memory_bytes: u64,
    /// The disk space of all.
    pub disk_bytes: u64,
    /// The queries that read it.
    pub readers: Vec<String>,
}

impl Solution<'_> {
    /// The plan of some of the queries, with every alternative of theirs priced.
    pub fn report(&self, queries: impl IntoIterator<Item = usize>) -> Report {
        let mut users = vec![Vec::new(); self.units.len()];
        for (query, outcome) in self.outcomes.iter().enumerate() {
            self.used(query, outcome).for_each(|unit| users[unit].push(query));
        }
        let (bill, queries) = (self.bill(), queries.into_iter().collect_vec());
        let used = queries.iter().flat_map(|&query| self.used(query, &self.outcomes[query])).unique();
        let summaries: Vec<_> = used.filter_map(|unit| Some((unit, self.kept(unit)?))).collect();
        let listed = summaries.iter().map(|summary| summary.0).collect();
        let reporter = Reporter { solution: self, users, listed, cost: bill.cost(self.costs) };
        Report {
            cost_ms_per_s: reporter.cost,
            is_optimal: self.is_optimal,
            memory_bytes: bill.memory_bytes as u64,
            disk_bytes: bill.disk_bytes as u64,
            queries: queries.iter().map(|&query| reporter.query(query)).collect(),
            summaries: summaries.iter().map(|&(unit, kept)| reporter.summary(unit, kept)).collect(),
        }
    }

    fn used<'s>(&'s self, query: usize, outcome: &'s Outcome) -> impl Iterator<Item = usize> {
        self.picked(query, outcome).filter_map(|picked| picked.choice.unit).unique()
    }
}

struct Reporter<'a> {
    solution: &'a Solution<'a>,
    /// The queries that use each unit.
    users: Vec<Vec<usize>>,
    /// The units of the report's summaries.
    listed: Vec<usize>,
    cost: f64,
}

impl Reporter<'_> {
    fn query(&self, number: usize) -> QueryReport {
        let (tree, outcome) = (&self.solution.trees[number], &self.solution.outcomes[number]);
        let (steps, choices) = (self.solution.steps(number), self.solution.choices(number));
        let aggregates = tree.query.aggregates.iter().enumerate().map(|(index, aggregate)| {
            let all = (0..tree.alternatives[index].len())
                .map(|pick| self.alternative(number, (index, pick), steps));
            let rank =
                |one: &AlternativeReport| (!one.chosen, one.rejected.is_some(), one.cost_ms_per_s.is_none());
            let cost = |one: &AlternativeReport| one.cost_ms_per_s.unwrap_or(0.0);
            let all = all
                .sorted_by(|one, other| rank(one).cmp(&rank(other)).then(cost(one).total_cmp(&cost(other))));
            AggregateReport {
                name: aggregate.name.clone(),
                inputs: aggregate.inputs.clone(),
                stream: aggregate.scans.first().map(|scan| scan.stream.clone()),
                bound: choices[index].sketch.map(|sketch| sketch.bound(&aggregate.name, &tree.query.goals)),
                alternatives: all.unique_by(|one| one.label.clone()).collect(),
            }
        });
        QueryReport {
            name: tree.query.name.clone(),
            recurrence: recurrence(tree.query),
            steps,
            estimated_ms: outcome.latency_ms,
            measured_ms: None,
            unmet: self.lateness(number, outcome),
            aggregates: aggregates.collect(),
        }
    }

    fn alternative(&self, query: usize, (index, pick): (usize, usize), steps: Steps) -> AlternativeReport {
        let (solution, chosen) = (self.solution, &self.solution.outcomes[query]);
        let alternative = &solution.trees[query].alternatives[index][pick];
        let (choice, is_chosen) = (alternative.choice, chosen.picks.contains(&(index, pick)));
        let is_paid = |unit: usize| self.users[unit].iter().any(|&user| user != query);
        let outcome = match alternative.rejected {
            _ if is_chosen => Some(chosen.clone()),
            Some(_) => None,
            None => best(
                solution,
                solution.costs,
                query,
                |unit| !self.users[unit].is_empty(),
                Some((index, pick)),
            ),
        };
        let own_cost = |outcome: &Outcome| {
            let units = solution
                .used(query, outcome)
                .filter(|&unit| !is_paid(unit))
                .map(|unit| solution.units[unit].bill);
            solution
                .picked(query, outcome)
                .map(|picked| picked.bill)
                .chain(units)
                .map(|bill| bill.cost(solution.costs))
                .sum::<f64>()
        };
        let cost = outcome.as_ref().map(|outcome| self.cost - own_cost(chosen) + own_cost(outcome));
        let is_crowded_out = solution.is_squeezed && cost.is_some_and(|cost| cost < self.cost * (1.0 - TIE));
        let reason = || match &outcome {
            Some(outcome) => {
                self.lateness(query, outcome).or(is_crowded_out.then(|| "others need the budget more".into()))
            }
            None => Some("its errors would compound with those of another sketch".into()),
        };
        let is_early = choice.method == Method::Maintained || is_chosen && steps == Steps::Ahead;
        AlternativeReport {
            name: choice.words().join("+"),
            label: self.label(choice),
            chosen: is_chosen,
            phase: if is_early { Phase::Ingestion } else { Phase::Query },
            summary: self.listed.iter().position(|&unit| is_chosen && Some(unit) == choice.unit),
            cost_ms_per_s: cost,
            latency_ms: outcome.as_ref().map(|outcome| outcome.latency_ms),
            rejected: alternative.rejected.clone().or_else(reason),
        }
    }

    fn lateness(&self, query: usize, outcome: &Outcome) -> Option<String> {
        let bound = self.solution.trees[query].latency_ms_max.filter(|&bound| outcome.latency_ms > bound)?;
        Some(format!(
            "query-time work takes {} ms per evaluation, over the {bound} ms latency bound",
            number(outcome.latency_ms)
        ))
    }

    fn label(&self, choice: Choice) -> String {
        let kept = choice.unit.and_then(|unit| self.solution.kept(unit));
        let panes = kept
            .map_or("panes".to_owned(), |kept| format!("{} panes", duration(kept.summary.layout.width_ms)));
        let method = match choice.method {
            Method::Whole => "the whole window".to_owned(),
            Method::Rebuilt => "panes rebuilt for each run".to_owned(),
            Method::Held => "panes held in memory".to_owned(),
            Method::Kept => format!("{panes} kept from query time"),
            Method::Maintained => format!("{panes} maintained at ingestion time"),
        };
        let state = choice.sketch.map_or("exact".to_owned(), |sketch| sketch.to_string());
        let direct = if choice.is_direct { " in place of the sums" } else { "" };
        let shared = if choice.unit.is_some() && kept.is_none() { ", from a shared scan" } else { "" };
        format!("{state}{direct}, {method}{shared}")
    }

    fn summary(&self, unit: usize, kept: &Kept) -> SummaryReport {
        let (summary, bill) = (&kept.summary, self.solution.units[unit].bill);
        let mut name = summary.shape.states.iter().join(", ");
        if !summary.shape.keys.is_empty() {
            name += &format!(" by {}", summary.shape.keys.iter().join(", "));
        }
        name.extend(summary.sketch.map(|sketch| format!(" as {sketch}")));
        SummaryReport {
            name,
            stream: summary.shape.stream.clone(),
            phase: kept.phase,
            widths_ms: summary.layout.widths_ms(kept.retention_ms).collect(),
            retention_ms: kept.retention_ms,
            cost_ms_per_s: bill.cost(self.solution.costs),
            memory_bytes: bill.memory_bytes as u64,
            disk_bytes: bill.disk_bytes as u64,
            readers: self.users[unit]
                .iter()
                .map(|&query| self.solution.trees[query].query.name.clone())
                .collect(),
        }
    }
}

fn recurrence(query: &Query) -> String {
    let runs = match query.recurrence {
        Recurrence::Once(1) => "once".to_owned(),
        Recurrence::Once(runs) => format!("{runs} times"),
        Recurrence::Every { interval_ms, .. } => format!("every {}", duration(interval_ms)),
        Recurrence::Rate(per_s) => format!("about {} times a minute", number(60.0 * per_s)),
        Recurrence::Live(interval_ms) => format!("live, every {}", duration(interval_ms)),
    };
    match query.range {
        Some(range) => format!("{runs}, for {} steps of {}", range.steps.round(), duration(range.step_ms)),
        None => runs,
    }
}
