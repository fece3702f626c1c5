//! Cuts a reader into chunks, such as of whole lines. A line ends with LF, CRLF or CR, and no cut divides a CRLF.
//!
//! A line far over the limit is cut short, still over the limit, so that the parser reports it and memory
//! stays bounded.

use std::io::{self, Read};

use memchr::{memchr2, memrchr2};

const SMALL_BYTES: usize = 128 << 10;

/// Where the last whole line of some text ends.
pub(super) fn after_last_line(text: &[u8]) -> Option<usize> {
    memrchr2(b'\n', b'\r', text).map(|end| end + 1)
}

pub(super) struct Chunks<R> {
    reader: R,
    chunk_bytes: usize,
    line_bytes_max: usize,
    /// What was read beyond the previous chunk.
    carry: Vec<u8>,
    /// Whether the reader is within a line that was cut short.
    discarding: bool,
    exhausted: bool,
}

impl<R: Read> Chunks<R> {
    pub fn new(reader: R, chunk_bytes: usize, line_bytes_max: usize) -> Self {
        Self { reader, chunk_bytes, line_bytes_max, carry: Vec::new(), discarding: false, exhausted: false }
    }

    /// Whether the latest chunk was the last.
    pub fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    /// Puts the next chunk at the start of `buffer`, and returns its length. `cut` says how much of some text
    /// makes a chunk, or that it needs more.
    pub fn next(&mut self, buffer: &mut Vec<u8>, cut: impl Fn(&[u8]) -> Option<usize>) -> io::Result<usize> {
        let mut filled = self.carry.len();
        buffer.resize(buffer.len().max(filled), 0);
        buffer[..filled].copy_from_slice(&self.carry);
        self.carry.clear();
        loop {
            let wanted = (filled + 1).next_multiple_of(self.chunk_bytes);
            filled = self.fill(buffer, filled, wanted)?;
            if self.exhausted {
                return Ok(filled);
            }
            // A final CR may be half of a CRLF.
            let text = buffer[..filled].strip_suffix(b"\r").unwrap_or(&buffer[..filled]);
            let length = match cut(text) {
                Some(length) => length,
                None if text.len() > self.line_bytes_max => {
                    self.discarding = text.len() == filled;
                    text.len()
                }
                None => continue,
            };
            self.carry.extend_from_slice(&buffer[length..filled]);
            return Ok(length);
        }
    }

    fn fill(&mut self, buffer: &mut Vec<u8>, mut filled: usize, wanted: usize) -> io::Result<usize> {
        while filled < wanted && !self.exhausted {
            if filled == buffer.len() {
                // Growing by steps keeps a small input cheap.
                let length = (filled * if filled < SMALL_BYTES { 8 } else { 2 }).max(2048).min(wanted);
                buffer.reserve_exact(length - filled);
                buffer.resize(length, 0);
            }
            let end = wanted.min(buffer.len());
            let mut length = self.reader.read(&mut buffer[filled..end])?;
            self.exhausted = length == 0;
            if self.discarding {
                let Some(line_end) = memchr2(b'\n', b'\r', &buffer[filled..filled + length]) else {
                    continue;
                };
                buffer.copy_within(filled + line_end..filled + length, filled);
                length -= line_end;
                self.discarding = false;
            }
            filled += length;
        }
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(text: &str, chunk_bytes: usize, line_bytes_max: usize) -> Vec<String> {
        let mut chunks = Chunks::new(text.as_bytes(), chunk_bytes, line_bytes_max);
        let (mut buffer, mut pieces) = (Vec::new(), Vec::new());
        while !chunks.is_exhausted() {
            let length = chunks.next(&mut buffer, after_last_line).unwrap();
            pieces.push(String::from_utf8(buffer[..length].to_vec()).unwrap());
        }
        pieces
    }

    #[test]
    fn every_chunk_size_cuts_between_lines() {
        let text = "one\r\ntwo\n\n\r\nthree\rfour\r\r\na longer line\r\nlast";
        for chunk_bytes in 1..=text.len() + 1 {
            let pieces = cut(text, chunk_bytes, 100);
            assert_eq!(pieces.concat(), text);
            for pair in pieces.windows(2) {
                assert!(pair[0].ends_with(['\n', '\r']), "{pieces:?}");
                assert!(!(pair[0].ends_with('\r') && pair[1].starts_with('\n')), "{pieces:?}");
            }
        }
    }

    #[test]
    fn an_overlong_line_is_cut_short_and_its_neighbours_survive() {
        for (chunk_bytes, length) in (1..12).flat_map(|size| (11..60).map(move |length| (size, length))) {
            let text = cut(&format!("a\r\n{}\r\nb", "x".repeat(length)), chunk_bytes, 10).concat();
            let lines: Vec<_> = text.split("\r\n").collect();
            assert_eq!((lines.len(), lines[0], lines[2]), (3, "a", "b"));
            assert!((11..=11 + 2 * chunk_bytes).contains(&lines[1].len()), "{lines:?}");
        }
    }
}
