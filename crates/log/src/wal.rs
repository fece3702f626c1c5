//! The write-ahead log: numbered files of checksummed frames, shared by all streams.
//!
//! A frame holds the commits of one sync. Its header is, least significant byte first:
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | Length of the payload |
//! | 4 | The frame's own offset in the file, modulo 2^32 |
//! | 4 | CRC-32 of the payload |
//! | 4 | CRC-32 of the 16 bytes above |
//!
//! Nothing is written behind a frame until it is synced, and then at once an empty frame, its seal. So a bad
//! frame with a sound header anywhere behind it was once whole: that is damage. Otherwise it is a torn tail.

use std::path::Path;

use crate::error::{Error, Result};
use crate::files::{Appender, Area, Files};

const HEADER_BYTES: usize = 20;

fn header(offset: u64, length: u64, checksum: u32) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    header[..8].copy_from_slice(&length.to_le_bytes());
    header[8..12].copy_from_slice(&(offset as u32).to_le_bytes());
    header[12..16].copy_from_slice(&checksum.to_le_bytes());
    let own_checksum = crc32fast::hash(&header[..16]);
    header[16..].copy_from_slice(&own_checksum.to_le_bytes());
    header
}

/// The payload's length and checksum, if a sound header is at `offset`.
fn header_at(file: &[u8], offset: usize) -> Option<(u64, u32)> {
    let found: &[u8; HEADER_BYTES] = file.get(offset..)?.first_chunk()?;
    if found[8..12] != (offset as u32).to_le_bytes() {
        return None;
    }
    let length = u64::from_le_bytes(*found.first_chunk()?);
    let checksum = u32::from_le_bytes(*found[12..].first_chunk()?);
    (*found == header(offset as u64, length, checksum)).then_some((length, checksum))
}

fn payload_at(file: &[u8], offset: usize) -> Option<&[u8]> {
    let (length, checksum) = header_at(file, offset)?;
    let payload = file[offset + HEADER_BYTES..].get(..usize::try_from(length).ok()?)?;
    (crc32fast::hash(payload) == checksum).then_some(payload)
}

/// Passes each payload of a file to `visit`, and returns the length of the file without its torn tail.
pub(crate) fn replay(
    file: &[u8],
    path: &Path,
    is_last: bool,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<u64> {
    let mut offset = 0;
    loop {
        if let Some(payload) = payload_at(file, offset) {
            visit(payload).map_err(|error| error.in_file(path))?;
            offset += HEADER_BYTES + payload.len();
        } else if header_at(file, offset).is_none() && header_at(file, offset + HEADER_BYTES).is_some() {
            // Only a seal fits here. It holds nothing, and a power cut may lose it yet keep the next frame.
            offset += HEADER_BYTES;
        } else {
            break;
        }
    }
    let was_whole = (offset + 1..file.len()).any(|later| header_at(file, later).is_some());
    if was_whole || (!is_last && file.len() - offset > HEADER_BYTES) {
        return Err(Error::damaged(path, format!("the commits at byte {offset} fail their checksum")));
    }
    Ok(offset as u64)
}

/// The file that is being appended to.
pub(crate) struct Wal {
    file: Appender,
    number: u64,
    length: u64,
    /// Whether a failed write may have left bytes behind `length`.
    is_dirty: bool,
}

impl Wal {
    /// Continues file `number`, cutting it to `length`. What it holds is synced, since it is about to be shown.
    pub fn resume(files: &Files, number: u64, length: u64) -> Result<Self> {
        let mut wal = Self { file: files.appender(number)?, number, length, is_dirty: true };
        wal.repair()?;
        Ok(wal)
    }

    /// Writes and syncs one frame. After a failure the file is as it was, or is made so before its next use.
    pub fn append(&mut self, commits: &[Vec<u8>]) -> Result<()> {
        self.repair()?;
        let mut frame = Vec::with_capacity(HEADER_BYTES + commits.iter().map(Vec::len).sum::<usize>());
        frame.resize(HEADER_BYTES, 0);
        commits.iter().for_each(|commit| frame.extend_from_slice(commit));
        let (front, payload) = frame.split_at_mut(HEADER_BYTES);
        front.copy_from_slice(&header(self.length, payload.len() as u64, crc32fast::hash(payload)));
        if let Err(error) = self.file.write_at(self.length, &frame).and_then(|()| self.file.sync()) {
            self.is_dirty = true;
            return self.repair().and(Err(error));
        }
        self.length += frame.len() as u64;
        match self.file.write_at(self.length, &header(self.length, 0, 0)) {
            Ok(()) => self.length += HEADER_BYTES as u64,
            Err(_) => self.is_dirty = true,
        }
        Ok(())
    }

    /// Moves on to an empty file, and returns its number.
    pub fn rotate(&mut self, files: &Files) -> Result<u64> {
        self.repair()?;
        if self.length > 0 {
            let number = self.number + 1;
            // A file that is left behind would make this one look complete, and its torn tail like damage.
            let file = files.appender(number).inspect_err(|_| files.discard(Area::Wal, number))?;
            *self = Self { file, number, length: 0, is_dirty: false };
        }
        Ok(self.number)
    }

    fn repair(&mut self) -> Result<()> {
        if self.is_dirty {
            self.file.truncate(self.length)?;
            self.file.sync()?;
            self.is_dirty = false;
        }
        Ok(())
    }
}
