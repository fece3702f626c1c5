//! How a schema widens, and how rows of the narrower one are made to fit.
//!
//! A column or a struct's field may appear, `Null` may become any type, and `Int64` may become `Float64`, also
//! within lists and structs. Columns and fields match by name, and keep the order in which they first came.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, SchemaRef};

use crate::error::Result;

/// Two types that no third one holds.
pub(crate) struct Conflict {
    /// The column's name, followed by those of the fields within it.
    pub path: String,
    pub ours: DataType,
    pub theirs: DataType,
}

/// The narrowest fields that hold the rows of both.
pub(crate) fn fields(ours: &Fields, theirs: &Fields) -> Result<Fields, Conflict> {
    let optional = |field: &FieldRef| field.as_ref().clone().with_nullable(true);
    let mut unmatched: foldhash::HashMap<_, _> = theirs.iter().map(|field| (field.name(), field)).collect();
    let mut widest = Vec::new();
    for own in ours {
        let other = unmatched.remove(own.name());
        widest.push(other.map_or_else(|| Ok(optional(own)), |other| field(own, other))?);
    }
    widest.extend(theirs.iter().filter(|field| unmatched.contains_key(field.name())).map(optional));
    Ok(widest.into())
}

fn field(ours: &Field, theirs: &Field) -> Result<Field, Conflict> {
    use DataType::{Float64, Int64, List, Null, Struct};
    let within = |inner: Conflict| Conflict { path: format!("{}.{}", ours.name(), inner.path), ..inner };
    let data_type = match (ours.data_type(), theirs.data_type()) {
        (own, other) if own == other => own.clone(),
        (Null, known) | (known, Null) => known.clone(),
        (Int64, Float64) | (Float64, Int64) => Float64,
        (List(own), List(other)) => List(Arc::new(field(own, other).map_err(within)?)),
        (Struct(own), Struct(other)) => Struct(fields(own, other).map_err(within)?),
        (own, other) => {
            return Err(Conflict { path: ours.name().clone(), ours: own.clone(), theirs: other.clone() });
        }
    };
    let is_nullable = [ours, theirs].iter().any(|field| field.is_nullable() || field.data_type().is_null());
    let metadata = theirs.metadata().clone().into_iter().chain(ours.metadata().clone()).collect();
    Ok(Field::new(ours.name(), data_type, is_nullable).with_metadata(metadata))
}

/// The rows of `batch` under a schema that is at least as wide.
pub(crate) fn batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.schema_ref() == schema {
        return Ok(batch.clone());
    }
    let own = (batch.schema_ref().fields(), batch.columns());
    Ok(RecordBatch::try_new(schema.clone(), columns(own, batch.num_rows(), schema.fields())?)?)
}

fn columns(own: (&Fields, &[ArrayRef]), rows: usize, wanted: &Fields) -> Result<Vec<ArrayRef>> {
    let by_name: foldhash::HashMap<_, _> = own.0.iter().map(|field| field.name()).zip(own.1).collect();
    let column = |field: &FieldRef| match by_name.get(field.name()) {
        Some(column) => array(column, field.data_type()),
        None => Ok(new_null_array(field.data_type(), rows)),
    };
    wanted.iter().map(column).collect()
}

/// The values of `narrow` in a type that is at least as wide.
pub(crate) fn array(narrow: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    Ok(match (narrow.data_type(), wanted) {
        (own, _) if own == wanted => narrow.clone(),
        (DataType::Null, _) => new_null_array(wanted, narrow.len()),
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, items, nulls) = narrow.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(item.clone(), offsets, array(&items, item.data_type())?, nulls)?)
        }
        (DataType::Struct(own), DataType::Struct(fields)) => {
            let children = columns((own, narrow.as_struct().columns()), narrow.len(), fields)?;
            Arc::new(StructArray::try_new(fields.clone(), children, narrow.nulls().cloned())?)
        }
        _ => arrow::compute::cast(narrow, wanted)?,
    })
}
