//! The output formats, and the names, extensions and media types that mean them. Letter case never matters.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::{Shape, WriteError};

/// The syntax of a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OutputFormat {
    /// Aligned columns for a terminal.
    Table,
    /// One JSON object a row.
    JsonLines,
    /// Values for a spreadsheet.
    Csv,
    /// Typed columns.
    Parquet,
    /// SPARQL 1.1 Query Results JSON.
    SparqlJson,
    /// SPARQL Query Results XML.
    SparqlXml,
    /// SPARQL 1.1 Query Results CSV.
    SparqlCsv,
    /// SPARQL 1.1 Query Results TSV.
    SparqlTsv,
    /// N-Triples.
    NTriples,
    /// Turtle.
    Turtle,
    /// RDF/XML.
    RdfXml,
    /// JSON-LD.
    JsonLd,
    /// Event lines, with `window_end` as the timestamp.
    EventLines,
}

impl OutputFormat {
    /// Every format.
    pub const ALL: [Self; 13] = [
        Self::Table,
        Self::JsonLines,
        Self::Csv,
        Self::Parquet,
        Self::SparqlJson,
        Self::SparqlXml,
        Self::SparqlCsv,
        Self::SparqlTsv,
        Self::NTriples,
        Self::Turtle,
        Self::RdfXml,
        Self::JsonLd,
        Self::EventLines,
    ];

    /// The name, the media type and the extensions.
    fn labels(self) -> (&'static str, &'static str, &'static [&'static str]) {
        match self {
            Self::Table => ("table", "text/plain; charset=utf-8", &["txt"]),
            Self::JsonLines => ("jsonl", "application/x-ndjson", &["jsonl", "ndjson"]),
            Self::Csv => ("csv", "text/csv; charset=utf-8", &["csv"]),
            Self::Parquet => ("parquet", "application/vnd.apache.parquet", &["parquet"]),
            Self::SparqlJson => ("sparql-json", "application/sparql-results+json", &["srj", "json"]),
            Self::SparqlXml => ("sparql-xml", "application/sparql-results+xml", &["srx", "xml"]),
            Self::SparqlCsv => ("sparql-csv", "text/csv; charset=utf-8", &[]),
            Self::SparqlTsv => ("sparql-tsv", "text/tab-separated-values; charset=utf-8", &["tsv"]),
            Self::NTriples => ("ntriples", "application/n-triples", &["nt"]),
            Self::Turtle => ("turtle", "text/turtle", &["ttl"]),
            Self::RdfXml => ("rdfxml", "application/rdf+xml", &["rdf"]),
            Self::JsonLd => ("jsonld", "application/ld+json", &["jsonld"]),
            Self::EventLines => ("events", "application/n-quads", &["nq", "log"]),
        }
    }

    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        self.labels().0
    }

    /// The value for a `Content-Type` header.
    pub fn media_type(self) -> &'static str {
        self.labels().1
    }

    /// The format that a file's extension stands for.
    pub fn from_path(path: &Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?.to_ascii_lowercase();
        Self::ALL.into_iter().find(|format| format.labels().2.contains(&extension.as_str()))
    }

    /// The format of one media type. `text/csv` is [`Csv`](Self::Csv); the SPARQL Protocol wants
    /// [`SparqlCsv`](Self::SparqlCsv) in its place.
    pub fn from_media_type(media_type: &str) -> Option<Self> {
        let essence =
            |media_type: &str| media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match essence(media_type).as_str() {
            "application/json" => Some(Self::SparqlJson),
            "application/xml" => Some(Self::SparqlXml),
            "application/jsonl" => Some(Self::JsonLines),
            wanted => Self::ALL.into_iter().find(|format| essence(format.media_type()) == wanted),
        }
    }

    /// Whether this is an RDF syntax, which holds only triples.
    pub fn is_rdf(self) -> bool {
        matches!(self, Self::NTriples | Self::Turtle | Self::RdfXml | Self::JsonLd | Self::EventLines)
    }

    /// Refuses a shape that this format cannot hold, so that a caller can ask before it creates a file.
    pub fn check(self, shape: Shape) -> Result<(), WriteError> {
        if shape == Shape::Rows && !matches!(self, Self::Table | Self::JsonLines | Self::Csv | Self::Parquet)
        {
            return Err(WriteError::Format(format!(
                "{self} holds only the results of SPARQL: use table, jsonl, csv or parquet"
            )));
        }
        if self.is_rdf() && shape != Shape::Triples {
            return Err(WriteError::Format(format!(
                "{self} holds only triples: use CONSTRUCT or DESCRIBE, or a format such as jsonl or csv"
            )));
        }
        Ok(())
    }
}

impl FromStr for OutputFormat {
    type Err = WriteError;

    fn from_str(name: &str) -> Result<Self, WriteError> {
        let plain = |name: &str| name.replace(['-', '_', '/'], "").to_ascii_lowercase();
        let named = Self::ALL.into_iter().find(|format| plain(format.name()) == plain(name));
        named.or_else(|| Self::from_path(Path::new(&format!("result.{name}")))).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            WriteError::Format(format!("{name:?} is not an output format: use one of {names}"))
        })
    }
}

impl fmt::Display for OutputFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
