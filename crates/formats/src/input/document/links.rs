//! Spreads the times of observations to the nodes around them: results, sensors, units.
//!
//! Statements link nodes in both directions, and a node takes the times of its nearest observations. A sensor
//! that made many has all their times, so a file gives the events that its observations would give as
//! separate messages.
//!
//! An observation whose time is missing must not take its neighbours' in silence. So no link leads to a node
//! that stands where observations stand: as the object of a predicate that elsewhere points at an observation,
//! or as the subject of a predicate that an observation has.

use std::ops::Range;

use hashbrown::HashSet;
use oxrdf::vocab::rdf;

use super::timing::is_time;
use super::{Document, Statement, UNTIMED};
use crate::input::ReadError;

/// Shared descriptions may give this many events for each statement of the document, and a million at least.
const REPEATS_PER_STATEMENT_MAX: usize = 32;

/// A run of `Inherited::times_ms`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    start: u32,
    end: u32,
}

impl Run {
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// The times that each node has from the observations around it.
#[derive(Default)]
pub(super) struct Inherited {
    runs: Vec<Run>,
    times_ms: Vec<i64>,
}

impl Inherited {
    /// Searches breadth first from all observations at once.
    pub fn new(document: &Document, own_ms: &[i64]) -> Result<Self, ReadError> {
        let links = links(document, own_ms);
        let mut inherited = Self { runs: vec![Run::default(); own_ms.len()], times_ms: Vec::new() };
        let mut frontier: Vec<u32> =
            (0..own_ms.len() as u32).filter(|&node| is_time(own_ms[node as usize])).collect();
        for &node in &frontier {
            inherited.runs[node as usize] = inherited.store(&[own_ms[node as usize]]);
        }
        let (mut offers, mut union, mut merged) = (Vec::new(), Vec::new(), 0);
        while !frontier.is_empty() {
            offers.clear();
            for from in frontier.drain(..) {
                let onward = links[links.partition_point(|link| link.0 < from)..].iter();
                let unreached =
                    onward.take_while(|link| link.0 == from).filter(|link| inherited.of(link.1).is_empty());
                offers.extend(unreached.map(|link| (link.1, inherited.runs[from as usize])));
            }
            offers.sort_unstable();
            offers.dedup();
            for group in offers.chunk_by(|a, b| a.0 == b.0) {
                let (node, mut run) = group[0];
                if group.len() > 1 {
                    merged += group.iter().map(|(_, run)| run.range().len()).sum::<usize>();
                    check(document, merged)?;
                    union.clear();
                    union.extend(group.iter().flat_map(|(_, run)| &inherited.times_ms[run.range()]));
                    union.sort_unstable();
                    union.dedup();
                    run = inherited.store(&union);
                }
                inherited.runs[node as usize] = run;
                frontier.push(node);
            }
        }
        Ok(inherited)
    }

    fn store(&mut self, times_ms: &[i64]) -> Run {
        let start = self.times_ms.len() as u32;
        self.times_ms.extend_from_slice(times_ms);
        Run { start, end: self.times_ms.len() as u32 }
    }

    /// A node's distinct times, in order.
    pub fn of(&self, node: u32) -> &[i64] {
        self.runs.get(node as usize).map_or(&[], |run| &self.times_ms[run.range()])
    }

    /// Refuses a document whose statements with these subjects would give too many events.
    pub fn check_repeats(
        &self,
        document: &Document,
        subjects: impl Iterator<Item = u32>,
    ) -> Result<(), ReadError> {
        check(document, subjects.map(|subject| self.of(subject).len()).sum())
    }
}

fn check(document: &Document, repeats: usize) -> Result<(), ReadError> {
    let repeats_max =
        (document.statements.len() * REPEATS_PER_STATEMENT_MAX).clamp(1_000_000, i32::MAX as usize);
    if repeats <= repeats_max {
        return Ok(());
    }
    Err(ReadError::TooLarge(format!(
        "{} describes sensors or other things that its observations share, and repeating that for each \
         observation gives more than the limit of {repeats_max} events: move the description to a static graph",
        document.name
    )))
}

/// The steps `(from, to)` that a time may take, sorted.
fn links(document: &Document, own_ms: &[i64]) -> Vec<(u32, u32)> {
    let is_observation = |node: u32| own_ms[node as usize] != UNTIMED;
    let (mut from_observations, mut to_observations) = (HashSet::new(), HashSet::new());
    // Two things of one class have nothing to do with each other.
    from_observations.extend(document.terms.find(rdf::TYPE.to_string().as_bytes()));
    for statement in &document.statements {
        if is_observation(statement.subject) {
            from_observations.insert(statement.predicate);
        }
        if is_observation(statement.object) {
            to_observations.insert(statement.predicate);
        }
    }
    let mut links = Vec::new();
    for &Statement { subject, predicate, object, .. } in &document.statements {
        if !document.terms.get(object).starts_with(['<', '_']) {
            continue;
        }
        if !is_observation(object) && !to_observations.contains(&predicate) {
            links.push((subject, object));
        }
        if !is_observation(subject) && !from_observations.contains(&predicate) {
            links.push((object, subject));
        }
    }
    links.sort_unstable();
    links
}
