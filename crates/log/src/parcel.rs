//! A snapshot as bytes, for another process to read the very same events. This is a wire format within one
//! version, and never stored.
//!
//! A parcel names the segments that are files, and holds the rows that are only in memory. It protects nothing:
//! the sender keeps its snapshot for as long as the parcel is read.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::bucket::{BucketOptions, BucketSegments, is_bucket};
use crate::envelope::{self, Cursor};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::manifest;
use crate::part::Part;
use crate::receipts::Receipts;
use crate::segment::{Segment, SegmentStore};
use crate::snapshot::Snapshot;
use crate::stream::{Segments, StreamView};

const COMPRESSION_LEVEL: i32 = 1;

/// A manifest follows, and then the parts of the segments that are in memory.
#[derive(Serialize, Deserialize)]
struct Header {
    /// The store that has the files, if there are any.
    location: Option<PathBuf>,
    /// For each segment of each stream, how many parts it has in memory.
    parts: Vec<usize>,
}

impl Snapshot {
    /// The streams that are `wanted`, without their receipts, and none of the records.
    pub fn to_parcel(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<u8>> {
        let bare = |(name, stream): (&Arc<str>, &Arc<StreamView>)| {
            let mut stream = StreamView::clone(stream);
            (stream.load_receipts, stream.commit_receipts) = (Receipts::default(), Receipts::default());
            (Arc::clone(name), Arc::new(stream))
        };
        let streams = self.streams.iter().filter(|(name, _)| wanted(name)).map(bare).collect();
        let state = Self { streams: Arc::new(streams), ..Self::default() };
        let too_large = || {
            Error::Invalid(
                "the inputs are too large to send along with a query; load them into a store".into(),
            )
        };
        let location = state.segment_files().next().map(|file| file.location().ok_or_else(too_large));
        let segments = state.streams().flat_map(|stream| &stream.segments.list);
        let held =
            segments.map(|segment| if segment.file().is_some() { Ok(&[][..]) } else { segment.parts() });
        let held = held.collect::<Result<Vec<_>>>()?;

        let mut out = Vec::new();
        let parts = held.iter().map(|parts| parts.len()).collect();
        envelope::write_header(&Header { location: location.transpose()?, parts }, &mut out)?;
        envelope::write_bytes(&manifest::encode(&state, 0, None)?, &mut out);
        for part in held.into_iter().flatten() {
            envelope::write_batch(&part.read_all()?, &mut out)?;
        }
        zstd::encode_all(&out[..], COMPRESSION_LEVEL).map_err(Error::internal)
    }

    /// The snapshot of [`to_parcel`](Self::to_parcel). Its store must be where it is for the sender. A bucket is
    /// reached by the `AWS_*` variables of this process.
    pub fn from_parcel(parcel: &[u8]) -> Result<Self> {
        let bytes = zstd::decode_all(parcel).map_err(Error::internal)?;
        let mut cursor = Cursor(&bytes);
        let Header { location, parts } = cursor.header()?;
        let store = match location {
            Some(url) if is_bucket(&url) => {
                SegmentStore::in_bucket(Files::scratch(), BucketSegments::at(&url, &BucketOptions::DEFAULT)?)
            }
            Some(folder) => SegmentStore::new(Files::for_reading(&folder)?, 0),
            None => SegmentStore::new(Files::scratch(), 0),
        };
        let mut counts = parts.into_iter();
        let mut state = manifest::decode(cursor.bytes()?, Path::new("a parcel"), &store)?.state;
        for stream in Arc::make_mut(&mut state.streams).values_mut().map(Arc::make_mut) {
            let restore = |(segment, count): (&Arc<Segment>, usize)| {
                if count == 0 {
                    return Ok(Arc::clone(segment));
                }
                let parts = (0..count).map(|_| Part::in_memory(&stream.shape, cursor.batch()?));
                Ok(segment.in_memory(parts.collect::<Result<_>>()?))
            };
            let segments = stream.segments.list.iter().zip(&mut counts).map(restore);
            stream.segments = Segments::new(segments.collect::<Result<Vec<_>>>()?);
        }
        Ok(state)
    }
}
