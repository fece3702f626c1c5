//! `bifrons load --url`: one request for each file of events and each static table, and one for all the static graphs.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use bifrons::arrow::array::AsArray;
use bifrons::input::{Input, InputFormat, file_iri};
use bifrons::{Bounds, Error, LoadOptions, Loaded, Result, Store};
use itertools::Itertools;
use reqwest::{Body, Method, RequestBuilder};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::inputs::{Reading, count, expand_all};
use crate::remote::Remote;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
struct Stored {
    events: u64,
    repeated: bool,
    skipped: u64,
    first_skipped: Option<String>,
}

pub fn send_stream(remote: &Remote, reading: &Reading, stream: &str, patterns: &[&str]) -> Result<Loaded> {
    let paths = expand_all(patterns)?;
    for path in &paths {
        Input::open(path)?;
        reading.input_format.map_or_else(|| InputFormat::of_stream_path(path), Ok)?;
    }
    // A wrong address or token shows before any file is sent.
    remote.json::<IgnoredAny>(remote.request(Method::GET, &["streams"]))?;
    reading.load(stream, &paths, None, |options| {
        let mut loaded = Loaded::default();
        for (index, path) in paths.iter().enumerate() {
            let request = remote.request(Method::POST, &["streams", stream, "load"]);
            let request = request.query(&[("format", reading.input_format.map(InputFormat::name))]);
            let request = request.query(&reading.table.words().collect_vec());
            let stored =
                send_file(remote, request, (stream, path), options).map_err(|error| match index {
                    0 => error,
                    _ => Error::Invalid(format!(
                        "{error}\nThe files before it are stored, and are ignored if sent again."
                    )),
                })?;
            loaded.events += stored.events;
            loaded.repeated.extend(stored.repeated.then(|| name_of(path)));
        }
        Ok(loaded)
    })
}

pub fn send_table(remote: &Remote, reading: &Reading, name: &str, patterns: &[&str]) -> Result<Loaded> {
    let paths = expand_all(patterns)?;
    let [path] = &paths[..] else {
        return Err(Error::Invalid(format!("a server takes the table {name} as one file")));
    };
    let request = remote.request(Method::PUT, &["tables", name]);
    let request = request.query(&[("format", reading.table_format(path).map(InputFormat::name))]);
    let request = request.query(&reading.table.words().filter(|(key, _)| *key != "time").collect_vec());
    reading.load(name, &paths, None, |options| {
        Ok(Loaded { events: send_file(remote, request, (name, path), options)?.events, ..Loaded::default() })
    })
}

fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

fn send_file(
    remote: &Remote,
    request: RequestBuilder,
    (stream, path): (&str, &Path),
    options: &LoadOptions,
) -> Result<Stored> {
    let name = name_of(path);
    let (reader, base_iri): (Box<dyn Read + Send>, _) = if path == Path::new("-") {
        (Box::new(io::stdin()), None)
    } else {
        let file =
            File::open(path).map_err(|error| Error::Invalid(format!("cannot read {name}: {error}")))?;
        (Box::new(file), file_iri(path))
    };
    let parameters = [
        ("file_name", Some(name.as_str())),
        ("skip_bad", options.read.skip_bad.then_some("1")),
        ("base_iri", base_iri.as_deref()),
    ];
    let stored: Stored =
        remote.json(request.query(&parameters).body(body(reader, options.progress.clone())))?;
    if let Some(first) = &stored.first_skipped {
        eprintln!("Skipped {} in {stream}. The first: {first}", count(stored.skipped, "bad record"));
    }
    Ok(stored)
}

fn body(reader: impl Read + Send + 'static, progress: Option<Arc<dyn Fn(u64) + Send + Sync>>) -> Body {
    Body::wrap_stream(futures::stream::try_unfold((reader, progress), async |(mut reader, progress)| {
        // The previous chunk goes out before a read that may block.
        tokio::task::yield_now().await;
        let mut chunk = vec![0; CHUNK_BYTES];
        let length = reader.read(&mut chunk)?;
        chunk.truncate(length);
        progress.iter().for_each(|progress| progress(length as u64));
        io::Result::Ok((length > 0).then_some((chunk, (reader, progress))))
    }))
}

/// The files are merged here, as a local load merges them, so that the server replaces their graphs at once.
pub fn send_graphs(remote: &Remote, reading: &Reading) -> Result<Option<Loaded>> {
    let merged = Store::scratch();
    let Some(loaded) = reading.load_graphs(&merged)? else { return Ok(None) };
    if loaded.events > 0 {
        let request = remote.request(Method::PUT, &["graphs"]).query(&[("format", "trig")]);
        remote.json::<IgnoredAny>(request.body(body(as_trig(&merged)?, None)))?;
    }
    // An empty file empties its graph. A file without a name may hold named graphs only.
    let filled = merged.graphs()?;
    for (name, _) in reading.graphs.iter().filter(|(name, _)| filled.iter().all(|(graph, _)| graph != name)) {
        let target = match name {
            Some(name) => ("graph", name.as_str()),
            None if loaded.events == 0 => ("default", ""),
            None => continue,
        };
        match remote.json::<IgnoredAny>(remote.request(Method::DELETE, &["graphs"]).query(&[target])) {
            Ok(_) | Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Some(loaded))
}

/// All static graphs in a temporary file. The cells of a result are in Turtle's syntax already.
fn as_trig(store: &Store) -> Result<File> {
    let unwritable = |error: io::Error| Error::Invalid(format!("cannot write a temporary file: {error}"));
    let query = store.prepare("SELECT ?g ?s ?p ?o { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } }", None)?;
    let mut file = io::BufWriter::new(tempfile::tempfile().map_err(unwritable)?);
    for batch in query.run(Bounds::default())? {
        let batch = batch?;
        let columns = ["g", "s", "p", "o"].map(|name| batch[name].as_string::<i32>().iter());
        let [graphs, subjects, predicates, objects] =
            columns.map(|cells| cells.map(Option::unwrap_or_default));
        for (graph, subject, predicate, object) in itertools::izip!(graphs, subjects, predicates, objects) {
            writeln!(file, "{graph} {{ {subject} {predicate} {object} }}").map_err(unwritable)?;
        }
    }
    let mut file = file.into_inner().map_err(|error| unwritable(error.into_error()))?;
    file.rewind().map_err(unwritable)?;
    Ok(file)
}
