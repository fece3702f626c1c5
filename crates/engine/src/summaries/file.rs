//! The file of a summary: frames that are only ever appended.
//!
//! | Bytes | Holds |
//! |---|---|
//! | 1 | The kind of the frame |
//! | 4 | The length of its payload, little-endian |
//! | 8 | The XXH3 hash of its payload, little-endian |
//! | … | The payload |
//!
//! Nothing is synced, since all of it can be rebuilt. A frame that a crash has torn fails its hash.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const HEAD_BYTES: u64 = 13;

/// What a frame holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The groups of one pane.
    Pane = 1,
    /// What says where those are.
    Record = 2,
}

/// Where a frame is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) offset: u64,
    pub(super) bytes: u32,
}

#[derive(Debug)]
pub(super) struct Frames {
    /// Tells this file from all others in the process.
    pub(super) id: u64,
    file: File,
    end: AtomicU64,
}

impl Frames {
    /// Takes a file, and gives the payloads of its records up to the first that is damaged.
    pub(super) fn open(file: File) -> (Self, Vec<Vec<u8>>) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let frames = Self { id: NEXT_ID.fetch_add(1, Relaxed), file, end: AtomicU64::new(0) };
        let mut records = Vec::new();
        // Whatever stops the reading is where the file ends.
        drop(frames.scan(&mut records));
        (frames, records)
    }

    fn scan(&self, records: &mut Vec<Vec<u8>>) -> io::Result<()> {
        let (length, mut reader, mut offset) = (self.file.metadata()?.len(), BufReader::new(&self.file), 0);
        loop {
            let mut head = [0; HEAD_BYTES as usize];
            reader.read_exact(&mut head)?;
            let place = Place { offset, bytes: u32::from_le_bytes([head[1], head[2], head[3], head[4]]) };
            offset += HEAD_BYTES + u64::from(place.bytes);
            if offset > length || head[0] == 0 {
                return Ok(());
            }
            if head[0] == Kind::Record as u8 {
                records.push(self.read(place)?);
                self.end.store(offset, Relaxed);
            }
            reader.seek_relative(place.bytes.into())?;
        }
    }

    /// Drops what follows the last sound record, so that no later one can seem to follow a new one.
    pub(super) fn cut_tail(&self) -> io::Result<()> {
        self.file.set_len(self.bytes())
    }

    pub(super) fn bytes(&self) -> u64 {
        self.end.load(Relaxed)
    }

    /// Adds a frame. Several threads may do so at once.
    pub(super) fn append(&self, kind: Kind, payload: &[u8]) -> io::Result<Place> {
        let bytes = u32::try_from(payload.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        let frame =
            [&[kind as u8][..], &bytes.to_le_bytes(), &xxh3_64(payload).to_le_bytes(), payload].concat();
        let offset = self.end.fetch_add(frame.len() as u64, Relaxed);
        self.file.write_all_at(&frame, offset)?;
        Ok(Place { offset, bytes })
    }

    /// The payload of a frame.
    pub(super) fn read(&self, place: Place) -> io::Result<Vec<u8>> {
        let (mut hash, mut payload) = ([0; 8], vec![0; place.bytes as usize]);
        self.file.read_exact_at(&mut hash, place.offset + HEAD_BYTES - 8)?;
        self.file.read_exact_at(&mut payload, place.offset + HEAD_BYTES)?;
        if xxh3_64(&payload) == u64::from_le_bytes(hash) {
            Ok(payload)
        } else {
            Err(io::ErrorKind::InvalidData.into())
        }
    }
}
