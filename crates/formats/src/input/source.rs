//! Where bytes come from: paths and readers, decompressed, counted and hashed on the way.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use flate2::read::MultiGzDecoder;
use url::Url;
use xxhash_rust::xxh3::Xxh3Default;

use super::ReadError;

/// A read this short is still in the processor's cache when it is hashed.
const READ_BYTES_MAX: usize = 256 << 10;
/// Compressed input may grow to this size, and by this many bytes for each of its own. Real data grows less than a
/// hundredfold, and a kilobyte of zstd can stand for 30 MB.
const EXPANDED_BYTES_FREE: u64 = 128 << 20;
const EXPANSION_MAX: u64 = 250;

/// The files that a path or glob names, in order of name. `-` and an existing file stand for themselves.
pub fn expand(pattern: &str) -> Result<Vec<PathBuf>, ReadError> {
    if pattern == "-" || !pattern.contains(['*', '?', '[']) || Path::new(pattern).exists() {
        return Ok(vec![pattern.into()]);
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut paths = glob::glob_with(pattern, options)
        .map_err(|error| ReadError::Usage(format!("{pattern} is not a valid glob: {}", error.msg)))?
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| ReadError::unreadable(&error.path().display().to_string(), error.into()))?;
    paths.retain(|path| !path.is_dir());
    if paths.is_empty() { Err(ReadError::Usage(format!("no file matches {pattern}"))) } else { Ok(paths) }
}

/// Named bytes: plain, gzip or zstd.
pub struct Input<'a> {
    name: String,
    reader: Box<dyn Read + 'a>,
    size_bytes: Option<u64>,
    file_iri: Option<String>,
    /// The same bytes, if they are those of a regular file.
    file: Option<File>,
}

impl<'a> Input<'a> {
    /// Any reader or byte slice, under the name that errors will give it.
    pub fn new(name: impl Into<String>, reader: impl Read + 'a) -> Self {
        Self { name: name.into(), reader: Box::new(reader), size_bytes: None, file_iri: None, file: None }
    }

    /// A file, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        if path == Path::new("-") {
            return Ok(Self::new("standard input", io::stdin()));
        }
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| ReadError::unreadable(&name, error))?;
        let metadata = file.metadata().map_err(|error| ReadError::unreadable(&name, error))?;
        if metadata.is_dir() {
            let glob = path.join("*");
            return Err(ReadError::Usage(format!(
                "{name} is a folder: for its files, use {}",
                glob.display()
            )));
        }
        let size_bytes = metadata.is_file().then_some(metadata.len());
        let again = file.try_clone().ok().filter(|_| metadata.is_file());
        Ok(Self { size_bytes, file_iri: file_iri(path), file: again, ..Self::new(name, file) })
    }

    /// The size as stored, if this is a regular file.
    pub fn size_bytes(&self) -> Option<u64> {
        self.size_bytes
    }

    /// Calls `advance` with the length of each read. The lengths add up to the size as stored.
    #[must_use]
    pub fn with_progress(self, advance: impl FnMut(u64) + 'a) -> Self {
        Self { reader: Box::new(Progress { reader: self.reader, advance }), ..self }
    }

    /// The bytes that a parser would get.
    pub fn decompressed(self) -> io::Result<impl Read + 'a> {
        Ok(decompress(&self.name, self.reader)?.0)
    }
}

/// The `file:` IRI of a path, against which the relative IRIs in that file resolve. It is the same however
/// the path is spelt.
pub fn file_iri(path: &Path) -> Option<String> {
    let url = Url::from_file_path(path.canonicalize().or_else(|_| std::path::absolute(path)).ok()?).ok()?;
    // A URL's path may hold these characters, and an IRI's may not.
    let path = url.path().replace('[', "%5B").replace(']', "%5D").replace('|', "%7C").replace('^', "%5E");
    Some(format!("file://{}{path}", url.authority()))
}

