//! Tables, checked by the JSON Lines that their rows are written as.

mod csv;
mod generated;
mod json;
mod messages;
mod parquet;
mod projection;
mod schemas;
mod typed;
mod values;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use bifrons_formats::input::{
    DeclaredColumn, Input, InputFormat, ReadError, ReadOptions, Summary, Timing, column_name, is_hidden, read,
};
use bifrons_formats::output::JsonRows;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let modules = [
        csv::trials,
        generated::trials,
        json::trials,
        messages::trials,
        parquet::trials,
        projection::trials,
        schemas::trials,
        typed::trials,
        values::trials,
    ];
    modules.into_iter().flat_map(|trials| trials()).collect()
}

/// Options from words like `time=at`, `static`, `skip`, `clock`, `speed:Int32` and `road:Utf8:key`.
fn options(words: &str) -> ReadOptions {
    let mut options = ReadOptions::default();
    for word in words.split_whitespace() {
        match (word, word.split_once('='), &word.split(':').collect::<Vec<_>>()[..]) {
            ("static", ..) => options.timing = Timing::Static { graph: None },
            ("clock", ..) => options.timing = Timing::Clock(1000),
            ("skip", ..) => options.skip_bad = true,
            (_, Some((key, value)), _) => assert!(options.table.set(key, value).unwrap()),
            (_, _, [name, data_type, from @ ..]) => options.table.columns.push(DeclaredColumn {
                from: from.first().map(|from| from.parse().unwrap()),
                ..DeclaredColumn::new(*name, data_type.parse().unwrap())
            }),
            _ => panic!("{word} is no option"),
        }
    }
    options
}

fn batches(
    bytes: &[u8],
    format: InputFormat,
    options: &ReadOptions,
) -> Result<(Vec<RecordBatch>, Summary), ReadError> {
    let mut batches = Vec::new();
    let summary = read(Input::new("sample", bytes), format, options, |batch| {
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        assert_ne!(batch.num_rows(), 0);
        batches.push(batch);
        Ok::<_, ReadError>(())
    })?;
    assert_eq!(summary.events, batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>());
    Ok((batches, summary))
}

/// Each row as JSON, with the columns that a user sees.
fn lines(batch: &RecordBatch) -> Vec<String> {
    let shown =
        batch.schema_ref().fields().iter().zip(batch.columns()).filter(|(field, _)| !is_hidden(field));
    let (fields, columns): (Vec<_>, _) = shown
        .map(|(field, column)| (Field::clone(field).with_name(column_name(field)), column.clone()))
        .unzip();
    let mut json =
        JsonRows::typed(&RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap()).unwrap();
    let line = |row| {
        let mut text = Vec::new();
        json.write(row, &mut text);
        String::from_utf8(text).unwrap()
    };
    (0..batch.num_rows()).map(line).collect()
}

#[track_caller]
fn rows(bytes: impl AsRef<[u8]>, format: InputFormat, words: &str) -> Vec<String> {
    match batches(bytes.as_ref(), format, &options(words)) {
        Ok((batches, _)) => batches.iter().flat_map(lines).collect(),
        Err(error) => panic!("{error}"),
    }
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, format: InputFormat, words: &str, expected: &str) {
    let error = batches(bytes.as_ref(), format, &options(words))
        .map(|(batches, _)| batches.len())
        .unwrap_err()
        .to_string();
    assert!(error.contains(expected), "{error}");
}
