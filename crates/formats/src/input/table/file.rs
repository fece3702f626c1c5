//! A whole input of CSV or JSON, decoded in chunks on all cores.
//!
//! The start of the input gives the syntax and a first guess of the types. A chunk that does not fit them is
//! surveyed and decoded again: the first with no regard to the guess, and a later one only to widen the table.
//! Workers cannot know what earlier chunks have found, or whether their own chunk starts with a record. So
//! their results are checked in order, and the few that rest on a wrong assumption are made again.

use std::io::{self, Read};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::fault::{Fault, unbalanced};
use super::layout::Table;
use super::scan::count_lines;
use super::syntax::{Cursor, Syntax};
use super::totals::Totals;
use super::{Envelope, lexer};
use crate::input::chunks::Chunks;
use crate::input::parallel::{Chunk, Parsed, Total, parse_in_order};
use crate::input::source::Source;
use crate::input::{BadInput, InputFormat, LINE_BYTES_MAX, ReadError, ReadOptions, Summary, Timing};

const CHUNK_BYTES: usize = 4 << 20;
const SAMPLE_BYTES_MIN: usize = 32 << 10;
/// How far to look for a value that settles whether `03/04/2024` is in March, or `1.234` above a thousand.
const SAMPLE_BYTES_MAX: usize = 128 << 20;
/// UTF-16 is held in memory.
const UTF16_BYTES_MAX: usize = 256 << 20;

/// What all chunks of an input share.
struct Reading<'a> {
    name: &'a str,
    syntax: Syntax,
    skip_bad: bool,
    envelope: Option<Envelope<'static>>,
    /// The table before the guess, unless the guess has seen all of the first chunk.
    unguessed: Option<Table>,
    /// The table that the chunks so far have made, with no rows.
    current: Mutex<Revision>,
}

#[derive(Clone)]
struct Revision {
    number: u64,
    table: Table,
}

struct Decoded {
    /// The revision that it started from.
    revision: u64,
    widened: Option<Table>,
    parsed: Parsed,
    /// Where the record starts that the chunk cuts off.
    end: usize,
    open_arrays: i64,
}

pub(in crate::input) fn read<E: From<ReadError>>(
    source: &mut Source<'_>,
    format: InputFormat,
    options: &ReadOptions,
    mut sink: impl FnMut(RecordBatch) -> Result<(), E>,
) -> Result<Summary, E> {
    let (name, mut head) = (&source.name.clone(), Vec::new());
    let (reading, start) = Reading::sample(name, source, &mut head, format, options)?;
    let opening = lexer::opening(&head[start..]);
    let chunks = Chunks::new(head[start..].chain(&mut *source), CHUNK_BYTES, LINE_BYTES_MAX);
    let mut total = Total { lines: count_lines(&head[..start]), ..Total::default() };
    let (mut rest, mut open_arrays, mut own) = (Vec::new(), 0, None);
    let mut totals = (format == InputFormat::Csv && options.timing != Timing::Stated).then(Totals::default);
    let mut pass_on = |batch| match &mut totals {
        Some(totals) => totals.exchange(batch).map_or(Ok(()), &mut sink),
        None => sink(batch),
    };
    let cut = |text: &[u8]| Some(reading.syntax.cut(text, opening));
    let decode = |own: &mut Option<Revision>, chunk: Chunk<'_>| reading.decode(own, chunk);
    parse_in_order(name, chunks, cut, decode, |chunk, mut decoded| {
        let is_sound = rest.is_empty() && decoded.revision == reading.current.lock().number;
        let mut joined = std::mem::take(&mut rest);
        let mut text = chunk.text;
        if !is_sound {
            joined.extend_from_slice(text);
            text = &joined;
            decoded = reading.decode(&mut own, Chunk { text, ..chunk });
        }
        if let Some(table) = decoded.widened {
            *reading.current.lock() = Revision { number: decoded.revision + 1, table };
        }
        total.add(decoded.parsed, &mut pass_on)?;
        rest.extend_from_slice(&text[decoded.end..]);
        open_arrays += decoded.open_arrays;
        if rest.len() > LINE_BYTES_MAX {
            let cause = "this record is longer than 16 MiB: is a quote or a bracket not closed?";
            return Err(
                ReadError::from(BadInput::new(name, Some(total.lines + 1), &rest[..1024], cause)).into()
            );
        }
        Ok::<_, E>(())
    })?;
    if let Some(cause) = unbalanced(open_arrays) {
        return Err(ReadError::from(BadInput::new(name, None, b"", cause)).into());
    }
    if let Some((batch, cause)) = totals.and_then(Totals::finish) {
        if let Some(cause) = cause {
            total.summary.skip(options.skip_bad, || BadInput::new(name, None, b"", &cause))?;
            total.summary.events -= 1;
        }
        if batch.num_rows() > 0 {
            sink(batch)?;
        }
    }
    let mut table = reading.current.into_inner().table;
    table.settle_without_rows().map_err(|cause| usage(name, &cause))?;
    Ok(Summary { hash: source.hash(), bytes: source.bytes, schema: table.schema(), ..total.summary })
}

/// The columns that the start of an input suggests.
pub(in crate::input) fn guess(
    source: &mut Source<'_>,
    format: InputFormat,
    options: &ReadOptions,
) -> Result<Option<SchemaRef>, ReadError> {
    let (name, mut head) = (&source.name.clone(), Vec::new());
    let (Reading { syntax, current, .. }, start) = Reading::sample(name, source, &mut head, format, options)?;
    let mut table = current.into_inner().table;
    // The sample passes over a small input to a stream that has its columns.
    if options.table.schema.is_some() && head.len() < SAMPLE_BYTES_MIN {
        let evidence = syntax.survey(&Cursor::new(&head, start, true), &table);
        table.widen(&evidence, syntax.separator()).map_err(|cause| usage(name, &cause))?;
    }
    Ok(table.schema())
}

