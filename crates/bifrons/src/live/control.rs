//! A query's life: register, start, stop, remove. Each change is synced before it shows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_engine::{Span, Streams};
use bifrons_formats::output::Shape;
use bifrons_janusql::{Extent, Query as Parsed};
use bifrons_log::Commit;
use itertools::Itertools;

use super::due::Input;
use super::progress::{Progress, Totals};
use super::records::{self, PROGRESS, QUERY};
use super::registered::{Bound, Definition, Form, Registered, Registration, Start};
use super::rejects::REJECTS_STREAM;
use super::results::{self, Layout};
use super::seam::Seams;
use super::shared::Shared;
use super::status::{QueryState, QueryStatus, Silence};
use super::{historical, late, streams};
use crate::binding::{Binding, Unknown, bind, short_name};
use crate::error::{Error, Result};
use crate::query::Query;

const ID_BYTES_MAX: usize = 1024;

impl Shared {
    pub(super) async fn register(self: Arc<Self>, id: String, definition: Definition) -> Result<QueryStatus> {
        if id.is_empty() || id.len() > ID_BYTES_MAX || id.contains(char::is_control) {
            let rule = format!("the id of a query has 1 to {ID_BYTES_MAX} bytes and no control character");
            return Err(Error::Invalid(rule));
        }
        let _one_change = self.names.lock(&id).await;
        if self.query(&id).is_ok() {
            return Err(Error::Conflict(format!("there is a query \"{id}\" already")));
        }
        let shared = Arc::clone(&self);
        let (registration, layout) = self.errands.run(false, move || shared.check(definition)).await?;
        let no_rows = RecordBatch::new_empty(Arc::clone(&layout.spec.schema));
        let commit = Commit::new().append(results::stream_name(&id), layout.spec, no_rows);
        self.commit(commit.put(records::key(QUERY, &id), records::encode(&registration))).await?;
        let query = Arc::new(Registered::restore(id.clone(), registration, &self.log().snapshot())?);
        self.queries.lock().insert(id, Arc::clone(&query));
        self.queries_changed.send_replace(());
        Ok(query.status())
    }

    /// Compiles a query as if all its streams existed.
    fn check(&self, definition: Definition) -> Result<(Registration, Layout)> {
        let text = &definition.text;
        let parsed = bifrons_janusql::parse(text, definition.base_iri.as_deref())?;
        let named = parsed.windows.iter().map(|window| short_name(window.source.as_str())).collect_vec();
        let bindings = self.bind(&parsed, text, &[]).or_else(|_| self.bind(&parsed, text, &named))?;
        let query = Query::new(self.store.clone(), text.clone(), parsed, bindings)?;
        let baseline = historical::baseline_query(&query)?;
        let layout = Layout::new(query.schema(), baseline.as_ref().map(|baseline| &**baseline.schema()));
        let registration = Registration {
            registered_at_ms: self.clock.now_ms(),
            form: match query.shape() {
                Shape::Solutions => Form::Solutions,
                Shape::Boolean => Form::Boolean,
                Shape::Triples => Form::Triples,
            },
            is_live: query.parsed.windows.iter().any(|window| matches!(window.extent, Extent::Live { .. })),
            windows: bound(&query.parsed, &query.bindings),
            starts: 0,
            start_seq: 0,
            is_started: false,
            definition,
        };
        Ok((registration, layout))
    }

    fn bind(&self, parsed: &Parsed, text: &str, assumed: &[&str]) -> Result<Vec<Binding>> {
        let names_rejects = parsed.windows.iter().any(|window| window.source.as_str() == REJECTS_STREAM);
        let assumed = assumed.iter().copied().chain(names_rejects.then_some(REJECTS_STREAM)).collect_vec();
        Ok(bind(parsed, text, &self.store.streams(), &assumed, Unknown::Create)?)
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
        let existing = self.store.streams();
        for stream in registration.streams().filter(|stream| existing.get(stream).is_none()) {
            commit = streams::create(commit, stream)?;
        }
        self.commit(commit).await?;
        *query.registration.lock() = registration;
        if start != Start::Resume {
            *query.seams.lock() = Seams::default();
        }
        let silence = progress.first_ms.is_none().then_some(Silence::NoEvents);
        query.view.send_modify(|view| (view.state, view.silence) = (state, silence));
        let status = query.status();
        query.launch(&self);
        self.queries_changed.send_replace(());
        Ok(status)
    }

