//! The leaves: each event of a stream at its own time, and tables that are always there.

use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::Field;
use bifrons_engine::{Relation, Result, Scan, Span, Window};
use bifrons_log::TIME;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::logical_expr::TableScan;

use super::Lowering;
use super::lowered::{Clock, Lowered, Pace, Value};
use super::retime::each_event;
use super::time::Time;
use crate::language::json;
use crate::planning::{Origin, Provided};
use crate::source::Reading;

impl Lowering {
    pub(super) fn scan(self: &Rc<Self>, scan: &TableScan) -> Result<Lowered> {
        let table = scan
            .source
            .downcast_ref::<Provided>()
            .ok_or_else(|| internal_datafusion_err!("a foreign table"))?;
        let schema = &scan.projected_schema;
        let wanted = scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let names: Vec<_> = schema.fields().iter().map(|field| self.name(field.name())).collect();
        let named =
            |(field, name): (&Field, &String)| Arc::new(Field::new(name, field.data_type().clone(), true));
        let mut values: Vec<_> = names.iter().map(|name| Value::stored(name.clone(), None)).collect();
        let (relation, clock, rows) = match &table.origin {
            Origin::Stream { name, kind, is_static, rows, columns } => {
                let fields: Vec<_> = wanted.iter().map(|&index| &columns[index].1).collect();
                for (value, _) in
                    values.iter_mut().zip(&fields).filter(|(_, field)| field.name() == TIME && !is_static)
                {
                    value.time = Some(Time::exact(0));
                }
                let times =
                    scan.filters.iter().filter_map(|filter| table.times(filter)).reduce(Span::intersect);
                let reading = Reading {
                    kind: *kind,
                    columns: fields.iter().map(|field| field.name().clone()).collect(),
                    times,
                };
                let own = Scan {
                    stream: name.clone(),
                    window: if *is_static {
                        Window::Fixed(Span::ALWAYS)
                    } else {
                        Window::Sliding(each_event())
                    },
                    cluster: scan.filters.iter().find_map(|filter| table.cluster(filter)),
                    source: json(&reading),
                };
                let clock = Clock { grid: each_event().grid, is_single: true, pace: Pace::Arrival };
                let relation = Relation::scan(own, fields.into_iter().zip(&names).map(named).collect())?;
                (relation, Some(clock).filter(|_| !is_static), *rows as f64)
            }
            Origin::Rows(rows) => {
                self.refuse(format!("{} holds the results of a query in another language", scan.table_name));
                let (rows, mut tables) = (rows.project(&wanted)?, self.tables.borrow_mut());
                let fields =
                    rows.schema_ref().fields().iter().map(AsRef::as_ref).zip(&names).map(named).collect();
                (Relation::table(json(&tables.len()), fields)?, None, tables.push_mut(rows).num_rows() as f64)
            }
            Origin::View(_) => return internal_err!("the view {} was not expanded", scan.table_name),
        };
        Ok(Lowered {
            lowering: Rc::clone(self),
            relation,
            schema: schema.clone(),
            values,
            clock,
            key: None,
            order: Vec::new(),
            rows,
        })
    }
}
