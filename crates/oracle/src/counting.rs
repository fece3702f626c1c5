//! Which triple patterns match once per event, rather than once per distinct triple.
//!
//! Within an aggregate, those whose object reaches its argument: directly, or through `BIND` and
//! plain projections, but not through `DISTINCT`, `LIMIT` or another `GROUP BY`, nor from inside
//! `EXISTS`, `MINUS` or a path. `COUNT(*)`, and the count of a variable that is no pattern's object,
//! take a `WINDOW` block's only pattern, or its only one with a variable object.

use bifrons_janusql::{Window, walk};
use spargebra::algebra::{AggregateExpression, AggregateFunction, Expression, GraphPattern};
use spargebra::term::{NamedNodePattern, TermPattern, TriplePattern, Variable};

/// A triple pattern in a window.
pub(crate) struct Site<'a> {
    pub triple: &'a TriplePattern,
    /// The `WINDOW` block that holds it, unless the search began inside that.
    block: Option<&'a GraphPattern>,
    /// The variables that reach the place where the search began.
    reaching: Vec<Variable>,
    is_distinct: bool,
}

impl Site<'_> {
    fn reaches(&self, term: &TermPattern) -> bool {
        matches!(term, TermPattern::Variable(variable) if self.reaching.contains(variable))
    }

    fn shares_block(&self, other: &Self) -> bool {
        self.block.map(std::ptr::from_ref) == other.block.map(std::ptr::from_ref)
    }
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
        let (variables, may_count_subject) = match aggregate {
            AggregateExpression::CountSolutions { distinct: true }
            | AggregateExpression::FunctionCall { distinct: true, .. } => return Vec::new(),
            AggregateExpression::CountSolutions { .. } => (None, true),
            AggregateExpression::FunctionCall { name, expr, .. } => (
                Some(variables_of(expr)),
                *name == AggregateFunction::Count && matches!(expr, Expression::Variable(_)),
            ),
        };
        let sites = self.sites(variables.clone().unwrap_or_default());
        let counts_blocks = may_count_subject && !sites.iter().any(|site| site.reaches(&site.triple.object));
        let is_counted = |site: &&Site| {
            if !counts_blocks {
                return site.reaches(&site.triple.object);
            }
            let block: Vec<_> = sites.iter().filter(|other| other.shares_block(site)).collect();
            let has_variable_object = |site: &Site| matches!(site.triple.object, TermPattern::Variable(_));
            let is_only = block.len() == 1
                || has_variable_object(site)
                    && block.iter().filter(|other| has_variable_object(other)).count() == 1;
            is_only && (variables.is_none() || block.iter().any(|other| other.reaches(&other.triple.subject)))
        };
        sites.iter().filter(|site| !site.is_distinct).filter(is_counted).map(|site| site.triple).collect()
    }

    /// The pattern whose event gives an expression its time: the first that has one of the
    /// expression's variables as its object, else as its subject.
    pub fn timed(self, expression: &Expression) -> Option<&'a TriplePattern> {
        let sites = self.sites(variables_of(expression));
        let by_object = sites.iter().find(|site| site.reaches(&site.triple.object));
        by_object
            .or_else(|| sites.iter().find(|site| site.reaches(&site.triple.subject)))
            .map(|site| site.triple)
    }

    fn sites(self, reaching: Vec<Variable>) -> Vec<Site<'a>> {
        let mut sites = Vec::new();
        self.collect(None, reaching, &mut sites);
        sites
    }

    fn collect(
        self,
        block: Option<&'a GraphPattern>,
        mut reaching: Vec<Variable>,
        sites: &mut Vec<Site<'a>>,
    ) {
        use GraphPattern as P;
        let children = match self.below {
            P::Bgp { patterns } => {
                let site = |(triple, window): (_, &Window)| Site {
                    triple,
                    block,
                    reaching: reaching.clone(),
                    is_distinct: window.distinct,
                };
                return sites
                    .extend(patterns.iter().filter_map(|triple| Some((triple, self.window?))).map(site));
            }
            P::Graph { name, inner } => {
                let is_named = |window: &&Window| *name == NamedNodePattern::NamedNode(window.name.clone());
                if let Some(window) = self.windows.iter().find(is_named) {
                    return Self { window: Some(window), below: inner, ..self }.collect(
                        Some(self.below),
                        reaching,
                        sites,
                    );
                }
                vec![inner]
            }
            P::Extend { inner, variable, expression } => {
                if reaching.contains(variable) {
                    reaching.extend(variables_of(expression));
                }
                vec![inner]
            }
            P::Project { inner, variables } => {
                reaching.retain(|variable| variables.contains(variable));
                vec![inner]
            }
            P::Join { left, right } | P::LeftJoin { left, right, .. } | P::Union { left, right } => {
                vec![left, right]
            }
            P::Filter { inner, .. } | P::OrderBy { inner, .. } | P::Minus { left: inner, .. } => vec![inner],
            _ => vec![],
        };
        for below in children {
            Self { below, ..self }.collect(block, reaching.clone(), sites);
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
