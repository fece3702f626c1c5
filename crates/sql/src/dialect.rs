//! What the planner must know of SQL, whose values are plain Arrow.

use arrow::datatypes::FieldRef;
use bifrons_engine::summaries::{Dialect, Meaning, NotANumber, Opened};
use bifrons_engine::{Result, Scan, Span};

use crate::folds::Function;
use crate::language::{from_json, json};
use crate::source::Reading;

#[derive(Debug)]
pub(crate) struct Columns;

impl Dialect for Columns {
    fn meaning(&self, function: &str) -> Meaning {
        match function.parse() {
            Ok(Function::Count) => Meaning::Count,
            Ok(Function::CountDistinct) => Meaning::Distinct,
            Ok(Function::Sum | Function::IntegerSum) => Meaning::Sum,
            Ok(Function::Quantile(fraction)) => Meaning::Quantile(fraction, NotANumber::Last),
            Ok(_) => Meaning::Accumulator,
            Err(_) => Meaning::Opaque,
        }
    }

    fn open(&self, scan: &Scan, fields: &[FieldRef], _: bool) -> Result<Opened> {
        let mut reading: Reading = from_json(&scan.source)?;
        let times = reading.times.take().unwrap_or(Span::ALWAYS);
        Ok(Opened {
            scan: Scan { source: json(&reading), ..scan.clone() },
            fields: fields.to_vec(),
            selection: json(&reading.kind),
            contents: reading.columns,
            predicates: Vec::new(),
            times,
        })
    }
}
