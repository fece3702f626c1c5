//! Records that could not be read, as events that Janus-QL can query.

use std::fmt::Write;

use arrow::array::RecordBatch;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bifrons_formats::input::{InputFormat, QuadBuilder, ReadOptions, Timing};
use oxrdf::Literal;
use oxrdf::vocab::xsd;

use crate::error::Result;

/// The stream of rejected records. Each is a subject with the properties `<bifrons:stream>`, `<bifrons:source>`,
/// `<bifrons:reason>`, `<bifrons:size>` and `<bifrons:bytes>`, at the time of its arrival.
pub const REJECTS_STREAM: &str = "bifrons:rejects";

/// How much of a record, and of each text about it, is kept.
const KEPT_BYTES_MAX: usize = 64 << 10;

/// A record that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reject {
    /// The record as it arrived. Its first 64 KiB are kept: as a string, or as `xsd:base64Binary` if they are
    /// not UTF-8.
    pub bytes: Vec<u8>,
    /// What is wrong with it.
    pub reason: String,
}

/// The events of `rejects` with the name of their stream, if there are any.
pub(super) fn events(
    stream: &str,
    source: &str,
    rejects: &[Reject],
    time_ms: i64,
) -> Result<Option<(&'static str, RecordBatch)>> {
    if rejects.is_empty() {
        return Ok(None);
    }
    let text = |text: &str| Literal::from(&text[..text.floor_char_boundary(KEPT_BYTES_MAX)]);
    let options = ReadOptions { timing: Timing::Clock(time_ms), ..ReadOptions::default() };
    let mut builder = QuadBuilder::new();
    for Reject { bytes, reason } in rejects {
        let binary = |_| {
            let kept = &bytes[..bytes.len().min(KEPT_BYTES_MAX)];
            Literal::new_typed_literal(STANDARD.encode(kept), xsd::BASE_64_BINARY)
        };
        let properties = [
            ("stream", text(stream)),
            ("source", text(source)),
            ("reason", text(reason)),
            ("size", Literal::from(bytes.len() as u64)),
            ("bytes", str::from_utf8(bytes).map_or_else(binary, text)),
        ];
        let (number, mut lines) = (fastrand::u128(..), String::new());
        for (name, value) in properties {
            let _ = writeln!(lines, "<bifrons:reject:{number:032x}> <bifrons:{name}> {value} .");
        }
        builder.add(lines.as_bytes(), InputFormat::NTriples, &options)?;
    }
    Ok(Some((REJECTS_STREAM, builder.finish())))
}
