//! The input formats, and the names, extensions and media types that mean them. Letter case never matters.

use std::path::Path;
use std::str::FromStr;

use super::ReadError;

/// The syntax of an input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum InputFormat {
    /// `[timestamp] subject predicate object [graph] [.]`, where `"52"` is a number.
    #[serde(rename = "events")]
    EventLines,
    /// Strict N-Triples.
    NTriples,
    /// Strict N-Quads.
    NQuads,
    /// Turtle.
    Turtle,
    /// TriG.
    TriG,
    /// RDF/XML.
    RdfXml,
    /// JSON-LD with its context inline.
    JsonLd,
    /// A table with commas, semicolons, tabs or bars between its cells.
    Csv,
    /// A table of JSON objects: one after another, or in an array.
    Json,
    /// A table in Parquet.
    Parquet,
    /// Metrics as OpenMetrics text, whose timestamps are in seconds.
    OpenMetrics,
    /// Metrics in the text format of Prometheus, whose timestamps are in milliseconds.
    Prometheus,
}

impl InputFormat {
    /// Every format.
    pub const ALL: [Self; 12] = [
        Self::EventLines,
        Self::NTriples,
        Self::NQuads,
        Self::Turtle,
        Self::TriG,
        Self::RdfXml,
        Self::JsonLd,
        Self::Csv,
        Self::Json,
        Self::Parquet,
        Self::OpenMetrics,
        Self::Prometheus,
    ];

    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::EventLines => "events",
            Self::NTriples => "ntriples",
            Self::NQuads => "nquads",
            Self::Turtle => "turtle",
            Self::TriG => "trig",
            Self::RdfXml => "rdfxml",
            Self::JsonLd => "jsonld",
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Parquet => "parquet",
            Self::OpenMetrics => "openmetrics",
            Self::Prometheus => "prometheus",
        }
    }

    /// Whether this holds rows.
    pub fn is_table(self) -> bool {
        matches!(self, Self::Csv | Self::Json | Self::Parquet)
    }

    /// Whether this holds samples, for which there is [`read_lines`](super::read_lines).
    pub fn is_metrics(self) -> bool {
        matches!(self, Self::OpenMetrics | Self::Prometheus)
    }

    fn of_data_extension(extension: &str) -> Option<Self> {
        match extension {
            "csv" | "tsv" | "tab" | "psv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" | "pq" => Some(Self::Parquet),
            "om" | "openmetrics" => Some(Self::OpenMetrics),
            "prom" => Some(Self::Prometheus),
            _ => None,
        }
    }

    /// The format of a file of events, by its extension under any `.gz` or `.zst`.
    pub fn of_stream_path(path: &Path) -> Result<Self, ReadError> {
        match extension(path).as_str() {
            "" | "nq" | "nt" | "nquads" | "ntriples" | "txt" | "log" => Ok(Self::EventLines),
            other => (Self::of_data_extension(other).or_else(|| Self::of_graph_path(path).ok()))
                .ok_or_else(|| unknown_extension(path, ".csv, .tsv, .jsonl, .json, .parquet, .om, .prom, ")),
        }
    }

    /// The format of a static graph's file. Without a telling extension it is TriG, which includes Turtle and
    /// N-Triples.
    pub fn of_graph_path(path: &Path) -> Result<Self, ReadError> {
        match extension(path).as_str() {
            "nt" | "ntriples" => Ok(Self::NTriples),
            "nq" | "nquads" => Ok(Self::NQuads),
            "ttl" | "turtle" | "n3" => Ok(Self::Turtle),
            "" | "txt" | "trig" => Ok(Self::TriG),
            "rdf" | "owl" | "xml" => Ok(Self::RdfXml),
            "jsonld" => Ok(Self::JsonLd),
            _ => Err(unknown_extension(path, "")),
        }
    }

    /// The format of a body of events, by its `Content-Type`. N-Quads and N-Triples mean event lines.
    pub fn from_media_type(media_type: &str) -> Option<Self> {
        match media_type.split(';').next()?.trim().to_ascii_lowercase().as_str() {
            "application/n-quads" | "application/n-triples" | "text/x-nquads" | "text/plain" => {
                Some(Self::EventLines)
            }
            "text/turtle" | "application/x-turtle" => Some(Self::Turtle),
            "application/trig" => Some(Self::TriG),
            "application/rdf+xml" => Some(Self::RdfXml),
            "application/ld+json" => Some(Self::JsonLd),
            "text/csv" | "application/csv" | "text/tab-separated-values" => Some(Self::Csv),
            "application/json"
            | "application/x-ndjson"
            | "application/ndjson"
            | "application/jsonl"
            | "application/jsonlines"
            | "application/x-jsonlines" => Some(Self::Json),
            "application/vnd.apache.parquet" | "application/x-parquet" => Some(Self::Parquet),
            "application/openmetrics-text" => Some(Self::OpenMetrics),
            _ => None,
        }
    }
}

fn unknown_extension(path: &Path, tables: &str) -> ReadError {
    ReadError::Usage(format!(
        "cannot tell the format of {} from .{}: name the format, or use one of the extensions {tables}.nq, \
         .nt, .ttl, .trig, .rdf and .jsonld",
        path.display(),
        extension(path)
    ))
}

/// The extension in lower case, not counting compression or the number of a rotated log.
fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_telling = |part: &&str| {
        !matches!(*part, "gz" | "gzip" | "zst" | "zstd") && part.contains(|c: char| c.is_alphabetic())
    };
    name.trim_start_matches('.').split('.').skip(1).filter(is_telling).last().unwrap_or_default().to_owned()
}

impl FromStr for InputFormat {
    type Err = ReadError;

    fn from_str(name: &str) -> Result<Self, ReadError> {
        let plain = name.replace(['-', '/'], "").to_ascii_lowercase();
        let named = Self::ALL.into_iter().find(|format| format.name() == plain);
        named.or_else(|| Self::of_data_extension(&plain)).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            ReadError::Usage(format!("{name:?} is not an input format: use one of {names}"))
        })
    }
}

impl std::fmt::Display for InputFormat {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.name())
    }
}
