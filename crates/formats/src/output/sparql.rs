//! The W3C's four formats for SPARQL results. XML and booleans go through `sparesults`.
//!
//! `window_end` is a binding to an `xsd:dateTime`. So a continuous `ASK`, which has an answer for each instant,
//! is written as solutions.

use std::io::Write;
use std::sync::Arc;

use bifrons_term::spelling::Spelled;
use oxrdf::vocab::xsd;
use oxrdf::{Literal, Term, Variable};
pub(super) use sparesults::QueryResultsFormat as Syntax;
use sparesults::{QueryResultsSerializer, WriterSolutionsSerializer};

use super::cell::Cell;
use super::outbox::{Inlet, Outbox, check_xml};
use super::rows::{Header, Rows, spelling};
use super::solutions::{Json, Separated};
use super::{Encoder, Shape, WriteError};

pub(super) fn encoder(
    syntax: Syntax,
    shape: Shape,
    header: &Header,
    text: &mut Vec<u8>,
) -> Result<Box<dyn Encoder>, WriteError> {
    if shape == Shape::Boolean && !header.has_window_end {
        return Ok(Box::new(Answer { syntax, value: false }));
    }
    match syntax {
        Syntax::Json => return Ok(Box::new(Json::new(header, text))),
        Syntax::Csv => return Ok(Box::new(Separated::Commas.start(header, text))),
        Syntax::Tsv => return Ok(Box::new(Separated::Tabs.start(header, text))),
        _ => {}
    }
    let variable =
        |name| Variable::new(name).map_err(|_| WriteError::Malformed(format!("{name:?} is no variable")));
    let variables = header.names().map(variable).collect::<Result<Vec<_>, _>>()?;
    let (outbox, inlet) = Outbox::open();
    let serializer = QueryResultsSerializer::from_format(syntax)
        .serialize_solutions_to_writer(inlet, variables.clone())?;
    Ok(Box::new(Solutions { variables, serializer, outbox }))
}

struct Answer {
    syntax: Syntax,
    value: bool,
}

impl Encoder for Answer {
    fn encode(&mut self, rows: Rows, _text: &mut Vec<u8>) -> Result<(), WriteError> {
        self.value |=
            rows.columns.iter().flatten().flatten().any(|cell| Cell::of(cell) == Cell::Boolean(true));
        Ok(())
    }

    fn finish(self: Box<Self>, destination: &mut dyn Write) -> Result<(), WriteError> {
        QueryResultsSerializer::from_format(self.syntax)
            .serialize_boolean_to_writer(destination, self.value)?;
        Ok(())
    }
}

struct Solutions {
    variables: Vec<Variable>,
    serializer: WriterSolutionsSerializer<Inlet>,
    outbox: Arc<Outbox>,
}

fn xml_term(spelling: &str) -> Result<Term, WriteError> {
    let term = Spelled::parse(spelling).to_term();
    check_xml(&term).map(|()| term)
}

impl Encoder for Solutions {
    fn encode(&mut self, mut rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError> {
        let mut terms: Vec<Option<Term>> = Vec::new();
        for row in 0..rows.count {
            self.outbox.before_row(row, rows.count);
            terms.clear();
            if let Some(window_ends) = &mut rows.window_ends {
                terms.push(Some(Literal::new_typed_literal(window_ends.text(row), xsd::DATE_TIME).into()));
            }
            for column in &rows.columns {
                terms.push(spelling(column, row).map(xml_term).transpose()?);
            }
            let bindings = self.variables.iter().zip(&terms);
            self.serializer
                .serialize(bindings.filter_map(|(variable, term)| Some((variable, term.as_ref()?))))?;
        }
        self.flush(text);
        Ok(())
    }

    fn flush(&mut self, text: &mut Vec<u8>) {
        self.outbox.move_to(text);
    }

    fn finish(self: Box<Self>, destination: &mut dyn Write) -> Result<(), WriteError> {
        self.serializer.finish()?.close(destination)
    }
}
