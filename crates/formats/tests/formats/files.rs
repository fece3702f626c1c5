//! Paths, compression, progress and hashes.

use std::fs;
use std::io::Write;
use std::path::Path;

use bifrons_formats::input::InputFormat::{self, EventLines};
use bifrons_formats::input::{Input, ReadError, ReadOptions, expand, hash};

use crate::support::{read_bytes, read_input, show, static_graph};

trials![
    compression_changes_neither_events_nor_hash,
    the_size_limit_counts_decompressed_bytes,
    endless_expansion_is_refused,
    globs_give_files_in_order,
    relative_iris_resolve_against_the_file,
    formats_follow_extensions_and_media_types,
];

const PARTS: [&str; 2] = ["1 <a:s> <a:p> \"1\" .\n2 <a:s> ", "<a:p> \"2\" .\n"];

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn compression_changes_neither_events_nor_hash() {
    let options = ReadOptions::default();
    let plain = read_bytes(PARTS.concat(), EventLines, &options).unwrap();
    assert_eq!(plain.1.hash, xxhash_rust::xxh3::xxh3_128(PARTS.concat().as_bytes()));
    let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    for bytes in [PARTS.map(gzip).concat(), PARTS.map(zstd).concat()] {
        let mut progress = 0;
        let input = Input::new("members", &bytes[..]).with_progress(|length| progress += length);
        assert_eq!(read_input(input, EventLines, &options).unwrap(), plain);
        assert_eq!(progress, bytes.len() as u64);
        let cut = read_bytes(&bytes[..bytes.len() - 3], EventLines, &options);
        assert!(matches!(cut, Err(ReadError::Unreadable { .. })), "{cut:?}");
    }
}

fn the_size_limit_counts_decompressed_bytes() {
    let bytes = gzip(&"\n".repeat(10_000));
    for format in [EventLines, InputFormat::Turtle, InputFormat::JsonLd, InputFormat::RdfXml] {
        let result = read_bytes(&bytes, format, &ReadOptions { bytes_max: Some(9_999), ..static_graph() });
        assert!(matches!(result, Err(ReadError::TooLarge(_))), "{format}: {result:?}");
    }
    assert!(
        read_bytes(&bytes, EventLines, &ReadOptions { bytes_max: Some(10_000), ..static_graph() }).is_ok()
    );
}

fn endless_expansion_is_refused() {
    let bomb = zstd::encode_all(&[b'x'; 1 << 20][..], 1).unwrap().repeat(100_000);
    let result = hash(Input::new("bomb", &bomb[..]));
    assert!(matches!(&result, Err(ReadError::TooLarge(cause)) if cause.contains("250 times")), "{result:?}");
}

fn globs_give_files_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    ["b.nq", "a.nq", "._a.nq", "[1].nq"].iter().for_each(|name| fs::write(path(name), "").unwrap());
    fs::create_dir(path("c.nq")).unwrap();
    let matches = |pattern| expand(path(pattern).to_str().unwrap());
    assert_eq!(matches("*.nq").unwrap(), ["[1].nq", "a.nq", "b.nq"].map(path));
    assert_eq!(matches("[1].nq").unwrap(), [path("[1].nq")]);
    assert!(matches("*.ttl").unwrap_err().to_string().starts_with("no file matches"));
    assert!(matches!(Input::open(&path("c.nq")), Err(ReadError::Usage(_))));
    assert!(matches!(Input::open(&path("d.nq")), Err(ReadError::Unreadable { .. })));
}

fn relative_iris_resolve_against_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my roads [1].ttl");
    fs::write(&path, "<#s> <a:p> <a:o> .").unwrap();
    let (events, _) = read_input(Input::open(&path).unwrap(), InputFormat::Turtle, &static_graph()).unwrap();
    let line = &show(&events)[0];
    assert!(line.starts_with("0 <file:///") && line.contains("/my%20roads%20%5B1%5D.ttl#s>"), "{line}");
}

fn formats_follow_extensions_and_media_types() {
    for path in ["-", "events", "a.NQ", "a.nt.gz", "a.txt", "a.log.2.zst", "a.gz", "v1.ttl/a"] {
        assert_eq!(InputFormat::of_stream_path(Path::new(path)).unwrap(), EventLines, "{path}");
    }
    assert_eq!(InputFormat::of_stream_path(Path::new("a.b.ttl.gz")).unwrap(), InputFormat::Turtle);
    assert_eq!(InputFormat::of_graph_path(Path::new("a.nt")).unwrap(), InputFormat::NTriples);
    assert!(InputFormat::of_stream_path(Path::new("a.xlsx")).is_err());
    assert_eq!(InputFormat::from_media_type("Application/N-Quads; charset=utf-8"), Some(EventLines));
    assert_eq!(InputFormat::from_media_type("application/json"), Some(InputFormat::Json));
    assert_eq!(InputFormat::from_media_type("image/png"), None);
    assert_eq!(InputFormat::of_stream_path(Path::new("a.TSV.gz")).unwrap(), InputFormat::Csv);
    assert!(InputFormat::ALL.iter().all(|format| format.name().parse().ok() == Some(*format)));
}
