//! Keeping only the columns that somebody will read.
//!
//! The others are still checked and still find their types. They take no memory, and are in no batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, Fields, Schema};

use super::column::Kind;
use super::record::{Record, is_same_name};

/// Some columns of a table, and fields within them. Names match in any letter case.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Projection {
    is_whole: bool,
    fields: Vec<(String, Projection)>,
}

impl Projection {
    /// Adds all of the column or nested field that these names lead to.
    pub fn add(&mut self, path: &[String]) {
        let Some((name, rest)) = path.split_first() else { return self.is_whole = true };
        match self.fields.iter_mut().find(|(own, _)| is_same_name(own, name)) {
            Some((_, field)) => field.add(rest),
            None => self.fields.push_mut((name.clone(), Self::default())).1.add(rest),
        }
    }

    /// Whether it has all that `other` has.
    pub fn covers(&self, other: &Self) -> bool {
        let has = |(name, field): &(String, Self)| self.field(name).is_some_and(|own| own.covers(field));
        self.is_whole || !other.is_whole && other.fields.iter().all(has)
    }

    fn field(&self, name: &str) -> Option<&Self> {
        let named = || self.fields.iter().find(|(own, _)| is_same_name(own, name)).map(|(_, field)| field);
        if self.is_whole { Some(self) } else { named() }
    }
}

impl Record {
    /// Marks the columns that are neither `wanted` nor at the end of a `needed` path of indices.
    pub(super) fn project(&mut self, wanted: Option<&Projection>, needed: &[&[usize]]) {
        for (index, column) in self.columns.iter_mut().enumerate() {
            let wanted = wanted.and_then(|wanted| wanted.field(&column.name));
            let needed: Vec<_> = needed.iter().filter_map(|path| path.strip_prefix(&[index])).collect();
            column.is_unread = match &mut column.kind {
                Kind::Struct(record) => {
                    record.project(wanted, &needed);
                    record.columns.iter().all(|column| column.is_unread)
                }
                _ => wanted.is_none() && needed.is_empty(),
            };
        }
    }

    /// Whether the column or nested field that the data knows by these names is unread.
    pub(super) fn is_unread(&self, path: &[String]) -> bool {
        let index = path.first().and_then(|name| self.members[self.member(name.as_bytes())?].column);
        index.is_some_and(|index| match &self.columns[index].kind {
            Kind::Struct(record) => record.is_unread(&path[1..]),
            _ => self.columns[index].is_unread,
        })
    }

    /// A batch of these columns, without those that are unread.
    pub(super) fn narrow(&self, batch: RecordBatch) -> RecordBatch {
        let (fields, arrays) = self.narrow_columns(batch.schema_ref().fields(), batch.columns());
        RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).expect("the time is always read")
    }

    fn narrow_columns(&self, fields: &Fields, arrays: &[ArrayRef]) -> (Vec<Field>, Vec<ArrayRef>) {
        let read = self.columns.iter().zip(fields.iter().zip(arrays)).filter(|(column, _)| !column.is_unread);
        read.map(|(column, (field, array))| {
            let array = match (&column.kind, array.data_type()) {
                (Kind::Struct(record), DataType::Struct(fields)) => {
                    let (fields, children) = record.narrow_columns(fields, array.as_struct().columns());
                    Arc::new(StructArray::new(fields.into(), children, array.nulls().cloned()))
                }
                _ => Arc::clone(array),
            };
            (Field::clone(field).with_data_type(array.data_type().clone()), array)
        })
        .unzip()
    }
}
