//! Metrics as a table, in which the name and each label are columns.

use std::sync::Arc;

use arrow::array::ArrayBuilder;
use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Builder, StringBuilder};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use bifrons_log::{Error, POSITION, Result, Snapshot, TIME};
use hashbrown::HashMap;

use crate::index::Index;
use crate::labels::NAME;
use crate::samples::{VALUE, time_field};

/// The columns of the streams of metrics in one snapshot: `time`, `name`, `value`, and one for each label.
///
/// A label with the name of one of the first three is prefixed with `label_`. A part has `time` and `value` as
/// they are, and its rows with a [stale](crate::is_stale) value are no samples.
#[derive(Clone)]
pub struct Table {
    index: Index,
    /// The name of each column of text, and that of its label.
    columns: Vec<(String, String)>,
}

impl Table {
    /// The name of the column that holds the name of the metric.
    pub const NAME: &str = "name";

    /// The table with the labels that `snapshot` has.
    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        let index = Index::of(snapshot)?;
        let labels = index.names();
        let mut columns = vec![(Self::NAME.to_owned(), NAME.to_owned())];
        for label in labels.iter().filter(|label| *label != NAME) {
            let mut column = label.clone();
            while [TIME, Self::NAME, VALUE, POSITION].contains(&&*column)
                || column != *label && labels.contains(&column)
            {
                column.insert_str(0, "label_");
            }
            columns.push((column, label.clone()));
        }
        Ok(Self { index, columns })
    }

    /// All columns. The name and the labels are dictionaries of strings, and null where a series lacks them.
    pub fn schema(&self) -> SchemaRef {
        let text =
            |(name, _): &(String, String)| Field::new_dictionary(name, DataType::Int32, DataType::Utf8, true);
        let mut fields: Vec<_> = [time_field()].into_iter().chain(self.columns.iter().map(text)).collect();
        fields.insert(2, Field::new(VALUE, DataType::Float64, false));
        Arc::new(Schema::new(fields))
    }

    /// The name or a label, for the rows that have these keys in their column [`bifrons_log::SERIES`].
    pub fn column(&self, name: &str, series: &dyn Array) -> Result<ArrayRef> {
        let label = self.columns.iter().find(|(column, _)| column == name).map_or(name, |(_, label)| label);
        let series = series.as_primitive_opt::<Int64Type>();
        let series =
            series.ok_or_else(|| Error::Internal("the keys of series are not integers".into()))?.values();
        let (mut keys, mut entries) = (Int32Builder::with_capacity(series.len()), StringBuilder::new());
        self.index.with_labels(|labels_of| {
            let mut known = HashMap::new();
            for run in series.chunk_by(|a, b| a == b) {
                let Some(label) = labels_of(run[0]).and_then(|labels| labels.find(label)) else {
                    keys.append_nulls(run.len());
                    continue;
                };
                let key = known.entry(label).or_insert_with(|| {
                    entries.append_value(label.value());
                    entries.len() as i32 - 1
                });
                keys.append_value_n(*key, run.len());
            }
        });
        Ok(Arc::new(DictionaryArray::try_new(keys.finish(), Arc::new(entries.finish()))?))
    }
}
