//! Any bytes give sound batches as CSV and as JSON, or an error. A projection changes neither.

#![no_main]

use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_formats::input::{
    Envelope, Input, InputFormat, ReadError, ReadOptions, TableBuilder, Timing, read,
};

fn check(batch: RecordBatch) -> Result<(), ReadError> {
    batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for format in [InputFormat::Csv, InputFormat::Json] {
        let whole = ReadOptions { skip_bad: true, ..ReadOptions::default() };
        let narrow = ReadOptions { projection: Some(Arc::default()), ..whole.clone() };
        let timeless = ReadOptions { timing: Timing::Static { graph: None }, ..whole.clone() };
        let outcome = |options| read(Input::new("input", bytes), format, options, check).ok();
        assert_eq!(outcome(&whole), outcome(&narrow));
        outcome(&timeless);

        let mut builder = TableBuilder::new(&whole).unwrap();
        let rows = builder.add_lines(bytes, format, &Envelope::default(), |_, _| {});
        assert_eq!(builder.len() as u64, rows);
        check(builder.finish()).unwrap();
    }
});
