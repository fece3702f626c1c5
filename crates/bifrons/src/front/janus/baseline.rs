//! The block of `USING BASELINE … LAST|AGGREGATE`, whose rows Janus reports beside the live ones.

use bifrons_engine::{Grid, Instants, Span};
use bifrons_janusql::Extent;
use itertools::Itertools;
use spargebra::algebra::GraphPattern;

use super::Janus;
use crate::front::Baseline;

impl Janus {
    /// The query whose rows are those of the block, with the variables that the whole query shows. A sliding
    /// window is evaluated at each instance that the baseline pools.
    pub(in crate::front) fn baseline(&self) -> Option<Baseline> {
        let baseline = self.parsed.baseline.clone()?;
        let mut parsed = self.whole().parsed;
        let own = in_scope(&baseline.block);
        let shown =
            in_scope(parsed.pattern()).into_iter().filter(|variable| own.contains(variable)).collect_vec();
        let variables = if shown.is_empty() { own } else { shown };
        parsed.baseline = None;
        parsed.sparql = spargebra::Query::Select {
            dataset: parsed.sparql.dataset().cloned(),
            pattern: GraphPattern::Project { inner: Box::new(baseline.block), variables },
            base_iri: parsed.sparql.base_iri().cloned(),
        };
        let windows = parsed.windows.into_iter().zip(self.bindings.iter().cloned());
        let bindings;
        (parsed.windows, bindings) = windows.filter(|(window, _)| window.name == baseline.window).unzip();
        let instants = match parsed.windows.first()?.extent {
            Extent::Offset { offset_ms, range_ms, step_ms, origin_ms } => Some(Box::new(move |instant_ms| {
                let grid = Grid::new(step_ms, origin_ms);
                let first_ms = grid.floor(instant_ms);
                Instants::new([grid], Span::through(first_ms, first_ms.saturating_add(offset_ms - range_ms)))
            }) as _),
            _ => None,
        };
        Some(Baseline { front: Self::new(&self.text, parsed, bindings).into(), instants })
    }
}

fn in_scope(pattern: &GraphPattern) -> Vec<oxrdf::Variable> {
    let mut variables = Vec::new();
    pattern.on_in_scope_variable(|variable| variables.push(variable.clone()));
    variables.into_iter().unique().collect()
}
