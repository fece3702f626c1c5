//! The encoding that commits and manifests share: one line of JSON, then the attachments that it implies.
//!
//! An attachment is its length as eight bytes, least significant first, and then its bytes. Rows are attached
//! as an Arrow IPC stream of one batch, which also gives their schema.

use arrow::array::RecordBatch;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

const LENGTH_BYTES: usize = 8;

pub(crate) fn write_header(header: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(&mut *out, header).map_err(Error::internal)?;
    out.push(b'\n');
    Ok(())
}

pub(crate) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u64).to_le_bytes());
    out.extend_from_slice(bytes);
}

pub(crate) fn write_batch(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    out.extend_from_slice(&[0; LENGTH_BYTES]);
    let start = out.len();
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(&mut *out, batch.schema_ref(), options)?;
    writer.write(batch)?;
    writer.finish()?;
    let length = (out.len() - start) as u64;
    out[start - LENGTH_BYTES..start].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

/// Reads what was written, in the same order. The bytes have passed a checksum.
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn header<T: DeserializeOwned>(&mut self) -> Result<T> {
        let end = memchr::memchr(b'\n', self.0).ok_or_else(cut_short)?;
        serde_json::from_slice(self.take(end + 1)?).map_err(Error::internal)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = u64::from_le_bytes(self.take(LENGTH_BYTES)?.try_into().map_err(Error::internal)?);
        self.take(usize::try_from(length).map_err(Error::internal)?)
    }

    pub fn batch(&mut self) -> Result<RecordBatch> {
        Ok(StreamReader::try_new(self.bytes()?, None)?.next().ok_or_else(cut_short)??)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(cut_short)
    }
}

fn cut_short() -> Error {
    Error::internal("a record ends early")
}
