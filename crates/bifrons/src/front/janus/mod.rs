//! Janus-QL, RSP-QL and SPARQL.

mod baseline;
mod binding;
mod catalog;
mod values;
mod words;

use bifrons_engine::{Change, Streams};
use bifrons_formats::output::Shape;
use bifrons_janusql::{Extent, Operator};
use bifrons_sparql::Form;
use oxrdf::NamedNode;
use spargebra::algebra::{GraphPattern, QueryDataset};

pub use self::binding::short_name;
use self::catalog::{Catalog, graph_names};
pub(crate) use self::values::{plain_text, typed_column};
use super::{Binding, Compiled, Unknown};
use crate::error::Result;
use crate::graphs::STATIC_STREAM;
use crate::language::QueryOptions;
use crate::query::Query;
use crate::store::Store;

#[derive(Clone)]
pub(crate) struct Janus {
    text: String,
    parsed: bifrons_janusql::Query,
    /// One for each window.
    pub(super) bindings: Vec<Binding>,
}

pub(super) fn parse(text: &str, options: &QueryOptions) -> Result<bifrons_janusql::Query> {
    Ok(bifrons_janusql::parse(text, options.base_iri.as_deref())?)
}

impl Store {
    /// Prepares a SPARQL query with these static graphs in place of its own `FROM` and `FROM NAMED`.
    pub fn prepare_with_dataset(
        &self,
        text: &str,
        default: Vec<NamedNode>,
        named: Vec<NamedNode>,
    ) -> Result<Query> {
        use spargebra::Query::{Ask, Construct, Describe, Select};
        let options = QueryOptions::default();
        let mut parsed = parse(text, &options)?;
        let (Ask { dataset, .. }
        | Construct { dataset, .. }
        | Describe { dataset, .. }
        | Select { dataset, .. }) = &mut parsed.sparql;
        *dataset = Some(QueryDataset { default, named: Some(named) });
        let front = Janus::bind(text, parsed, &self.streams(), Unknown::Refuse)?.into();
        Query::new(self.prepared(front, &options))
    }
}

impl Janus {
    pub(super) fn new(text: &str, parsed: bifrons_janusql::Query, bindings: Vec<Binding>) -> Self {
        Self { text: text.to_owned(), parsed, bindings }
    }

    pub(super) fn bind(
        text: &str,
        parsed: bifrons_janusql::Query,
        streams: &Streams,
        unknown: Unknown,
    ) -> Result<Self> {
        let bindings = binding::bind(&parsed, text, streams, unknown)?;
        Ok(Self::new(text, parsed, bindings))
    }

    pub(super) fn streams(&self) -> impl Iterator<Item = &str> {
        self.bindings.iter().map(|binding| binding.stream.as_str()).chain([STATIC_STREAM])
    }

    pub(super) fn compile(&self, streams: &Streams) -> Result<Compiled> {
        let Self { text, parsed, bindings } = self;
        for (window, binding) in parsed.windows.iter().zip(bindings) {
            binding::check_kind(window, &binding.stream, text, streams)?;
        }
        let graph_names = if parsed.sparql.dataset().is_some() { graph_names(streams)? } else { Vec::new() };
        let (plan, form) =
            bifrons_sparql::compile(parsed, text, &Catalog { streams, bindings, graph_names })?;
        let (shape, key) = match form {
            Form::Solutions => (Shape::Solutions, group_key(parsed.pattern())),
            Form::Boolean => (Shape::Boolean, Some(Vec::new())),
            Form::Triples => (Shape::Triples, None),
        };
        let key = key.filter(|key| key.iter().all(|name| plan.schema().column_with_name(name).is_some()));
        Ok(Compiled {
            plan,
            shape,
            key,
            calendar_step_ms: None,
            is_ordered: is_ordered(parsed.pattern()),
            refusal: None,
        })
    }

    pub(super) fn has_live_window(&self) -> bool {
        self.parsed.windows.iter().any(|window| matches!(window.extent, Extent::Live { .. }))
    }

    pub(super) fn change(&self) -> Option<Change> {
        match self.parsed.operator {
            Operator::Rstream => None,
            Operator::Istream => Some(Change::Entered),
            Operator::Dstream => Some(Change::Left),
        }
    }

    pub(super) fn whole(&self) -> Self {
        let mut whole = self.clone();
        whole.parsed.operator = Operator::Rstream;
        whole
    }
}

fn is_ordered(pattern: &GraphPattern) -> bool {
    use GraphPattern::{Distinct, OrderBy, Project, Reduced, Slice};
    match pattern {
        Slice { inner, .. } | Distinct { inner } | Reduced { inner } => is_ordered(inner),
        Project { inner, .. } => matches!(**inner, OrderBy { .. }),
        _ => false,
    }
}

/// The variables of the outermost `GROUP BY`, if each row is one of its groups. A join of groups has the keys of both.
fn group_key(mut pattern: &GraphPattern) -> Option<Vec<String>> {
    use GraphPattern::{Distinct, Extend, Filter, Group, Join, LeftJoin, OrderBy, Project, Reduced, Slice};
    while let Slice { inner, .. }
    | Distinct { inner }
    | Reduced { inner }
    | Project { inner, .. }
    | OrderBy { inner, .. }
    | Extend { inner, .. }
    | Filter { inner, .. } = pattern
    {
        pattern = inner;
    }
    if let Join { left, right } | LeftJoin { left, right, .. } = pattern {
        let (mut key, others) = (group_key(left)?, group_key(right)?);
        key.extend(others.into_iter().filter(|name| !key.contains(name)).collect::<Vec<_>>());
        return Some(key);
    }
    let Group { variables, .. } = pattern else { return None };
    Some(variables.iter().map(|variable| variable.as_str().to_owned()).collect())
}
