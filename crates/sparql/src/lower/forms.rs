//! The four query forms, and the end of every plan: rows per instant, with their terms spelled.

use std::collections::HashMap;
use std::sync::Arc;

use bifrons_engine::{Call, Change, INSTANT, Limit, column};
use bifrons_janusql::Operator;
use bifrons_term::TERM_TYPE;
use datafusion::logical_expr::{LogicalPlan, Projection};
use itertools::Itertools;
use oxrdf::Variable;
use spargebra::algebra::{Expression, Function, GraphPattern};
use spargebra::term::{TermPattern, TriplePattern};

use super::context::Context;
use super::join::Mode;
use super::modifiers::Ordering;
use super::solutions::build::{and, bound, is, or, var};
use super::solutions::{Column, Solutions, field, name};
use super::triple::as_expression;
use super::{Lowering, Result};
use crate::Form;
use crate::aggregates::Aggregate;
use crate::analysis::{Variables, in_scope, used};
use crate::function::Helper;

/// The name of each result column, with the variable that fills it.
type Heading = Vec<(String, Variable)>;

impl<'a> Lowering<'a> {
    pub(super) fn form(&mut self) -> Result<(LogicalPlan, Form)> {
        let (pattern, context) = (self.query.pattern(), self.default_context()?);
        let triples = |variables: [Variable; 3]| {
            ["subject", "predicate", "object"].map(String::from).into_iter().zip(variables).collect()
        };
        let (solutions, heading, ordering, form) = match &self.query.sparql {
            spargebra::Query::Select { .. } => {
                let mut heading = Heading::new();
                pattern.on_in_scope_variable(|variable| {
                    heading.push((variable.as_str().to_owned(), variable.clone()))
                });
                let (solutions, ordering) = self.select(pattern, &context, &in_scope(pattern), true)?;
                (solutions, heading.into_iter().unique().collect(), ordering, Form::Solutions)
            }
            spargebra::Query::Ask { .. } => {
                let (solutions, result) = self.ask(pattern, &context)?;
                (solutions, vec![("result".to_owned(), result)], Ordering::new(), Form::Boolean)
            }
            spargebra::Query::Construct { template, .. } => {
                let (solutions, variables) = self.construct(template, pattern, &context)?;
                (solutions, triples(variables), Ordering::new(), Form::Triples)
            }
            spargebra::Query::Describe { .. } => {
                let (solutions, variables) = self.describe(pattern, &context)?;
                (solutions, triples(variables), Ordering::new(), Form::Triples)
            }
        };
        Ok((self.output(solutions, &heading, ordering)?, form))
    }

