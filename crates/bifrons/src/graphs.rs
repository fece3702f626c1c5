//! The static graphs. They are one stream that holds each quad once, so that scanning it gives a set.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int32Type;
use bifrons_engine::{Events, Span};
use bifrons_formats::input::{InputFormat, Timing};
use bifrons_formats::quads;
use bifrons_log::{Commit, Kind};
use bifrons_term::spelling::Spelled;
use bifrons_term::{Term, column};
use hashbrown::HashSet;
use itertools::Itertools;
use oxrdf::NamedNode;
use xxhash_rust::xxh3::xxh3_128;

use crate::error::Result;
use crate::live::graphs_in_use;
use crate::load::{LoadOptions, Loaded, Source};
use crate::store::Store;
use crate::streams::{copy, quads_spec};

pub(crate) const STATIC_STREAM: &str = "bifrons:graphs";
const EARLIER_PREFIX: &str = "bifrons:graphs:";

/// The stream that has the static graphs as they were under this id, while a query compares with them.
pub(crate) fn earlier_name(id: u64) -> String {
    format!("{EARLIER_PREFIX}{id}")
}

impl Store {
    /// Stores static graphs, each source into the graph of that name or else the default one. A source that
    /// has named graphs of its own keeps them.
    ///
    /// Sources for the same graph are merged. They replace what it held before, and other graphs stay as they
    /// are. If this fails or is killed, nothing changes.
    pub fn load_graphs(
        &self,
        graphs: Vec<(Option<NamedNode>, Source<'_>)>,
        options: &LoadOptions,
    ) -> Result<Loaded> {
        let _one_at_a_time = self.graphs_lock.lock();
        let (mut loader, mut loaded) =
            (self.log.loader(STATIC_STREAM, quads_spec(Kind::Graph)), Loaded::default());
        // A reader removes the repeats within one source.
        let mut seen = (graphs.len() > 1).then(HashSet::new);
        let mut replaced = HashSet::new();
        for (graph, source) in graphs {
            let (name, mut options, mut events) =
                (graph.as_ref().map(NamedNode::to_string), options.clone(), 0);
            options.read.blank_scope = name.as_ref().map_or(0, |name| xxh3_128(name.as_bytes()));
            options.read.timing = Timing::Static { graph };
            let summary = source.read(InputFormat::of_graph_path, &options, &mut loaded, |mut batch| {
                replaced.extend(ids(&batch[quads::GRAPH]));
                if let Some(seen) = &mut seen {
                    batch = retain(&batch, fingerprints(&batch).into_iter().map(|quad| seen.insert(quad)))?;
                }
                events += batch.num_rows() as u64;
                Ok(loader.push(batch)?)
            })?;
            loaded.events += events;
            replaced
                .extend((summary.events == 0).then(|| name.map_or(Term::UNBOUND, |name| Term::of(&name)).0));
        }
        for part in self.streams().parts(STATIC_STREAM, None, Events::within(Span::ALWAYS)) {
            let columns = quads::schema()
                .fields()
                .iter()
                .map(|field| part.read(field.name()))
                .collect::<Result<_, _>>()?;
            let batch = RecordBatch::try_new(quads::schema(), columns)?;
            loader.push(retain(
                &batch,
                ids(&batch[quads::GRAPH]).into_iter().map(|graph| !replaced.contains(&graph)),
            )?)?;
        }
        self.keep_earlier_graphs()?;
        loader.commit(bifrons_log::LoadOptions { receipts: Vec::new(), replace: true })?;
        Ok(loaded)
    }

    /// Copies the graphs that are about to be replaced if a query may need them, and deletes those that none does.
    fn keep_earlier_graphs(&self) -> Result<()> {
        let snapshot = self.log.snapshot();
        let in_use = graphs_in_use(&snapshot)?;
        let needed = in_use.iter().flatten().map(|&id| earlier_name(id)).collect_vec();
        for name in snapshot.streams().map(|stream| stream.name()) {
            if name.starts_with(EARLIER_PREFIX) && needed.iter().all(|needed| needed != name) {
                self.log.append(Commit::new().delete_stream(name)).wait()?;
            }
        }
        match snapshot.stream(STATIC_STREAM).filter(|_| in_use.is_some()) {
            Some(graphs) => copy(graphs, Span::ALWAYS, |_, _| true, &self.log, &earlier_name(graphs.id())),
            None => Ok(()),
        }
    }

    /// The static graphs that hold triples, each with their number. The default graph has no name, and is first.
    pub fn graphs(&self) -> Result<Vec<(Option<NamedNode>, u64)>> {
        let mut sizes = BTreeMap::<_, u64>::new();
        for part in self.streams().parts(STATIC_STREAM, None, Events::within(Span::ALWAYS)) {
            let column = part.read(quads::GRAPH)?;
            let column = column.as_dictionary::<Int32Type>();
            for (entry, triples) in column.keys_iter().counts() {
                let name = match entry
                    .map(|entry| Spelled::parse(column.values().as_string::<i32>().value(entry)))
                {
                    Some(Spelled::Iri(iri)) => Some(NamedNode::new_unchecked(iri)),
                    Some(_) => continue,
                    None => None,
                };
                *sizes.entry(name).or_default() += triples as u64;
            }
        }
        Ok(sizes.into_iter().collect())
    }
}

/// The term ids of a stored column. The default graph is unbound.
fn ids(stored: &ArrayRef) -> Vec<i128> {
    let stored = stored.as_dictionary::<Int32Type>();
    column::terms(&stored.with_values(std::sync::Arc::new(column::identify(stored.values().as_string()))))
        .to_vec()
}

fn fingerprints(batch: &RecordBatch) -> Vec<u128> {
    let columns =
        [quads::SUBJECT, quads::PREDICATE, quads::OBJECT, quads::GRAPH].map(|name| ids(&batch[name]));
    (0..batch.num_rows())
        .map(|row| xxh3_128(columns.each_ref().map(|ids| ids[row].to_le_bytes()).as_flattened()))
        .collect()
}

fn retain(batch: &RecordBatch, wanted: impl Iterator<Item = bool>) -> Result<RecordBatch> {
    Ok(filter_record_batch(batch, &wanted.map(Some).collect::<BooleanArray>())?)
}
