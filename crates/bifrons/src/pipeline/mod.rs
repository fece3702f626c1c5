//! A pipeline: one SQL script that declares streams, static tables, views, alerts and sinks.
//!
//! This module gives the declarations their meaning in a store. It reads the files that the script names, and
//! hands all other sources and sinks on as [`Connection`]s, whose options it neither stores nor shows.
//!
//! ```
//! use bifrons::pipeline::Pipeline;
//! use bifrons::{Bounds, Language, LoadOptions, QueryOptions, Store};
//!
//! let folder = tempfile::tempdir()?;
//! std::fs::write(folder.path().join("rooms.csv"), "at,celsius\n1000,20\n2000,31\n")?;
//! let script = "CREATE STREAM rooms WITH (source = 'rooms.csv', time = 'at', time_unit = 'ms');
//!               CREATE VIEW hot AS SELECT celsius FROM rooms WHERE celsius > 30;";
//! let (pipeline, store) = (Pipeline::parse(script, folder.path())?, Store::scratch());
//! pipeline.load(&store, &[], &LoadOptions::default())?;
//! let query = store.prepare_in(Language::Sql, &pipeline.query_text()?, &QueryOptions::default())?;
//! assert_eq!(query.run(Bounds::default())?.next().transpose()?.map(|rows| rows.num_rows()), Some(1));
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

mod alert;
mod apply;
mod connection;
mod files;
mod partitions;
mod script;
mod stream;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bifrons_planner::Goals;
use bifrons_sql::{Select, Statement, View};
use itertools::Itertools;

use self::alert::DeclaredAlert;
pub use self::connection::Connection;
use self::script::Script;
use self::stream::Declared;
use crate::alerts::ALL;
use crate::error::{Error, Result};
use crate::front::sql::find;
use crate::runtime::with_deep_stack;

/// A parsed pipeline. A plain `SELECT` is one too.
#[derive(Clone)]
pub struct Pipeline {
    script: Arc<Script>,
    streams: Vec<Declared>,
    views: Vec<View>,
    alerts: Vec<DeclaredAlert>,
    query: Option<Select>,
    sources: Vec<Connection>,
    sinks: Vec<Connection>,
    goals: Goals,
}