/// Reads until `head` has `bytes` bytes, and says whether the input has ended. UTF-16, which only its byte order
/// mark announces, is read whole and turned into UTF-8.
fn fill(source: &mut Source<'_>, head: &mut Vec<u8>, bytes: usize) -> io::Result<bool> {
    source.take((bytes - head.len()) as u64).read_to_end(head)?;
    let unit = match head[..] {
        [0xFF, 0xFE, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] => u16::from_be_bytes,
        _ => return Ok(head.len() < bytes),
    };
    if source.take(UTF16_BYTES_MAX as u64).read_to_end(head)? == UTF16_BYTES_MAX {
        let cause = format!("UTF-16 has a limit of {} MiB: save it as UTF-8", UTF16_BYTES_MAX >> 20);
        return Err(io::Error::other(ReadError::TooLarge(format!("{}: {cause}", source.name))));
    }
    let units: Vec<_> = head.as_chunks().0.iter().copied().map(unit).collect();
    *head = String::from_utf16(&units).map_err(io::Error::other)?.into_bytes();
    Ok(true)
}

impl<'a> Reading<'a> {
    /// Reads into `head` as much as it takes to guess the types, and says where in it the records start.
    fn sample(
        name: &'a str,
        source: &mut Source<'_>,
        head: &mut Vec<u8>,
        format: InputFormat,
        options: &ReadOptions,
    ) -> Result<(Self, usize), ReadError> {
        let (unguessed, mut bytes) = (Table::new(options, false)?, SAMPLE_BYTES_MIN);
        loop {
            let is_whole = fill(source, head, bytes).map_err(|error| ReadError::unreadable(name, error))?;
            let (mut cursor, mut table) = (Cursor::new(head, 0, is_whole), unguessed.clone());
            let syntax =
                Syntax::detect(&mut cursor, format, &table).map_err(|bad| bad.describe(name, head))?;
            // A small body for a stream that has its columns mostly fits them.
            let mut wants_more = false;
            if !(is_whole && options.table.schema.is_some()) {
                let evidence = syntax.survey(&cursor, &table);
                let has_doubt =
                    table.widen(&evidence, syntax.separator()).map_err(|cause| usage(name, &cause))?;
                wants_more =
                    has_doubt || (evidence.objects == 0 && bytes < LINE_BYTES_MAX && !table.options.is_raw());
            }
            if is_whole || !wants_more || bytes >= SAMPLE_BYTES_MAX {
                let reading = Self {
                    name,
                    syntax,
                    skip_bad: options.skip_bad,
                    envelope: Envelope::of_clock(&options.timing),
                    unguessed: (head.len() < CHUNK_BYTES).then_some(unguessed),
                    current: Mutex::new(Revision { number: 0, table }),
                };
                return Ok((reading, cursor.at));
            }
            bytes *= 8;
        }
    }

    /// Decodes with a thread's `own` copy of the table, which stays warm for as long as it is current.
    fn decode(&self, own: &mut Option<Revision>, chunk: Chunk<'_>) -> Decoded {
        let Revision { number, mut table } = {
            let current = self.current.lock();
            own.take().filter(|own| own.number == current.number).unwrap_or_else(|| current.clone())
        };
        let start = || Cursor::new(chunk.text, 0, chunk.is_last);
        let (mut cursor, facts) = (start(), table.facts);
        let mut parsed = self.attempt(&mut table, &mut cursor, false);
        let mut is_anew = false;
        if let Err(ReadError::Bad(_)) = parsed {
            table.truncate(0);
            if let Some(unguessed) = self.unguessed.as_ref().filter(|_| chunk.is_first) {
                (table, is_anew) = (unguessed.clone(), true);
            }
            cursor = start();
            let widening = table.widen(&self.syntax.survey(&cursor, &table), self.syntax.separator());
            parsed = widening
                .map_err(|cause| usage(self.name, &cause))
                .and_then(|_| self.attempt(&mut table, &mut cursor, self.skip_bad));
        }
        let mut widened = None;
        if is_anew || table.facts != facts {
            widened = Some(table);
        } else if parsed.is_ok() {
            *own = Some(Revision { number, table });
        }
        Decoded { revision: number, widened, parsed, end: cursor.at, open_arrays: cursor.open_arrays }
    }

    fn attempt(&self, table: &mut Table, cursor: &mut Cursor<'_>, skip_bad: bool) -> Parsed {
        let (text, mut summary) = (cursor.text, Summary::default());
        table.begin(text.len(), self.envelope.as_ref());
        while let Err(bad) = self.syntax.decode(cursor, table) {
            let (Some(next), Fault::Misfit(_)) = (bad.next, &*bad.fault) else {
                return Err(bad.describe(self.name, text));
            };
            summary.skip(skip_bad, || bad.bad_input(self.name, text))?;
            cursor.at = next;
        }
        if let Some(envelope) = &self.envelope {
            table.stamp(0, envelope).map_err(|fault| usage(self.name, fault.cause()))?;
        }
        summary.events = table.rows as u64;
        Ok((table.finish(), summary, count_lines(&text[..cursor.at])))
    }
}

pub(super) fn usage(name: &str, cause: &str) -> ReadError {
    ReadError::Usage(format!("{name}: {cause}"))
}
