//! Following a query for as long as someone watches, with nothing left behind.

mod mirror;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMillisecondArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bifrons_formats::output::{OutputFormat, Shape, WINDOW_END};
use bifrons_formats::time;
use futures::{Stream, stream};
use itertools::Itertools;

pub use self::mirror::Mirror;
use crate::error::{Error, Result};
use crate::language::Language;
use crate::live::{Definition, Live, Origin, QueryInput, QueryResult, QueryState, Start, Subscription};
use crate::runtime::RUNTIME;

/// Marks the registration of a followed query.
const LABEL: &str = "followed";

/// A continuous query that is registered until this is dropped.
///
/// Its rows are those of a [backtest](crate::Query::run). If they can be revised they have one more column,
/// `revision`, which is null in a first result. The rows of a revision replace all earlier ones of their
/// `window_end`, and a revision without rows is one row in which all else is null. Since SQL need not select its
/// instant, its revisions have that in a last column, `revised`.
pub struct Following {
    registration: Registration,
    inputs: Vec<QueryInput>,
    schema: SchemaRef,
    shape: Shape,
    language: Language,
    subscription: Subscription,
}

impl Following {
    /// Checks a query and registers it under an id of its own.
    pub async fn register(live: &Live, definition: Definition) -> Result<Self> {
        // On a task, so that the registration is undone even if the caller has gone by then.
        RUNTIME.spawn(Self::register_now(live.clone(), definition)).await?
    }

    async fn register_now(live: Live, mut definition: Definition) -> Result<Self> {
        definition.labels.insert(LABEL.to_owned(), String::new());
        let id = format!("follow-{:016x}", fastrand::u64(..));
        let status = live.register(&id, definition).await?;
        if !status.is_continuous {
            live.remove_query(&id).await?;
            return Err(Error::Invalid(
                "the query has no sliding window, so there is nothing to follow".into(),
            ));
        }
        let registration = Registration { live, id };
        let (shape, language) = (status.shape, status.definition.language);
        Ok(Self {
            inputs: status.inputs,
            schema: shown(&RecordBatch::new_empty(status.schema), 0, Some(0), shape, language)?.schema(),
            shape,
            language,
            subscription: registration.live.subscribe(&registration.id, 0)?.until_stopped(),
            registration,
        })
    }

    /// Refuses a format that shows no row before its end.
    pub fn check_format(format: OutputFormat) -> Result<()> {
        if format == OutputFormat::Parquet {
            return Err(Error::Invalid("Parquet is written at its end, so follow in jsonl or csv".into()));
        }
        Ok(())
    }

    /// What its windows read.
    pub fn inputs(&self) -> &[QueryInput] {
        &self.inputs
    }

    /// The columns of its rows. Those of SQL follow its streams, so each batch has the last word.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether the rows are typed, or else solutions, booleans or triples.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Starts it. This comes before [`Self::next`].
    pub async fn start(&self, start: Start) -> Result<()> {
        self.registration.live.start_query(&self.registration.id, start).await.map(drop)
    }

    /// Waits for the rows of the next result. It is an error if the query fails, or if someone stops it.
    ///
    /// Dropping the future loses no result.
    pub async fn next(&mut self) -> Result<RecordBatch> {
        while let Some(result) = self.subscription.next().await.transpose()? {
            if !result.is_baseline {
                return self.rows(&result);
            }
        }
        self.check()?;
        Err(Error::Conflict("the query was stopped".into()))
    }

    /// What [`Self::next`] gives, without end.
    pub fn into_stream(self) -> impl Stream<Item = Result<RecordBatch>> + Send {
        stream::unfold(self, async |mut following| Some((following.next().await, following)))
    }

    /// The rows of the next result if it is stored already.
    pub async fn next_stored(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(result) = self.subscription.next_stored().await.transpose()? {
            if !result.is_baseline {
                return self.rows(&result).map(Some);
            }
        }
        self.check().map(|()| None)
    }

    fn check(&self) -> Result<()> {
        match self.registration.live.query(&self.registration.id)?.state {
            QueryState::Failed(reason) => Err(Error::Invalid(reason)),
            _ => Ok(()),
        }
    }

    fn rows(&self, result: &QueryResult) -> Result<RecordBatch> {
        let revision = (result.origin != Origin::Arrival).then_some(result.revision);
        shown(&result.rows, result.window_end, revision, self.shape, self.language)
    }
}

/// The rows of a result with its instant, and with its `revision` if it can have any.
fn shown(
    rows: &RecordBatch,
    instant_ms: i64,
    revision: Option<u64>,
    shape: Shape,
    language: Language,
) -> Result<RecordBatch> {
    let revision = revision.filter(|_| matches!(shape, Shape::Solutions | Shape::Rows));
    let (mut count, mut columns) = (rows.num_rows(), rows.columns().to_vec());
    if count == 0 && revision > Some(0) {
        count = 1;
        columns.iter_mut().for_each(|column| *column = new_null_array(column.data_type(), count));
    }
    let mut fields = rows.schema_ref().fields().iter().map(|field| Field::clone(field)).collect_vec();
    let ends = TimestampMillisecondArray::from_value(instant_ms, count).with_data_type(time::data_type());
    let mut notes = Vec::<(&str, ArrayRef)>::new();
    if let Some(revision) = revision {
        let data_type = if shape == Shape::Rows { DataType::Int64 } else { DataType::Utf8 };
        notes.push(("revision", cast(&Int64Array::from_value(revision.cast_signed(), count), &data_type)?));
        notes.extend((language == Language::Sql).then(|| ("revised", Arc::new(ends.clone()) as _)));
    }
    for (name, column) in notes {
        let mut name = name.to_owned();
        while fields.iter().any(|field| *field.name() == name) {
            name.insert(0, '_');
        }
        fields.push(Field::new(name, column.data_type().clone(), true));
        columns.push(if revision == Some(0) { new_null_array(column.data_type(), count) } else { column });
    }
    if language != Language::Sql {
        fields.insert(0, Field::new(WINDOW_END, time::data_type(), false));
        columns.insert(0, Arc::new(ends));
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

struct Registration {
    live: Live,
    id: String,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let (live, id) = (self.live.clone(), std::mem::take(&mut self.id));
        // If the store has closed, this is left to `remove_abandoned`.
        RUNTIME.spawn(async move { remove(&live, &id).await });
    }
}

/// Removes a query, and the empty streams that its start has created, as for a mistyped name.
async fn remove(live: &Live, id: &str) -> Result<()> {
    let inputs = live.query(id)?.inputs;
    match live.stop_query(id).await {
        Ok(()) | Err(Error::Conflict(_)) => live.remove_query(id).await?,
        Err(error) => return Err(error),
    }
    for input in inputs {
        live.delete_if_unused(&input.stream).await?;
    }
    Ok(())
}

/// Removes the followed queries that an earlier process left in the store. Call it before following any.
pub async fn remove_abandoned(live: &Live) -> Result<()> {
    for query in live.queries().iter().filter(|query| query.definition.labels.contains_key(LABEL)) {
        remove(live, &query.id).await?;
    }
    Ok(())
}
