//! The messages of alerts, as rows of the table [`ALL`](super::ALL).

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, DictionaryArray, Float64Array, MapBuilder, RecordBatch, StringBuilder,
    TimestampMillisecondArray,
};
use arrow::datatypes::{Int32Type, SchemaRef};
use bifrons_formats::time;
use bifrons_log::TIME;

use super::episodes::Episode;
use super::rule::{Key, labels};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Firing,
    Resolved,
    /// Resolved, since it should not have fired.
    Withdrawn,
}

pub(crate) struct Message {
    pub change: Change,
    pub time_ms: i64,
    pub key: Key,
    pub episode: Episode,
}

pub(crate) fn schema() -> SchemaRef {
    rows("", &[]).schema()
}

pub(crate) fn rows(alert: &str, messages: &[Message]) -> RecordBatch {
    let times = |time_ms: fn(&Message) -> Option<i64>| -> ArrayRef {
        Arc::new(
            TimestampMillisecondArray::from_iter(messages.iter().map(time_ms))
                .with_data_type(time::data_type()),
        )
    };
    let scores =
        |score: fn(&Message) -> Option<f64>| Arc::new(Float64Array::from_iter(messages.iter().map(score)));
    let state = |message: &Message| if message.change == Change::Firing { "firing" } else { "resolved" };
    let mut keys = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for message in messages {
        for (name, value) in labels(&message.key) {
            keys.keys().append_value(name);
            keys.values().append_value(value);
        }
        keys.append(true).expect("each name has a value");
    }
    let withdrawn = messages.iter().map(|message| Some(message.change == Change::Withdrawn));
    RecordBatch::try_from_iter_with_nullable([
        (TIME, times(|message| Some(message.time_ms)), false),
        ("alert", Arc::new(DictionaryArray::<Int32Type>::from_iter(messages.iter().map(|_| alert))), true),
        ("state", Arc::new(DictionaryArray::<Int32Type>::from_iter(messages.iter().map(state))), true),
        ("labels", Arc::new(keys.finish()), true),
        ("start", times(|message| Some(message.episode.start_ms)), true),
        ("end", times(|message| (message.change != Change::Firing).then_some(message.episode.last_ms)), true),
        ("value", scores(|message| message.episode.value), true),
        ("peak", scores(|message| message.episode.peak), true),
        ("withdrawn", Arc::new(BooleanArray::from_iter(withdrawn)), true),
    ])
    .expect("each column has a cell for each message")
}
