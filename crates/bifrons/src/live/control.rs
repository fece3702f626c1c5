//! A query's life: register, start, stop, remove. Each change is synced before it shows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_engine::Streams;
use bifrons_formats::output::Shape;
use bifrons_log::Commit;

use super::due::Input;
use super::planned::Planned;
use super::progress::Progress;
use super::registered::{Definition, Registered, Registration};
use super::results::{self, Layout};
use super::shared::Shared;
use super::start::Start;
use super::status::{QueryState, QueryStatus, Silence};
use crate::error::{Error, Result};
use crate::front::{Front, Unknown};
use crate::language::Language;
use crate::query::Prepared;
use crate::records::{self, PROGRESS, QUERY, VIEW};
use crate::streams::{check_name, create, own_schema};

const ID_BYTES_MAX: usize = 1024;

impl Shared {
    pub(super) async fn register(
        self: Arc<Self>,
        id: String,
        definition: Definition,
        replaces: bool,
    ) -> Result<QueryStatus> {
        if id.is_empty() || id.len() > ID_BYTES_MAX || id.contains(char::is_control) {
            let rule = format!("the id of a query has 1 to {ID_BYTES_MAX} bytes and no control character");
            return Err(Error::Invalid(rule));
        }
        let _one_change = self.names.lock(&id).await;
        let earlier = self.query(&id).ok();
        if earlier.is_some() && !replaces {
            return Err(Error::Conflict(format!("there is a query \"{id}\" already")));
        }
        let shared = Arc::clone(&self);
        let (registration, layout) = self.errands.run(false, move || shared.check(definition)).await?;
        let no_rows = RecordBatch::new_empty(Arc::clone(&layout.spec.schema));
        let mut commit = earlier.as_ref().map_or_else(Commit::new, |earlier| self.removal(earlier));
        commit = commit.append(results::stream_name(&id), layout.spec, no_rows);
        if registration.definition.language == Language::Sql {
            commit = commit.put(records::key(VIEW, &id), records::encode(&registration.definition.text));
        }
        let outcome = self.commit(commit.put(records::key(QUERY, &id), records::encode(&registration))).await;
        match (earlier, &outcome) {
            (Some(earlier), Ok(())) => earlier.view.send_modify(|view| view.is_removed = true),
            (Some(earlier), Err(_)) if earlier.is_running() => earlier.launch(&self),
            _ => {}
        }
        outcome?;
        let query = Arc::new(Registered::restore(id.clone(), registration, &self.log().snapshot())?);
        self.queries.lock().insert(id, Arc::clone(&query));
        self.queries_changed.send_replace(());
        Ok(query.status(self.log()))
    }

    /// Compiles a query as if all its streams existed, unless that takes their columns.
    fn check(&self, definition: Definition) -> Result<(Registration, Layout)> {
        if definition.options.episodes.is_some() {
            return Err(Error::Invalid("episodes are for a backtest; live, make an alert".into()));
        }
        let query = self.bind(&definition, Unknown::Assume)?;
        let planned = self.if_known(&query, Planned::new)?;
        let is_once = planned.as_ref().is_some_and(|planned| planned.plan().schedule().grids.is_empty());
        let registration = Registration {
            registered_at_ms: self.clock.now_ms(),
            shape: planned.as_ref().map_or(Shape::Rows, |planned| planned.shape),
            is_live: !is_once && !query.front.is_historical(),
            is_once,
            names: query.front.names(),
            starts: 0,
            start_seq: 0,
            is_started: false,
            definition,
        };
        Ok((registration, planned.map_or_else(Layout::unknown, |planned| planned.layout)))
    }

    pub(super) fn bind(&self, definition: &Definition, unknown: Unknown) -> Result<Prepared> {
        let Definition { language, text, options, .. } = definition;
        Ok(self
            .store
            .prepared(Front::bind(*language, text, options, &self.store.streams(), unknown)?, options))
    }

    /// What `plan` makes of a query, unless that takes columns which its streams lack.
    fn if_known<T>(&self, query: &Prepared, plan: fn(&Prepared, &Streams) -> Result<T>) -> Result<Option<T>> {
        let streams = self.store.streams();
        (!query.front.lacks_columns(&streams)).then(|| plan(query, &streams)).transpose()
    }

    pub(super) async fn start_query(self: Arc<Self>, id: String, start: Start) -> Result<QueryStatus> {
        let (_one_change, _no_deletion) = (self.names.lock(&id).await, self.starting.read().await);
        let query = self.query(&id)?;
        if query.is_running() {
            return Err(Error::Conflict(format!("the query \"{id}\" is already running")));
        }
        query.halt();
        let (shared, starting) = (Arc::clone(&self), Arc::clone(&query));
        let (registration, progress, state) =
            self.errands.run(false, move || shared.begin(&starting, start)).await?;
        let mut commit = Commit::new()
            .put(records::key(QUERY, &id), records::encode(&registration))
            .put(records::key(PROGRESS, &id), records::encode(&progress));
        let existing = self.store.streams_over(self.log().snapshot_unsynced());
        for stream in registration.streams().filter(|stream| existing.get(stream).is_none()) {
            if own_schema(stream).is_none() {
                check_name(stream)?;
            }
            commit = create(commit, stream);
        }
        self.commit(commit).await?;
        *query.registration.lock() = registration;
        let silence = progress.first_ms.is_none().then_some(Silence::NoEvents);
        query.view.send_modify(|view| (view.state, view.silence) = (state, silence));
        let status = query.status(self.log());
        query.launch(&self);
        self.queries_changed.send_replace(());
        Ok(status)
    }

