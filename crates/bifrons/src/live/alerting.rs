//! An alert's life, and the task that keeps it up with its condition.
//!
//! Its messages are rows of a table, which commit with its state, and its name is a query over those rows. So
//! sinks, subscriptions and cursors treat them as any results, and no crash loses or repeats one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bifrons_log::Commit;
use futures::future::OptionFuture;
use parking_lot::Mutex;

use super::registered::{Definition, Registered};
use super::results::Layout;
use super::shared::Shared;
use super::status::QueryState;
use super::vigil::{self, Moment, Vigil};
use super::{Live, Start};
use crate::alerts::{
    self, ALL, Alert, AlertStatus, Condition, Episode, Episodes, LABEL, Message, OpenEpisode,
};
use crate::error::{Error, Result};
use crate::front::Unknown;
use crate::language::{Language, QueryOptions};
use crate::query::Query;
use crate::records::{self, ALERT};
use crate::runtime::RUNTIME;
use crate::streams::{create, spec_of};

/// An instant without rows publishes nothing, so an alert looks this often whether any has passed.
const TICK: Duration = Duration::from_millis(200);
/// State without messages is stored this rarely. A restart merely derives it again.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);

impl Live {
    /// Makes or changes an alert. A key that is firing stays so if it still has rows, with no new message.
    pub async fn put_alert(&self, name: &str, alert: Alert) -> Result<AlertStatus> {
        self.shared.detach(name, |shared, name| shared.put_alert(name, alert)).await
    }

    /// All alerts, in order of name.
    pub fn alerts(&self) -> Vec<AlertStatus> {
        self.shared.all_alerts().iter().map(|watcher| watcher.status.lock().clone()).collect()
    }

    /// One alert, or [`Error::NotFound`].
    pub fn alert(&self, name: &str) -> Result<AlertStatus> {
        Ok(self.shared.alert(name)?.status.lock().clone())
    }

    /// Withdraws what an alert has firing, and removes it with its own queries.
    pub async fn remove_alert(&self, name: &str) -> Result<()> {
        self.shared.detach(name, Shared::remove_alert).await
    }
}

#[derive(Default)]
pub(super) struct Alerts {
    watchers: Mutex<BTreeMap<String, Arc<Watcher>>>,
    /// Held while an alert is put or removed.
    changing: tokio::sync::Mutex<()>,
}

pub(super) struct Watcher {
    name: String,
    /// `None` once the alert is removed.
    state: tokio::sync::Mutex<Option<State>>,
    status: Mutex<AlertStatus>,
}

struct State {
    vigil: Vigil,
    /// When it was last derived.
    moment: Option<Moment>,
    saved_at: Instant,
}

impl Shared {
    pub(super) fn resume_alerts(self: &Arc<Self>) -> Result<()> {
        for (name, vigil) in records::all(&self.log().snapshot(), ALERT)? {
            self.launch_alert(name, vigil);
        }
        Ok(())
    }

    pub(super) fn all_alerts(&self) -> Vec<Arc<Watcher>> {
        self.alerts.watchers.lock().values().cloned().collect()
    }

    fn alert(&self, name: &str) -> Result<Arc<Watcher>> {
        let watcher = self.alerts.watchers.lock().get(name).cloned();
        watcher.ok_or_else(|| Error::NotFound(format!("there is no alert \"{name}\"")))
    }

    fn launch_alert(self: &Arc<Self>, name: String, vigil: Vigil) -> Arc<Watcher> {
        let status = Mutex::new(status(&name, &vigil, None));
        let state = Some(State { vigil, moment: None, saved_at: Instant::now() }).into();
        let watcher = Arc::new(Watcher { name: name.clone(), state, status });
        self.alerts.watchers.lock().insert(name, Arc::clone(&watcher));
        RUNTIME.spawn(
            self.closing.clone().run_until_cancelled_owned(Arc::clone(&watcher).run(Arc::clone(self))),
        );
        watcher
    }

    async fn put_alert(self: Arc<Self>, name: String, alert: Alert) -> Result<AlertStatus> {
        let _one_change = self.alerts.changing.lock().await;
        let (shared, checked, id) = (Arc::clone(&self), alert.clone(), name.clone());
        self.errands.run(false, move || shared.check_alert(&id, &checked)).await?;
        let earlier = self.alert(&name).ok();
        OptionFuture::from(earlier.as_ref().map(|earlier| earlier.catch_up(&self))).await;
        let mut state = OptionFuture::from(earlier.as_ref().map(|earlier| earlier.state.lock())).await;
        let known = state.as_mut().and_then(|state| state.as_mut()).map(|state| &mut state.vigil);

        self.commit(create(Commit::new(), ALL)).await?;
        let messages =
            |filter: &str| Definition::in_language(Language::Sql, format!("SELECT * FROM \"{ALL}\"{filter}"));
        self.provide(
            &name,
            messages(&format!(" WHERE alert = '{}'", name.replace('\'', "''"))),
            Start::LiveEnd,
        )
        .await?;
        self.provide(ALL, messages(""), Start::LiveEnd).await?;
        let query = match &alert.condition {
            Condition::Query(id) => id.clone(),
            Condition::Own(definition) => {
                let firing = known.as_ref().filter(|known| !known.teller.firing.is_empty());
                let start =
                    firing.map_or(Start::LiveEnd, |known| Start::At(known.closed_ms.saturating_add(1)));
                self.provide(&condition_id(&name), definition.clone(), start).await?;
                condition_id(&name)
            }
        };
        let mut vigil = match known.as_deref() {
            Some(known) => known.clone(),
            None => Vigil::new(alert.clone(), query.clone(), self.watermark_ms(&*self.query(&query)?)?),
        };
        (vigil.alert, vigil.query) = (alert, query.clone());
        self.commit(Commit::new().put(records::key(ALERT, &name), records::encode(&vigil))).await?;
        if query != condition_id(&name) {
            self.discard(&condition_id(&name)).await?;
        }
        match known {
            Some(known) => *known = vigil,
            None => drop(self.launch_alert(name.clone(), vigil)),
        }
        drop(state);
        let watcher = self.alert(&name)?;
        watcher.catch_up(&self).await;
        Ok(watcher.status.lock().clone())
    }

