//! A stream, a view or given rows, as a table of DataFusion's planner.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use bifrons_engine::{Result, Span, Streams};
use bifrons_log::{Kind, TIME};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlan, Operator, TableProviderFilterPushDown, TableSource,
};

use super::names::Spellings;
use crate::lower::time::{Time, instants_of};
use crate::source;

/// Where the rows of a table come from.
pub(crate) enum Origin {
    Stream { name: String, kind: Kind, is_static: bool, rows: u64, columns: Vec<(String, Field)> },
    View(LogicalPlan),
    Rows(RecordBatch),
}

impl Origin {
    pub(super) fn stream(name: &str, streams: &Streams) -> Result<Self> {
        let stream =
            streams.get(name).ok_or_else(|| internal_datafusion_err!("the stream {name} is gone"))?;
        Ok(Self::Stream {
            name: name.to_owned(),
            kind: stream.spec().kind,
            is_static: source::is_static(stream),
            rows: stream.events(),
            columns: source::columns(stream, streams)?,
        })
    }

    pub(super) fn stream_name(&self) -> Option<&str> {
        match self {
            Self::Stream { name, .. } => Some(name),
            _ => None,
        }
    }

    /// The columns as a query sees them, in which text is no dictionary.
    pub(super) fn fields(&self) -> Fields {
        let plain = |name: &str, field: &Field| match field.data_type() {
            DataType::Dictionary(_, values) => Field::new(name, (**values).clone(), true),
            other => Field::new(name, other.clone(), field.is_nullable()),
        };
        match self {
            Self::Stream { columns, .. } => columns.iter().map(|(name, field)| plain(name, field)).collect(),
            Self::View(plan) => plan.schema().fields().clone(),
            Self::Rows(rows) => {
                rows.schema_ref().fields().iter().map(|field| plain(field.name(), field)).collect()
            }
        }
    }
}

/// A table whose columns have folded names.
pub(crate) struct Provided {
    pub(crate) origin: Origin,
    schema: SchemaRef,
}

impl Provided {
    pub(super) fn new(origin: Origin, spellings: &Spellings) -> Result<Self> {
        let fold = |field: &Arc<Field>| Field::clone(field).with_name(spellings.fold(field.name()));
        let schema = Arc::new(Schema::new(origin.fields().iter().map(fold).collect::<Fields>()));
        let origin = match origin {
            Origin::View(plan) => {
                Origin::View(super::renamed(plan, schema.fields().iter().map(|field| field.name().clone()))?)
            }
            other => other,
        };
        Ok(Self { origin, schema })
    }

    /// The stored field behind a column, and the kind of its stream.
    fn stored(&self, column: &str) -> Option<(&Field, Kind)> {
        let Origin::Stream { columns, kind, is_static: false, .. } = &self.origin else { return None };
        Some((&columns[self.schema.index_of(column).ok()?].1, *kind))
    }

    /// The event times that satisfy a filter, if it is about those alone.
    pub(crate) fn times(&self, filter: &Expr) -> Option<Span> {
        instants_of(filter, &|column| {
            self.stored(column.name()).filter(|(field, _)| field.name() == TIME).map(|_| Time::exact(0))
        })
    }

    /// The one cluster of the log that can satisfy a filter.
    pub(crate) fn cluster(&self, filter: &Expr) -> Option<String> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = filter else { return None };
        let (Expr::Column(column), Expr::Literal(ScalarValue::Utf8(Some(text)), _)) = (&**left, &**right)
        else {
            return None;
        };
        self.stored(column.name())
            .filter(|(_, kind)| *kind == Kind::Quads)
            .and_then(|(field, _)| source::cluster(field.name(), text))
    }
}

impl TableSource for Provided {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match (self.times(filter), self.cluster(filter)) {
            (Some(_), _) => TableProviderFilterPushDown::Exact,
            (_, Some(_)) => TableProviderFilterPushDown::Inexact,
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        match &self.origin {
            Origin::View(plan) => Some(Cow::Borrowed(plan)),
            _ => None,
        }
    }
}