    /// What a start stores, and the state in which the query begins.
    fn begin(&self, query: &Registered, start: Start) -> Result<(Registration, Progress, QueryState)> {
        let mut registration = query.registration.lock().clone();
        let prepared = if registration.starts == 0 {
            let bound = self.bind(&registration.definition, Unknown::Create)?;
            registration.names = bound.front.names();
            bound
        } else {
            registration.query(&self.store)?
        };
        // A query that does not fit its streams yet starts all the same, and says what it waits for.
        let plan = match self.if_known(&prepared, Planned::compile) {
            Err(Error::Query(_)) if registration.shape == Shape::Rows => None,
            compiled => compiled?.map(|compiled| compiled.plan),
        };
        let progress = match records::get::<Progress>(&self.log().snapshot(), PROGRESS, &query.id)? {
            Some(progress) if start == Start::Resume => Progress { has_historical: false, ..progress },
            earlier => {
                let totals = earlier.map(|earlier| earlier.totals).unwrap_or_default();
                self.position(plan.as_ref(), registration.streams(), start, totals)?
            }
        };
        registration.starts += 1;
        (registration.is_started, registration.start_seq) = (true, progress.totals.last_seq);
        let has_fixed =
            plan.is_some_and(|plan| Input::all(&plan).iter().any(|input| input.window.is_fixed()));
        let state =
            if has_fixed && !registration.is_once { QueryState::Warming } else { QueryState::Running };
        Ok((registration, progress, state))
    }

    /// Binds the names of a query anew if it waits for a stream that has come in another letter case. Returns whether
    /// it did.
    pub(super) async fn rebind(self: &Arc<Self>, query: &Registered) -> Result<bool> {
        let _one_change = self.names.lock(&query.id).await;
        let (shared, mut registration) = (Arc::clone(self), query.registration.lock().clone());
        let rebound = self.errands.run(false, move || {
            let streams = shared.store.streams_over(shared.log().snapshot_unsynced());
            let Definition { language, text, options, .. } = &registration.definition;
            let front = Front::bind(*language, text, options, &streams, Unknown::Create).ok();
            let waits = registration.query(&shared.store)?.front.lacks_columns(&streams);
            Ok(front.filter(|front| waits && !front.lacks_columns(&streams)).map(|front| {
                registration.names = front.names();
                registration
            }))
        });
        let Some(registration) = rebound.await? else { return Ok(false) };
        self.commit(Commit::new().put(records::key(QUERY, &query.id), records::encode(&registration)))
            .await?;
        *query.registration.lock() = registration;
        Ok(true)
    }

    pub(super) async fn stop_query(self: Arc<Self>, id: String) -> Result<()> {
        let _one_change = self.names.lock(&id).await;
        let query = self.query(&id)?;
        let mut registration = query.registration.lock().clone();
        if !std::mem::take(&mut registration.is_started) {
            return Err(Error::Conflict(format!("the query \"{id}\" is not running")));
        }
        self.commit(Commit::new().put(records::key(QUERY, &id), records::encode(&registration))).await?;
        *query.registration.lock() = registration;
        query.halt();
        // The last results may still be on their way. Whether they arrive or not, the next sync settles it.
        let _ = self.commit(Commit::new()).await;
        let progress = records::get::<Progress>(&self.log().snapshot(), PROGRESS, &id).ok().flatten();
        query.view.send_modify(|view| {
            view.state = QueryState::Stopped;
            view.totals = progress.map_or(view.totals, |progress| progress.totals);
        });
        self.queries_changed.send_replace(());
        Ok(())
    }

    pub(super) async fn remove_query(self: Arc<Self>, id: String) -> Result<()> {
        let _one_change = self.names.lock(&id).await;
        let query = self.query(&id)?;
        if query.is_running() {
            return Err(Error::Conflict(format!("the query \"{id}\" is running; stop it first")));
        }
        self.log().append(self.removal(&query)).await?;
        self.queries.lock().remove(&id);
        query.view.send_modify(|view| view.is_removed = true);
        self.queries_changed.send_replace(());
        Ok(())
    }

    /// Halts a query, and gives the commit that removes all that is stored of it.
    fn removal(&self, query: &Registered) -> Commit {
        query.halt();
        let (snapshot, cursors) = (self.log().snapshot_unsynced(), records::cursors(&query.id));
        let keys = snapshot.records(&cursors).map(|(key, _)| key.to_owned());
        let keys = keys.chain([QUERY, PROGRESS, VIEW].map(|kind| records::key(kind, &query.id)));
        keys.fold(Commit::new().delete_stream(&query.results), Commit::remove)
    }
}