    /// Refuses an alert whose name is taken, or whose rule does not fit its condition as far as that is known.
    fn check_alert(&self, name: &str, alert: &Alert) -> Result<()> {
        let is_taken = |id: &str| self.query(id).is_ok_and(|query| !is_for_alert(&query));
        if name == ALL || name.ends_with(&condition_id("")) || is_taken(name) || is_taken(&condition_id(name))
        {
            return Err(Error::Conflict(format!(
                "an alert's name is also the id of a query, and \"{name}\" is taken"
            )));
        }
        match &alert.condition {
            Condition::Query(id) if id == name || id == ALL => {
                Err(Error::Invalid("an alert cannot watch its own messages".into()))
            }
            Condition::Query(id) => {
                let query = self.query(id)?;
                let layout = query.results_in(&self.log().snapshot()).map(|it| Layout::of(it.spec().clone()));
                layout.map_or(Ok(()), |layout| vigil::reader(&alert.rule, &query, &layout).map(drop))
            }
            Condition::Own(definition) => {
                let query = self.bind(definition, Unknown::Assume)?;
                if query.front.lacks_columns(&self.store.streams()) {
                    return Ok(());
                }
                let options =
                    QueryOptions { episodes: Some(alert.rule.clone()), ..definition.options.clone() };
                match Query::new(self.store.prepared(query.front, &options))?.refusal() {
                    Some(reason) => Err(Error::Invalid(format!("the condition cannot run live: {reason}"))),
                    None => Ok(()),
                }
            }
        }
    }

    /// Has a query run for an alert. One that is new or has changed begins at `start`.
    async fn provide(self: &Arc<Self>, id: &str, mut definition: Definition, start: Start) -> Result<()> {
        definition.labels.insert(LABEL.to_owned(), String::new());
        let status = match self.query(id).map(|query| query.status(self.log())) {
            Ok(status) if status.definition == definition => status,
            _ => Arc::clone(self).register(id.to_owned(), definition, true).await?,
        };
        if !status.state.is_running() {
            Arc::clone(self)
                .start_query(id.to_owned(), if status.starts == 0 { start } else { Start::Resume })
                .await?;
        }
        Ok(())
    }

    /// Removes a query of an alert's, if there is one.
    async fn discard(self: &Arc<Self>, id: &str) -> Result<()> {
        let Some(query) = self.query(id).ok().filter(|query| is_for_alert(query)) else { return Ok(()) };
        if query.is_running() {
            Arc::clone(self).stop_query(id.to_owned()).await?;
        }
        Arc::clone(self).remove_query(id.to_owned()).await
    }

    async fn remove_alert(self: Arc<Self>, name: String) -> Result<()> {
        let _one_change = self.alerts.changing.lock().await;
        let watcher = self.alert(&name)?;
        let mut state = watcher.state.lock().await;
        if let Some(State { vigil, .. }) = &*state {
            let messages =
                vigil.teller.clone().tell(Vec::new(), &Episodes::new(vigil.closed_ms, BTreeMap::new()), 0, 0);
            self.say(&name, &messages, Commit::new().remove(records::key(ALERT, &name))).await?;
        }
        *state = None;
        self.alerts.watchers.lock().remove(&name);
        self.discard(&condition_id(&name)).await?;
        self.discard(&name).await
    }

    /// Stores messages in `commit`.
    async fn say(&self, name: &str, messages: &[Message], commit: Commit) -> Result<()> {
        let rows = alerts::rows(name, messages);
        self.commit(commit.append(ALL, spec_of(rows.schema_ref()), rows)).await?;
        // Locking the feed makes it notice them.
        self.feed(ALL).lock(self.log(), self.clock.now()).map(drop)
    }

    /// How far events have moved the watermarks of a query's streams.
    fn watermark_ms(&self, query: &Registered) -> Result<i64> {
        query.status(self.log()).inputs.iter().try_fold(i64::MIN, |furthest_ms, input| {
            let reached_ms = self.feed(&input.stream).lock(self.log(), self.clock.now())?.reading.reached_ms;
            Ok(reached_ms.map_or(furthest_ms, |reached_ms| reached_ms.max(furthest_ms)))
        })
    }

