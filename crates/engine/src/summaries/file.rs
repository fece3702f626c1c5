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

use xxhash_rust::xxh3::xxh3_64;

use super::frames::{Frames, Kind, Place, next_id};

const HEAD_BYTES: u64 = 13;

pub(super) struct FrameFile {
    id: u64,
    file: File,
    end: AtomicU64,
}

impl FrameFile {
    /// Takes a file, and gives the payloads of its records up to the first that is damaged.
    pub(super) fn open(file: File) -> (Self, Vec<Vec<u8>>) {
        let frames = Self { id: next_id(), file, end: AtomicU64::new(0) };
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
}

impl Frames for FrameFile {
    fn id(&self) -> u64 {
        self.id
    }

    fn bytes(&self) -> u64 {
        self.end.load(Relaxed)
    }

    fn append(&self, kind: Kind, payload: &[u8]) -> io::Result<Place> {
        let bytes = u32::try_from(payload.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        let frame =
            [&[kind as u8][..], &bytes.to_le_bytes(), &xxh3_64(payload).to_le_bytes(), payload].concat();
        let offset = self.end.fetch_add(frame.len() as u64, Relaxed);
        self.file.write_all_at(&frame, offset)?;
        Ok(Place { offset, bytes })
    }

    fn read(&self, place: Place) -> io::Result<Vec<u8>> {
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