    fn output(
        &self,
        mut solutions: Solutions,
        heading: &Heading,
        mut ordering: Ordering,
    ) -> Result<LogicalPlan> {
        let shown: Variables = heading.iter().map(|(_, variable)| variable.clone()).collect();
        let continuous = !super::schedule(self.query, self.catalog).grids.is_empty();
        if continuous && heading.iter().any(|(name, _)| name == INSTANT) {
            let message = format!("?{INSTANT} is taken: every row of a continuous query has it");
            return Err(self.refuse(None, message, Some("give the variable another name".into())));
        }
        if self.query.operator != Operator::Rstream {
            let change =
                if self.query.operator == Operator::Istream { Change::Entered } else { Change::Left };
            ordering.retain(|(variable, _)| shown.contains(variable));
            solutions = solutions.keep(&shown)?.map(|relation| relation.changes(change))?;
        }
        let solutions = solutions.keep(
            &shown.into_iter().chain(ordering.iter().map(|(variable, _)| variable.clone())).collect(),
        )?;
        let (relation, order) = self.with_order(&solutions, &ordering)?;
        let spelled = heading
            .iter()
            .map(|(name, variable)| self.help(Helper::Spell, vec![solutions.value(variable)]).alias(name));
        let columns = continuous.then(|| column(INSTANT)).into_iter().chain(spelled).collect();
        Ok(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(relation.expand(order)?))?))
    }

    fn ask(&mut self, pattern: &'a GraphPattern, context: &Context<'a>) -> Result<(Solutions, Variable)> {
        let (count, result) = (self.names.fresh("count"), self.names.fresh("result"));
        let mut solutions = self.lower(pattern, context, &Variables::new())?.keep(&Variables::new())?;
        if solutions.relation.is_constant() {
            solutions = solutions.map(|relation| {
                relation.limit(Limit { groups: Vec::new(), order: Vec::new(), skip: 0, keep: 1 })
            })?;
        }
        let call = Call { function: Aggregate::Count.to_string(), arguments: Vec::new() };
        solutions.columns.insert(count.clone(), Column { certain: true, values: 1.0 });
        let counted = solutions
            .map(|relation| relation.aggregate(Vec::new(), vec![(call, field(&count, TERM_TYPE))]))?;
        let any = Expression::Greater(Box::new(var(&count)), Box::new(oxrdf::Literal::from(0).into()));
        Ok((self.extend(counted, &result, &any)?, result))
    }

    fn construct(
        &mut self,
        template: &[TriplePattern],
        pattern: &'a GraphPattern,
        context: &Context<'a>,
    ) -> Result<(Solutions, [Variable; 3])> {
        let rows: Vec<[TermPattern; 3]> = template
            .iter()
            .map(|triple| [triple.subject.clone(), triple.predicate.clone().into(), triple.object.clone()])
            .collect();
        let needed = rows.iter().flatten().flat_map(|term| used(&as_expression(term))).collect();
        let solutions = self.lower(pattern, context, &needed)?;
        let (solutions, [subject, predicate, object]) = self.fill(solutions, &rows)?;
        let valid = and(
            or(is(Function::IsIri, &subject), is(Function::IsBlank, &subject)),
            and(is(Function::IsIri, &predicate), bound(&object)),
        );
        Ok((self.filter(solutions, &valid)?.distinct()?, [subject, predicate, object]))
    }

    /// The triples of each resource in the default graph and the windows, and those of the blank nodes in them.
    fn describe(
        &mut self,
        pattern: &'a GraphPattern,
        context: &Context<'a>,
    ) -> Result<(Solutions, [Variable; 3])> {
        let variables = in_scope(pattern);
        let solutions = self.lower(pattern, context, &variables)?;
        let (resources, [resource]) =
            self.fill(solutions, &variables.into_iter().map(|variable| [variable.into()]).collect_vec())?;
        let (triple, [subject, predicate, object]) = self.any_triple();
        let all: Variables = [&subject, &predicate, &object].into_iter().cloned().collect();
        let places: Vec<_> = self
            .query
            .windows
            .iter()
            .map(|window| self.enter(&window.name, context))
            .chain([context.clone()])
            .collect();
        let triples = Solutions::union(
            places.iter().map(|place| self.occurrences(&triple, place, &all)).collect::<Result<_>>()?,
        )?;
        let links = self.filter(triples.clone(), &is(Function::IsBlank, &object))?;
        let resources = self
            .filter(resources, &bound(&resource))?
            .assume_certain(&resource)
            .rename(&resource, &subject)?;
        let resources = resources
            .map(|relation| relation.closure(links.relation, &name(&subject), &name(&object), Vec::new()))?;
        Ok((
            self.join(triples, resources, Mode::Inner, None, &all)?.distinct()?,
            [subject, predicate, object],
        ))
    }

    /// Each row of a template for each solution, whose blank nodes are its own.
    fn fill<const N: usize>(
        &mut self,
        mut solutions: Solutions,
        template: &[[TermPattern; N]],
    ) -> Result<(Solutions, [Variable; N])> {
        // A table has the number of the source of each term. Its own column is the first source, for constants.
        let [choices, constants] =
            ["choice", "constant"].map(|purpose| [(); N].map(|()| self.names.fresh(purpose)));
        let (mut sources, mut numbers, mut rows) = (Vec::new(), HashMap::new(), Vec::new());
        for row in template {
            let mut cells = vec![None; 2 * N];
            for (index, term) in row.iter().enumerate() {
                let mut number = 0;
                match as_expression(term) {
                    Expression::NamedNode(iri) => cells[N + index] = Some(super::spelling((&iri).into())),
                    Expression::Literal(literal) => {
                        cells[N + index] = Some(super::spelling((&literal).into()))
                    }
                    _ if numbers.contains_key(term) => number = numbers[term],
                    expression => {
                        let source;
                        (solutions, source) = self.as_column(solutions, &expression)?;
                        sources.push(source);
                        number = *numbers.entry(term).or_insert(sources.len());
                    }
                }
                cells[index] = Some(number.to_string());
            }
            rows.push(cells);
        }
        let table = Solutions::table(&[&choices[..], &constants[..]].concat(), rows)?;
        let output = table.variables().into_iter().chain(sources.iter().cloned()).collect();
        let mut filled = self.join(solutions, table, Mode::Inner, None, &output)?;
        for (choice, constant) in choices.iter().zip(&constants) {
            let arguments = [choice, constant]
                .into_iter()
                .chain(&sources)
                .map(|variable| filled.value(variable))
                .collect();
            let column = Column { certain: false, values: filled.rows };
            filled = filled.with(choice, self.help(Helper::Choose, arguments), column)?;
        }
        Ok((filled.keep(&choices.iter().cloned().collect())?, choices))
    }
}
