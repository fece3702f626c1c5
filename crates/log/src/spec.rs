//! What a stream holds, and the check that a batch fits it.
//!
//! Whatever passes these checks can be written to a segment, so no acknowledged batch can block a flush.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::widen::Conflict;
use crate::{columns, widen};

/// The name of the column of event times, in milliseconds since the epoch.
pub const TIME: &str = "time";
/// The name of the `Int64` column that the log adds: each event's number in its stream, from 0.
pub const POSITION: &str = "position";

/// In a stream of metrics, the name of the `Int64` column by which segments are sorted before time.
pub const SERIES: &str = "series";

const NESTING_MAX: usize = 32;

/// What the rows of a stream mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Timestamped RDF quads.
    Quads,
    /// A static RDF graph.
    Graph,
    /// The results of a continuous query, in which a revision replaces an instant's rows.
    Results,
    /// Table rows.
    Table,
    /// Samples of metrics, which are kept in runs of one [`SERIES`] and do not keep their positions for ever; see
    /// [`StreamView::settled_position`](crate::StreamView::settled_position).
    Metrics,
    /// Opaque bytes that are looked up by their time, and so are kept in row groups of about a megabyte.
    Blobs,
}

impl Kind {
    fn widens(self) -> bool {
        matches!(self, Self::Table | Self::Results)
    }

    fn plural(self) -> &'static str {
        match self {
            Self::Quads => "RDF events",
            Self::Graph => "static graphs",
            Self::Results => "results",
            Self::Table => "table rows",
            Self::Metrics => "metrics",
            Self::Blobs => "blobs",
        }
    }
}

/// The shape of a stream. The first events fix it, except that the schema of tables and results may widen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamSpec {
    /// What the rows mean.
    pub kind: Kind,
    /// The columns. One is [`TIME`], a timestamp in milliseconds; none is [`POSITION`].
    pub schema: SchemaRef,
    /// A `Dictionary(Int32, Utf8)` column without nulls, by which segments are sorted before time.
    pub cluster_by: Option<String>,
}

impl StreamSpec {
    pub(crate) fn validate(&self, stream: &str) -> Result<()> {
        let refuse = |reason: String| Err(Error::Invalid(format!("stream {stream:?} {reason}")));
        let type_of = |name: &str| self.schema.fields().find(name).map(|(_, field)| field.data_type());
        if !matches!(type_of(TIME), Some(DataType::Timestamp(TimeUnit::Millisecond, _))) {
            return refuse(format!("needs a column {TIME:?} of timestamps in milliseconds"));
        }
        if type_of(POSITION).is_some() {
            return refuse(format!("cannot have a column {POSITION:?}, since the log adds one"));
        }
        let is_series = |field: &Field| *field.data_type() == DataType::Int64 && !field.is_nullable();
        if self.kind == Kind::Metrics && !self.schema.field_with_name(SERIES).is_ok_and(is_series) {
            return refuse(format!("needs a column {SERIES:?} of integers without nulls"));
        }
        if let Some(name) = &self.cluster_by
            && !type_of(name).is_some_and(columns::is_dictionary)
        {
            return refuse(format!("is clustered by {name:?}, which must be a dictionary of strings"));
        }
        let mut names = foldhash::HashSet::default();
        for field in self.schema.fields() {
            let (name, data_type) = (field.name(), field.data_type());
            if !names.insert(name) {
                return refuse(format!("has two columns named {name:?}"));
            }
            if !is_storable(data_type) {
                return refuse(format!("cannot store its column {name:?} of type {data_type}"));
            }
        }
        Ok(())
    }

    /// The spec of `stream`, which has this one, once it has taken rows of the shape `other`.
    ///
    /// In tables and results, a column or a struct's field may appear or be missing, `Null` may become any type
    /// and `Int64` may become `Float64`. Any other difference is an error that names the column.
    pub fn widen(&self, other: &Self, stream: &str) -> Result<Self> {
        let (ours, theirs) = (self.schema.fields(), other.schema.fields());
        let reason = if self.kind != other.kind {
            format!("holds {}, not {}", self.kind.plural(), other.kind.plural())
        } else if self.cluster_by != other.cluster_by {
            format!("is clustered by {:?}, not {:?}", self.cluster_by, other.cluster_by)
        } else if ours == theirs {
            return Ok(self.clone());
        } else if self.kind.widens() {
            match widen::fields(ours, theirs) {
                Ok(fields) => {
                    let schema = Schema::new_with_metadata(fields, self.schema.metadata().clone());
                    return Ok(Self { schema: Arc::new(schema), ..self.clone() });
                }
                Err(Conflict { path, ours, theirs }) => {
                    format!("holds {} in its column {path:?}, not {}", type_name(&ours), type_name(&theirs))
                }
            }
        } else {
            format!("has the columns ({}), not ({})", describe(&self.schema), describe(&other.schema))
        };
        Err(Error::Invalid(format!("stream {stream:?} {reason}")))
    }

