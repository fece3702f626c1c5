//! Checks that come before the JSON-LD and RDF/XML parsers, on the whole text.
//!
//! Left alone, those parsers recurse as deep as a document asks, expand entities without limit, accept XML that
//! was cut off, and leave out JSON-LD statements that hold an invalid term.

use hashbrown::{HashMap, HashSet};
use json_event_parser::{JsonEvent, SliceJsonParser};
use oxrdf::{BlankNode, GraphNameRef, Literal, NamedNode, Quad, TermRef};
use oxrdfio::RdfParser;
use quick_xml::events::Event;

use crate::input::{BadInput, ReadError, Summary};

const JSON_DEPTH_MAX: usize = 64;
const CHAINED_TERMS_MAX: usize = 64;
/// Entities may stand for this much text, and for ten times the document's size besides.
const ENTITY_BYTES_MAX: usize = 16 << 20;

/// Refuses JSON-LD on which the parser would recurse too far. Syntax errors are left for it to report.
pub(super) fn json_ld_depth(name: &str, text: &[u8]) -> Result<(), ReadError> {
    let mut parser = SliceJsonParser::new(text);
    // The key of each open object, and none for an array.
    let mut path: Vec<Option<_>> = Vec::new();
    // The terms whose definitions mention another name, and those names.
    let (mut dependent, mut mentioned) = (HashSet::new(), HashSet::new());
    loop {
        let mention = match parser.parse_next() {
            Ok(JsonEvent::Eof) | Err(_) => break,
            Ok(JsonEvent::StartObject | JsonEvent::StartArray) if path.len() == JSON_DEPTH_MAX => {
                return Err(ReadError::TooLarge(format!(
                    "{name} is nested over {JSON_DEPTH_MAX} deep: flatten it"
                )));
            }
            Ok(JsonEvent::StartObject | JsonEvent::StartArray) => {
                path.push(None);
                continue;
            }
            Ok(JsonEvent::EndObject | JsonEvent::EndArray) => {
                path.pop();
                continue;
            }
            Ok(JsonEvent::ObjectKey(key)) => {
                path.pop();
                path.push(Some(key.clone()));
                key
            }
            Ok(JsonEvent::String(value)) => value,
            Ok(_) => continue,
        };
        let mut keys = path.iter().flatten();
        let within_context = keys.by_ref().any(|key| key == "@context");
        let Some(term) = keys.rfind(|key| !key.starts_with('@')).filter(|_| within_context) else { continue };
        let prefix = mention.split_once(':').map(|parts| parts.0);
        for other in [Some(&*mention), prefix].into_iter().flatten().filter(|other| other != term) {
            dependent.insert((term.to_string(), other.to_owned()));
            mentioned.insert(other.to_owned());
        }
    }
    // Every link of a chain but its ends is a term that is mentioned, and that mentions another term.
    let terms: HashSet<_> = dependent.iter().map(|(term, _)| term).collect();
    let links = dependent.iter().filter(|(term, other)| mentioned.contains(term) && terms.contains(other));
    if links.map(|(term, _)| term).collect::<HashSet<_>>().len() > CHAINED_TERMS_MAX {
        return Err(ReadError::TooLarge(format!(
            "{name} has over {CHAINED_TERMS_MAX} terms that are defined through one another: define them by full IRIs"
        )));
    }
    Ok(())
}

/// Reports the statements that JSON-LD would leave out for an invalid IRI, label or language.
pub(super) fn json_ld_terms(
    name: &str,
    text: &[u8],
    parser: RdfParser,
    skip_bad: bool,
    summary: &mut Summary,
) -> Result<(), ReadError> {
    // A key that no context defines is no statement: JSON-LD means it to be ignored.
    let quads = parser.lenient().for_slice(text).map_while(Result::ok);
    for quad in quads.filter(|quad| quad.predicate.as_str().contains(':')) {
        if let Some(cause) = invalid_term(&quad) {
            summary.skip(skip_bad, || BadInput::new(name, None, quad.to_string().as_bytes(), &cause))?;
        }
    }
    Ok(())
}

fn invalid_term(quad: &Quad) -> Option<String> {
    let graph = match quad.graph_name.as_ref() {
        GraphNameRef::NamedNode(name) => Some(name.into()),
        GraphNameRef::BlankNode(name) => Some(name.into()),
        GraphNameRef::DefaultGraph => None,
    };
    let terms = [quad.subject.as_ref().into(), quad.predicate.as_ref().into(), quad.object.as_ref()];
    terms.into_iter().chain(graph).find_map(|term| {
        let cause = match term {
            TermRef::NamedNode(iri) => NamedNode::new(iri.as_str()).err()?.to_string(),
            TermRef::BlankNode(node) => BlankNode::new(node.as_str()).err()?.to_string(),
            TermRef::Literal(literal) => match literal.language() {
                Some(language) => Literal::new_language_tagged_literal("", language).err()?.to_string(),
                None => NamedNode::new(literal.datatype().as_str()).err()?.to_string(),
            },
        };
        Some(format!("{term} is not a valid term: {cause}"))
    })
}

/// Refuses XML that ends before its root does. Syntax errors are left for the parser to report.
pub(super) fn xml_is_complete(name: &str, text: &[u8]) -> Result<(), ReadError> {
    let mut reader = quick_xml::Reader::from_reader(text);
    let (mut depth, mut has_root) = (0_usize, false);
    loop {
        match reader.read_event() {
            Ok(Event::Start(_)) => (depth, has_root) = (depth + 1, true),
            Ok(Event::Empty(_)) => has_root = true,
            Ok(Event::End(_)) => depth = depth.saturating_sub(1),
            Ok(Event::Eof) if depth > 0 || !has_root => {
                let cause = "the XML ends before its root element is closed: it was probably cut off";
                return Err(BadInput::new(name, None, b"", cause).into());
            }
            Ok(Event::Eof) | Err(_) => return Ok(()),
            Ok(_) => {}
        }
    }
}

/// Refuses XML whose entities stand for far more text than it has.
pub(super) fn xml_entities(name: &str, text: &[u8]) -> Result<(), ReadError> {
    let text = String::from_utf8_lossy(text);
    let bytes_max = ENTITY_BYTES_MAX + 10 * text.len();
    let (mut sizes, mut total_bytes) = (HashMap::<&str, usize>::new(), 0_usize);
    for markup in text.split('<') {
        let references = markup.split('&').skip(1).filter_map(|rest| sizes.get(rest.split_once(';')?.0));
        let added_bytes = references.fold(0_usize, |sum, &bytes| sum.saturating_add(bytes));
        total_bytes = total_bytes.saturating_add(added_bytes);
        if total_bytes > bytes_max {
            return Err(ReadError::TooLarge(format!(
                "the entities of {name} stand for more than the limit of {bytes_max} bytes"
            )));
        }
        if let Some(declaration) = markup.strip_prefix("!ENTITY").map(str::trim_start) {
            let declaration = declaration.strip_prefix('%').unwrap_or(declaration).trim_start();
            let size =
                sizes.entry(declaration.split_ascii_whitespace().next().unwrap_or_default()).or_default();
            *size = (*size).max(declaration.len() + added_bytes);
        }
    }
    Ok(())
}
