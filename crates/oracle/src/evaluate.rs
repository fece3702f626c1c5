//! Evaluates a query at each of its instants, from scratch.

use std::collections::HashSet;

use anyhow::Result;
use bifrons_janusql::{Operator, Query, walk};
use oxrdf::{Literal, Term, Triple};
use spareval::{QueryEvaluator, QueryResults};
use spargebra::Query::{Ask, Construct, Describe, Select};
use spargebra::algebra::QueryDataset;

use crate::data::Data;
use crate::graphs::{Graph, Graphs};
use crate::instants::{content, instants};
use crate::lower::{Lowering, Matching};
use crate::table::{Row, Table};
use crate::{baseline, functions};

type Cells = Vec<Option<Term>>;

/// How to run a query.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The earliest instant, instead of the first at which a window holds an event.
    pub from_ms: Option<i64>,
    /// The latest instant, instead of the last at which a window holds an event.
    pub to_ms: Option<i64>,
    /// Lets `spareval` reorder joins. That is more code to trust, but large inputs need it.
    pub optimise: bool,
}

/// The rows of a query at each instant.
///
/// `CONSTRUCT` and `DESCRIBE` give the columns `subject`, `predicate` and `object`, and `ASK` gives `result`.
pub fn evaluate(query: &Query, data: &Data, options: Options) -> Result<Table> {
    let evaluator = functions::evaluator(query.pattern());
    let mut evaluation = Evaluation {
        query,
        data,
        graphs: Graphs::new(&data.graphs, query.sparql.dataset()),
        evaluator: if options.optimise { evaluator } else { evaluator.without_optimizations() },
    };
    let mut table = Table { columns: columns(query), rows: Vec::new() };
    let mut previous = Vec::new();
    for instant_ms in instants(&query.windows, data, options)? {
        let current = evaluation.at(instant_ms)?;
        let reported = match query.operator {
            Operator::Rstream => current.clone(),
            Operator::Istream => difference(&current, &previous),
            Operator::Dstream => difference(&previous, &current),
        };
        table.rows.extend(reported.into_iter().map(|cells| Row { instant_ms, cells }));
        previous = current;
    }
    Ok(table)
}

fn columns(query: &Query) -> Vec<String> {
    let mut columns = Vec::new();
    match &query.sparql {
        Select { pattern, .. } => pattern.on_in_scope_variable(|variable| columns.push(variable.as_str())),
        Construct { .. } | Describe { .. } => columns.extend(["subject", "predicate", "object"]),
        Ask { .. } => columns.push("result"),
    }
    columns.into_iter().map(str::to_owned).collect()
}

/// The distinct rows that are not among `excluded`.
fn difference(rows: &[Cells], excluded: &[Cells]) -> Vec<Cells> {
    let mut seen: HashSet<_> = excluded.iter().collect();
    rows.iter().filter(|row| seen.insert(row)).cloned().collect()
}

pub(crate) struct Evaluation<'a> {
    pub query: &'a Query,
    pub data: &'a Data,
    pub graphs: Graphs,
    evaluator: QueryEvaluator,
}

impl Evaluation<'_> {
    fn at(&mut self, instant_ms: Option<i64>) -> Result<Vec<Cells>> {
        let query = self.query;
        if let Some(baseline) = &query.baseline {
            for triple in baseline::triples(self, baseline, instant_ms)? {
                self.graphs.add(&triple, Graph::default());
            }
        }
        for (index, window) in query.windows.iter().enumerate() {
            self.graphs.fill(
                index,
                window.distinct,
                self.data.stream_of(window)?,
                &content(window.extent, instant_ms.unwrap_or_default()),
            );
        }
        let mut plain = query.sparql.clone();
        let lowering = Lowering::new(&query.windows, &self.graphs.names, instant_ms);
        *walk::root(&mut plain) = lowering.lower(query.pattern(), &Matching::default());

        // Only DESCRIBE reads the default graph. It describes from the static one and from every window.
        let windows = (0..query.windows.len()).map(Some).chain([None]);
        let default = windows.map(|window| Graph { window, name: None }.triples()).collect();
        let (Select { dataset, .. }
        | Construct { dataset, .. }
        | Describe { dataset, .. }
        | Ask { dataset, .. }) = &mut plain;
        *dataset = Some(QueryDataset { default, named: None });

        let rows = self.run(&plain);
        self.graphs.clear();
        rows
    }

    pub fn run(&self, query: &spargebra::Query) -> Result<Vec<Cells>> {
        Ok(match self.evaluator.prepare(query).execute(&self.graphs.dataset)? {
            QueryResults::Boolean(result) => vec![vec![Some(Literal::from(result).into())]],
            QueryResults::Solutions(solutions) => {
                solutions.map(|solution| Ok(solution?.values().to_vec())).collect::<Result<_>>()?
            }
            QueryResults::Graph(triples) => {
                let rows = triples.map(|triple| {
                    let Triple { subject, predicate, object } = triple?;
                    Ok(vec![Some(subject.into()), Some(predicate.into()), Some(object)])
                });
                difference(&rows.collect::<Result<Vec<_>>>()?, &[])
            }
        })
    }
}
