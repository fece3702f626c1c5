//! Turtle, TriG, RDF/XML and JSON-LD, through Oxigraph's strict parsers. Nothing is ever fetched.

use std::io::{self, BufRead, BufReader, Read};

use bifrons_term::spelling::spell;
use memchr::{memchr, memchr_iter};
use oxrdf::{GraphName, Quad, TermRef};
use oxrdfio::{JsonLdProfileSet, RdfFormat, RdfParseError, RdfParser, RdfSyntaxError};

use super::{DEFAULT_GRAPH, Document, guards};
use crate::input::source::Source;
use crate::input::{BadInput, InputFormat, ReadError, ReadOptions, Timing};

const RECENT_BYTES: usize = 64 << 10;

/// The syntax of a format that is not made of lines.
pub(super) fn syntax(format: InputFormat) -> Option<RdfFormat> {
    match format {
        InputFormat::Turtle => Some(RdfFormat::Turtle),
        InputFormat::TriG => Some(RdfFormat::TriG),
        InputFormat::RdfXml => Some(RdfFormat::RdfXml),
        InputFormat::JsonLd => Some(RdfFormat::JsonLd { profile: JsonLdProfileSet::empty() }),
        _ => None,
    }
}

pub(super) fn read(
    source: &mut Source<'_>,
    syntax: RdfFormat,
    options: &ReadOptions,
    document: &mut Document,
) -> Result<(), ReadError> {
    let mut parser = RdfParser::from_format(syntax);
    if let Some(base) = options.base_iri.as_ref().or(source.file_iri.as_ref()) {
        let invalid = |error| ReadError::Usage(format!("{base:?} is not a valid base IRI: {error}"));
        parser = parser.with_base_iri(base).map_err(invalid)?;
    }
    if matches!(syntax, RdfFormat::Turtle | RdfFormat::TriG) {
        return parse(source, parser, options, document);
    }
    let name = &document.name;
    let mut whole = Vec::new();
    source.read_to_end(&mut whole).map_err(|error| ReadError::unreadable(name, error))?;
    if syntax == RdfFormat::RdfXml {
        guards::xml_entities(name, &whole)?;
        parse(&mut &whole[..], parser, options, document)?;
        guards::xml_is_complete(&document.name, &whole)
    } else {
        guards::json_ld_depth(name, &whole)?;
        guards::json_ld_terms(name, &whole, parser.clone(), options.skip_bad, &mut document.summary)?;
        parse(&mut &whole[..], parser, options, document)
    }
}

fn parse(
    reader: &mut dyn Read,
    parser: RdfParser,
    options: &ReadOptions,
    document: &mut Document,
) -> Result<(), ReadError> {
    let syntax = parser.format();
    let mut reader = Recent::new(reader, syntax == RdfFormat::RdfXml)
        .map_err(|error| ReadError::unreadable(&document.name, error))?;
    let mut spelling = String::new();
    let mut failure = None;
    for quad in parser.for_reader(&mut reader) {
        match quad {
            Ok(quad) => add(document, &quad, &mut spelling)?,
            Err(error) => {
                failure = Some(error);
                break;
            }
        }
    }
    match failure {
        Some(RdfParseError::Io(error)) => Err(ReadError::unreadable(&document.name, error)),
        Some(RdfParseError::Syntax(error)) => Err(reader.describe(&document.name, &error).into()),
        // JSON-LD ignores every key that no context defines, so plain JSON would vanish without a word.
        None if document.statements.is_empty()
            && document.summary.skipped == 0
            && matches!(syntax, RdfFormat::JsonLd { .. })
            && !matches!(options.timing, Timing::Static { .. }) =>
        {
            let cause = "this JSON-LD states nothing: give it a @context that maps its keys to IRIs";
            Err(BadInput::new(&document.name, None, b"", cause).into())
        }
        None => Ok(()),
    }
}

fn add(document: &mut Document, quad: &Quad, spelling: &mut String) -> Result<(), ReadError> {
    let mut id = |term: TermRef<'_>| {
        spelling.clear();
        spell(term, spelling);
        document.terms.intern(spelling)
    };
    let graph = match &quad.graph_name {
        GraphName::NamedNode(name) => id(name.into()),
        GraphName::BlankNode(name) => id(name.into()),
        GraphName::DefaultGraph => DEFAULT_GRAPH,
    };
    let ids = [id((&quad.subject).into()), id((&quad.predicate).into()), id(quad.object.as_ref()), graph];
    document.push(ids)
}

/// A reader that drops a byte order mark, and keeps the latest text so that an error can quote its line.
struct Recent<R> {
    reader: BufReader<io::Chain<io::Cursor<Vec<u8>>, R>>,
    /// The XML parser tells no position. Fed a line at a time, it fails on the line that it was given last.
    by_line: bool,
    text: Vec<u8>,
    lines_before: u64,
}

impl<R: Read> Recent<R> {
    fn new(mut reader: R, by_line: bool) -> io::Result<Self> {
        let mut start = Vec::new();
        reader.by_ref().take(3).read_to_end(&mut start)?;
        if start == "\u{FEFF}".as_bytes() {
            start.clear();
        }
        let reader = BufReader::new(io::Cursor::new(start).chain(reader));
        Ok(Self { reader, by_line, text: Vec::new(), lines_before: 0 })
    }

    fn describe(&self, name: &str, error: &RdfSyntaxError) -> BadInput {
        let mut lines = self.text.trim_ascii_end().split(|&byte| byte == b'\n');
        let latest = self.by_line.then(|| self.lines_before + lines.clone().count() as u64 - 1);
        let line = error.location().map(|location| location.start.line).or(latest);
        let text =
            line.and_then(|line| lines.nth(usize::try_from(line.checked_sub(self.lines_before)?).ok()?));
        let message = error.to_string();
        let cause = if message.contains("LoadDocumentCallback") {
            "a remote @context is never fetched: put the context in the document"
        } else {
            message
                .strip_prefix("Parser error ")
                .and_then(|rest| rest.split_once(": "))
                .map_or(&*message, |parts| parts.1)
        };
        BadInput::new(name, line.map(|line| line + 1), text.unwrap_or_default(), cause)
    }
}

impl<R: Read> Read for Recent<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let available = self.reader.fill_buf()?;
        let mut piece = &available[..available.len().min(buffer.len())];
        if self.by_line {
            piece = &piece[..memchr(b'\n', piece).map_or(piece.len(), |end| end + 1)];
        }
        if self.text.len() > 2 * RECENT_BYTES {
            // The cut falls between characters, lest the rest be taken for another encoding.
            let within = self.text[RECENT_BYTES..].iter().take_while(|&&byte| byte & 0xC0 == 0x80).count();
            let forgotten = self.text.drain(..RECENT_BYTES + within);
            self.lines_before += memchr_iter(b'\n', forgotten.as_slice()).count() as u64;
        }
        let length = piece.len();
        self.text.extend_from_slice(piece);
        buffer[..length].copy_from_slice(piece);
        self.reader.consume(length);
        Ok(length)
    }
}
