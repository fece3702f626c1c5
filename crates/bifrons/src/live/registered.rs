//! A registered query: what is stored about it, and what is known of it now.

use std::collections::BTreeMap;
use std::sync::Arc;

use bifrons_formats::output::Shape;
use bifrons_log::{Snapshot, StreamView};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::progress::{Progress, Totals};
use super::records::{self, PROGRESS};
use super::results::{self, Layout, Origin};
use super::runner::Run;
use super::seam::Seams;
use super::shared::Shared;
use super::status::{QueryInput, QueryState, QueryStatus, Silence};
use crate::binding::Binding;
use crate::error::{Error, Result};
use crate::query::Query;
use crate::store::Store;

/// A query to register.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    /// Janus-QL, RSP-QL or SPARQL.
    pub text: String,
    /// What relative IRIs resolve against.
    pub base_iri: Option<String>,
    /// Results that are this much older than the latest instant are deleted, unless a cursor is behind them.
    pub retention_ms: Option<u64>,
    /// Anything that the caller wants stored with the query.
    pub labels: BTreeMap<String, String>,
}

impl Definition {
    /// A query whose results are kept for ever.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

/// Where a query starts. It then goes on live, with no gap or repeat. An instant that an earlier run has
/// published gets a revision if its rows differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// Where it stopped or failed, and the first time at the live end.
    #[default]
    Resume,
    /// With the windows that are still open. On an empty stream, that is the beginning.
    LiveEnd,
    /// At the first instant that holds an event, as a backtest does.
    Beginning,
    /// At this time, in milliseconds since the Unix epoch, as a backtest from it does.
    At(i64),
}

/// The stored part of a registered query that changes only when a user says so.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    pub definition: Definition,
    pub registered_at_ms: i64,
    pub form: Form,
    /// Whether any window is live.
    pub is_live: bool,
    /// One for each window. They are provisional until the first start.
    pub windows: Vec<Bound>,
    pub starts: u64,
    pub start_seq: u64,
    pub is_started: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Bound {
    pub iri: String,
    pub stream: String,
    pub on_log: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Form {
    Solutions,
    Boolean,
    Triples,
}

impl Registration {
    pub fn parse(&self) -> Result<bifrons_janusql::Query> {
        Ok(bifrons_janusql::parse(&self.definition.text, self.definition.base_iri.as_deref())?)
    }

    /// The query with the stored binding.
    pub fn prepare(&self, store: &Store) -> Result<Query> {
        let binding = |window: &Bound| Binding { stream: window.stream.clone(), by_default: false };
        let bindings = self.windows.iter().map(binding).collect();
        Query::new(store.clone(), self.definition.text.clone(), self.parse()?, bindings)
    }

    pub fn streams(&self) -> impl Iterator<Item = &str> {
        self.windows.iter().map(|window| window.stream.as_str()).unique()
    }
}

/// What readers of a query's status and results wait on. It shows only what is synced.
#[derive(Clone)]
pub(super) struct View {
    pub state: QueryState,
    pub silence: Option<Silence>,
    pub totals: Totals,
    pub is_removed: bool,
}

pub(super) struct Registered {
    pub id: String,
    /// The name and id of the stream of results. A later query of the same id has another.
    pub results: String,
    results_id: u64,
    pub layout: Layout,
    pub origin: Origin,
    pub registration: Mutex<Registration>,
    pub view: watch::Sender<View>,
    /// These outlast a stop, since that is when constant data is often changed.
    pub seams: Mutex<Seams>,
    run: Mutex<Option<Arc<Run>>>,
}

impl Registered {
    pub fn restore(id: String, registration: Registration, snapshot: &Snapshot) -> Result<Self> {
        let results = results::stream_name(&id);
        let missing = || Error::Internal(format!("the query {id:?} has no stream of results"));
        let stream = snapshot.stream(&results).ok_or_else(missing)?;
        let progress: Option<Progress> = records::get(snapshot, PROGRESS, &id)?;
        let state = match (registration.is_started, registration.starts) {
            (true, _) => QueryState::Running,
            (false, 0) => QueryState::Registered,
            (false, _) => QueryState::Stopped,
        };
        let totals = progress.map(|progress| progress.totals).unwrap_or_default();
        Ok(Self {
            results_id: stream.id(),
            layout: Layout::of(stream.spec().clone()),
            origin: if registration.is_live { Origin::Live } else { Origin::Historical },
            registration: Mutex::new(registration),
            view: watch::Sender::new(View { state, silence: None, totals, is_removed: false }),
            seams: Mutex::default(),
            run: Mutex::default(),
            id,
            results,
        })
    }

    pub fn results_in(&self, snapshot: &Snapshot) -> Option<Arc<StreamView>> {
        snapshot.stream(&self.results).filter(|stream| stream.id() == self.results_id).cloned()
    }

    pub fn is_running(&self) -> bool {
        self.view.borrow().state.is_running()
    }

    pub fn reads(&self, stream: &str) -> bool {
        self.registration.lock().windows.iter().any(|window| window.stream == stream)
    }

    pub fn run(&self) -> Option<Arc<Run>> {
        self.run.lock().clone()
    }

    /// Has a task follow the streams from the stored progress on.
    pub fn launch(self: &Arc<Self>, shared: &Arc<Shared>) {
        *self.run.lock() = Some(Run::launch(shared, self));
    }

    /// After this, the task neither commits nor changes the view.
    pub fn halt(&self) {
        let run = self.run.lock().take();
        run.inspect(|run| run.halt());
    }

    pub fn status(&self) -> QueryStatus {
        let (registration, view) = (self.registration.lock().clone(), self.view.borrow().clone());
        let input = |Bound { iri, stream, on_log }| QueryInput { iri, stream, is_live: !on_log };
        QueryStatus {
            id: self.id.clone(),
            definition: registration.definition,
            registered_at_ms: registration.registered_at_ms,
            starts: registration.starts,
            silence: view.silence.filter(|_| view.state.is_running()),
            state: view.state,
            inputs: registration.windows.into_iter().map(input).unique().collect(),
            schema: Arc::clone(self.layout.schema()),
            shape: match registration.form {
                Form::Solutions => Shape::Solutions,
                Form::Boolean => Shape::Boolean,
                Form::Triples => Shape::Triples,
            },
            last_seq: view.totals.last_seq,
            start_seq: registration.start_seq,
            last_instant_ms: view.totals.last_instant_ms,
            revisions: view.totals.revisions,
            skipped_ms: view.totals.skipped_ms,
            unrevised_events: view.totals.unrevised_events,
        }
    }
}

/// Returns when each of `queries` that is running has published all that is due by now.
pub(super) async fn settle(queries: &[Arc<Registered>]) {
    let requests = queries.iter().filter_map(|query| Some(query.run()?.settle())).collect_vec();
    for settled in requests {
        settled.await;
    }
}
