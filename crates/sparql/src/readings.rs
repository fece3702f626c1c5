//! Which triple patterns of a window stand for readings, and so match once for each event.
//!
//! A window is a set of triples. But within an aggregate, a pattern whose object reaches the argument matches
//! once per event, so that 20, 20 and 26 average 22. So does a pattern whose event time is asked for.

use std::collections::BTreeSet;

use bifrons_janusql::{Query, Window};
use oxrdf::Variable;
use spargebra::algebra::GraphPattern;
use spargebra::term::{NamedNodePattern, TermPattern, TriplePattern};

use crate::analysis::{Variables, used};

/// One triple pattern at one place in the algebra, which does not move while it is lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PatternId(usize);

impl PatternId {
    pub(crate) fn of(triple: &TriplePattern) -> Self {
        Self(std::ptr::from_ref(triple).addr())
    }
}

pub(crate) type PatternIds = BTreeSet<PatternId>;

/// The patterns of one `WINDOW` block whose solutions flow to the top of some pattern, each with those of
/// the variables in question that reach down to it.
struct Block<'a> {
    distinct: bool,
    triples: Vec<(&'a TriplePattern, Variables)>,
    /// Its property paths, which are patterns but never readings.
    paths: usize,
}

/// Looks for readings under an aggregate's input, which itself lies in `window`, if in any.
#[derive(Clone, Copy)]
pub(crate) struct Readings<'a> {
    pub(crate) query: &'a Query,
    pub(crate) input: &'a GraphPattern,
    pub(crate) window: Option<&'a Window>,
}

impl<'a> Readings<'a> {
    /// The patterns whose object reaches one of `variables`.
    pub(crate) fn of(self, variables: Variables) -> PatternIds {
        let blocks = self.blocks(variables);
        let triples = blocks.iter().filter(|block| !block.distinct).flat_map(|block| &block.triples);
        triples
            .filter(|(triple, reaching)| is_among(&triple.object, reaching))
            .map(|(triple, _)| PatternId::of(triple))
            .collect()
    }

    /// The objects that reach one of `variables`.
    pub(crate) fn objects(self, variables: Variables) -> Vec<Variable> {
        let object = |(triple, reaching): (&TriplePattern, Variables)| match &triple.object {
            TermPattern::Variable(object) if reaching.contains(object) => Some(object.clone()),
            _ => None,
        };
        self.blocks(variables).into_iter().flat_map(|block| block.triples).filter_map(object).collect()
    }

