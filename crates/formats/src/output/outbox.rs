//! What the encoders that are built on Oxigraph's serialisers share.

use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;

use super::WriteError;
use crate::text::excerpt;

/// A buffer that can be emptied while a serialiser owns it.
#[derive(Clone, Default)]
pub(super) struct Outbox(Arc<Mutex<Vec<u8>>>);

impl Outbox {
    pub fn move_to(&self, text: &mut Vec<u8>) {
        text.append(&mut self.0.lock());
    }

    pub fn send_to(&self, destination: &mut dyn Write) -> Result<(), WriteError> {
        Ok(destination.write_all(&self.0.lock())?)
    }
}

impl Write for Outbox {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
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
