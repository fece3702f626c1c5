//! Times the table reader on a file, on its lines as messages, and the writers on its rows. For JSON Lines it also
//! times `arrow-json`.
//!
//! `cargo run --release -p bifrons-formats --example tables -- FILE [OPTION=VALUE…]`

use std::error::Error;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use bifrons_formats::input::{Envelope, Input, InputFormat, ReadError, ReadOptions, TableBuilder, read};
use bifrons_formats::output::{OutputFormat, Shape, Writer};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Prints the best of five runs of some work, which counts its rows.
fn measure(name: &str, mut work: impl FnMut() -> Outcome<usize>) -> Outcome {
    let (mut seconds, mut rows) = (f64::INFINITY, 0);
    for _ in 0..5 {
        let start = Instant::now();
        rows = work()?;
        seconds = seconds.min(start.elapsed().as_secs_f64());
    }
    println!("{name}: {rows} rows in {:.1} ms, {:.1} M rows/s", seconds * 1e3, rows as f64 / seconds / 1e6);
    Ok(())
}

fn main() -> Outcome {
    let path = std::env::args().nth(1).ok_or("name a file of CSV, JSON or Parquet")?;
    let (path, mut options) = (Path::new(&path), ReadOptions::default());
    for argument in std::env::args().skip(2) {
        let (key, value) = argument.split_once('=').ok_or("write an option as KEY=VALUE")?;
        options.table.set(key, value)?;
    }
    let (format, mut batches) = (InputFormat::of_stream_path(path)?, Vec::new());
    measure("the file", || {
        batches.clear();
        let summary = read(Input::open(path)?, format, &options, |batch| {
            batches.push(batch);
            Ok::<_, ReadError>(())
        })?;
        Ok(summary.events as usize)
    })?;
    if format != InputFormat::Parquet {
        messages(&std::fs::read(path)?, format, &options)?;
    }
    let schema = batches.last().ok_or("the file has no rows")?.schema();
    for format in [OutputFormat::JsonLines, OutputFormat::Csv, OutputFormat::Parquet] {
        measure(&format!("writing {format}"), || {
            let mut writer = Writer::new(io::sink(), format, Shape::Rows, &schema)?;
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.finish()?;
            Ok(batches.iter().map(|batch| batch.num_rows()).sum())
        })?;
    }
    Ok(())
}

fn messages(text: &[u8], format: InputFormat, options: &ReadOptions) -> Outcome {
    let lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
    let (envelope, blocks) = (Envelope::default(), Vec::from_iter(lines.chunks(10_000).map(<[_]>::concat)));
    measure("blocks of 10,000 lines", || {
        let mut builder = TableBuilder::new(options)?;
        let rows = blocks.iter().map(|block| {
            builder.add_lines(block, format, &envelope, |_, error| eprintln!("{error}"));
            builder.finish().num_rows()
        });
        Ok(rows.sum())
    })?;
    if format != InputFormat::Json {
        return Ok(());
    }
    measure("one-line messages, 1,000 to a batch", || {
        let mut builder = TableBuilder::new(options)?;
        for batch in lines.chunks(1000) {
            batch.iter().try_for_each(|line| builder.add(line, format, &envelope).map(drop))?;
            builder.finish();
        }
        Ok(lines.len())
    })?;
    let schema = Arc::new(arrow::json::reader::infer_json_schema(text, Some(10_000))?.0);
    measure("arrow-json, which leaves times as text", || {
        let reader = arrow::json::ReaderBuilder::new(Arc::clone(&schema)).build(text)?;
        Ok(reader.map(|batch| batch.map(|batch| batch.num_rows())).sum::<Result<_, _>>()?)
    })
}
