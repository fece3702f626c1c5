//! Loads the files of a stream at each start of a server, so that each row counts once.
//!
//! The store notes how much of each file it has. One that has grown since gives only its further rows. One that
//! has changed otherwise is refused: nobody can tell which of its rows are new.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bifrons_log::Commit;
use serde::{Deserialize, Serialize};

use super::stream::Declared;
use crate::error::Result;
use crate::load::{LoadOptions, Source};
use crate::records::{self, FILE};
use crate::store::Store;

/// The beginning of a file that a stream has.
#[derive(Serialize, Deserialize)]
struct Known {
    /// A stream that was deleted since has another.
    stream_id: u64,
    bytes: u64,
    hash: u64,
    rows: u64,
}

pub(super) fn catch_up(store: &Store, stream: &Declared) -> Result<()> {
    let (Some(source), name) = (&stream.source, &stream.name) else { return Ok(()) };
    for path in stream.files()? {
        let refusal = |cause: String| source.error("source", format!("{}: {cause}", path.display()));
        let beginning = |bytes| beginning(&path, bytes).map_err(|error| refusal(error.to_string()));
        let key = format!("{name}\n{}", path.strip_prefix(source.folder()).unwrap_or(&path).display());
        let stream_id = || store.log.snapshot().stream(name).map_or(0, |stream| stream.id());
        let known = records::get::<Known>(&store.log.snapshot(), FILE, &key)?;
        let known = known.filter(|known| known.stream_id == stream_id());
        let (bytes, hash) = beginning(u64::MAX)?;
        match &known {
            Some(known) if (known.bytes, known.hash) == (bytes, hash) => continue,
            Some(known) if (known.bytes, known.hash) != beginning(known.bytes)? => {
                return Err(refusal(format!(
                    "it has changed since it was loaded, and not only at its end; give new rows a file of another \
                     name, or start without this pipeline and delete the stream \"{name}\""
                )));
            }
            _ => {}
        }
        let (file, known_rows) = (Source::path(&path, stream.settings.format), known.map_or(0, |it| it.rows));
        let (_, rows) = store.load_after(name, vec![file], known_rows, &LoadOptions::default())?;
        let known = records::encode(&Known { stream_id: stream_id(), bytes, hash, rows });
        store.log.append(Commit::new().put(records::key(FILE, &key), known)).wait()?;
    }
    Ok(())
}

/// The length and the hash of a file's first `bytes_max` bytes.
fn beginning(path: &Path, bytes_max: u64) -> io::Result<(u64, u64)> {
    let (mut file, mut hasher) = (File::open(path)?.take(bytes_max), xxhash_rust::xxh3::Xxh3::new());
    let (mut buffer, mut bytes) = (vec![0; 1 << 16], 0);
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
        bytes += count as u64;
    }
    Ok((bytes, hasher.digest()))
}
