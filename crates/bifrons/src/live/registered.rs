//! A registered query: what is stored about it, and what is known of it now.

use std::collections::BTreeMap;
use std::sync::Arc;

use bifrons_formats::output::Shape;
use bifrons_log::{Log, Snapshot, StreamView};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::progress::{Progress, Totals};
use super::results::{self, Layout, Origin};
use super::runner::Run;
use super::shared::Shared;
use super::status::{QueryInput, QueryState, QueryStatus, Silence};
use crate::error::{Error, Result};
use crate::front::{Binding, Front, Names, Outline};
use crate::language::{Language, QueryOptions};
use crate::query::Prepared;
use crate::records::{self, PROGRESS};
use crate::store::Store;

/// A query to register.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The language of the text.
    #[serde(default)]
    pub language: Language,
    /// The query.
    pub text: String,
    /// What the text does not say.
    #[serde(flatten)]
    pub options: QueryOptions,
    /// Results that are this much older than the latest instant are deleted, unless a cursor is behind them.
    pub retention_ms: Option<u64>,
    /// Anything that the caller wants stored with the query.
    pub labels: BTreeMap<String, String>,
}

impl Definition {
    /// A Janus-QL query whose results are kept for ever.
    pub fn new(text: impl Into<String>) -> Self {
        Self::in_language(Language::Sparql, text)
    }

    /// The same in any language.
    pub fn in_language(language: Language, text: impl Into<String>) -> Self {
        Self { language, text: text.into(), ..Self::default() }
    }
}

/// The stored part of a registered query that changes only when a user says so.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    pub definition: Definition,
    pub registered_at_ms: i64,
    #[serde(rename = "form", with = "StoredShape")]
    pub shape: Shape,
    /// Whether any window is live.
    pub is_live: bool,
    /// Whether it has only one answer.
    #[serde(default)]
    pub is_once: bool,
    /// They are provisional until the first start.
    #[serde(flatten)]
    pub names: Names,
    pub starts: u64,
    pub start_seq: u64,
    pub is_started: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Shape", rename_all = "snake_case")]
enum StoredShape {
    Solutions,
    Boolean,
    Triples,
    Rows,
}

impl Registration {
    /// The query with the stored binding.
    pub fn query(&self, store: &Store) -> Result<Prepared> {
        let Definition { language, text, options, .. } = &self.definition;
        Ok(store.prepared(Front::restore(*language, text, options, &self.names)?, options))
    }

    /// The streams that it names.
    pub fn streams(&self) -> impl Iterator<Item = &str> {
        self.names.bindings.iter().map(|binding| binding.stream.as_str()).unique()
    }

    pub fn reads(&self, stream: &StreamView) -> bool {
        self.reads_unnamed(stream) || self.streams().any(|name| name == stream.name())
    }

    fn reads_unnamed(&self, stream: &StreamView) -> bool {
        Front::reads_all(self.definition.language, stream.spec().kind)
    }
}

/// What readers of a query's status and results wait on. It shows only what is synced.
#[derive(Clone)]
pub(super) struct View {
    pub state: QueryState,
    pub silence: Option<Silence>,
    pub lag_ms: Option<u64>,
    pub totals: Totals,
    pub is_removed: bool,
}

pub(super) struct Registered {
    pub id: String,
    /// The name and id of the stream of results. A later query of the same id has another.
    pub results: String,
    results_id: u64,
    pub origin: Origin,
    pub registration: Mutex<Registration>,
    pub view: watch::Sender<View>,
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
            origin: if registration.is_live { Origin::Live } else { Origin::Historical },
            registration: Mutex::new(registration),
            view: watch::Sender::new(View { state, silence: None, lag_ms: None, totals, is_removed: false }),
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

    pub fn reads(&self, stream: &StreamView) -> bool {
        self.registration.lock().reads(stream)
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

    pub fn status(&self, log: &Log) -> QueryStatus {
        let (registration, view) = (self.registration.lock().clone(), self.view.borrow().clone());
        let input = |it: Binding| QueryInput { iri: it.written, stream: it.stream, is_live: !it.on_log };
        let snapshot = log.snapshot();
        let unnamed = snapshot.streams().filter(|stream| registration.reads_unnamed(stream));
        let unnamed =
            unnamed.map(|it| QueryInput { iri: it.name().into(), stream: it.name().into(), is_live: true });
        let inputs = registration.names.bindings.iter().cloned().map(input).chain(unnamed).unique().collect();
        let stored = self.results_in(&snapshot);
        let layout = stored.map_or_else(Layout::unknown, |stream| Layout::of(stream.spec().clone()));
        let Outline { key, step_ms, is_early, is_on_arrival, .. } = layout.outline();
        let is_running = view.state.is_running();
        QueryStatus {
            id: self.id.clone(),
            definition: registration.definition,
            registered_at_ms: registration.registered_at_ms,
            starts: registration.starts,
            silence: view.silence.filter(|_| is_running),
            state: view.state,
            inputs,
            schema: Arc::clone(layout.schema()),
            key,
            step_ms,
            is_early,
            is_on_arrival,
            lag_ms: view.lag_ms.filter(|_| is_running),
            is_continuous: !registration.is_once,
            shape: registration.shape,
            last_seq: view.totals.last_seq,
            start_seq: registration.start_seq,
            last_instant_ms: view.totals.last_instant_ms,
            revisions: view.totals.revisions,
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
