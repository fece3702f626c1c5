//! Brings a store into line with a pipeline. Doing so again changes nothing, and nothing is deleted but the
//! results of a view that has changed.

use bifrons_log::Commit;
use bifrons_sql::{Select, View};

use super::alert::DeclaredAlert;
use super::stream::Declared;
use super::{Lines, Pipeline, files};
use crate::alerts::{Alert, Condition};
use crate::error::{Error, Result};
use crate::language::{Language, QueryOptions};
use crate::live::{Definition, Live, QueryState, QueryStatus, Start};
use crate::load::{LoadOptions, Loaded, Source};
use crate::records::{self, SETTINGS};
use crate::runtime::offload;
use crate::store::Store;

/// Marks the registration of a pipeline's view, which a later version of the pipeline may replace.
const LABEL: &str = "pipeline";

impl Pipeline {
    /// Stores the settings of its streams, and loads their files, but for the streams that are `replaced`: the
    /// caller loads those afterwards. Beside live operation, use [`Self::apply`].
    pub fn load(&self, store: &Store, replaced: &[&str], options: &LoadOptions) -> Result<Loaded> {
        let mut all = Loaded::default();
        for stream in &self.streams {
            let Declared { name, is_static, settings, .. } = stream;
            let is_replaced = self.is_among(stream, replaced);
            let files = if is_replaced { Vec::new() } else { stream.files()? };
            let snapshot = store.log.snapshot();
            // To create it in an overlay would hide the stream beneath.
            let is_beneath = !is_replaced && files.is_empty() && store.streams().get(name).is_some();
            let commit = if *is_static || is_beneath && snapshot.stream(name).is_none() {
                Commit::new().put(records::key(SETTINGS, name), records::encode(settings))
            } else {
                settings.store(name, snapshot.stream(name), Commit::new())?
            };
            store.log.append(commit).wait()?;
            let sources: Vec<_> = files.into_iter().map(|path| Source::path(path, settings.format)).collect();
            if !sources.is_empty() {
                let load = if *is_static { Store::load_table } else { Store::load };
                let Loaded { events, repeated, skipped, first_skipped } =
                    load(store, name, sources, options)?;
                (all.events, all.skipped) = (all.events + events, all.skipped + skipped);
                all.first_skipped = all.first_skipped.or(first_skipped);
                all.repeated.extend(repeated);
            }
        }
        Ok(all)
    }

    /// Configures its streams, loads what is new in their files, and has its views run. A new or changed view starts from the
    /// beginning of its streams.
    pub async fn apply(&self, live: &Live) -> Result<()> {
        for stream in self.streams.iter().filter(|stream| !stream.is_static) {
            live.configure(&stream.name, stream.settings.clone()).await?;
        }
        let (pipeline, store) = (self.clone(), live.store().clone());
        offload(move || {
            let streams = || pipeline.streams.iter().filter(|stream| !stream.is_static);
            pipeline.load(
                &store,
                &streams().map(|it| it.name.as_str()).collect::<Vec<_>>(),
                &LoadOptions::default(),
            )?;
            streams().try_for_each(|stream| files::catch_up(&store, stream))
        })
        .await?;
        self.start_views(live, Start::Beginning).await
    }

    /// Puts its alerts, registers its views and has them run, new ones from `start`. A view that has changed loses its results and
    /// is new, and so is every registered query that reads it.
    pub async fn start_views(&self, live: &Live, start: Start) -> Result<()> {
        for view in self.views.iter().filter(|view| !view.is_temporary) {
            let status = self.register(live, view).await.map_err(|error| match error {
                Error::Invalid(cause) => self.script.error(&view.span, cause, None),
                other => other,
            })?;
            if !status.state.is_running() && status.state != QueryState::Completed {
                live.start_query(&view.name, if status.starts == 0 { start } else { Start::Resume }).await?;
            }
        }
        for DeclaredAlert { name, span, rule, select, view } in &self.alerts {
            let put = |lines| {
                let condition = view
                    .clone()
                    .map_or_else(|| Condition::Own(self.definition(select, lines)), Condition::Query);
                live.put_alert(name, Alert { condition, rule: rule.clone() })
            };
            match put(Lines::Closed).await {
                Err(Error::Query(_)) => drop(put(Lines::Kept).await?),
                Err(Error::Invalid(cause) | Error::Conflict(cause)) => {
                    return Err(self.script.error(span, cause, None));
                }
                outcome => drop(outcome?),
            }
        }
        for query in live.queries().into_iter().filter(|query| live.reads_changed_view(&query.id)) {
            match live.replace(&query.id, query.definition).await {
                Ok(_) if query.state.is_running() => drop(live.start_query(&query.id, start).await?),
                Ok(_) => {}
                Err(error) => {
                    let id = &query.id;
                    tracing::warn!("the query {id:?} goes on with a view as it was, since now {error}");
                }
            }
        }
        Ok(())
    }

    fn definition(&self, select: &Select, lines: Lines) -> Definition {
        Definition {
            options: QueryOptions { goals: self.goals.clone(), ..QueryOptions::default() },
            labels: [(LABEL.to_owned(), String::new())].into(),
            ..Definition::in_language(Language::Sql, self.text(select, |view| view.is_temporary, lines))
        }
    }

    async fn register(&self, live: &Live, view: &View) -> Result<QueryStatus> {
        let definition = |lines| self.definition(&view.select, lines);
        let (id, wanted) = (&view.name, definition(Lines::Closed));
        let is_same = |stored: &Definition| {
            stored.text.lines().map(str::trim).eq(wanted.text.lines().map(str::trim))
                && (stored.language, &stored.options) == (wanted.language, &wanted.options)
        };
        match live.query(id) {
            Ok(stored) if is_same(&stored.definition) && !live.reads_changed_view(id) => return Ok(stored),
            Ok(stored) if !stored.definition.labels.contains_key(LABEL) => {
                let cause = "a query that is not from a pipeline has this id; delete it, or rename the view";
                return Err(Error::Invalid(cause.into()));
            }
            _ => {}
        }
        match live.replace(id, wanted).await {
            // This fails in the same way, but names the lines of the script.
            Err(Error::Query(_)) => live.replace(id, definition(Lines::Kept)).await,
            outcome => outcome,
        }
    }
}
