//! The manifest: the state of the store at the start of one file of the write-ahead log.
//!
//! It is the line `bifrons manifest VERSION`, an [envelope](crate::envelope), and the CRC-32 of both. Each
//! stream has three attachments: its hot tail with positions, its loads' receipts and its commits' receipts.
//! The values of the records follow. The version covers every file of the store.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::bucket::Custody;
use crate::commit::Target;
use crate::envelope::{self, Cursor};
use crate::error::{Error, Result};
use crate::pages::{Entry, Pages};
use crate::part;
use crate::receipts::Receipts;
use crate::segment::{Segment, SegmentStore};
use crate::snapshot::Snapshot;
use crate::spec::Shape;
use crate::stream::{Segments, StreamView};

/// The version of the stored format that this build writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;
const MAGIC: &str = "bifrons manifest ";

#[derive(Serialize, Deserialize)]
struct Header {
    first_wal: u64,
    next_stream_id: u64,
    streams: Vec<StoredStream>,
    records: Vec<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    custody: Option<Custody>,
}

#[derive(Serialize, Deserialize)]
struct StoredStream {
    #[serde(flatten)]
    target: Target,
    id: u64,
    next_position: u64,
    horizon_ms: Option<i64>,
    #[serde(default)]
    settled_position: u64,
    segments: Vec<Entry>,
}

/// What a manifest says.
#[derive(Default)]
pub(crate) struct Decoded {
    pub state: Snapshot,
    /// The number of the first file of the write-ahead log that follows it.
    pub first_wal: u64,
    pub pages: Pages,
}

/// Only a manifest in a bucket has a custody, and pages.
pub(crate) fn encode(state: &Snapshot, first_wal: u64, bucket: Option<(Custody, &Pages)>) -> Result<Vec<u8>> {
    let ((custody, pages), none) = (bucket.unzip(), Pages::default());
    let stored = |stream: &Arc<StreamView>| StoredStream {
        target: Target::new(stream.name(), stream.spec()),
        id: stream.id(),
        next_position: stream.next_position,
        horizon_ms: stream.horizon_ms,
        settled_position: stream.settled_position,
        segments: pages.unwrap_or(&none).entries(&stream.segments.list),
    };
    let header = Header {
        first_wal,
        next_stream_id: state.next_stream_id,
        streams: state.streams().map(stored).collect(),
        records: state.records.keys().cloned().collect(),
        custody,
    };
    let mut out = format!("{MAGIC}{FORMAT_VERSION}\n").into_bytes();
    envelope::write_header(&header, &mut out)?;
    for stream in state.streams() {
        let tail = part::read_together(&stream.shape, &stream.tail)?;
        let schema =
            stream.shape.stored.as_ref().clone().with_metadata(stream.spec().schema.metadata().clone());
        envelope::write_batch(&tail.with_schema(schema.into())?, &mut out)?;
        envelope::write_bytes(&stream.load_receipts.to_bytes(), &mut out);
        envelope::write_bytes(&stream.commit_receipts.to_bytes(), &mut out);
    }
    state.records.values().for_each(|value| envelope::write_bytes(value, &mut out));
    out.extend(crc32fast::hash(&out).to_le_bytes());
    Ok(out)
}

pub(crate) fn decode(file: &[u8], path: &Path, store: &Arc<SegmentStore>) -> Result<Decoded> {
    restore(verified(file, path)?, store).map_err(|error| error.in_file(path))
}

/// Who may replace a manifest that is in a bucket.
pub(crate) fn custody(file: &[u8], path: &Path) -> Result<Custody> {
    #[derive(Deserialize)]
    struct Header {
        custody: Custody,
    }
    Ok(verified(file, path)?.header::<Header>().map_err(|error| error.in_file(path))?.custody)
}

fn verified<'a>(file: &'a [u8], path: &Path) -> Result<Cursor<'a>> {
    let (found, start) = version(file).ok_or_else(|| Error::damaged(path, "it is no manifest"))?;
    if found > FORMAT_VERSION {
        return Err(Error::NewerFormat { path: path.to_owned(), found, supported: FORMAT_VERSION });
    }
    let sound = file.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
    let body = sound.and_then(|(body, _)| body.get(start..));
    body.map(Cursor).ok_or_else(|| Error::damaged(path, "it fails its checksum"))
}

/// The version, and the length of its line.
fn version(file: &[u8]) -> Option<(u32, usize)> {
    let line = str::from_utf8(&file[..memchr::memchr(b'\n', file)?]).ok()?;
    Some((line.strip_prefix(MAGIC)?.parse().ok()?, line.len() + 1))
}

fn restore(mut cursor: Cursor<'_>, store: &Arc<SegmentStore>) -> Result<Decoded> {
    let header: Header = cursor.header()?;
    let mut state = Snapshot { next_stream_id: header.next_stream_id, ..Snapshot::default() };
    let mut pages = Pages::default();
    for stored in header.streams {
        let tail = cursor.batch()?;
        let own_columns: Vec<usize> = (0..tail.num_columns().saturating_sub(1)).collect();
        let shape = Shape::new(stored.target.spec(&tail.project(&own_columns)?));
        let name: Arc<str> = stored.target.name.into();
        let mut stream = StreamView::new(name.clone(), stored.id, shape.clone());
        stream.next_position = stored.next_position;
        stream.horizon_ms = stored.horizon_ms;
        stream.settled_position = stored.settled_position;
        let summaries = pages.read(store, stored.segments)?;
        stream.segments =
            Segments::new(summaries.into_iter().map(|each| Segment::existing(store, &shape, each)));
        stream.extend_tail(&tail)?;
        stream.load_receipts = Receipts::from_bytes(cursor.bytes()?);
        stream.commit_receipts = Receipts::from_bytes(cursor.bytes()?);
        Arc::make_mut(&mut state.streams).insert(name, Arc::new(stream));
    }
    for key in header.records {
        Arc::make_mut(&mut state.records).insert(key, Bytes::copy_from_slice(cursor.bytes()?));
    }
    Ok(Decoded { state, first_wal: header.first_wal, pages })
}
