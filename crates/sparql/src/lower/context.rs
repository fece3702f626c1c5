//! Where the triples of a pattern come from: a window, or the static dataset, and which of its graphs.

use bifrons_engine::{Span, Window};
use oxrdf::{NamedNode, Variable};
use spargebra::algebra::GraphPattern;

use super::solutions::Solutions;
use super::{Lowering, Result, spelling, window};
use crate::analysis::Variables;
use crate::readings::{PatternIds, Readings};
use crate::source::Graphs;

#[derive(Clone)]
pub(super) struct Context<'a> {
    pub(super) stream: &'a str,
    /// The declaration of the window, unless this is the static dataset.
    pub(super) declared: Option<&'a bifrons_janusql::Window>,
    pub(super) window: Window,
    pub(super) graphs: Graphs,
    /// Within `GRAPH ?g`, the carried variable that takes each triple's graph.
    pub(super) graph_variable: Option<Variable>,
    /// Whether this is the default graph, where a baseline's triples are.
    pub(super) is_default: bool,
    /// The patterns that match once per event.
    pub(super) readings: PatternIds,
    /// Whether event times serve only to find the latest value.
    pub(super) wants_latest: bool,
    /// Under `GRAPH ?g` or a correlated `EXISTS`, a pattern is evaluated once for each of these rows. That
    /// happens in one pass: every operator carries their variables along, as extra keys.
    pub(super) cases: Option<Solutions>,
    /// Variables that an `EXISTS` takes from outside, each with the carried variable that has its value, and
    /// whether that is always bound.
    pub(super) substituted: Vec<(Variable, Variable, bool)>,
    /// The event times that an `EXISTS` takes from outside.
    pub(super) outer: Variables,
}

impl Context<'_> {
    pub(super) fn carried(&self) -> Variables {
        self.cases.as_ref().map(Solutions::variables).unwrap_or_default()
    }

    pub(super) fn with_carried(&self, variables: &Variables) -> Variables {
        variables | &self.carried()
    }

    /// Whether no triple can match twice, so that a scan is a set as it is.
    pub(super) fn is_set(&self) -> bool {
        let merges =
            matches!(&self.graphs, Graphs::Among(names) if names.len() > 1) && self.graph_variable.is_none();
        self.declared.is_none() && !merges
    }

    /// The cases, with the variables that they substitute.
    pub(super) fn seed(&self) -> Result<Option<Solutions>> {
        let Some(mut seed) = self.cases.clone() else { return Ok(None) };
        for (variable, carried, certain) in &self.substituted {
            let (value, mut column) = (seed.value(carried), seed.columns[carried]);
            column.certain = *certain;
            seed = seed.with(variable, value, column)?;
        }
        Ok(Some(seed))
    }
}

impl<'a> Lowering<'a> {
    /// The context of the outermost pattern: the default graph of the query's dataset.
    pub(super) fn default_context(&self) -> Result<Context<'a>> {
        let dataset = self.query.sparql.dataset();
        let named =
            dataset.iter().flat_map(|dataset| dataset.default.iter().chain(dataset.named.iter().flatten()));
        self.check_graphs(named.collect())?;
        Ok(Context {
            stream: self.catalog.static_stream(),
            declared: None,
            window: Window::Fixed(Span::ALWAYS),
            graphs: dataset.map_or(Graphs::Default, |dataset| among(&dataset.default)),
            graph_variable: None,
            is_default: true,
            readings: PatternIds::new(),
            wants_latest: false,
            cases: None,
            substituted: Vec::new(),
            outer: Variables::new(),
        })
    }

    fn check_graphs(&self, named: Vec<&NamedNode>) -> Result<()> {
        let known = if named.is_empty() { Vec::new() } else { self.catalog.graph_names() };
        let Some(unknown) = named.into_iter().find(|name| !known.contains(name)) else { return Ok(()) };
        let mut help = format!("nothing is fetched, so load it with `--graph {}=PATH`", unknown.as_str());
        if !known.is_empty() {
            help += &format!("; the graphs are {}", itertools::join(known.iter().take(20), ", "));
        }
        Err(self.refuse(Some(unknown), format!("there is no graph {unknown}"), Some(help)))
    }

    /// The context within `WINDOW name` or `GRAPH name`.
    pub(super) fn enter(&self, name: &NamedNode, outer: &Context<'a>) -> Context<'a> {
        let inner = Context { graph_variable: None, is_default: false, ..outer.clone() };
        match self.query.windows.iter().enumerate().find(|(_, declared)| declared.name == *name) {
            // A baseline has moved its window before it enters the blocks.
            Some((_, declared)) if outer.declared == Some(declared) => {
                Context { graphs: Graphs::All, ..inner }
            }
            Some((index, declared)) => {
                let stream = self.catalog.stream(index);
                Context {
                    stream,
                    declared: Some(declared),
                    window: window(declared.extent),
                    graphs: Graphs::All,
                    ..inner
                }
            }
            None => {
                let visible = self.named_graphs(outer).is_none_or(|names| names.contains(name));
                Context { graphs: among(if visible { std::slice::from_ref(name) } else { &[] }), ..inner }
            }
        }
    }

    /// The solutions of `GRAPH ?variable { inner }`.
    pub(super) fn each_graph(
        &mut self,
        variable: &Variable,
        inner: &'a GraphPattern,
        outer: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        let graph = self.names.fresh("graph");
        let graphs = self.named_graphs(outer).map_or(Graphs::Named, among);
        let mut context =
            Context { graphs, graph_variable: Some(graph.clone()), is_default: false, ..outer.clone() };
        let names = self.existing_graphs(&context)?;
        context.cases = Some(match &outer.cases {
            Some(cases) => self.join_all(cases.clone(), names)?,
            None => names,
        });
        let mut needed = needed.clone();
        needed.insert(variable.clone());
        let solutions = self.lower(inner, &context, &needed)?;
        self.equate(solutions, &graph, &variable.clone().into())
    }

    /// The named graphs that the query is limited to, if it is.
    fn named_graphs(&self, context: &Context<'a>) -> Option<&'a [NamedNode]> {
        self.query.sparql.dataset().filter(|_| context.declared.is_none())?.named.as_deref()
    }

    pub(super) fn readings(&self, input: &'a GraphPattern, context: &Context<'a>) -> Readings<'a> {
        Readings { query: self.query, input, window: context.declared }
    }
}

fn among(names: &[NamedNode]) -> Graphs {
    Graphs::Among(names.iter().map(|name| spelling(name.into())).collect())
}
