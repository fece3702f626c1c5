//! Joins, blocks and filters: takes them apart into one list, and joins that in the cheapest order it can find.

use itertools::Itertools;
use oxrdf::Variable;
use spargebra::algebra::{Expression, Function, GraphPattern, PropertyPathExpression};
use spargebra::term::{GroundTerm, NamedNodePattern, TermPattern, TriplePattern};

use super::context::Context;
use super::join::joined_rows;
use super::solutions::Solutions;
use super::{Lowering, Result, spelling};
use crate::analysis::{Variables, any_operand, conjuncts, in_scope, looks_outside, used};

/// One operand of the join.
enum Item<'a> {
    Triple(&'a TriplePattern),
    Path(&'a TermPattern, &'a PropertyPathExpression, &'a TermPattern),
    Values(&'a [Variable], &'a [Vec<Option<GroundTerm>>]),
    EachGraph(&'a Variable, &'a GraphPattern),
    /// One row if the graph exists. A `GRAPH` block with no triple of its own must still check that.
    GraphExists,
    Other(&'a GraphPattern),
}

impl Item<'_> {
    fn variables(&self) -> Variables {
        let terms = |terms: &[&TermPattern]| {
            let variable = |term: &&TermPattern| {
                if let TermPattern::Variable(variable) = term { Some(variable.clone()) } else { None }
            };
            terms.iter().filter_map(variable).collect()
        };
        match self {
            Self::Triple(triple) => {
                terms(&[&triple.subject, &triple.predicate.clone().into(), &triple.object])
            }
            Self::Path(subject, _, object) => terms(&[subject, object]),
            Self::Values(variables, _) => variables.iter().cloned().collect(),
            Self::EachGraph(variable, inner) => {
                in_scope(inner).into_iter().chain([(*variable).clone()]).collect()
            }
            Self::GraphExists => Variables::new(),
            Self::Other(pattern) => in_scope(pattern),
        }
    }
}

struct Filter<'a> {
    condition: &'a Expression,
    needs: Variables,
    /// Whether it must wait for the whole join: it is costly, or may differ between copies of a row.
    last: bool,
    context: Context<'a>,
}

#[derive(Default)]
struct Conjunction<'a> {
    items: Vec<(Item<'a>, Context<'a>)>,
    filters: Vec<Filter<'a>>,
}

impl<'a> Lowering<'a> {
    pub(super) fn conjunction(
        &mut self,
        pattern: &'a GraphPattern,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        Ok(self.factors(pattern, context, needed, &Variables::new())?.remove(0))
    }

