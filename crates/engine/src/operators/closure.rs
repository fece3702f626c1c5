//! Transitive closure over time: a node is reachable while all edges of some path to it hold.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;

use crate::Result;
use crate::columns::{SpanColumns, Spans, gather, pick, positions, values};
use crate::exec::{Blocking, Held, Run};
use crate::groups::{Groups, pairs};
use crate::instants::Span;
use crate::keys::{KeyTable, Keys};

/// Column positions. A node's key is its own column, then those that paths stay along.
pub(crate) struct Closure {
    seed_node: Vec<usize>,
    /// The seed's other columns, which say where a path began.
    seed_origin: Vec<usize>,
    edge_from: Vec<usize>,
    edge_to: Vec<usize>,
}

impl Closure {
    pub(crate) fn new(
        seeds: &Schema,
        edges: &Schema,
        node: &str,
        next: &str,
        along: &[String],
    ) -> Result<Self> {
        let key = |schema, name: &str| positions(schema, &[&[name.to_owned()], along].concat());
        let seed_node = key(seeds, node)?;
        let seed_origin =
            (0..values(seeds.fields()).len()).filter(|&column| column != seed_node[0]).collect();
        Ok(Self { seed_node, seed_origin, edge_from: key(edges, node)?, edge_to: key(edges, next)? })
    }
}

impl Blocking for Closure {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let (seeds, edges) = (run.collect(0).await?, run.collect(1).await?);
        let (seeds, edges) = (&seeds.rows, &edges.rows);
        let fields: Vec<_> =
            self.seed_node.iter().map(|&column| Arc::clone(&run.schema.fields()[column])).collect();
        let mut nodes = Keys::new(&fields);
        let mut number = |rows: &RecordBatch, key| nodes.intern(&pick(rows, key), rows.num_rows());
        let (starts, from, to) =
            (number(seeds, &self.seed_node)?, number(edges, &self.edge_from)?, number(edges, &self.edge_to)?);
        let mut origins = KeyTable::default();
        let origin_of = origins.intern(&pick(seeds, &self.seed_origin), seeds.num_rows())?;
        let seeds_by_origin = Groups::new(pairs(&origin_of), origins.len(), |_| ());
        let mut search = Search {
            outgoing: Groups::new(pairs(&from), nodes.len(), |_| ()),
            to,
            edge_spans: Spans::of(edges),
            reached: vec![Vec::new(); nodes.len()],
        };

        let (mut seed_rows, mut node_rows, mut spans) = (Vec::new(), Vec::new(), SpanColumns::default());
        let memory = run.memory();
        for origin in 0..origins.len() as u32 {
            let own = seeds_by_origin.of(origin);
            let start = |&seed: &u32| {
                (starts[seed as usize], Spans::of(seeds).get(seed as usize).intersect(run.scope.span()))
            };
            for (node, span) in search.from(own.iter().map(start).collect()) {
                seed_rows.push(own[0]);
                node_rows.push(node);
                spans.push(span);
            }
            memory.try_resize(spans.len() * size_of::<(u32, u32, Span)>())?;
            tokio::task::consume_budget().await;
        }
        let mut columns: Vec<ArrayRef> = gather(values(seeds.columns()), &seed_rows.into())?;
        columns[self.seed_node[0]] = gather(&nodes.columns()?[..1], &node_rows.into())?.remove(0);
        run.hold(spans.with_values(&run.schema, columns)?)
    }
}

struct Search<'a> {
    outgoing: Groups,
    to: Vec<u32>,
    edge_spans: Spans<'a>,
    /// For each node, the disjoint spans in which the current origin reaches it, sorted.
    reached: Vec<Vec<Span>>,
}

impl Search<'_> {
    /// The nodes that are reachable from `pending`, in disjoint spans. Only time that is new to a node is
    /// passed on along its edges.
    fn from(&mut self, mut pending: Vec<(u32, Span)>) -> Vec<(u32, Span)> {
        let mut found = Vec::new();
        while let Some((node, span)) = pending.pop() {
            let known = found.len();
            cover(&mut self.reached[node as usize], span, |new| found.push((node, new)));
            for &(_, new) in &found[known..] {
                let onward =
                    |&edge: &u32| (self.to[edge as usize], self.edge_spans.get(edge as usize).intersect(new));
                pending
                    .extend(self.outgoing.of(node).iter().map(onward).filter(|(_, span)| !span.is_empty()));
            }
        }
        found.iter().for_each(|&(node, _)| self.reached[node as usize].clear());
        found
    }
}

/// Adds `span` to sorted, disjoint spans, and reports the pieces of it that they lacked.
fn cover(covered: &mut Vec<Span>, span: Span, mut new: impl FnMut(Span)) {
    if span.is_empty() {
        return;
    }
    let first = covered.partition_point(|other| other.until < span.since);
    let end = covered.partition_point(|other| other.since <= span.until);
    let (mut merged, mut rest) = (span, span);
    for other in &covered[first..end] {
        if other.since > rest.since {
            new(Span::new(rest.since, other.since));
        }
        rest.since = rest.since.max(other.until);
        merged = merged.hull(*other);
    }
    if !rest.is_empty() {
        new(rest);
    }
    covered.splice(first..end, [merged]);
}
