//! Which triple patterns match once per event, rather than once per distinct triple.
//!
//! Within an aggregate, those whose object reaches its argument: directly, or through `BIND` and
//! plain projections, but not through `DISTINCT`, `LIMIT` or another `GROUP BY`, nor from inside
//! `EXISTS`, `MINUS` or a path. `COUNT(*)`, and the count of a variable that is no pattern's object,
//! take a `WINDOW` block's only pattern, or its only one with a variable object.

use bifrons_janusql::{Window, walk};
use spargebra::algebra::{AggregateExpression, AggregateFunction, Expression, GraphPattern};
use spargebra::term::{TermPattern, TriplePattern, Variable};

/// The way from the place where a search began down to a pattern.
#[derive(Clone, Default)]
struct Route<'a> {
    /// The innermost `WINDOW` block on the way.
    block: Option<*const GraphPattern>,
    /// Each `UNION` on the way, and whether its left side was taken.
    unions: Vec<(*const GraphPattern, bool)>,
    /// The variables that reach the top.
    reaching: Vec<Variable>,
    window: Option<&'a Window>,
}

/// A triple pattern or a path in a window.
struct Site<'a> {
    /// None for a path.
    triple: Option<&'a TriplePattern>,
    route: Route<'a>,
}

impl Site<'_> {
    fn reaches(&self, position: fn(&TriplePattern) -> &TermPattern) -> bool {
        matches!(self.triple.map(position), Some(TermPattern::Variable(variable)) if self.route.reaching.contains(variable))
    }

    fn has_variable_object(&self) -> bool {
        matches!(self.triple.map(object), Some(TermPattern::Variable(_) | TermPattern::BlankNode(_)))
    }

    /// Whether no solution comes from both.
    fn is_alternative_to(&self, other: &Self) -> bool {
        self.route.unions.iter().any(|&(union, is_left)| other.route.unions.contains(&(union, !is_left)))
    }
}

fn subject(triple: &TriplePattern) -> &TermPattern {
    &triple.subject
}

fn object(triple: &TriplePattern) -> &TermPattern {
    &triple.object
}

/// Looks for patterns below one place in a query.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub windows: &'a [Window],
    /// The window that the place is in.
    pub window: Option<&'a Window>,
    pub below: &'a GraphPattern,
}

impl<'a> Search<'a> {
    /// The patterns that match once per event within an aggregate.
    pub fn per_event(self, aggregate: &AggregateExpression) -> Vec<&'a TriplePattern> {
        let (variables, is_count) = match aggregate {
            AggregateExpression::CountSolutions { distinct: true }
            | AggregateExpression::FunctionCall { distinct: true, .. } => return Vec::new(),
            AggregateExpression::CountSolutions { .. } => (None, true),
            AggregateExpression::FunctionCall { name, expr, .. } => {
                (Some(variables_of(expr)), *name == AggregateFunction::Count)
            }
        };
        let sites = self.sites(variables.clone().unwrap_or_default());
        let counts_blocks = is_count && !sites.iter().any(|site| site.reaches(object));
        let is_counted = |site: &&Site| {
            if !counts_blocks {
                return site.reaches(object);
            }
            let block: Vec<_> = sites.iter().filter(|other| other.route.block == site.route.block).collect();
            let is_only = block.len() == 1
                || site.has_variable_object()
                    && block.iter().filter(|other| other.has_variable_object()).count() == 1;
            is_only && (variables.is_none() || block.iter().any(|other| other.reaches(subject)))
        };
        let counts_repeats = |site: &&Site| site.route.window.is_some_and(|window| !window.distinct);
        sites.iter().filter(counts_repeats).filter(is_counted).filter_map(|site| site.triple).collect()
    }

    /// The patterns whose events give an expression its time: the first that has one of the
    /// expression's variables as its object, else as its subject, and one on each side of a `UNION`.
    pub fn timed(self, expression: &Expression) -> Vec<&'a TriplePattern> {
        let sites = self.sites(variables_of(expression));
        let position = if sites.iter().any(|site| site.reaches(object)) { object } else { subject };
        let mut chosen: Vec<&Site> = Vec::new();
        for site in sites.iter().filter(|site| site.reaches(position)) {
            if chosen.iter().all(|earlier| site.is_alternative_to(earlier)) {
                chosen.push(site);
            }
        }
        chosen.iter().filter_map(|site| site.triple).collect()
    }

    fn sites(self, reaching: Vec<Variable>) -> Vec<Site<'a>> {
        let mut sites = self.collect(self.below, Route { reaching, window: self.window, ..Route::default() });
        sites.retain(|site| site.route.window.is_some());
        sites
    }

    fn collect(self, pattern: &'a GraphPattern, mut route: Route<'a>) -> Vec<Site<'a>> {
        use GraphPattern as P;
        match pattern {
            P::Bgp { patterns } => {
                patterns.iter().map(|triple| Site { triple: Some(triple), route: route.clone() }).collect()
            }
            P::Path { .. } => vec![Site { triple: None, route }],
            P::Graph { name, inner } => {
                if let Some(window) = self.windows.iter().find(|window| *name == window.name.clone().into()) {
                    (route.window, route.block) = (Some(window), Some(std::ptr::from_ref(pattern)));
                }
                self.collect(inner, route)
            }
            P::Extend { inner, variable, expression } => {
                if route.reaching.contains(variable) {
                    route.reaching.extend(variables_of(expression));
                }
                self.collect(inner, route)
            }
            P::Project { inner, variables } => {
                route.reaching.retain(|variable| variables.contains(variable));
                self.collect(inner, route)
            }
            P::Join { left, right } | P::LeftJoin { left, right, .. } | P::Union { left, right } => {
                let side = |(side, is_left): (&'a P, bool)| {
                    let mut route = route.clone();
                    if matches!(pattern, P::Union { .. }) {
                        route.unions.push((pattern, is_left));
                    }
                    self.collect(side, route)
                };
                [(&**left, true), (right, false)].into_iter().flat_map(side).collect()
            }
            P::Filter { inner, .. } | P::OrderBy { inner, .. } | P::Minus { left: inner, .. } => {
                self.collect(inner, route)
            }
            _ => Vec::new(),
        }
    }
}

/// The variables of an expression, outside `EXISTS`.
fn variables_of(expression: &Expression) -> Vec<Variable> {
    match expression {
        Expression::Variable(variable) | Expression::Bound(variable) => vec![variable.clone()],
        _ => walk::operands(&mut expression.clone())
            .into_iter()
            .flat_map(|operand| variables_of(operand))
            .collect(),
    }
}
