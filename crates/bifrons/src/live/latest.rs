//! The results of a query as one table, for SQL to read.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use bifrons_engine::Streams;
use bifrons_formats::output::{Shape, WINDOW_END};
use bifrons_log::TIME;
use itertools::Itertools;

use super::registered::Registration;
use super::results::{Layout, stream_name};
use super::rows::RESULT_BYTES_MAX;
use crate::error::{Error, Result};
use crate::front::janus::typed_column;
use crate::records::{self, QUERY};

/// The rows of each instant's latest revision, each after its `window_end`.
pub(crate) fn latest_rows(streams: &Streams, id: &str) -> Result<RecordBatch> {
    let name = stream_name(id);
    let found = streams.snapshots().iter().find_map(|snapshot| Some((snapshot, snapshot.stream(&name)?)));
    let (snapshot, stream) = found.ok_or_else(|| Error::NotFound(format!("there is no query \"{id}\"")))?;
    let is_typed =
        records::get::<Registration>(snapshot, QUERY, id)?.is_some_and(|it| it.shape == Shape::Rows);
    let (mut batches, mut bytes) = (Vec::new(), 0);
    for latest in stream.latest_revisions(i64::MIN..=i64::MAX).filter_ok(|latest| latest.revision >= 0) {
        batches.push(latest?.rows);
        bytes += batches.last().map_or(0, RecordBatch::get_array_memory_size);
        if bytes > 4 * RESULT_BYTES_MAX {
            return Err(Error::Invalid(format!(
                "the results of \"{id}\" exceed 1 GiB, so SQL cannot read them"
            )));
        }
    }
    let all = concat_batches(&stream.spec().schema, &batches)?;
    let rows = Layout::of(stream.spec().clone()).rows(&all, 0)?;
    let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    let typed = |column: &ArrayRef| if is_typed { Arc::clone(column) } else { typed_column(column) };
    let own = names.zip(rows.columns().iter().map(typed)).filter(|(name, _)| *name != WINDOW_END);
    Ok(RecordBatch::try_from_iter([(WINDOW_END, Arc::clone(&all[TIME]))].into_iter().chain(own))?)
}