    /// What a start stores, and the state in which the query begins.
    fn begin(&self, query: &Registered, start: Start) -> Result<(Registration, Progress, QueryState)> {
        let mut registration = query.registration.lock().clone();
        if registration.starts == 0 {
            let parsed = registration.parse()?;
            registration.windows = bound(&parsed, &self.bind(&parsed, &registration.definition.text, &[])?);
        }
        let prepared = registration.prepare(&self.store)?;
        let progress = match records::get::<Progress>(&self.log().snapshot(), PROGRESS, &query.id)? {
            Some(progress) if start == Start::Resume => Progress { has_historical: false, ..progress },
            earlier => {
                self.position(&prepared, start, earlier.map(|earlier| earlier.totals).unwrap_or_default())?
            }
        };
        registration.starts += 1;
        (registration.is_started, registration.start_seq) = (true, progress.totals.last_seq);
        let has_fixed =
            prepared.parsed.windows.iter().any(|window| matches!(window.extent, Extent::Fixed { .. }));
        let state =
            if has_fixed && prepared.is_continuous() { QueryState::Warming } else { QueryState::Running };
        Ok((registration, progress, state))
    }

    /// The progress of a query that starts afresh.
    fn position(&self, query: &Query, start: Start, totals: Totals) -> Result<Progress> {
        let plan = query.plan(&self.store.streams())?;
        let (inputs, mut drivers) = (Input::all(&plan), Vec::new());
        for (input, window) in
            inputs.iter().filter(|input| input.drives).filter_map(|it| Some((it, it.sliding()?)))
        {
            drivers.push((
                input,
                window,
                self.feed(&input.stream).lock(self.log(), self.clock.now())?.reading,
            ));
        }
        let streams: Streams = self.store.streams();
        let from = |time_ms| plan.schedule().instants(Span::new(time_ms, i64::MAX));
        let mut progress = Progress::new(i64::MIN, totals);
        match start {
            Start::At(time_ms) => {
                progress.start_ms = from(time_ms).first().unwrap_or(time_ms);
                progress.first_ms = Some(progress.start_ms);
            }
            Start::Beginning => {
                progress.first_ms = plan.schedule().extent(&streams)?.map(|extent| extent.since)
            }
            Start::Resume | Start::LiveEnd => {
                if let Some(closed_ms) = drivers.iter().filter_map(|(.., reading)| reading.reached_ms).min() {
                    progress.start_ms = from(closed_ms.saturating_add(1)).first().unwrap_or(i64::MAX);
                }
                for (input, window, reading) in drivers {
                    // The windows over the end of loaded history, or of a stream that fell silent, are not live.
                    let open_ms = match reading.watermark_ms {
                        Some(_) if input.is_history() => i64::MIN,
                        Some(watermark_ms) if reading.was_live => watermark_ms.saturating_add(1),
                        Some(_) => continue,
                        None => i64::MIN,
                    };
                    let open = from(open_ms.max(progress.start_ms));
                    let first_ms = late::first_holding(&streams, &input.stream, window, &open)?;
                    progress.first_ms = first_ms.into_iter().chain(progress.first_ms).min();
                }
            }
        }
        for stream in inputs.iter().filter_map(|input| streams.get(&input.stream)) {
            progress.marks.insert(stream.name().to_owned(), (stream.id(), stream.next_position()));
        }
        Ok(progress)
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
        query.halt();
        let (snapshot, cursors) = (self.log().snapshot_unsynced(), records::cursors(&id));
        let keys = snapshot.records(&cursors).map(|(key, _)| key.to_owned());
        let keys = keys.chain([QUERY, PROGRESS].map(|kind| records::key(kind, &id)));
        let commit = keys.fold(Commit::new().delete_stream(&query.results), Commit::remove);
        self.log().append(commit).await?;
        self.queries.lock().remove(&id);
        query.view.send_modify(|view| view.is_removed = true);
        self.queries_changed.send_replace(());
        Ok(())
    }
}

fn bound(parsed: &Parsed, bindings: &[Binding]) -> Vec<Bound> {
    let bound = |(window, binding): (&bifrons_janusql::Window, &Binding)| Bound {
        iri: window.source.as_str().to_owned(),
        stream: binding.stream.clone(),
        on_log: window.on_log,
    };
    parsed.windows.iter().zip(bindings).map(bound).collect()
}
