//! Which stream each window of a query reads.

use bifrons_engine::Streams;
use bifrons_janusql::{Query, QueryError, Window};
use itertools::Itertools;

use crate::front::{Binding, Unknown, candidates};
use crate::streams::{StreamKind, listed};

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

/// Binds each window of `query` to a stream.
pub(super) fn bind(
    query: &Query,
    text: &str,
    streams: &Streams,
    unknown: Unknown,
) -> Result<Vec<Binding>, QueryError> {
    bind_among(query, text, streams, &[], unknown).or_else(|error| {
        let named = query.windows.iter().map(|window| short_name(window.source.as_str())).collect_vec();
        if unknown == Unknown::Assume {
            bind_among(query, text, streams, &named, unknown)
        } else {
            Err(error)
        }
    })
}

/// Refuses a window on a stream that holds no RDF.
pub(super) fn check_kind(
    window: &Window,
    name: &str,
    text: &str,
    streams: &Streams,
) -> Result<(), QueryError> {
    match streams.get(name).and_then(|stream| StreamKind::of(stream)) {
        None | Some(StreamKind::Rdf) => Ok(()),
        Some(kind) => {
            let message = format!("the stream \"{name}\" holds {}, and no RDF", kind.content());
            Err(QueryError::at(text, window.source_span.clone(), message, Some("query it in SQL".to_owned())))
        }
    }
}

/// Binds each window to one of the streams, or of those that are `assumed` to exist.
fn bind_among<'a>(
    query: &'a Query,
    text: &str,
    streams: &Streams,
    assumed: &[&str],
    unknown: Unknown,
) -> Result<Vec<Binding>, QueryError> {
    let stored = listed(streams).into_iter().map(|stream| stream.name());
    let existing = stored.chain(assumed.iter().copied()).unique().collect_vec();
    let live = || query.windows.iter().filter(|window| !window.on_log).map(|window| window.source.as_str());
    let created = live().filter(|_| unknown != Unknown::Refuse).map(short_name).collect_vec();
    let named = |iri: &'a str| {
        let names = [iri, short_name(iri)];
        [&existing, &created]
            .into_iter()
            .find_map(|streams| names.into_iter().find(|name| streams.contains(name)))
    };
    // Starting a query creates empty streams, which are nobody's history.
    let is_history = |name: &&str| {
        streams.get(name).is_some_and(|it| it.events() > 0 && StreamKind::of(it) == Some(StreamKind::Rdf))
    };
    let mut defaults = existing.iter().copied().filter(is_history).collect_vec();
    if defaults.is_empty() {
        defaults = live().filter_map(named).unique().collect();
    }
    let binding = |window: &'a Window| {
        let written = window.source.as_str();
        let (stream, by_default) = match (named(written), &defaults[..]) {
            (Some(name), _) => (name, false),
            (None, [only]) if window.on_log => (*only, true),
            _ => return Err(missing(window, text, &existing)),
        };
        Ok(Binding {
            written: written.to_owned(),
            stream: stream.to_owned(),
            on_log: window.on_log,
            by_default,
        })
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
    let name = short_name(window.source.as_str());
    let help = candidates(name, existing);
    QueryError::at(text, window.source_span.clone(), format!("there is no stream \"{name}\""), Some(help))
}
