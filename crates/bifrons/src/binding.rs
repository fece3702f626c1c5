//! Which stream each window of a query reads.

use bifrons_engine::Streams;
use bifrons_janusql::{Query, QueryError, Window};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::catalog::rdf_streams;
use crate::load::RESERVED_PREFIX;

/// The stream that one window reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub(crate) stream: String,
    /// Whether the window's `LOG` name is no stream, so that it reads the only one there is.
    pub(crate) by_default: bool,
}

/// What becomes of a live window whose stream does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unknown {
    Refuse,
    /// It is bound to its short name, and the caller creates that stream.
    Create,
}

/// The stream that an IRI means unless one has exactly its name: the topic of an MQTT IRI, and otherwise what
/// follows the last `/`, `#` or `:`.
pub fn short_name(iri: &str) -> &str {
    if let Some(address) = iri.strip_prefix("mqtt://").or_else(|| iri.strip_prefix("mqtts://")) {
        return address
            .split_once('/')
            .map(|(_, topic)| topic)
            .filter(|topic| !topic.is_empty())
            .unwrap_or("default");
    }
    let separators = ['/', '#', ':'];
    iri.trim_end_matches(separators).rsplit(separators).next().unwrap_or(iri)
}

/// Binds each window of `query` to one of the RDF streams, or of those that are `assumed` to exist.
pub(crate) fn bind<'a>(
    query: &'a Query,
    text: &str,
    streams: &Streams,
    assumed: &[&str],
    unknown: Unknown,
) -> Result<Vec<Binding>, QueryError> {
    let existing = rdf_streams(streams).into_iter().chain(assumed.iter().copied()).unique().collect_vec();
    let live = || query.windows.iter().filter(|window| !window.on_log).map(|window| window.source.as_str());
    let created = live().filter(|_| unknown == Unknown::Create).map(short_name).collect_vec();
    let named = |iri: &'a str| {
        let names = [iri, short_name(iri)];
        [&existing, &created]
            .into_iter()
            .find_map(|streams| names.into_iter().find(|name| streams.contains(name)))
    };
    // Starting a query creates empty streams, which are nobody's history.
    let has_events = |name: &&str| streams.get(name).is_some_and(|stream| stream.events() > 0);
    let ordinary = existing.iter().copied().filter(|name| !name.starts_with(RESERVED_PREFIX));
    let mut defaults = ordinary.filter(has_events).collect_vec();
    if defaults.is_empty() {
        defaults = live().filter_map(named).unique().collect();
    }
    let binding = |window: &'a Window| match (named(window.source.as_str()), &defaults[..]) {
        (Some(name), _) => Ok(Binding { stream: name.to_owned(), by_default: false }),
        (None, [only]) if window.on_log => Ok(Binding { stream: (*only).to_owned(), by_default: true }),
        _ => Err(missing(window, text, &existing)),
    };
    let bindings: Vec<_> = query.windows.iter().map(binding).try_collect()?;
    let by_short_name = query
        .windows
        .iter()
        .zip(&bindings)
        .filter(|(window, binding)| !binding.by_default && binding.stream != window.source.as_str());
    for [(one, binding), (other, same)] in by_short_name.array_combinations() {
        if binding.stream == same.stream && one.source != other.source {
            let message = format!(
                "{} and {} would both read the stream \"{}\"",
                one.source, other.source, binding.stream
            );
            let help = "use one IRI for one stream, or name the streams by their whole IRIs";
            return Err(QueryError::at(text, other.source_span.clone(), message, Some(help.to_owned())));
        }
    }
    Ok(bindings)
}

fn missing(window: &Window, text: &str, existing: &[&str]) -> QueryError {
    const LISTED_MAX: usize = 20;
    let name = short_name(window.source.as_str());
    let listed = existing.iter().take(LISTED_MAX).map(|name| format!("\"{name}\"")).join(", ");
    let known = match existing.len() {
        0 => "there are no streams".to_owned(),
        1 => format!("the only stream is {listed}"),
        2..=LISTED_MAX => format!("the streams are {listed}"),
        count => format!("the first of the {count} streams are {listed}"),
    };
    let help = format!(
        "{known}; give this one with `--input {name}=PATH`, or store it with `bifrons load {name} PATH`"
    );
    QueryError::at(text, window.source_span.clone(), format!("there is no stream \"{name}\""), Some(help))
}
