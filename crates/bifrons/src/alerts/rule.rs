//! The rule of an alert, and what it makes of a query's rows: a key and a score for each.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bifrons_formats::output::Shape;
use bifrons_metrics::NAME;
use bifrons_promql::LABELS;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::front::janus::plain_text;
use crate::front::sql::find;
use crate::front::{Outline, duration_ms};
use crate::language::Language;

/// The hold of a query that has no windows, but a row for an event.
const EVENT_HOLD_MS: i64 = 300_000;

/// When rows are an episode, and when that fires.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rule {
    /// An episode fires when its latest row is this much later than its first.
    pub for_ms: u64,
    /// It ends when its key has had no row for this long. The default is one step, and 5 minutes without windows.
    pub hold_ms: Option<u64>,
    /// The columns, or the labels of PromQL, that tell episodes apart. The default is the query's group key, and
    /// else its columns of text.
    pub key: Option<Vec<String>>,
    /// The column that says how bad it is. The default is one named like `score`, `z` or `unusual`, and else the
    /// last one of numbers that is not `usual`, `low` or `high`.
    pub score: Option<String>,
}

impl Rule {
    /// The keys that [`Self::set`] knows.
    pub const KEYS: [&str; 4] = ["for", "hold", "key", "score"];

    /// Sets a part from a user's words, or returns `false` if `key` is not one of [`Self::KEYS`].
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool> {
        let names = value.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned);
        match key.to_ascii_lowercase().as_str() {
            "for" => self.for_ms = duration_ms(value)?,
            "hold" => self.hold_ms = Some(duration_ms(value)?),
            "key" => self.key = Some(names.collect()),
            "score" => self.score = Some(value.to_owned()),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// The labels of a key as a JSON object, so that equal keys are equal text.
pub(crate) type Key = String;

pub(crate) fn labels(key: &str) -> BTreeMap<String, String> {
    serde_json::from_str(key).unwrap_or_default()
}

/// A rule with its defaults filled in, for rows of some columns.
#[derive(Clone)]
pub(crate) struct Reader {
    pub for_ms: i64,
    pub hold_ms: i64,
    /// The names in a key. `None` is all the labels of a series.
    pub key: Option<Vec<String>>,
    score: Option<String>,
    language: Language,
}

impl Reader {
    /// `schema` has the columns beside the instant.
    pub fn new(
        rule: &Rule,
        schema: &Schema,
        outline: &Outline,
        shape: Shape,
        language: Language,
    ) -> Result<Self> {
        let step_ms = outline.step_ms.filter(|_| matches!(shape, Shape::Rows | Shape::Solutions));
        let Some(step_ms) = outline.calendar_step_ms.or(step_ms) else {
            let cause =
                "an alert needs a query that selects rows from windows or events, and this one does not";
            return Err(Error::Invalid(cause.into()));
        };
        let all = || schema.fields().iter().map(|field| field.name().as_str());
        let column = |name: &String| {
            let unknown = |_| format!("the query has no column \"{name}\", but {}", all().join(", "));
            find(name, all()).map(str::to_owned).map_err(unknown).map_err(Error::Invalid)
        };
        let key = match &rule.key {
            key if language == Language::Promql => key.clone(),
            Some(names) => Some(names.iter().map(column).try_collect()?),
            None => outline.key.clone(),
        };
        let is_spelled = language == Language::Sparql;
        let others = schema.fields().iter().filter(|field| !key.iter().flatten().contains(field.name()));
        let numbers = others.filter(|field| is_spelled || field.data_type().is_numeric());
        let score = rule.score.as_ref().map(column).transpose()?;
        let score =
            score.or_else(|| numbers.map(|field| field.name()).max_by_key(|name| merit(name)).cloned());
        let texts =
            schema.fields().iter().filter(|it| is_text(it.data_type()) && Some(it.name()) != score.as_ref());
        // Every column of terms is text, and a number in the key would make each instant an episode of its own.
        if is_spelled && key.is_none() && texts.clone().count() > 1 {
            let all = all().join(", ");
            return Err(Error::Invalid(format!(
                "give the alert a key: which of {all} tell its episodes apart"
            )));
        }
        let texts = (language != Language::Promql).then(|| texts.map(|field| field.name().clone()).collect());
        let signed = |duration_ms: u64| i64::try_from(duration_ms).unwrap_or(i64::MAX);
        let step_ms = signed(step_ms);
        Ok(Self {
            for_ms: signed(rule.for_ms),
            // Between two instants, no key has rows.
            hold_ms: rule.hold_ms.map_or(if step_ms == 1 { EVENT_HOLD_MS } else { 0 }, signed).max(step_ms),
            key: key.or(texts),
            score,
            language,
        })
    }

    /// How far back a revision can still change what is told.
    pub fn lookback_ms(&self) -> i64 {
        self.for_ms.saturating_add(self.hold_ms.saturating_mul(2))
    }

    /// The key and the score of each row.
    pub fn read(&self, rows: &RecordBatch) -> Result<Vec<(Key, Option<f64>)>> {
        let names = if self.language == Language::Promql {
            &[LABELS.to_owned()][..]
        } else {
            self.key.as_deref().unwrap_or_default()
        };
        let columns: Vec<_> = names.iter().map(|name| self.texts(&rows[name.as_str()])).try_collect()?;
        let key = |row: usize| {
            let cells = names
                .iter()
                .zip(&columns)
                .filter_map(|(name, column)| Some((name.clone(), column[row].clone()?)));
            let mut labels: BTreeMap<_, _> = cells.collect();
            if self.language == Language::Promql {
                labels = self.of_series(labels.get(LABELS).map_or("", String::as_str));
            }
            serde_json::json!(labels).to_string()
        };
        let scores = self.score.as_ref().map(|name| self.numbers(&rows[name.as_str()])).transpose()?;
        let score =
            |row: usize| scores.as_ref().and_then(|scores| scores[row]).filter(|score| score.is_finite());
        Ok((0..rows.num_rows()).map(|row| (key(row), score(row))).collect())
    }

    fn of_series(&self, series: &str) -> BTreeMap<String, String> {
        let is_wanted =
            |name: &str| self.key.as_ref().map_or(name != NAME, |key| key.iter().any(|it| it == name));
        let matchers = bifrons_promql::selector(series).unwrap_or_default();
        let wanted = matchers.iter().filter(|matcher| is_wanted(matcher.name()));
        wanted.map(|matcher| (matcher.name().to_owned(), matcher.value().to_owned())).collect()
    }

    fn texts(&self, column: &ArrayRef) -> Result<Vec<Option<String>>> {
        if self.language == Language::Sparql {
            let cells = column.as_string::<i32>().iter();
            return Ok(cells.map(|cell| cell.map(|spelling| plain_text(spelling).0.into_owned())).collect());
        }
        let (text, nulls) = (ArrayFormatter::try_new(column, &FormatOptions::new())?, column.logical_nulls());
        let cell =
            |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| text.value(row).to_string());
        Ok((0..column.len()).map(cell).collect())
    }

    fn numbers(&self, column: &ArrayRef) -> Result<Vec<Option<f64>>> {
        if column.data_type().is_numeric() {
            return Ok(cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().iter().collect());
        }
        Ok(self.texts(column)?.into_iter().map(|text| text?.parse().ok()).collect())
    }
}

/// How likely a column of numbers is to be the score, by its name. The band of what is usual is least so.
fn merit(name: &str) -> u8 {
    match name.to_lowercase().as_str() {
        name if name == "z" || name.contains("score") || name.contains("unusual") => 2,
        name if name == "low" || name == "high" || name.starts_with("usual") => 0,
        _ => 1,
    }
}

fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => other.is_string(),
    }
}
