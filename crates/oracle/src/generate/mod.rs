//! Seeded test cases: small streams and static graphs, and a query over them.
//!
//! Every query has exactly one right answer. So `LIMIT` follows a total order, `MIN` and `MAX` see
//! terms of one kind, numbers are exact in binary with one spelling each, and a statistic that
//! rounds is only ever reported, never compared.

mod data;
mod expression;
mod pattern;
mod query;

use std::fmt::{self, Display};

use anyhow::Result;
use fastrand::Rng;

use crate::data::{Data, event_lines};
use crate::evaluate::{Options, evaluate};
use crate::table::{Order, Table};

/// A query and all that it reads.
#[derive(Clone, Debug)]
pub struct Case {
    /// The text of the query.
    pub query: String,
    /// The streams `a` and `b`, and static graphs.
    pub data: Data,
    /// The bounds on its instants.
    pub options: Options,
    /// Whether the query orders its rows.
    pub order: Order,
}

impl Case {
    /// The case of a seed. It stays the same only as long as this crate does.
    ///
    /// An empty answer proves little, so only one seed in five settles for a case without rows.
    pub fn new(seed: u64) -> Self {
        let mut seeds = Rng::with_seed(seed);
        loop {
            let case = Self::draw(seeds.u64(..));
            if seed.is_multiple_of(5) || !case.expected().is_ok_and(|table| table.rows.is_empty()) {
                return case;
            }
        }
    }

    /// The oracle's answer.
    pub fn expected(&self) -> Result<Table> {
        evaluate(&bifrons_janusql::parse(&self.query, None)?, &self.data, self.options)
    }

    fn draw(seed: u64) -> Self {
        let mut random = Random(Rng::with_seed(seed));
        let start_ms = random.pick(&[0, 0, 1_700_000_000_000]);
        let data = data::generate(&mut random, start_ms);
        let mut bound =
            |least_ms, most_ms| random.one_in(6).then(|| start_ms + random.0.i64(least_ms..most_ms) * 250);
        let options = Options { from_ms: bound(-8, 20), to_ms: bound(20, 60), optimise: false };
        let (query, order) = Writer { random, start_ms, windows: 0, names_made: 0 }.query();
        Self { query, data, options, order }
    }
}

impl Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            formatter,
            "{}\n\n# from {:?} to {:?}",
            self.query, self.options.from_ms, self.options.to_ms
        )?;
        for (name, events) in &self.data.streams {
            write!(formatter, "\n# stream {name}\n{}", event_lines(events))?;
        }
        writeln!(formatter, "\n# static")?;
        self.data.graphs.iter().try_for_each(|quad| writeln!(formatter, "{quad} ."))
    }
}

struct Random(Rng);

impl Random {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0.u32(..bound as u32) as usize
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }
}

/// What a variable holds when it is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Iri,
    Integer,
    Decimal,
    Text,
    Time,
    /// Terms of any kind, which have no portable order.
    Mixed,
}

/// The variables that a pattern may bind.
#[derive(Clone, Debug, Default)]
struct Scope(Vec<(String, Kind)>);

impl Scope {
    fn add(&mut self, name: &str, kind: Kind) {
        if !self.0.iter().any(|(known, _)| known == name) {
            self.0.push((name.to_owned(), kind));
        }
    }

    fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, kind)| self.add(name, *kind));
    }

    fn of_kinds(&self, kinds: &[Kind]) -> Vec<String> {
        self.0.iter().filter(|(_, kind)| kinds.contains(kind)).map(|(name, _)| name.clone()).collect()
    }

    fn list(&self) -> String {
        self.0.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ")
    }
}

/// Writes one query.
struct Writer {
    random: Random,
    start_ms: i64,
    /// The windows are `:w0` and onward.
    windows: usize,
    names_made: usize,
}

impl Writer {
    fn fresh(&mut self) -> String {
        self.names_made += 1;
        format!("?x{}", self.names_made)
    }
}
