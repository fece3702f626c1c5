//! A registered query's results as JSON: Janus's frames, and the objects of stored results.

use std::io::Write;
use std::ops::Range;

use bifrons::arrow::array::{Array, AsArray, RecordBatch, StringArray};
use bifrons::live::{Origin, QueryResult};
use bifrons::output::{JsonRows, Shape};
use bifrons::oxrdf::vocab::xsd;
use bifrons::term::Spelled;
use bifrons::time;
use serde::Deserialize;

use crate::error::{Refusal, Result};

/// How a term is written.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Terms {
    /// As in JSON Lines: a number, a boolean or a string.
    Json,
    /// A string: the bare IRI or the lexical form.
    Plain,
    /// A string in the syntax of N-Triples.
    Ntriples,
    /// An object, as in SPARQL's JSON results.
    SparqlJson,
}

/// How the cells of a query's rows are written.
#[derive(Clone, Copy)]
pub enum Style {
    /// As JSON's own values.
    Typed,
    /// As the client has asked, or else as is usual on its channel.
    Terms(Option<Terms>),
}

impl Style {
    pub fn new(shape: Shape, terms: Option<Terms>) -> Self {
        if shape == Shape::Rows { Self::Typed } else { Self::Terms(terms) }
    }
}

/// Rows as an array of objects.
pub fn rows(batch: &RecordBatch, style: Style, text: &mut Vec<u8>) -> Result<()> {
    Rows::new(batch, style, Terms::Json)?.write(0..batch.num_rows(), text);
    Ok(())
}

/// `{seq, window_end, revision, source, rows}`, on one line.
pub fn stored(result: &QueryResult, style: Style, text: &mut Vec<u8>) -> Result<()> {
    text.push(b'{');
    write_identity(result, text);
    text.extend_from_slice(b"\"rows\":");
    rows(&result.rows, style, text)?;
    text.push(b'}');
    Ok(())
}

/// The frames of one result. As in Janus, a live one has a frame for each row, unless it is wanted whole.
pub fn frames(
    id: &str,
    result: &QueryResult,
    style: Style,
    is_whole: bool,
) -> Result<impl Iterator<Item = Vec<u8>> + Send + use<>> {
    let mut head = b"{\"query_id\":".to_vec();
    write_string(id, &mut head);
    _ = write!(head, ",\"type\":\"result\",\"timestamp\":{},", result.window_end);
    write_identity(result, &mut head);
    head.extend_from_slice(b"\"bindings\":");
    let (is_live, count) = (result.origin != Origin::Historical, result.rows.num_rows());
    let mut rows = Rows::new(&result.rows, style, if is_live { Terms::Plain } else { Terms::Ntriples })?;
    let (frames, rows_each) = if is_live && !is_whole { (count, 1) } else { (1, count) };
    Ok((0..frames).map(move |frame| {
        let mut text = Vec::with_capacity(2 * head.len());
        text.extend_from_slice(&head);
        rows.write(frame..frame + rows_each, &mut text);
        text.push(b'}');
        text
    }))
}

fn write_identity(result: &QueryResult, text: &mut Vec<u8>) {
    let QueryResult { seq, revision, .. } = result;
    let source = match result.origin {
        Origin::Live => "live",
        Origin::Historical => "historical",
        Origin::Arrival => "arrival",
    };
    let window_end = time::format(result.window_end);
    _ = write!(text, r#""seq":{seq},"window_end":"{window_end}","revision":{revision},"source":"{source}","#);
}

enum Rows {
    Json(JsonRows),
    /// Each column with its `"name":`.
    Other(Terms, Vec<(Vec<u8>, StringArray)>),
}

impl Rows {
    fn new(batch: &RecordBatch, style: Style, usual: Terms) -> Result<Self> {
        let Style::Terms(terms) = style else { return Ok(Self::Json(JsonRows::typed(batch)?)) };
        let terms = terms.unwrap_or(usual);
        if terms == Terms::Json {
            return Ok(Self::Json(JsonRows::new(batch)?));
        }
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, column)| {
            let mut key = Vec::new();
            write_string(field.name(), &mut key);
            key.push(b':');
            Some((key, column.as_string_opt()?.clone()))
        });
        let columns =
            columns.collect::<Option<_>>().ok_or_else(|| Refusal::internal("a result is not text"))?;
        Ok(Self::Other(terms, columns))
    }

    /// An array of objects, without the unbound variables.
    fn write(&mut self, rows: Range<usize>, text: &mut Vec<u8>) {
        text.push(b'[');
        for row in rows {
            match self {
                Self::Json(rows) => rows.write(row, text),
                Self::Other(terms, columns) => {
                    text.push(b'{');
                    for (key, column) in columns.iter().filter(|(_, column)| column.is_valid(row)) {
                        text.extend_from_slice(key);
                        write_term(column.value(row), *terms, text);
                        text.push(b',');
                    }
                    close(b'}', text);
                }
            }
            text.push(b',');
        }
        close(b']', text);
    }
}

fn close(bracket: u8, text: &mut Vec<u8>) {
    text.pop_if(|last| *last == b',');
    text.push(bracket);
}

fn write_term(spelling: &str, terms: Terms, text: &mut Vec<u8>) {
    match (terms, Spelled::parse(spelling)) {
        (Terms::SparqlJson, term) => write_sparql_json(&term, text),
        (Terms::Ntriples, Spelled::Literal { datatype, .. }) if !spelling.starts_with('"') => {
            write_string(&format!("\"{spelling}\"^^<{datatype}>"), text);
        }
        (Terms::Plain, Spelled::Iri(iri)) => write_string(iri, text),
        (Terms::Plain, Spelled::Literal { lexical, .. }) => write_string(&lexical, text),
        _ => write_string(spelling, text),
    }
}

fn write_sparql_json(term: &Spelled<'_>, text: &mut Vec<u8>) {
    let (kind, value, more) = match term {
        Spelled::Iri(iri) => ("uri", *iri, None),
        Spelled::Blank(label) => ("bnode", *label, None),
        Spelled::Literal { lexical, language: Some(tag), .. } => {
            ("literal", &**lexical, Some(("xml:lang", *tag)))
        }
        Spelled::Literal { lexical, datatype, .. } => {
            ("literal", &**lexical, (*datatype != xsd::STRING.as_str()).then_some(("datatype", *datatype)))
        }
    };
    text.push(b'{');
    for (key, value) in [("type", kind), ("value", value)].into_iter().chain(more) {
        _ = write!(text, "\"{key}\":");
        write_string(value, text);
        text.push(b',');
    }
    close(b'}', text);
}

fn write_string(string: &str, text: &mut Vec<u8>) {
    serde_json::to_writer(text, string).expect("a string can be written to memory");
}
