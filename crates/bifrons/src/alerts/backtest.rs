//! The episodes that an alert would have had.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bifrons_formats::time;
use bifrons_metrics::Labels;
use bifrons_promql::LABELS;
use itertools::Itertools;

use super::episodes::{Episode, Episodes};
use super::rule::{Key, Reader, Rule, labels};
use crate::error::Result;
use crate::front::Compiled;
use crate::language::Language;
use crate::live::times;

#[derive(Clone)]
pub(crate) struct Backtest {
    reader: Reader,
    /// The columns of the key, then `start`, `end` and `peak`.
    pub schema: SchemaRef,
    episodes: Episodes,
    ended: Vec<(Key, Episode)>,
}

impl Backtest {
    pub fn new(rule: &Rule, query: &Compiled, language: Language) -> Result<Self> {
        let columns = Schema::new(query.plan.schema().fields().iter().skip(1).cloned().collect_vec());
        let reader = Reader::new(rule, &columns, &query.outline(), query.shape, language)?;
        let field = |name: &String| {
            let data_type = columns.field_with_name(name).ok().filter(|_| language == Language::Sql);
            let is_plain = |it: &&DataType| {
                it.is_numeric()
                    || matches!(it, DataType::Boolean | DataType::Date32 | DataType::Timestamp(..))
            };
            Field::new(
                name,
                data_type.map(Field::data_type).filter(is_plain).cloned().unwrap_or(DataType::Utf8),
                true,
            )
        };
        let mut fields =
            reader.key.clone().unwrap_or_else(|| vec![LABELS.to_owned()]).iter().map(field).collect_vec();
        for (name, data_type) in
            [("start", time::data_type()), ("end", time::data_type()), ("peak", DataType::Float64)]
        {
            let mut name = name.to_owned();
            while fields.iter().any(|field| *field.name() == name) {
                name.insert(0, '_');
            }
            fields.push(Field::new(name, data_type, true));
        }
        let episodes = Episodes::new(i64::MIN, BTreeMap::new());
        Ok(Self { reader, schema: Arc::new(Schema::new(fields)), episodes, ended: Vec::new() })
    }

    /// Takes the next rows of the plan, which begin with their instant.
    pub fn push(&mut self, mut batch: RecordBatch) -> Result<()> {
        let instants = batch.remove_column(0);
        for (&instant_ms, (key, score)) in times(&instants).iter().zip(self.reader.read(&batch)?) {
            self.episodes.advance(instant_ms.saturating_sub(1), &self.reader, &mut self.ended);
            self.episodes.observe(key, instant_ms, score, &self.reader);
        }
        Ok(())
    }

    /// The episodes that have fired, in order of their start.
    pub fn finish(mut self) -> Result<RecordBatch> {
        self.ended.extend(self.episodes.open.into_iter().filter(|(_, episode)| episode.fired_ms.is_some()));
        self.ended.sort_by(|(one, a), (other, b)| (a.start_ms, one).cmp(&(b.start_ms, other)));
        let keys = self.ended.iter().map(|(key, _)| labels(key)).collect_vec();
        let cell = |name: &str, key: &BTreeMap<String, String>| match self.reader.key {
            Some(_) => key.get(name).cloned(),
            None => Some(key.iter().map(|(name, value)| (&**name, &**value)).collect::<Labels>().to_string()),
        };
        let mut columns = Vec::<ArrayRef>::new();
        for field in &self.schema.fields()[..self.schema.fields().len() - 3] {
            let cells: StringArray = keys.iter().map(|key| cell(field.name(), key)).collect();
            columns.push(cast(&cells, field.data_type())?);
        }
        let episodes = || self.ended.iter().map(|(_, episode)| episode);
        for time_ms in [|it: &Episode| it.start_ms, |it: &Episode| it.last_ms] {
            let times = TimestampMillisecondArray::from_iter_values(episodes().map(time_ms));
            columns.push(Arc::new(times.with_data_type(time::data_type())));
        }
        columns.push(Arc::new(episodes().map(|episode| episode.peak).collect::<Float64Array>()));
        Ok(RecordBatch::try_new(self.schema, columns)?)
    }
}
