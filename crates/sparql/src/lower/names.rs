//! The variables that the lowering adds to those of the query.

use std::collections::HashMap;

use bifrons_janusql::Query;
use bifrons_janusql::walk::root;
use oxrdf::Variable;
use spargebra::algebra::GraphPattern;
use spargebra::term::TermPattern;

use crate::analysis::{Variables, each_pattern, each_used, mentioned, own_terms, spelled};

pub(super) struct Names {
    taken: Variables,
    /// The variables that are only ever joined on or counted, so that their text is never needed.
    unspelled: Variables,
    /// The variables that stand for blank nodes, which are no part of a solution.
    pub(super) blank: Variables,
    times: HashMap<Variable, Variable>,
}

impl Names {
    /// Replaces the blank nodes of `query` by variables, and the random names of its aggregates by short ones.
    pub(super) fn prepare(query: &mut Query) -> Self {
        let template = match &query.sparql {
            spargebra::Query::Construct { template, .. } => {
                mentioned(&GraphPattern::Bgp { patterns: template.clone() })
            }
            _ => Variables::new(),
        };
        let baseline = query.baseline.as_ref().map(|baseline| mentioned(&baseline.block)).unwrap_or_default();
        let taken = &(&mentioned(query.pattern()) | &template) | &baseline;
        let mut names =
            Self { taken, unspelled: Variables::new(), blank: Variables::new(), times: HashMap::new() };
        names.rename(root(&mut query.sparql));
        super::seasons::hoist(root(&mut query.sparql), &mut names);
        if let Some(baseline) = &mut query.baseline {
            names.rename(&mut baseline.block);
        }
        let shown = match (&query.sparql, query.pattern()) {
            (
                spargebra::Query::Construct { .. } | spargebra::Query::Ask { .. },
                GraphPattern::Project { inner, .. },
            ) => inner,
            (_, pattern) => pattern,
        };
        names.unspelled = &names.taken - &(&(&spelled(shown) | &template) | &baseline);
        names
    }

    fn rename(&mut self, pattern: &mut GraphPattern) {
        let (mut blanks, mut aggregates) = (HashMap::new(), HashMap::new());
        each_pattern(pattern, &mut |node| {
            for term in own_terms(node) {
                if let TermPattern::BlankNode(blank) = term {
                    *term = blanks.entry(blank.clone()).or_insert_with(|| self.fresh("blank")).clone().into();
                }
            }
            if let GraphPattern::Group { aggregates: own, .. } = node {
                for (variable, _) in own {
                    *variable =
                        aggregates.entry(variable.clone()).or_insert_with(|| self.fresh("aggregate")).clone();
                }
            }
        });
        each_pattern(pattern, &mut |node| {
            each_used(node, &mut |variable| *variable = aggregates.get(variable).unwrap_or(variable).clone());
        });
        self.blank.extend(blanks.into_values());
    }

    /// A variable that nothing else has.
    pub(super) fn fresh(&mut self, purpose: &str) -> Variable {
        let candidates =
            (self.taken.len()..).map(|number| Variable::new_unchecked(format!("_{purpose}{number}")));
        let variable = candidates
            .into_iter()
            .find(|variable| !self.taken.contains(variable))
            .expect("numbers do not run out");
        self.taken.insert(variable.clone());
        variable
    }

    /// The variable that holds the event time of `variable`.
    pub(super) fn time_of(&mut self, variable: &Variable) -> Variable {
        if !self.times.contains_key(variable) {
            let time = self.fresh("time");
            self.times.insert(variable.clone(), time);
        }
        self.times[variable].clone()
    }

    pub(super) fn known_time_of(&self, variable: &Variable) -> Option<&Variable> {
        self.times.get(variable)
    }

    /// `variables` and those that hold their event times.
    pub(super) fn with_times(&self, variables: &Variables) -> Variables {
        variables.iter().filter_map(|variable| self.times.get(variable)).chain(variables).cloned().collect()
    }

    pub(super) fn is_spelled(&self, variable: &Variable) -> bool {
        !self.unspelled.contains(variable)
    }
}
