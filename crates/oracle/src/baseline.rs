//! The triples that `USING BASELINE w LAST|AGGREGATE` adds to the default graph.

use std::collections::HashMap;

use anyhow::{Context, Result};
use bifrons_janusql::{BASELINE_NAMESPACE, Baseline};
use oxrdf::{GraphName, Literal, NamedNode, Quad, Term, Variable};
use spargebra::algebra::GraphPattern;

use crate::evaluate::Evaluation;
use crate::functions::{mean, number, time_ms};
use crate::instants::baseline_instances;
use crate::lower::{Lowering, in_scope};

/// For each anchor and other variable: the mean of its readings if all are numbers, else the latest.
pub(crate) fn triples(
    evaluation: &mut Evaluation,
    baseline: &Baseline,
    instant_ms: Option<i64>,
) -> Result<Vec<Quad>> {
    let windows = &evaluation.query.windows;
    let index =
        windows.iter().position(|window| window.name == baseline.window).context("undeclared window")?;
    let variables = in_scope(&baseline.block);
    let time = Variable::new_unchecked("oracle-time");
    let mut readings: HashMap<_, Vec<(Option<i64>, Term)>> = HashMap::new();
    for instance in baseline_instances(windows[index].extent, baseline.mode, instant_ms.unwrap_or_default()) {
        evaluation.graphs.fill(
            index,
            windows[index].distinct,
            evaluation.data.stream_of(&windows[index])?,
            &instance,
        );
        for variable in variables.iter().filter(|variable| **variable != baseline.anchor) {
            let lowering = Lowering::new(windows, &evaluation.graphs.names, instant_ms);
            let (inner, expression) = lowering.readings(&baseline.block, variable);
            let pattern = GraphPattern::Project {
                inner: Box::new(GraphPattern::Extend {
                    inner: Box::new(inner),
                    variable: time.clone(),
                    expression,
                }),
                variables: vec![baseline.anchor.clone(), variable.clone(), time.clone()],
            };
            for cells in
                evaluation.run(&spargebra::Query::Select { dataset: None, pattern, base_iri: None })?
            {
                if let [Some(Term::NamedNode(anchor)), Some(value), time] = &cells[..] {
                    readings
                        .entry((anchor.clone(), variable))
                        .or_default()
                        .push((time.as_ref().and_then(time_ms), value.clone()));
                }
            }
        }
        evaluation.graphs.clear();
    }
    let triples = readings.into_iter().filter_map(|((anchor, variable), readings)| {
        let predicate = NamedNode::new_unchecked(format!("{BASELINE_NAMESPACE}{}", variable.as_str()));
        Some(Quad::new(anchor, predicate, summarise(readings)?, GraphName::DefaultGraph))
    });
    Ok(triples.collect())
}

fn summarise(readings: Vec<(Option<i64>, Term)>) -> Option<Term> {
    match readings.iter().map(|(_, value)| number(value)).collect::<Option<Vec<_>>>() {
        Some(numbers) => Some(Literal::from(mean(&numbers)).into()),
        None => readings.into_iter().max_by_key(|(time_ms, _)| *time_ms).map(|(_, value)| value),
    }
}
