//! What the encoders that are built on Oxigraph's serialisers share.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::WriteError;
use crate::text::excerpt;

/// Collects what a serialiser writes, while the serialiser owns the [`Inlet`].
///
/// Serialisers write as little as a character at a time, too little to take a lock for. So the inlet keeps the
/// text to itself, except during the last row of a batch.
#[derive(Default)]
pub(super) struct Outbox {
    text: Mutex<Vec<u8>>,
    is_holding: AtomicBool,
}

impl Outbox {
    pub fn open() -> (Arc<Self>, Inlet) {
        let outbox = Arc::new(Self::default());
        (Arc::clone(&outbox), Inlet { outbox, held: Vec::new() })
    }

    pub fn before_row(&self, row: usize, rows: usize) {
        self.is_holding.store(row + 1 < rows, Relaxed);
    }

    pub fn move_to(&self, text: &mut Vec<u8>) {
        text.append(&mut self.text.lock());
    }
}

pub(super) struct Inlet {
    outbox: Arc<Outbox>,
    held: Vec<u8>,
}

impl Inlet {
    /// Sends whatever has not been moved out.
    pub fn close(mut self, destination: &mut dyn Write) -> Result<(), WriteError> {
        self.flush()?;
        Ok(destination.write_all(&self.outbox.text.lock())?)
    }
}

impl Write for Inlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match bytes {
            [byte] => self.held.push(*byte),
            _ => self.held.extend_from_slice(bytes),
        }
        if self.outbox.is_holding.load(Relaxed) { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.outbox.text.lock().append(&mut self.held);
        Ok(())
    }
}

/// Refuses a literal that XML 1.0 cannot hold, even as a character reference.
pub(super) fn check_xml(term: &oxrdf::Term) -> Result<(), WriteError> {
    let is_forbidden =
        |c| matches!(c, '\0'..='\u{8}' | '\u{B}' | '\u{C}' | '\u{E}'..='\u{1F}' | '\u{FFFE}' | '\u{FFFF}');
    match term {
        oxrdf::Term::Literal(literal) if literal.value().contains(is_forbidden) => {
            Err(WriteError::Format(format!(
                "XML cannot hold the control character in \"{}\": use a JSON or Turtle format",
                excerpt(literal.value().as_bytes())
            )))
        }
        _ => Ok(()),
    }
}
