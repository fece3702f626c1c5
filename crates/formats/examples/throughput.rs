//! Times the readers on a file of event lines, and the writers on its first million events.
//!
//! `cargo run --release -p bifrons-formats --example throughput -- FILE [OUTPUT_FORMAT…]`

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::Instant;

use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::record_batch::RecordBatch;
use bifrons_formats::input::{Input, InputFormat, QuadBuilder, ReadError, ReadOptions, read};
use bifrons_formats::output::{Shape, WINDOW_END, Writer};
use bifrons_formats::quads;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MESSAGES: usize = 1_000_000;

fn report(work: &str, start: Instant, count: usize) {
    let elapsed = start.elapsed();
    println!("{work}: {count} in {elapsed:.1?}, {:.1} ns each", elapsed.as_secs_f64() * 1e9 / count as f64);
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("name a file of event lines")?;
    let options = ReadOptions::default();
    for _ in 0..3 {
        let start = Instant::now();
        let input = Input::open(Path::new(&path))?;
        let summary = read(input, InputFormat::EventLines, &options, |_| Ok::<_, ReadError>(()))?;
        report("lines of the file", start, summary.events as usize);
    }
    if std::env::args().len() == 2 {
        return Ok(());
    }

    let lines: Vec<_> =
        BufReader::new(File::open(&path)?).lines().take(MESSAGES).collect::<Result<_, _>>()?;
    let mut builder = QuadBuilder::new();
    let mut batch = builder.finish();
    for messages_per_batch in [1, 100, MESSAGES] {
        let start = Instant::now();
        for messages in lines.chunks(messages_per_batch) {
            for message in messages {
                builder.add(message.as_bytes(), InputFormat::EventLines, &options)?;
            }
            batch = builder.finish();
        }
        report(&format!("one-line messages, {messages_per_batch} to a batch"), start, lines.len());
    }

    let mut columns = vec![(WINDOW_END, batch[quads::TIME].clone())];
    for name in [quads::SUBJECT, quads::PREDICATE, quads::OBJECT] {
        columns.push((name, cast(&batch[name], &DataType::Utf8)?));
    }
    let results = RecordBatch::try_from_iter(columns)?;
    for format in std::env::args().skip(2) {
        let start = Instant::now();
        let mut writer = Writer::new(io::sink(), format.parse()?, Shape::Triples, &results.schema())?;
        writer.write(&results)?;
        writer.finish()?;
        report(&format!("rows as {format}"), start, results.num_rows());
    }
    Ok(())
}
