//! Following a query for as long as someone watches, with nothing left behind.

mod mirror;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMillisecondArray, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bifrons_formats::output::{OutputFormat, Shape, WINDOW_END};
use bifrons_formats::time;
use bifrons_janusql::Extent;
use futures::{Stream, stream};

pub use self::mirror::Mirror;
use crate::error::{Error, Result};
use crate::live::{Definition, Live, QueryInput, QueryResult, QueryState, Start, Subscription};
use crate::runtime::RUNTIME;

/// Marks the registration of a followed query.
const LABEL: &str = "followed";

/// A continuous query that is registered until this is dropped.
///
/// Its rows are those of a [backtest](crate::Query::run). Solutions have one more column, `revision`, which is
/// unbound in a first result. The rows of a revision replace all earlier ones of their `window_end`, and a
/// revision without rows is one row in which nothing else is bound.
pub struct Following {
    registration: Registration,
    inputs: Vec<QueryInput>,
    schema: SchemaRef,
    shape: Shape,
    subscription: Subscription,
}

impl Following {
    /// Checks a query and registers it under an id of its own.
    pub async fn register(live: &Live, text: &str, base_iri: Option<&str>) -> Result<Self> {
        let (live, text, base_iri) = (live.clone(), text.to_owned(), base_iri.map(str::to_owned));
        // On a task, so that the registration is undone even if the caller has gone by then.
        RUNTIME.spawn(Self::register_now(live, text, base_iri)).await?
    }

    async fn register_now(live: Live, text: String, base_iri: Option<String>) -> Result<Self> {
        let windows = bifrons_janusql::parse(&text, base_iri.as_deref())?.windows;
        if windows.iter().all(|window| matches!(window.extent, Extent::Fixed { .. })) {
            return Err(Error::Invalid(
                "the query has no sliding window, so there is nothing to follow".into(),
            ));
        }
        let labels = [(LABEL.to_owned(), String::new())].into();
        let id = format!("follow-{:016x}", fastrand::u64(..));
        let status = live.register(&id, Definition { base_iri, labels, ..Definition::new(text) }).await?;
        let registration = Registration { live, id };

        let mut fields = vec![Field::new(WINDOW_END, time::data_type(), false)];
        fields.extend(status.schema.fields().iter().map(|field| Field::clone(field)));
        if status.shape == Shape::Solutions {
            let mut name = "revision".to_owned();
            while status.schema.column_with_name(&name).is_some() {
                name.insert(0, '_');
            }
            fields.push(Field::new(name, DataType::Utf8, true));
        }
        Ok(Self {
            inputs: status.inputs,
            schema: Arc::new(Schema::new(fields)),
            shape: status.shape,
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

    /// The columns of its rows.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether the rows are solutions, booleans or triples.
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
        let (mut count, mut columns) = (result.rows.num_rows(), result.rows.columns().to_vec());
        if self.shape == Shape::Solutions {
            let revision = (result.revision > 0).then(|| result.revision.to_string());
            if count == 0 && revision.is_some() {
                count = 1;
                columns.fill(new_null_array(&DataType::Utf8, count));
            }
            columns.push(Arc::new(StringArray::from_iter(std::iter::repeat_n(revision.as_deref(), count))));
        }
        let ends =
            TimestampMillisecondArray::from_value(result.window_end, count).with_data_type(time::data_type());
        columns.insert(0, Arc::new(ends) as ArrayRef);
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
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

async fn remove(live: &Live, id: &str) -> Result<()> {
    match live.stop_query(id).await {
        Ok(()) | Err(Error::Conflict(_)) => live.remove_query(id).await,
        Err(error) => Err(error),
    }
}

/// Removes the followed queries that an earlier process left in the store. Call it before following any.
pub async fn remove_abandoned(live: &Live) -> Result<()> {
    for query in live.queries().iter().filter(|query| query.definition.labels.contains_key(LABEL)) {
        remove(live, &query.id).await?;
    }
    Ok(())
}