    /// Checks `batch` against this shape, which widens for it if it may, and gives the batch this schema. Trims
    /// dictionaries that are much larger than the batch.
    pub(crate) fn conform(&mut self, batch: &RecordBatch, stream: &str) -> Result<RecordBatch> {
        let refuse = |reason: String| Error::Invalid(format!("a batch for stream {stream:?} {reason}"));
        let (ours, theirs) = (self.schema.fields(), batch.schema_ref().fields());
        let is_alike = ours
            .iter()
            .map(|f| (f.name(), f.data_type()))
            .eq(theirs.iter().map(|f| (f.name(), f.data_type())));
        if !is_alike && self.kind.widens() {
            let other = Self { schema: batch.schema(), ..self.clone() };
            other.validate(stream)?;
            *self = self.widen(&other, stream)?;
        } else if !is_alike {
            let (ours, theirs) = (describe(&self.schema), describe(batch.schema_ref()));
            return Err(refuse(format!("has the columns ({theirs}), not ({ours})")));
        }
        for (field, column) in theirs.iter().zip(batch.columns()) {
            let is_key = field.name() == TIME || Some(field.name()) == self.cluster_by.as_ref();
            let is_required =
                || self.schema.field_with_name(field.name()).is_ok_and(|own| !own.is_nullable());
            if column.logical_null_count() > 0 && (is_key || is_required()) {
                return Err(refuse(format!("has a null in its column {:?}", field.name())));
            }
        }
        let arrays = batch.columns().iter().map(columns::trim).collect::<Result<_>>()?;
        widen::batch(&RecordBatch::try_new(batch.schema(), arrays)?, &self.schema)
    }
}

/// A stream's spec together with the schema of its stored rows, which ends in [`POSITION`].
#[derive(Debug)]
pub(crate) struct Shape {
    pub spec: StreamSpec,
    pub stored: SchemaRef,
    /// Differs from that of the shapes from which this one has widened.
    pub version: u64,
}

impl Shape {
    pub fn new(spec: StreamSpec) -> Arc<Self> {
        static NEXT_VERSION: AtomicU64 = AtomicU64::new(0);
        let version = NEXT_VERSION.fetch_add(1, Ordering::Relaxed);
        let position = Arc::new(Field::new(POSITION, DataType::Int64, false));
        let fields: Vec<_> = spec.schema.fields().iter().cloned().chain([position]).collect();
        Arc::new(Self { spec, stored: Arc::new(Schema::new(fields)), version })
    }

    /// Becomes the shape of `spec`, unless it is that already.
    pub fn change(self: &mut Arc<Self>, spec: StreamSpec) {
        if self.spec != spec {
            *self = Self::new(spec);
        }
    }

    /// Whether segments are sorted by [`SERIES`].
    pub fn has_series(&self) -> bool {
        self.spec.kind == Kind::Metrics
    }

    /// The most rows in a segment. Samples are small, and there are many.
    pub fn segment_rows(&self, usual: usize) -> usize {
        if self.has_series() { 2 * usual } else { usual }
    }

    /// Adds the column of positions, counted from `first`, to a batch that conforms.
    pub fn number(&self, batch: &RecordBatch, first: u64) -> Result<RecordBatch> {
        let first = first.cast_signed();
        let positions: Vec<i64> = (first..first + batch.num_rows() as i64).collect();
        let positions: ArrayRef = Arc::new(Int64Array::from(positions));
        let arrays = batch.columns().iter().cloned().chain([positions]).collect();
        Ok(RecordBatch::try_new(self.stored.clone(), arrays)?)
    }
}

fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8 | DataType::Dictionary(..) => "text".into(),
        DataType::Int64 => "integers".into(),
        DataType::Float64 => "numbers".into(),
        DataType::Boolean => "booleans".into(),
        DataType::List(_) => "lists".into(),
        DataType::Struct(_) => "objects".into(),
        other => other.to_string(),
    }
}

fn describe(schema: &Schema) -> String {
    let column = |field: &Arc<Field>| {
        format!("{} {}{}", field.name(), field.data_type(), if field.is_nullable() { " or null" } else { "" })
    };
    schema.fields().iter().map(column).collect::<Vec<_>>().join(", ")
}

/// Whether a stream can have a column of this type.
pub fn is_storable(data_type: &DataType) -> bool {
    columns::is_dictionary(data_type) || is_plain(data_type, 0)
}

fn is_plain(data_type: &DataType, depth: usize) -> bool {
    use DataType::*;
    let nests = |field: &Arc<Field>| depth < NESTING_MAX && is_plain(field.data_type(), depth + 1);
    match data_type {
        Null | Boolean | Utf8 | LargeUtf8 | Binary | LargeBinary | Date32 | Timestamp(..) | Duration(_) => {
            true
        }
        Decimal128(precision, scale) => {
            (1..=38).contains(precision) && (0..=*precision as i8).contains(scale)
        }
        List(field) | Map(field, _) => nests(field),
        Struct(fields) => !fields.is_empty() && fields.iter().all(nests),
        other => other.is_integer() || other.is_floating(),
    }
}
