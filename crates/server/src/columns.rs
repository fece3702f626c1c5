//! Columns as replies describe them.

use bifrons::arrow::datatypes::{DataType, Field, Schema};
use bifrons::output::Shape;
use itertools::Itertools;
use serde_json::{Value, json};

/// `[{name, type}]`, with the types of SQL. A cell of any other shape is a `TERM` of RDF.
pub fn describe(schema: &Schema, shape: Shape) -> Value {
    let column = |field: &Field| {
        let is_term = shape != Shape::Rows && !field.data_type().is_temporal();
        json!({"name": field.name(), "type": if is_term { "TERM".into() } else { type_name(field.data_type()) }})
    };
    schema.fields().iter().map(|field| column(field)).collect()
}

fn type_name(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "VARCHAR",
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "BYTEA",
        DataType::Int64 | DataType::UInt64 | DataType::UInt32 => "BIGINT",
        integer if integer.is_integer() => "INT",
        DataType::Float64 => "DOUBLE",
        DataType::Float32 => "REAL",
        DataType::Timestamp(..) => "TIMESTAMP",
        DataType::Date32 | DataType::Date64 => "DATE",
        DataType::Decimal128(precision, scale) => &format!("DECIMAL({precision}, {scale})"),
        DataType::Dictionary(_, values) => &type_name(values),
        DataType::List(item) | DataType::LargeList(item) => &format!("{}[]", type_name(item.data_type())),
        DataType::Struct(fields) => {
            let mut fields = fields.iter().map(|it| format!("{} {}", it.name(), type_name(it.data_type())));
            &format!("STRUCT({})", fields.join(", "))
        }
        other => &other.to_string().to_uppercase(),
    };
    name.to_owned()
}
