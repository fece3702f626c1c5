//! Files that have grown since a stream loaded them, and so give only their further rows.
//!
//! A load notes how much of each file it has read. Such a note counts while the stream knows the receipt of that
//! content, so it is void once the stream has been deleted.

use std::io::{self, Read, Seek};
use std::path::Path;

use bifrons_formats::input::{self, Input, ReadError, Summary};
use bifrons_log::Snapshot;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::load::receipt;
use crate::records;

/// The beginning of a file that a stream has, once decompressed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Known {
    /// `None` if the file is one document, which can only change as a whole.
    bytes: Option<u64>,
    pub hash: u128,
    pub rows: u64,
}

/// What has become of a file.
#[derive(PartialEq, Eq)]
pub(crate) enum Growth {
    None,
    AtItsEnd,
    /// Nobody can tell which of its rows are new.
    Changed,
}

impl Known {
    pub fn of(summary: &Summary) -> Self {
        Self {
            bytes: Some(summary.bytes).filter(|&bytes| bytes > 0),
            hash: summary.hash,
            rows: summary.events,
        }
    }

    pub fn find(snapshot: &Snapshot, stream: &str, file: &str) -> Result<Option<Self>> {
        let known: Option<Self> = records::get(snapshot, &records::files(stream), file)?;
        Ok(known
            .filter(|known| snapshot.stream(stream).is_some_and(|it| it.has_receipt(&receipt(known.hash)))))
    }

    pub fn growth(&self, path: &Path) -> Result<Growth, ReadError> {
        let name = path.display().to_string();
        let mut bytes = Input::open(path)?.decompressed().map_err(unreadable(&name))?;
        self.compare(&name, &mut bytes)
    }

    /// Reads the known number of `bytes`, and one more.
    fn compare(&self, name: &str, bytes: &mut impl Read) -> Result<Growth, ReadError> {
        let mut beginning = Last { reader: bytes.by_ref().take(self.bytes.unwrap_or(u64::MAX)), byte: 0 };
        if input::hash(Input::new(name, &mut beginning))? != self.hash {
            return Ok(Growth::Changed);
        }
        let (last, mut next) = (beginning.byte, [0]);
        if bytes.read(&mut next).map_err(unreadable(name))? == 0 {
            return Ok(Growth::None);
        }
        if ![last, next[0]].iter().any(|byte| b"\r\n".contains(byte)) {
            return Err(ReadError::Usage(format!(
                "the last line of {name} was incomplete when it was loaded, so the stream may have a wrong row; delete \
                 the stream and load it again, or give the further rows a file of another name"
            )));
        }
        Ok(Growth::AtItsEnd)
    }

    /// Whether an input that can be read only once begins with it, and that input again.
    pub fn begins<'a>(&self, name: &str, input: Input<'a>) -> Result<(bool, Input<'a>), ReadError> {
        let Some(bytes) = self.bytes else { return Ok((false, input)) };
        let set_aside = || {
            let (mut rest, mut beginning) = (input.decompressed()?, tempfile::tempfile()?);
            io::copy(&mut rest.by_ref().take(bytes + 1), &mut beginning)?;
            beginning.rewind().map(|()| (beginning, rest))
        };
        let (mut beginning, rest) = set_aside().map_err(unreadable(name))?;
        let growth = self.compare(name, &mut beginning)?;
        beginning.rewind().map_err(unreadable(name))?;
        Ok((growth != Growth::Changed, Input::new(name, beginning.chain(rest))))
    }
}

/// Remembers the last byte that was read.
struct Last<R> {
    reader: R,
    byte: u8,
}

impl<R: Read> Read for Last<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader
            .read(buffer)
            .inspect(|&count| self.byte = buffer[..count].last().copied().unwrap_or(self.byte))
    }
}

fn unreadable(name: &str) -> impl Fn(io::Error) -> ReadError {
    move |error| ReadError::Unreadable { name: name.into(), error }
}
