//! Rows as lines at the end of a file, in JSON Lines or CSV, each with the columns `_op`, `_id` and `_key` added.
//!
//! The file is opened anew for each flush, so it can be moved away at any time.

use std::fs::OpenOptions;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bifrons::arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use bifrons::output::{OutputFormat, Shape, Writer};

use super::{Changes, Outlet, Revisions, Sink};
use crate::destination::Destination;
use crate::error::{Error, Result, internal, invalid};
use crate::options::Options;

/// Those that a file can be continued in.
pub(super) const FORMATS: [OutputFormat; 2] = [OutputFormat::JsonLines, OutputFormat::Csv];

pub(super) struct Appender {
    path: PathBuf,
    format: OutputFormat,
    /// Lines that wait, after the header that they need. It changes when the query's columns do.
    waiting: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Appender {
    pub fn declare(target: &str, options: &mut Options) -> Result<Sink> {
        let path = options.resolve(target.split_once("://").map_or(target, |(_, path)| path));
        let format = match options.text("format") {
            Some(name) if name.eq_ignore_ascii_case("json") => OutputFormat::JsonLines,
            Some(name) => name.parse().map_err(|error| invalid!("{error}"))?,
            // The name is not repeated, since it may be a mistyped URL with its password.
            None => match OutputFormat::from_path(&path).ok_or_else(|| {
                invalid!("its target is no URL, nor a path that ends with .jsonl, .csv or .parquet: give its format")
            })? {
                OutputFormat::SparqlJson => OutputFormat::JsonLines,
                format => format,
            },
        };
        let place = ("file".to_owned(), path.display().to_string());
        let appender = Self { path: path.clone(), format, waiting: Vec::new() };
        Ok(Sink { file: Some((path, format)), ..Sink::new(appender, Revisions::Retract, place) })
    }
}

impl Outlet for Appender {
    fn take(&mut self, changes: &Changes) -> Result<()> {
        let (rows, write_key) = (changes.rows()?, changes.keys());
        let quote: &[u8] = if changes.shape() == Shape::Rows { b"" } else { b"\"" };
        let column = |write: &dyn Fn(usize, &mut Vec<u8>)| -> ArrayRef {
            let (mut column, mut text) = (StringBuilder::new(), quote.to_vec());
            for row in 0..changes.len() {
                text.truncate(quote.len());
                write(row, &mut text);
                let is_given = text.len() > quote.len();
                text.extend_from_slice(quote);
                column.append_option(str::from_utf8(&text).ok().filter(|_| is_given));
            }
            Arc::new(column.finish())
        };
        let added = [
            ("_op", column(&|_, text| text.extend_from_slice(changes.operation().as_bytes()))),
            ("_id", column(&|row, text| text.extend(changes.id(row).iter().flatten()))),
            ("_key", column(&write_key)),
        ];
        let own =
            rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns().to_vec());
        let rows = RecordBatch::try_from_iter(own.chain(added)).map_err(internal)?;

        let shape = if quote.is_empty() { Shape::Rows } else { Shape::Solutions };
        let mut writer = Writer::new(Vec::new(), self.format, shape, rows.schema_ref()).map_err(internal)?;
        writer.flush().map_err(internal)?;
        let header = std::mem::take(writer.get_mut());
        let lines = writer.write(&rows).and_then(|()| writer.finish()).map_err(internal)?;
        match self.waiting.last_mut().filter(|(latest, _)| *latest == header) {
            Some((_, text)) => text.extend(lines),
            None => self.waiting.push((header, lines)),
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for Appender {
    async fn flush(&mut self) -> Result<()> {
        while !self.waiting.is_empty() {
            let (path, (header, lines)) = (self.path.clone(), self.waiting.remove(0));
            let write = move || (append(&path, &header, &lines), (header, lines));
            if let (Err(error), rest) = tokio::task::spawn_blocking(write).await.map_err(internal)? {
                self.waiting.insert(0, rest);
                return Err(Error::Unreachable(format!("cannot write {}: {error}", self.path.display())));
            }
        }
        Ok(())
    }
}

/// Appends and syncs all of `lines`, or none.
fn append(path: &Path, header: &[u8], lines: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return file.write_all(lines);
    }
    let mut lead = header;
    if metadata.len() > 0 {
        let (mut start, mut last) = (Vec::new(), [0]);
        (&file).take(header.len() as u64).read_to_end(&mut start)?;
        if start != header {
            return Err(io::Error::other("it has other columns than the query: move it away"));
        }
        file.seek(SeekFrom::End(-1)).and_then(|_| file.read_exact(&mut last))?;
        // A crash may have cut the last line short.
        lead = if last == *b"\n" { b"" } else { b"\n" };
    }
    let written = file.write_all(lead).and_then(|()| file.write_all(lines)).and_then(|()| file.sync_data());
    written.inspect_err(|_| drop(file.set_len(metadata.len())))
}
