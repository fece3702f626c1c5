//! What a stream talks about, where its columns do not tell.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use bifrons_formats::quads;
use bifrons_log::{Kind, PartFilter};
use bifrons_metrics::{NAME, Selection};

use crate::error::Result;
use crate::store::Store;
use crate::streams::not_found;

impl Store {
    /// The predicates of an RDF stream with the number of their events, or the metrics of a metric stream with the
    /// number of their series. A table has neither.
    pub fn vocabulary(&self, name: &str) -> Result<BTreeMap<String, u64>> {
        let streams = self.streams();
        let (stream, mut counts) = (streams.get(name).ok_or_else(|| not_found(name))?, BTreeMap::new());
        let mut add = |word: &str, count: usize| {
            *counts.entry(word.trim_matches(['<', '>']).to_owned()).or_default() += count as u64;
        };
        match stream.spec().kind {
            Kind::Quads => {
                for part in stream.parts(&PartFilter::default()) {
                    if let Some(predicate) = part.cluster() {
                        add(predicate, part.rows());
                        continue;
                    }
                    let column = part.read(quads::PREDICATE)?;
                    let column = column.as_dictionary::<Int32Type>();
                    let mut uses = vec![0; column.values().len()];
                    column.keys_iter().flatten().for_each(|key| uses[key] += 1);
                    let predicates = column.values().as_string::<i32>().iter().zip(uses);
                    predicates
                        .filter(|(_, uses)| *uses > 0)
                        .for_each(|(it, uses)| add(it.unwrap_or(""), uses));
                }
            }
            Kind::Metrics => {
                let selection = Selection::new(streams.snapshots(), &[name.to_owned()], &[])?;
                let metrics = selection.present(i64::MIN..=i64::MAX)?.filter_map(|labels| labels.get(NAME));
                metrics.for_each(|metric| add(metric, 1));
            }
            _ => {}
        }
        Ok(counts)
    }
}
