//! Triples as RDF. Only event lines have a place for `window_end`: the other syntaxes hold the triples of all
//! instants as one graph.

use std::io::Write;
use std::sync::Arc;

use bifrons_term::spelling::{Spelled, is_plain_number};
use oxrdf::Triple;
use oxrdfio::{JsonLdProfileSet, RdfFormat, RdfSerializer, WriterQuadSerializer};

use super::cell::{Cell, Numeric};
use super::outbox::{Inlet, Outbox, check_xml};
use super::rows::{Rows, spelling};
use super::{Encoder, WriteError};

/// The spellings of a row, if they make an RDF triple.
fn triple(rows: &Rows, row: usize) -> Result<[&str; 3], WriteError> {
    match [0, 1, 2].map(|index| spelling(&rows.columns[index], row)) {
        [Some(subject), Some(predicate), Some(object)]
            if subject.starts_with(['<', '_']) && predicate.starts_with('<') =>
        {
            Ok([subject, predicate, object])
        }
        terms => Err(WriteError::Malformed(format!("{terms:?} is no triple"))),
    }
}

/// N-Triples or event lines. Spellings are N-Triples already, but for bare numbers.
pub(super) struct Lines {
    pub are_events: bool,
}

impl Lines {
    fn write_object(&self, object: &str, text: &mut Vec<u8>) {
        let (lexical, datatype) = match object.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            // Untyped, this string would be read back as a number.
            Some(lexical) if self.are_events && is_plain_number(lexical) => (lexical, "string"),
            _ if !is_plain_number(object) => return text.extend_from_slice(object.as_bytes()),
            _ if matches!(Cell::of(object), Cell::Number(_, Numeric::Integer)) => (object, "integer"),
            _ => (object, "decimal"),
        };
        for piece in ["\"", lexical, "\"^^<http://www.w3.org/2001/XMLSchema#", datatype, ">"] {
            text.extend_from_slice(piece.as_bytes());
        }
    }
}

impl Encoder for Lines {
    fn encode(&mut self, rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError> {
        for row in 0..rows.count {
            let [subject, predicate, object] = triple(&rows, row)?;
            if let Some(window_ends) = rows.window_ends.as_ref().filter(|_| self.are_events) {
                text.extend_from_slice(itoa::Buffer::new().format(window_ends.times.value(row)).as_bytes());
                text.push(b' ');
            }
            for piece in [subject, " ", predicate, " "] {
                text.extend_from_slice(piece.as_bytes());
            }
            self.write_object(object, text);
            text.extend_from_slice(b" .\n");
        }
        Ok(())
    }
}

/// The syntaxes that `oxrdfio` writes.
pub(super) struct Graph {
    syntax: RdfFormat,
    serializer: WriterQuadSerializer<Inlet>,
    outbox: Arc<Outbox>,
}

impl Graph {
    pub fn turtle() -> Self {
        Self::new(RdfFormat::Turtle)
    }

    pub fn rdf_xml() -> Self {
        Self::new(RdfFormat::RdfXml)
    }

    pub fn json_ld() -> Self {
        Self::new(RdfFormat::JsonLd { profile: JsonLdProfileSet::empty() })
    }

    fn new(syntax: RdfFormat) -> Self {
        let (outbox, inlet) = Outbox::open();
        Self { syntax, serializer: RdfSerializer::from_format(syntax).for_writer(inlet), outbox }
    }

    fn term(&self, spelling: &str) -> Result<oxrdf::Term, WriteError> {
        match (self.syntax, Spelled::parse(spelling)) {
            // An XML name cannot start with a digit, as a label can.
            (RdfFormat::RdfXml, Spelled::Blank(label)) => {
                Ok(oxrdf::BlankNode::new_unchecked(format!("n{label}")).into())
            }
            (RdfFormat::RdfXml, spelled) => {
                let term = spelled.to_term();
                check_xml(&term).map(|()| term)
            }
            (_, spelled) => Ok(spelled.to_term()),
        }
    }
}

fn ends_with_xml_name(iri: &str) -> bool {
    iri.trim_end_matches(|c: char| c.is_ascii_digit() || matches!(c, '-' | '.'))
        .ends_with(|c: char| c.is_alphabetic() || c == '_')
}

impl Encoder for Graph {
    fn encode(&mut self, rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError> {
        for row in 0..rows.count {
            let [subject, predicate, object] = triple(&rows, row)?.map(|spelling| self.term(spelling));
            let triple = Triple::from_terms(subject?, predicate?, object?)
                .map_err(|error| WriteError::Malformed(error.to_string()))?;
            if self.syntax == RdfFormat::RdfXml && !ends_with_xml_name(triple.predicate.as_str()) {
                let cause = "RDF/XML needs a predicate to end with a name";
                return Err(WriteError::Format(format!(
                    "{cause}, and {} does not: use turtle",
                    triple.predicate
                )));
            }
            self.outbox.before_row(row, rows.count);
            // The inlet cannot fail, so an error is the syntax's.
            self.serializer.serialize_triple(&triple).map_err(|error| {
                WriteError::Format(format!("{} cannot hold {triple} ({error}): use ntriples", self.syntax))
            })?;
        }
        self.outbox.move_to(text);
        Ok(())
    }

    fn finish(self: Box<Self>, destination: &mut dyn Write) -> Result<(), WriteError> {
        self.serializer.finish()?.close(destination)
    }
}