impl Pipeline {
    /// Reads a script whose paths are relative to `folder`, and checks the options of its streams.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let script = Arc::new(Script::new(text, folder));
        let parsed = with_deep_stack(|| bifrons_sql::parse(text)).map_err(|error| script.conceal(&error))?;
        let (streams, views, alerts, sources, sinks) = Default::default();
        let mut pipeline =
            Self { script, streams, views, alerts, query: None, sources, sinks, goals: Goals::default() };
        parsed.statements.into_iter().try_for_each(|statement| pipeline.declare(statement))?;
        Ok(pipeline)
    }

    fn declare(&mut self, statement: Statement) -> Result<()> {
        let tables = self.streams.iter().map(|it| &it.name).chain(self.views.iter().map(|it| &it.name));
        let tables = tables.chain(self.alerts.iter().map(|it| &it.name));
        let (name, span, taken) = match &statement {
            Statement::Stream(stream) => (&stream.name, &stream.span, tables.collect_vec()),
            Statement::View(view) => (&view.name, &view.span, tables.collect()),
            Statement::Alert(alert) => (&alert.name, &alert.span, tables.collect()),
            Statement::Sink(sink) => (&sink.name, &sink.span, self.sinks.iter().map(|it| &it.name).collect()),
            Statement::Query(select) => (&String::new(), &select.span, Vec::new()),
        };
        if find(name, taken.into_iter().map(String::as_str)).is_ok() {
            return Err(self.script.error(span, format!("\"{name}\" is declared twice"), None));
        }
        match statement {
            Statement::Stream(declaration) => {
                let stream = Declared::new(declaration, &self.script)?;
                self.sources.extend(stream.source.clone().filter(|source| !source.scheme().is_empty()));
                self.streams.push(stream);
            }
            Statement::View(view) => self.views.push(view),
            Statement::Alert(alert) => self.declare_alert(alert)?,
            Statement::Sink(sink) => {
                let subject =
                    match find(&sink.from, self.alerts.iter().map(|it| it.name.as_str()).chain([ALL])) {
                        Ok(alert) => alert.to_owned(),
                        Err(_) => {
                            self.running_view(&sink.from, &sink.from_span, "a sink reads")?.name.clone()
                        }
                    };
                let connection =
                    Connection::new(&sink.name, &subject, sink.span, "target", sink.options, &self.script);
                connection.check_address()?;
                self.sinks.push(connection);
            }
            Statement::Query(select) => {
                if let Some(first) = self.query.replace(select) {
                    let help = Some("make it a view".to_owned());
                    return Err(self.script.error(&first.span, "another SELECT follows this one", help));
                }
            }
        }
        Ok(())
    }

    /// The view `name`, for a `reader` of its stored results. It runs by itself from now on, even if it is temporary.
    fn running_view(&mut self, name: &str, place: &Range<usize>, reader: &str) -> Result<&View> {
        let found = self.view(name).map(|view| view.span.start);
        let Some(view) = self.views.iter_mut().find(|view| Some(view.span.start) == found) else {
            let help = format!("{reader} a view, such as `CREATE VIEW v AS SELECT * FROM {name}`");
            return Err(self.script.error(
                place,
                format!("no view \"{name}\" is declared before this"),
                Some(help),
            ));
        };
        view.is_temporary = false;
        Ok(view)
    }

    /// The same with these goals for the views that it registers.
    #[must_use]
    pub fn with_goals(self, goals: Goals) -> Self {
        Self { goals, ..self }
    }

    /// The same with only some of its [sources](Self::sources) and sinks.
    #[must_use]
    pub fn retain_connections(
        mut self,
        source: impl Fn(&Connection) -> bool,
        sink: impl Fn(&Connection) -> bool,
    ) -> Self {
        self.sources.retain(source);
        self.sinks.retain(sink);
        self
    }

    /// The sources of its streams that are not files.
    pub fn sources(&self) -> &[Connection] {
        &self.sources
    }

    /// Its sinks.
    pub fn sinks(&self) -> &[Connection] {
        &self.sinks
    }

    /// The files that [`Self::load`] reads.
    pub fn files(&self, replaced: &[&str]) -> Result<Vec<PathBuf>> {
        let own = self.streams.iter().filter(|stream| !self.is_among(stream, replaced));
        own.map(Declared::files).flatten_ok().collect()
    }

    /// The name under which it declares the stream `given`, which may differ in letter case, or else `given`.
    pub fn stream_name<'a>(&'a self, given: &'a str) -> &'a str {
        find(given, self.streams.iter().map(|stream| stream.name.as_str())).unwrap_or(given)
    }

    /// Whether it declares a static table of this name.
    pub fn is_static(&self, name: &str) -> bool {
        self.streams.iter().any(|stream| stream.is_static && self.is_among(stream, &[name]))
    }

    fn is_among(&self, stream: &Declared, names: &[&str]) -> bool {
        names.iter().any(|name| self.stream_name(name) == stream.name)
    }

    /// Whether it ends in a `SELECT` of its own.
    pub fn has_query(&self) -> bool {
        self.query.is_some()
    }

    /// Its `SELECT`, or else its last view or alert, with the views that this reads: a query that needs none registered.
    pub fn query_text(&self) -> Result<String> {
        let select = self
            .query
            .as_ref()
            .or(self.final_alert().map(|alert| &alert.select))
            .or(self.views.last().map(|view| &view.select));
        let select =
            select.ok_or_else(|| Error::Invalid("the script has neither a SELECT nor a view".into()))?;
        Ok(self.text(select, |_| true, Lines::Kept))
    }

    /// The same for one of its views.
    pub fn view_text(&self, name: &str) -> Result<String> {
        let view =
            self.view(name).ok_or_else(|| Error::NotFound(format!("the script has no view \"{name}\"")))?;
        Ok(self.text(&view.select, |_| true, Lines::Kept))
    }

    fn view(&self, name: &str) -> Option<&View> {
        let name = find(name, self.views.iter().map(|view| view.name.as_str())).ok()?;
        self.views.iter().find(|view| view.name == name)
    }

    /// `select` after those views that it reads and that are to be `included`.
    fn text(&self, select: &Select, included: impl Fn(&View) -> bool, lines: Lines) -> String {
        let (mut views, mut unread) = (Vec::<&View>::new(), vec![select]);
        while let Some(next) = unread.pop() {
            for view in
                next.tables().iter().filter_map(|(name, _)| self.view(name)).filter(|view| included(view))
            {
                if views.iter().all(|known| known.name != view.name) {
                    views.push(view);
                    unread.push(&view.select);
                }
            }
        }
        views.sort_by_key(|view| view.span.start);
        let heading =
            |view: &View| format!("CREATE TEMPORARY VIEW \"{}\" AS ", view.name.replace('"', "\"\""));
        let statements =
            views.iter().map(|view| (heading(view), &view.select)).chain([(String::new(), select)]);
        let (mut text, mut line) = (String::new(), 0);
        for (heading, select) in statements {
            text += if text.is_empty() { "" } else { ";" };
            let breaks = match lines {
                Lines::Kept => self.script.line(select.span.start).saturating_sub(line),
                Lines::Closed => usize::from(!text.is_empty()),
            };
            text.extend(["\n".repeat(breaks), heading, select.text.clone()]);
            line += breaks + select.text.matches('\n').count();
        }
        text
    }
}

/// Where the statements of a text that is cut from the script stand.
#[derive(Clone, Copy)]
enum Lines {
    /// On the lines that they have there, so that an error names the right one.
    Kept,
    /// One after the other, so that the text stays the same when other statements change.
    Closed,
}