    /// Relations whose join is the solutions of `pattern`, and which have only variables of `apart` in common.
    /// There is just one if that is empty, or if a filter reads from several.
    pub(super) fn factors(
        &mut self,
        pattern: &'a GraphPattern,
        context: &Context<'a>,
        needed: &Variables,
        apart: &Variables,
    ) -> Result<Vec<Solutions>> {
        let mut all = Conjunction::default();
        self.take_apart(pattern, context, true, &mut all)?;
        let Conjunction { items, mut filters } = all;
        let needed = context.with_carried(needed);
        let substituted = context.substituted.iter().map(|(variable, ..)| variable.clone());
        let shared = items.iter().flat_map(|(item, _)| item.variables()).chain(substituted).duplicates();
        let wanted = shared
            .chain(filters.iter().flat_map(|filter| filter.needs.clone()))
            .chain(needed.clone())
            .collect();

        // A path between two variables waits, so that it can start from what the rest has found.
        let waits = |(item, _): &(Item<'a>, _)| {
            matches!(item, Item::Path(TermPattern::Variable(_), _, TermPattern::Variable(_)))
        };
        let (mut paths, items): (Vec<_>, Vec<_>) = items.into_iter().partition(waits);
        let mut parts = items
            .iter()
            .map(|(item, context)| self.item(item, context, &wanted))
            .collect::<Result<Vec<_>>>()?;
        let has_cases = |part: &Solutions| context.carried().iter().all(|variable| part.has(variable));
        if !context.substituted.is_empty() || !parts.iter().any(has_cases) {
            parts.extend(context.seed()?);
        }
        if parts.is_empty() && paths.is_empty() {
            parts.push(Solutions::unit()?);
        }
        loop {
            let waiting: Variables = paths.iter().flat_map(|(path, _)| path.variables()).collect();
            self.apply_filters(&mut parts, &mut filters, &waiting)?;
            let pair = cheapest_pair(&parts, &context.with_carried(apart), false).or_else(|| {
                let must_be_whole = apart.is_empty() || !filters.is_empty();
                cheapest_pair(&parts, &context.carried(), paths.is_empty()).filter(|_| must_be_whole)
            });
            if let Some((first, second)) = pair {
                let (right, left) = (parts.remove(second), parts.remove(first));
                let later = parts
                    .iter()
                    .flat_map(Solutions::variables)
                    .chain(filters.iter().flat_map(|filter| filter.needs.clone()));
                let output = later.chain(waiting).chain(needed.clone()).collect();
                parts.insert(first, self.inner_join(left, right, &output)?);
            } else if let Some((Item::Path(subject, path, object), context)) =
                nearest_path(&mut paths, &parts)
            {
                let solutions = self.path_from(&parts, subject, path, object, &context)?;
                parts.push(solutions);
            } else {
                break;
            }
        }
        for filter in filters {
            let (solutions, condition) = self.resolve(parts.remove(0), filter.condition, &filter.context)?;
            parts.push(self.filter(solutions, &condition)?);
        }
        Ok(parts)
    }

    /// The join of all `parts`, with every variable.
    pub(super) fn join_parts(&mut self, mut parts: Vec<Solutions>) -> Result<Solutions> {
        while let Some((first, second)) = cheapest_pair(&parts, &Variables::new(), true) {
            let (right, left) = (parts.remove(second), parts.remove(first));
            parts.insert(first, self.join_all(left, right)?);
        }
        Ok(parts.remove(0))
    }

    /// Adds the operands of `pattern` to `all`. It is `whole` if nothing is joined with it.
    fn take_apart(
        &mut self,
        pattern: &'a GraphPattern,
        context: &Context<'a>,
        whole: bool,
        all: &mut Conjunction<'a>,
    ) -> Result<()> {
        let (items, filters) = (all.items.len(), all.filters.len());
        let item = match pattern {
            GraphPattern::Bgp { patterns } => {
                all.items.extend(patterns.iter().map(|triple| (Item::Triple(triple), context.clone())));
                return Ok(());
            }
            GraphPattern::Join { left, right } => {
                self.take_apart(left, context, false, all)?;
                return self.take_apart(right, context, false, all);
            }
            GraphPattern::Graph { name: NamedNodePattern::NamedNode(name), inner } => {
                let context = self.enter(name, context);
                self.take_apart(inner, &context, whole, all)?;
                let own_triple = |(item, own): &(Item<'a>, Context<'a>)| {
                    matches!(item, Item::Triple(_)) && own.graphs == context.graphs
                };
                if self.query.window(name).is_none() && !all.items[items..].iter().any(own_triple) {
                    all.items.push((Item::GraphExists, context));
                }
                return Ok(());
            }
            GraphPattern::Filter { expr, inner } => {
                self.take_apart(inner, context, whole, all)?;
                // A filter sees only its own group. It may move out if the triples there bind all that it reads.
                let triples = all.items[items..].iter().filter(|(item, _)| matches!(item, Item::Triple(_)));
                if whole || used(expr).is_subset(&triples.flat_map(|(item, _)| item.variables()).collect()) {
                    for condition in conjuncts(expr) {
                        let needs = self.needs(condition, inner, context)?;
                        let last =
                            needs.is_empty() || looks_outside(condition) || any_operand(condition, is_random);
                        all.filters.push(Filter { condition, needs, last, context: context.clone() });
                    }
                    return Ok(());
                }
                all.items.truncate(items);
                all.filters.truncate(filters);
                Item::Other(pattern)
            }
            GraphPattern::Graph { name: NamedNodePattern::Variable(variable), inner } => {
                Item::EachGraph(variable, inner)
            }
            GraphPattern::Path { subject, path, object } => Item::Path(subject, path, object),
            GraphPattern::Values { variables, bindings } => Item::Values(variables, bindings),
            _ => Item::Other(pattern),
        };
        all.items.push((item, context.clone()));
        Ok(())
    }