    /// The times of a query and its streams. Without instants, the watermark tells how far it is, if `is_needed`.
    async fn moment(&self, query: &Registered, before_ms: i64, is_needed: bool) -> Result<Moment> {
        let (status, mut watermark_ms) = (query.status(self.log()), None);
        match status.state {
            QueryState::Failed(reason) => {
                return Err(Error::Invalid(format!("its condition has failed: {reason}")));
            }
            QueryState::Running | QueryState::Warming => {}
            _ => return Err(Error::Invalid(format!("the query \"{}\" is not running", query.id))),
        }
        let closed_ms = status.last_instant_ms.unwrap_or(i64::MIN);
        let mut now = Moment { closed_ms, newest_ms: i64::MIN, live_ms: i64::MAX };
        for input in &status.inputs {
            let feed = self.feed(&input.stream);
            let current = feed.lock(self.log(), self.clock.now())?;
            now.newest_ms = now.newest_ms.max(current.reading.newest_ms.unwrap_or(i64::MIN));
            now.live_ms = now.live_ms.min(current.state.tally.live_since_ms.unwrap_or(i64::MAX));
            watermark_ms = watermark_ms.max(current.reading.watermark_ms);
        }
        // A window ends before its instant.
        now.live_ms = now.live_ms.saturating_add(i64::from(!status.is_on_arrival));
        if status.is_on_arrival {
            OptionFuture::from(query.run().filter(|_| is_needed).map(|run| run.settle())).await;
            now.closed_ms =
                watermark_ms.filter(|_| is_needed).map_or(before_ms, |time_ms| time_ms.saturating_sub(1));
        }
        Ok(now)
    }
}

impl Watcher {
    async fn run(self: Arc<Self>, shared: Arc<Shared>) {
        loop {
            let query = self.status.lock().query.clone();
            let mut view = shared.query(&query).ok().map(|query| query.view.subscribe());
            if !self.catch_up(&shared).await {
                return;
            }
            let published = async { view.as_mut()?.changed().await.ok() };
            tokio::select! {
                Some(()) = published => {}
                () = tokio::time::sleep(TICK) => {}
            }
        }
    }

    /// Says all that there is to say by now. Returns whether the alert still exists.
    pub async fn catch_up(&self, shared: &Arc<Shared>) -> bool {
        let mut state = self.state.lock().await;
        let Some(state) = &mut *state else { return false };
        let error = self.step(shared, state).await.err().map(|error| error.to_string());
        let mut shown = self.status.lock();
        if let Some(error) = error.as_ref().filter(|_| error != shown.error) {
            tracing::warn!("the alert {:?} cannot watch: {error}", self.name);
        }
        *shown = status(&self.name, &state.vigil, error);
        true
    }

    /// If this fails, the state stays as it was.
    async fn step(&self, shared: &Arc<Shared>, state: &mut State) -> Result<()> {
        let query = shared.query(&state.vigil.query)?;
        let has_read =
            || query.results_in(&shared.log().snapshot()).is_some_and(|it| state.vigil.has_read(&it));
        let now = shared
            .moment(&query, state.vigil.closed_ms, !(state.vigil.open.is_empty() && has_read()))
            .await?;
        let results = query.results_in(&shared.log().snapshot());
        let Some(results) = results.filter(|it| state.moment != Some(now) || !state.vigil.has_read(it))
        else {
            return Ok(());
        };
        let mut vigil = state.vigil.clone();
        let derive = move || Ok((vigil.derive(&query, &results, now)?, vigil));
        let (messages, vigil) = shared.errands.run(false, derive).await?;
        if !messages.is_empty() || state.saved_at.elapsed() >= SAVE_INTERVAL {
            let commit = Commit::new().put(records::key(ALERT, &self.name), records::encode(&vigil));
            shared.say(&self.name, &messages, commit).await?;
            state.saved_at = Instant::now();
        }
        (state.vigil, state.moment) = (vigil, Some(now));
        Ok(())
    }
}

fn condition_id(name: &str) -> String {
    format!("{name}:condition")
}

fn is_for_alert(query: &Registered) -> bool {
    query.registration.lock().definition.labels.contains_key(LABEL)
}

fn status(name: &str, vigil: &Vigil, error: Option<String>) -> AlertStatus {
    let firing = &vigil.teller.firing;
    let episode = |(key, &Episode { start_ms, last_ms, value, peak, .. }): (&String, &Episode)| OpenEpisode {
        labels: alerts::labels(key).into_iter().collect(),
        is_firing: firing.contains_key(key),
        start_ms,
        last_ms,
        value,
        peak,
    };
    let pending = vigil.open.iter().filter(|(key, _)| !firing.contains_key(*key));
    let episodes = firing.iter().chain(pending).map(episode).collect();
    AlertStatus {
        name: name.to_owned(),
        alert: vigil.alert.clone(),
        query: vigil.query.clone(),
        error,
        episodes,
    }
}
