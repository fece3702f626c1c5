//! Computes an expression of one dictionary column once for each entry, and not for each row.
//!
//! Stored text is mostly a dictionary, which the batches of a part share. This happens just before physical
//! planning, so the planner and other processes see the expression as it was written.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, RecordBatch, new_null_array};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, FieldRef, Int32Type, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ExprSchema};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_plan::PhysicalExpr;
use parking_lot::Mutex;

use crate::Result;
use crate::columns::{flat_field, flatten};
use crate::physical::SESSION;

/// How many dictionaries an expression remembers. Each core is at one.
const DICTIONARIES_MAX: usize = 64;

/// Wraps an expression if it computes something from the spelled-out text of one dictionary, and from nothing else.
pub(crate) fn per_entry(value: Expr, input: &DFSchema) -> Result<Transformed<Expr>> {
    let is_dictionary = |value: &Expr| {
        let field = value.try_as_col().and_then(|column| input.field_from_column(column).ok());
        field.is_some_and(|field| matches!(field.data_type(), DataType::Dictionary(..)))
    };
    let spells = |part: &Expr| matches!(part, Expr::Cast(cast) if is_dictionary(&cast.expr));
    if matches!(value, Expr::Lambda(_)) || spells(&value) || !value.exists(|part| Ok(spells(part)))? {
        return Ok(Transformed::new(value, false, TreeNodeRecursion::Jump));
    }
    let column = match Vec::from_iter(value.column_refs())[..] {
        [only] if !matches!(value, Expr::Alias(_)) && !value.is_volatile() => only.clone(),
        _ => return Ok(Transformed::no(value)),
    };
    let schema = Arc::new(Schema::new([flat_field(input.field_from_column(&column)?)]));
    let own = SESSION.create_physical_expr(value.clone(), &DFSchema::try_from(Arc::clone(&schema))?)?;
    let function = PerEntry {
        name: value.to_string(),
        signature: Signature::any(1, Volatility::Stable),
        value: own,
        schema,
        known: Mutex::default(),
    };
    let call = ScalarUDF::from(function).call(vec![Expr::Column(column)]);
    Ok(Transformed::new(call, true, TreeNodeRecursion::Jump))
}

#[derive(Debug)]
struct PerEntry {
    name: String,
    signature: Signature,
    /// Over the one flat column of `schema`.
    value: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    /// The dictionaries that it has met, the latest last.
    known: Mutex<Vec<(Weak<dyn Array>, Known)>>,
}

#[derive(Debug)]
enum Known {
    /// So many rows have been computed one by one. Once they outnumber the entries, those are worth computing.
    Rows(usize),
    /// The result for each entry, and then for a null.
    Entries(ArrayRef),
    /// An entry makes the expression fail, which is no error unless a row has it.
    Failing,
}

impl PerEntry {
    fn of_rows(&self, texts: ArrayRef) -> Result<ArrayRef> {
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), vec![texts])?;
        self.value.evaluate(&rows)?.into_array(rows.num_rows())
    }

    /// The results for `entries`, if they are worth having for so many more `rows`.
    fn of_entries(&self, entries: &ArrayRef, rows: usize) -> Option<ArrayRef> {
        let own = Arc::downgrade(entries);
        let before = self.known.lock().extract_if(.., |(other, _)| other.ptr_eq(&own)).next();
        let known = match before.map_or(Known::Rows(0), |(_, known)| known) {
            Known::Rows(seen) if seen + rows <= entries.len() => Known::Rows(seen + rows),
            Known::Rows(_) => {
                let all = concat(&[entries.as_ref(), &new_null_array(entries.data_type(), 1)]).ok();
                all.and_then(|all| self.of_rows(all).ok()).map_or(Known::Failing, Known::Entries)
            }
            known => known,
        };
        let results = if let Known::Entries(results) = &known { Some(Arc::clone(results)) } else { None };
        let mut all = self.known.lock();
        all.retain(|(entries, _)| entries.strong_count() > 0);
        if all.len() == DICTIONARIES_MAX {
            all.remove(0);
        }
        all.push((own, known));
        results
    }
}

impl ScalarUDFImpl for PerEntry {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        self.value.data_type(&self.schema)
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        self.value.return_field(&self.schema)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let column = call.args[0].to_array(call.number_rows)?;
        let dictionary = column.as_dictionary_opt::<Int32Type>();
        let results =
            dictionary.and_then(|own| Some((own.keys(), self.of_entries(own.values(), own.len())?)));
        Ok(ColumnarValue::Array(match results {
            Some((keys, results)) if keys.null_count() > 0 => {
                let null = results.len() as i32 - 1;
                take(
                    &results,
                    &Int32Array::from_iter_values(keys.iter().map(|key| key.unwrap_or(null))),
                    None,
                )?
            }
            Some((keys, results)) => take(&results, keys, None)?,
            None => self.of_rows(flatten(&column)?)?,
        }))
    }
}

impl PartialEq for PerEntry {
    fn eq(&self, other: &Self) -> bool {
        self.value.eq(&other.value)
    }
}

impl Eq for PerEntry {}

impl Hash for PerEntry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}