    fn item(&mut self, item: &Item<'a>, context: &Context<'a>, needed: &Variables) -> Result<Solutions> {
        match *item {
            Item::Triple(triple) => match self.baseline(triple, context)? {
                Some(solutions) => Ok(solutions),
                None => self.triple(triple, context, needed),
            },
            Item::Path(subject, path, object) => self.path(subject, path, object, context),
            Item::Values(variables, rows) => {
                let cell = |term: &Option<GroundTerm>| {
                    term.clone().map(|term| spelling(oxrdf::Term::from(term).as_ref()))
                };
                Solutions::table(variables, rows.iter().map(|row| row.iter().map(cell).collect()).collect())
            }
            Item::EachGraph(variable, inner) => self.each_graph(variable, inner, context, needed),
            Item::GraphExists => self.existing_graphs(context),
            Item::Other(pattern) => self.lower(pattern, context, needed),
        }
    }

    /// Applies each filter to a part in which the variables that it reads already have their final values.
    fn apply_filters(
        &self,
        parts: &mut [Solutions],
        filters: &mut Vec<Filter<'a>>,
        waiting: &Variables,
    ) -> Result<()> {
        for index in 0..parts.len() {
            // A join that drops most rows is cheaper than a filter, and so goes first.
            if parts.iter().enumerate().any(|(at, other)| {
                at != index && joined_rows(&parts[index], other) < parts[index].rows / 10.0
            }) {
                continue;
            }
            let settled = |variable: &Variable| {
                let elsewhere =
                    || parts.iter().enumerate().any(|(other, part)| other != index && part.has(variable));
                parts[index].is_certain(variable) || !waiting.contains(variable) && !elsewhere()
            };
            let ready: Vec<_> =
                filters.extract_if(.., |filter| !filter.last && filter.needs.iter().all(settled)).collect();
            for filter in ready {
                parts[index] = self.filter(parts[index].clone(), &self.with_times(filter.condition))?;
            }
        }
        Ok(())
    }
}

fn is_random(expression: &Expression) -> bool {
    matches!(
        expression,
        Expression::FunctionCall(Function::Rand | Function::Uuid | Function::StrUuid | Function::BNode, _)
    )
}

/// The two parts with a variable in common, other than one that is `ignored`, whose join is smallest.
/// Failing that, if a `product` will do, the
/// two smallest.
fn cheapest_pair(parts: &[Solutions], ignored: &Variables, product: bool) -> Option<(usize, usize)> {
    let cost = |&(first, second): &(usize, usize)| {
        let (left, right) = (&parts[first], &parts[second]);
        let related = left.columns.keys().any(|variable| right.has(variable) && !ignored.contains(variable));
        (!related, joined_rows(left, right))
    };
    let pairs = (0..parts.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    let costs = pairs.map(|pair| (cost(&pair), pair)).filter(|((unrelated, _), _)| product || !unrelated);
    costs
        .min_by(|(one, _), (other, _)| one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)))
        .map(|(_, pair)| pair)
}

/// Takes a path that has an end among `parts`, or else any.
fn nearest_path<'a>(
    paths: &mut Vec<(Item<'a>, Context<'a>)>,
    parts: &[Solutions],
) -> Option<(Item<'a>, Context<'a>)> {
    let is_bound = |variable: &Variable| parts.iter().any(|part| part.is_certain(variable));
    let nearest = paths.iter().position(|(path, _)| path.variables().iter().any(is_bound));
    (!paths.is_empty()).then(|| paths.remove(nearest.unwrap_or(0)))
}
