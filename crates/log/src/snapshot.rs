//! The whole state of a store as one immutable value, and how a commit changes it.
//!
//! The writer and recovery both go through [`Snapshot::apply`], so a replay gives the same positions and ids.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;

use bytes::Bytes;

use crate::commit::{Appended, Commit, Load, Operation, Receipt};
use crate::error::{Error, Result};
use crate::segment::SegmentFile;
use crate::spec::{Shape, StreamSpec};
use crate::stream::{Segments, StreamView};

/// All streams and records at one moment. It is cheap to clone, and stays readable whatever happens later.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub(crate) streams: Arc<BTreeMap<Arc<str>, Arc<StreamView>>>,
    pub(crate) records: Arc<BTreeMap<Arc<str>, Bytes>>,
    pub(crate) next_stream_id: u64,
}

impl Snapshot {
    /// The stream of exactly this name.
    pub fn stream(&self, name: &str) -> Option<&Arc<StreamView>> {
        self.streams.get(name)
    }

    /// All streams, in order of name.
    pub fn streams(&self) -> impl ExactSizeIterator<Item = &Arc<StreamView>> + Clone {
        self.streams.values()
    }

    /// The [id](StreamView::id) that the next new stream will get.
    pub fn next_stream_id(&self) -> u64 {
        self.next_stream_id
    }

    /// The value of a record.
    pub fn record(&self, key: &str) -> Option<&[u8]> {
        self.records.get(key).map(AsRef::as_ref)
    }

    /// The records whose keys start with `prefix`, in order of key.
    pub fn records<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let from_prefix = self.records.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from_prefix.map(|(key, value)| (&**key, &**value)).take_while(move |(key, _)| key.starts_with(prefix))
    }

    pub(crate) fn segment_files(&self) -> impl Iterator<Item = &Arc<SegmentFile>> {
        self.streams().flat_map(|stream| &stream.segments.list).filter_map(|segment| segment.file())
    }

    pub(crate) fn stream_mut(&mut self, name: &str) -> Option<&mut StreamView> {
        Arc::make_mut(&mut self.streams).get_mut(name).map(Arc::make_mut)
    }

    /// Whether the commit's receipt is known. A load that replaces its stream is never a repeat.
    pub(crate) fn is_repeat(&self, commit: &Commit) -> bool {
        let replaces = matches!(&commit.operations[..], [Operation::Load(load)] if load.replace);
        let is_known = |receipt: &Receipt| {
            let stream = self.stream(&receipt.stream);
            stream.is_some_and(|stream| receipt.digests.iter().any(|&digest| stream.has_digest(digest)))
        };
        !replaces && commit.receipt.as_ref().is_some_and(is_known)
    }

    /// Refuses a commit that does not fit the streams as they are.
    pub(crate) fn check(&self, commit: &Commit) -> Result<()> {
        // The spec of each stream that the commit names, and whether it has ever had an event.
        let mut changed: BTreeMap<&str, Option<(StreamSpec, bool)>> = BTreeMap::new();
        let existing =
            |name: &str| self.stream(name).map(|each| (each.spec().clone(), each.next_position > 0));
        for operation in &commit.operations {
            let (stream, spec, has_rows) = match operation {
                Operation::Append { stream, spec, batch } => (stream, spec, batch.num_rows() > 0),
                Operation::Load(load) => {
                    if load.replace {
                        changed.insert(&load.stream, None);
                    }
                    (&load.stream, &load.shape.spec, !load.positions.is_empty())
                }
                Operation::DeleteStream { stream } => {
                    changed.insert(stream, None);
                    continue;
                }
                Operation::Put { .. } | Operation::Remove { .. } => continue,
            };
            let current = changed.entry(stream).or_insert_with(|| existing(stream));
            let (own, is_used) = current.get_or_insert_with(|| (spec.clone(), false));
            (*own, *is_used) = (admit(own, *is_used, spec, stream)?, *is_used || has_rows);
        }
        let exists = |name: &str| changed.get(name).map_or(self.stream(name).is_some(), Option::is_some);
        match commit.receipt.as_ref().map(|receipt| receipt.stream.as_str()) {
            Some(name) if !exists(name) => {
                Err(Error::Invalid(format!("a receipt names the stream {name:?}, which does not exist")))
            }
            _ => Ok(()),
        }
    }

    /// Applies a commit that has passed [`Self::check`] and is no repeat.
    pub(crate) fn apply(&mut self, commit: &Commit) -> Result<Appended> {
        let mut positions = Vec::new();
        for operation in &commit.operations {
            match operation {
                Operation::Append { stream, spec, batch } => {
                    positions.push(self.stream_for(stream, spec)?.append(batch)?);
                }
                Operation::Load(load) => positions.push(self.attach(load)?),
                Operation::DeleteStream { stream } => {
                    drop(Arc::make_mut(&mut self.streams).remove(&**stream))
                }
                Operation::Put { key, value } => {
                    Arc::make_mut(&mut self.records).insert(key.as_str().into(), value.clone());
                }
                Operation::Remove { key } => drop(Arc::make_mut(&mut self.records).remove(&**key)),
            }
        }
        if let Some(receipt) = &commit.receipt
            && let Some(stream) = self.stream_mut(&receipt.stream)
        {
            let is_load = matches!(commit.operations[..], [Operation::Load(_)]);
            let receipts = if is_load { &mut stream.load_receipts } else { &mut stream.commit_receipts };
            receipt.digests.iter().for_each(|&digest| receipts.insert(digest));
        }
        Ok(Appended { positions, repeated: false })
    }

    fn attach(&mut self, load: &Load) -> Result<Range<u64>> {
        if load.replace {
            Arc::make_mut(&mut self.streams).remove(&*load.stream);
        }
        let stream = self.stream_for(&load.stream, &load.shape.spec)?;
        let first = stream.next_position;
        let shift = first.cast_signed() - load.positions.start.cast_signed();
        let added = load.segments.iter().map(|segment| segment.shifted(shift)).collect::<Result<Vec<_>>>()?;
        stream.segments = Segments::new(stream.segments.list.iter().cloned().chain(added));
        stream.next_position += load.positions.end - load.positions.start;
        Ok(first..stream.next_position)
    }

    /// The stream, created or widened so that it can take rows of the shape `spec`.
    fn stream_for(&mut self, name: &str, spec: &StreamSpec) -> Result<&mut StreamView> {
        let stream = Arc::make_mut(&mut self.streams).entry(name.into()).or_insert_with_key(|name| {
            self.next_stream_id += 1;
            Arc::new(StreamView::new(name.clone(), self.next_stream_id - 1, Shape::new(spec.clone())))
        });
        let stream = Arc::make_mut(stream);
        let spec = admit(stream.spec(), stream.next_position > 0, spec, name)?;
        stream.shape.change(spec);
        Ok(stream)
    }
}

/// The spec of a stream once it has taken rows of the shape `other`. One that has never had an event takes any.
fn admit(own: &StreamSpec, is_used: bool, other: &StreamSpec, name: &str) -> Result<StreamSpec> {
    own.widen(other, name).or_else(|conflict| if is_used { Err(conflict) } else { Ok(other.clone()) })
}
