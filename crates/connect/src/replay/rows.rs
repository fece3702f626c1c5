//! A table file as events: a JSON object for each row, which names its own columns whatever the file's format.

use std::sync::Arc;

use bifrons::arrow::array::{AsArray, RecordBatch};
use bifrons::arrow::datatypes::{Field, Schema, TimestampMillisecondType};
use bifrons::input::column_name;
use bifrons::output::JsonRows;
use bytes::Bytes;

use super::Event;
use super::recording::{Line, UNTIMED, moved};
use crate::error::{Result, internal};
use crate::sink::column;

/// The name under which a batch has its time column.
pub(super) const TIME: &str = "time";

/// The rows of `batch`, with their times moved by `moved_ms`, and with the column `key` as their key.
pub(super) fn lines(batch: &RecordBatch, moved_ms: i64, key: Option<&str>) -> Result<Vec<Line>> {
    let times = batch[TIME].as_primitive::<TimestampMillisecondType>();
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        columns.push(match field.name().as_str() {
            TIME if times.values().contains(&UNTIMED) => continue,
            TIME => {
                let times =
                    times.try_unary::<_, TimestampMillisecondType, _>(|time_ms| moved(time_ms, moved_ms))?;
                Arc::new(times.with_data_type(field.data_type().clone()))
            }
            _ => Arc::clone(values),
        });
        fields.push(Field::new(column_name(field), field.data_type().clone(), true));
    }
    let rows = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(internal)?;
    let key = key.map(|name| column(rows.schema_ref(), name)).transpose()?;
    let (mut json, mut text) = (JsonRows::typed(&rows).map_err(internal)?, Vec::new());
    let line = |(row, &time_ms): (usize, &i64)| {
        text.clear();
        json.write(row, &mut text);
        let length = text.len();
        key.into_iter().for_each(|key| json.write_text(key, row, &mut text));
        let mut text = Bytes::copy_from_slice(&text);
        let key = key.map(|_| text.split_off(length));
        Line {
            event: Event { text, key },
            time_ms: Some(time_ms).filter(|&time_ms| time_ms != UNTIMED),
            lacks_time: false,
        }
    };
    Ok(times.values().iter().enumerate().map(line).collect())
}
