//! The scalar functions that DataFusion lacks.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use bifrons_engine::{Result, Statistic};
use datafusion::common::{exec_datafusion_err, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
    create_udf,
};
use itertools::izip;
use regex::Regex;

use crate::syntax::{ASOF, EMIT_EMPTY, EMIT_WHEN};

pub(crate) fn all() -> impl Iterator<Item = ScalarUDF> {
    let clauses = [ASOF, EMIT_WHEN, EMIT_EMPTY].map(|name| (name, DataType::Boolean));
    let statistics = Statistic::NAMED.map(|(name, _)| (name, DataType::Float64));
    let marker = |(name, result)| {
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Volatile);
        ScalarUDF::from(Marker { name, signature, result })
    };
    let texts = [of_text("regexp_extract", regexp_extract), of_text("split_index", split_index)];
    clauses.into_iter().chain(statistics).map(marker).chain(texts)
}

/// Stands for a clause or an operator until the plan has a node for it.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Marker {
    name: &'static str,
    signature: Signature,
    result: DataType,
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} was left in a plan", self.name)
    }
}

/// A text, a pattern and an index, unless one of them is null or the index is negative.
type Row<'a> = Option<(&'a str, &'a str, usize)>;

fn of_text(name: &str, function: fn(&mut dyn Iterator<Item = Row>) -> Result<StringArray>) -> ScalarUDF {
    let invoke = move |arguments: &[ColumnarValue]| {
        let columns = ColumnarValue::values_to_arrays(arguments)?;
        let rows = izip!(
            columns[0].as_string::<i32>(),
            columns[1].as_string::<i32>(),
            columns[2].as_primitive::<Int64Type>()
        );
        let mut rows = rows.map(|(text, pattern, index)| Some((text?, pattern?, index?.try_into().ok()?)));
        Ok(ColumnarValue::Array(Arc::new(function(&mut rows)?) as ArrayRef))
    };
    let arguments = vec![DataType::Utf8, DataType::Utf8, DataType::Int64];
    create_udf(name, arguments, DataType::Utf8, Volatility::Immutable, Arc::new(invoke))
}

/// A group of the first match, where 0 is all of it.
fn regexp_extract(rows: &mut dyn Iterator<Item = Row>) -> Result<StringArray> {
    let mut compiled = None::<(Regex, _)>;
    let extract = |row: Row<'_>| {
        let Some((text, pattern, group)) = row else { return Ok(None) };
        let (regex, groups) = match &mut compiled {
            Some(known) if known.0.as_str() == pattern => known,
            unknown => {
                let regex =
                    Regex::new(pattern).map_err(|error| exec_datafusion_err!("regexp_extract: {error}"))?;
                unknown.insert((regex.clone(), regex.capture_locations()))
            }
        };
        let found = regex.captures_read(groups, text).and_then(|_| groups.get(group));
        Ok(found.map(|(start, end)| text[start..end].to_owned()))
    };
    rows.map(extract).collect()
}

/// A field between separators, counted from 0.
fn split_index(rows: &mut dyn Iterator<Item = Row>) -> Result<StringArray> {
    Ok(rows
        .map(|row| match row? {
            (text, separator, index) if separator.len() == 1 => {
                text.split(separator.chars().next()?).nth(index)
            }
            (text, separator, index) => text.split(separator).nth(index),
        })
        .collect())
}
