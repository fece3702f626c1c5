//! The W3C's JSON, CSV and TSV for solutions, straight from spellings. Making each term for `sparesults` costs
//! ten times as much, and these are what SPARQL clients ask for.

use bifrons_term::spelling::Spelled;
use oxrdf::vocab::xsd;

use super::json::write_string;
use super::rows::{Header, Rows, spelling};
use super::{Encoder, WriteError};

/// Calls `visit` with each cell of a row, `window_end` as an `xsd:dateTime`.
fn each_cell(rows: &mut Rows, row: usize, scratch: &mut String, mut visit: impl FnMut(Option<&str>)) {
    if let Some(window_ends) = &mut rows.window_ends {
        scratch.clear();
        scratch.extend(["\"", window_ends.text(row), "\"^^<", xsd::DATE_TIME.as_str(), ">"]);
        visit(Some(scratch));
    }
    rows.columns.iter().for_each(|column| visit(spelling(column, row)));
}

pub(super) struct Json {
    /// `"name":` for each column.
    keys: Vec<Vec<u8>>,
    has_rows: bool,
}

impl Json {
    pub fn new(header: &Header, text: &mut Vec<u8>) -> Self {
        let names: Vec<_> = header.names().map(|name| serde_json::Value::from(name).to_string()).collect();
        text.extend(format!(r#"{{"head":{{"vars":[{}]}},"results":{{"bindings":["#, names.join(",")).bytes());
        Self { keys: names.into_iter().map(|name| (name + ":").into_bytes()).collect(), has_rows: false }
    }
}

impl Encoder for Json {
    fn encode(&mut self, mut rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError> {
        let mut scratch = String::new();
        for row in 0..rows.count {
            text.extend_from_slice(if std::mem::replace(&mut self.has_rows, true) { b",{" } else { b"{" });
            let mut keys = self.keys.iter();
            each_cell(&mut rows, row, &mut scratch, |cell| {
                if let (Some(key), Some(cell)) = (keys.next(), cell) {
                    text.extend_from_slice(key);
                    write_json_term(&Spelled::parse(cell), text);
                    text.push(b',');
                }
            });
            text.pop_if(|last| *last == b',');
            text.push(b'}');
        }
        Ok(())
    }

    fn finish(self: Box<Self>, destination: &mut dyn std::io::Write) -> Result<(), WriteError> {
        Ok(destination.write_all(b"]}}")?)
    }
}

fn write_json_term(term: &Spelled<'_>, text: &mut Vec<u8>) {
    let mut member = |lead: &str, value: &str| {
        text.extend_from_slice(lead.as_bytes());
        write_string(value, text);
    };
    match term {
        Spelled::Iri(iri) => member(r#"{"type":"uri","value":"#, iri),
        Spelled::Blank(label) => member(r#"{"type":"bnode","value":"#, label),
        Spelled::Literal { lexical, datatype, language } => {
            member(r#"{"type":"literal","value":"#, lexical);
            match language {
                Some(language) => member(r#","xml:lang":"#, language),
                None if *datatype != xsd::STRING.as_str() => member(r#","datatype":"#, datatype),
                None => {}
            }
        }
    }
    text.push(b'}');
}

/// CSV has each term's bare text, and TSV its spelling.
pub(super) enum Separated {
    Commas,
    Tabs,
}

impl Separated {
    pub fn start(self, header: &Header, text: &mut Vec<u8>) -> Self {
        let (mark, separator, end) = self.punctuation();
        let names: Vec<_> = header.names().map(|name| format!("{mark}{name}")).collect();
        text.extend((names.join(separator) + end).bytes());
        self
    }

    /// What precedes a variable's name, separates cells and ends a line.
    fn punctuation(&self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Commas => ("", ",", "\r\n"),
            Self::Tabs => ("?", "\t", "\n"),
        }
    }
}

impl Encoder for Separated {
    fn encode(&mut self, mut rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError> {
        let ((_, separator, end), mut scratch) = (self.punctuation(), String::new());
        for row in 0..rows.count {
            let mut lead = "";
            each_cell(&mut rows, row, &mut scratch, |cell| {
                text.extend(std::mem::replace(&mut lead, separator).bytes());
                match (&self, cell) {
                    (_, None) => {}
                    (Self::Tabs, Some(cell)) => text.extend_from_slice(cell.as_bytes()),
                    (Self::Commas, Some(cell)) => match Spelled::parse(cell) {
                        Spelled::Iri(iri) => write_csv_field(iri, text),
                        Spelled::Blank(_) => write_csv_field(cell, text),
                        Spelled::Literal { lexical, .. } => write_csv_field(&lexical, text),
                    },
                }
            });
            text.extend(end.bytes());
        }
        Ok(())
    }
}

fn write_csv_field(field: &str, text: &mut Vec<u8>) {
    if field.bytes().fold(false, |found, byte| {
        found | (byte == b'"') | (byte == b',') | (byte == b'\n') | (byte == b'\r')
    }) {
        text.extend(format!("\"{}\"", field.replace('"', "\"\"")).bytes());
    } else {
        text.extend_from_slice(field.as_bytes());
    }
}