    /// The patterns that `COUNT` counts. For `*` or a subject, that is a block's only pattern, or its only one
    /// with a variable object.
    pub(crate) fn counted(self, variables: Option<Variables>) -> PatternIds {
        let blocks = self.blocks(variables.clone().unwrap_or_default());
        let has = |block: &Block<'_>, term: fn(&TriplePattern) -> &TermPattern| {
            block.triples.iter().any(|(triple, reaching)| is_among(term(triple), reaching))
        };
        if let Some(variables) =
            variables.clone().filter(|_| blocks.iter().any(|block| has(block, |triple| &triple.object)))
        {
            return self.of(variables);
        }
        let only = |block: &Block<'_>| {
            let triples = block.triples.iter().map(|(triple, _)| *triple);
            let alone = block.triples.len() + block.paths == 1;
            let mut candidates =
                triples.filter(|triple| alone || matches!(triple.object, TermPattern::Variable(_)));
            candidates.next().filter(|_| candidates.next().is_none()).map(PatternId::of)
        };
        let counted = |block: &&Block<'_>| {
            !block.distinct && (variables.is_none() || has(block, |triple| &triple.subject))
        };
        blocks.iter().filter(counted).filter_map(only).collect()
    }

    /// The patterns that give the event time of `variable`: the first with it as the object, or else as the
    /// subject, and under a `UNION` one on each side.
    pub(crate) fn timing(self, variable: &Variable) -> PatternIds {
        let find = |term| self.first(self.input, self.window.is_some(), variable, term);
        Some(find(|triple| &triple.object))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| find(|triple| &triple.subject))
    }

    fn first(
        self,
        pattern: &GraphPattern,
        timed: bool,
        variable: &Variable,
        term: fn(&TriplePattern) -> &TermPattern,
    ) -> PatternIds {
        use GraphPattern as P;
        let within = |inner: &GraphPattern| self.first(inner, timed, variable, term);
        match pattern {
            P::Bgp { patterns } if timed => {
                let holds = |triple: &&TriplePattern| matches!(term(triple), TermPattern::Variable(own) if own == variable);
                patterns.iter().find(holds).map(PatternId::of).into_iter().collect()
            }
            P::Join { left, right } | P::LeftJoin { left, right, .. } => {
                Some(within(left)).filter(|found| !found.is_empty()).unwrap_or_else(|| within(right))
            }
            P::Union { left, right } => &within(left) | &within(right),
            P::Graph { name, inner } => {
                self.first(inner, timed || self.window_of(name).is_some(), variable, term)
            }
            P::Project { inner, variables } if variables.contains(variable) => within(inner),
            P::Filter { inner, .. }
            | P::Extend { inner, .. }
            | P::OrderBy { inner, .. }
            | P::Minus { left: inner, .. } => within(inner),
            _ => PatternIds::new(),
        }
    }

    fn blocks(self, variables: Variables) -> Vec<Block<'a>> {
        let mut blocks: Vec<_> = self.window.map(Block::new).into_iter().collect();
        self.collect(self.input, &variables, self.window.map(|_| 0), &mut blocks);
        blocks
    }

    /// Follows solutions down through joins, unions, `BIND` and plain projections. `DISTINCT`, `LIMIT` and
    /// `GROUP BY` make rows of their own, so nothing below them is a reading.
    fn collect(
        self,
        pattern: &'a GraphPattern,
        reaching: &Variables,
        block: Option<usize>,
        blocks: &mut Vec<Block<'a>>,
    ) {
        use GraphPattern as P;
        match (pattern, block) {
            (P::Bgp { patterns }, Some(block)) => {
                blocks[block].triples.extend(patterns.iter().map(|triple| (triple, reaching.clone())));
            }
            (P::Path { .. }, Some(block)) => blocks[block].paths += 1,
            (P::Join { left, right } | P::LeftJoin { left, right, .. } | P::Union { left, right }, _) => {
                self.collect(left, reaching, block, blocks);
                self.collect(right, reaching, block, blocks);
            }
            (P::Graph { name, inner }, _) => {
                let own = self.window_of(name).map(|window| {
                    blocks.push(Block::new(window));
                    blocks.len() - 1
                });
                self.collect(inner, reaching, own.or(block), blocks);
            }
            (P::Extend { inner, variable, expression }, _) if reaching.contains(variable) => {
                self.collect(inner, &(reaching | &used(expression)), block, blocks);
            }
            (P::Project { inner, variables }, _) => {
                let projected =
                    variables.iter().filter(|variable| reaching.contains(variable)).cloned().collect();
                self.collect(inner, &projected, block, blocks);
            }
            (
                P::Filter { inner, .. }
                | P::Extend { inner, .. }
                | P::OrderBy { inner, .. }
                | P::Minus { left: inner, .. },
                _,
            ) => {
                self.collect(inner, reaching, block, blocks);
            }
            _ => {}
        }
    }

    fn window_of(self, name: &NamedNodePattern) -> Option<&'a Window> {
        match name {
            NamedNodePattern::NamedNode(name) => self.query.window(name),
            NamedNodePattern::Variable(_) => None,
        }
    }
}

impl Block<'_> {
    fn new(window: &Window) -> Self {
        Self { distinct: window.distinct, triples: Vec::new(), paths: 0 }
    }
}

fn is_among(term: &TermPattern, variables: &Variables) -> bool {
    matches!(term, TermPattern::Variable(variable) if variables.contains(variable))
}
