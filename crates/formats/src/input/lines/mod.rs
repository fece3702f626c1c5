//! Event lines, N-Quads and N-Triples: one statement a line.

mod parser;
mod speller;

use arrow::record_batch::RecordBatch;

use super::chunks::{Chunks, after_last_line};
use super::parallel::{Chunk, Total, parse_in_order};
use super::source::Source;
use super::{InputFormat, QuadBuilder, ReadError, ReadOptions, Summary, Timing};

pub(super) use parser::parse;
pub(super) use speller::Speller;

/// The longest line that is read.
pub const LINE_BYTES_MAX: usize = 16 << 20;

/// About 75,000 typical lines.
const CHUNK_BYTES: usize = 6 << 20;

/// What a line may look like.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub format: InputFormat,
    /// The time of a line without a timestamp, or none if that is an error.
    pub default_time_ms: Option<i64>,
    pub skip_bad: bool,
}

impl Rules {
    /// The rules of an input in which each line makes an event by itself.
    pub fn of_independent_lines(format: InputFormat, options: &ReadOptions) -> Option<Self> {
        let default_time_ms = match (format, &options.timing) {
            (InputFormat::EventLines, Timing::Stated) => None,
            (InputFormat::EventLines, Timing::Clock(time_ms)) => Some(*time_ms),
            _ => return None,
        };
        Some(Self { format, default_time_ms, skip_bad: options.skip_bad })
    }
}

pub(super) fn read<E: From<ReadError>>(
    source: &mut Source<'_>,
    rules: Rules,
    mut sink: impl FnMut(RecordBatch) -> Result<(), E>,
) -> Result<Summary, E> {
    let (name, mut total) = (&source.name.clone(), Total::default());
    let parse_chunk = |builder: &mut QuadBuilder, chunk: Chunk<'_>| {
        let (summary, lines) = parse(builder, name, chunk.text, rules)?;
        Ok((builder.finish(), summary, lines))
    };
    let chunks = Chunks::new(&mut *source, CHUNK_BYTES, LINE_BYTES_MAX);
    parse_in_order(name, chunks, after_last_line, parse_chunk, |_, parsed| total.add(parsed, &mut sink))?;
    Ok(Summary { hash: source.hash(), bytes: source.bytes, ..total.summary })
}

/// Reads a whole input for a parser of lines, which says what is wrong with a bad one. It counts no events.
pub fn read_lines<E: From<ReadError>>(
    input: super::Input<'_>,
    options: &ReadOptions,
    mut parse: impl FnMut(&str) -> Result<Result<(), String>, E>,
) -> Result<Summary, E> {
    let mut source = Source::open(input, options.bytes_max)?;
    let (name, mut summary, mut buffer, mut number) =
        (source.name.clone(), Summary::default(), Vec::new(), 0);
    let mut chunks = Chunks::new(&mut source, CHUNK_BYTES, LINE_BYTES_MAX);
    while !chunks.is_exhausted() {
        let length =
            chunks.next(&mut buffer, after_last_line).map_err(|error| ReadError::unreadable(&name, error))?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let line;
            (line, rest) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
            rest = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
            number += 1;
            let outcome = match simdutf8::basic::from_utf8(line) {
                _ if line.len() > LINE_BYTES_MAX => {
                    Err(format!("the line is over {} MiB long", LINE_BYTES_MAX >> 20))
                }
                Ok(line) => parse(line)?,
                Err(_) => Err("this is not UTF-8 text: save it as UTF-8".into()),
            };
            if let Err(cause) = outcome {
                summary.skip(options.skip_bad, || super::BadInput::new(&name, Some(number), line, &cause))?;
            }
        }
    }
    Ok(Summary { hash: source.hash(), bytes: source.bytes, ..summary })
}