struct Progress<R, F> {
    reader: R,
    advance: F,
}

impl<R: Read, F: FnMut(u64)> Read for Progress<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|&length| (self.advance)(length as u64))
    }
}

/// The decompressed bytes of an input.
pub(super) struct Source<'a> {
    pub name: String,
    pub file_iri: Option<String>,
    /// The same bytes in any order, if they are those of a regular file. To read it is to move the reader.
    pub file: Option<File>,
    reader: Box<dyn Read + 'a>,
    hasher: Xxh3Default,
    pub bytes: u64,
    bytes_max: u64,
}

impl<'a> Source<'a> {
    pub fn open(input: Input<'a>, bytes_max: Option<u64>) -> Result<Self, ReadError> {
        let Input { name, reader, file_iri, file, .. } = input;
        let (reader, is_plain) =
            decompress(&name, reader).map_err(|error| ReadError::unreadable(&name, error))?;
        let (file, bytes_max) = (file.filter(|_| is_plain), bytes_max.unwrap_or(u64::MAX));
        Ok(Self { file_iri, file, bytes_max, ..Self::plain(&name, reader) })
    }

    pub fn plain(name: &str, reader: impl Read + 'a) -> Self {
        let (name, reader) = (name.to_owned(), Box::new(reader));
        Self {
            name,
            file_iri: None,
            file: None,
            reader,
            hasher: Xxh3Default::new(),
            bytes: 0,
            bytes_max: u64::MAX,
        }
    }

    /// Reads to the end, and keeps nothing.
    pub fn skip_rest(&mut self) -> io::Result<()> {
        io::copy(&mut BufReader::with_capacity(READ_BYTES_MAX, self), &mut io::sink()).map(drop)
    }

    /// The hash of what has been read.
    pub fn hash(&self) -> u128 {
        self.hasher.digest128()
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(READ_BYTES_MAX);
        let length = loop {
            match self.reader.read(&mut buffer[..wanted]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.hasher.update(&buffer[..length]);
        self.bytes += length as u64;
        if self.bytes > self.bytes_max {
            return Err(io::Error::other(ReadError::too_long(&self.name, self.bytes_max)));
        }
        Ok(length)
    }
}

/// The bytes that a parser gets, and whether they are the stored ones. It goes by the magic number, since a pipe has
/// no extension.
fn decompress<'a>(name: &str, mut reader: Box<dyn Read + 'a>) -> io::Result<(Box<dyn Read + 'a>, bool)> {
    let mut magic = Vec::new();
    reader.by_ref().take(4).read_to_end(&mut magic)?;
    let allowed = Rc::new(Cell::new(EXPANDED_BYTES_FREE));
    let earning = Rc::clone(&allowed);
    let advance = move |bytes| earning.update(|allowed| allowed.saturating_add(bytes * EXPANSION_MAX));
    let whole = Progress { reader: Cursor::new(magic.clone()).chain(reader), advance };
    let reader: Box<dyn Read + 'a> = match magic[..] {
        [0x1F, 0x8B, ..] => Box::new(MultiGzDecoder::new(whole)),
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => Box::new(zstd::Decoder::new(whole)?),
        _ => return Ok((Box::new(whole.reader), true)),
    };
    Ok((Box::new(Expansion { name: name.to_owned(), reader, allowed }), false))
}

/// A decompressor that stops when it has given more than its input has earned.
struct Expansion<'a> {
    name: String,
    reader: Box<dyn Read + 'a>,
    allowed: Rc<Cell<u64>>,
}

impl Read for Expansion<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        let Some(left) = self.allowed.get().checked_sub(length as u64) else {
            return Err(io::Error::other(ReadError::TooLarge(format!(
                "{} grows more than {EXPANSION_MAX} times when it is decompressed, which is the limit: decompress it first",
                self.name
            ))));
        };
        self.allowed.set(left);
        Ok(length)
    }
}
