//! SQL: which stream or view each name means.
//!
//! A name is a view of the same text, else a stream, else a registered query. It matches in any letter case,
//! unless that is ambiguous.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::Path;

use bifrons_diagnostic::{QueryError, nearest};
use bifrons_engine::{Span, Streams};
use bifrons_formats::input::{InputFormat, Projection};
use bifrons_formats::output::Shape;
use bifrons_sql::{Dividers, Division, Select, Statement, Table, View};
use itertools::Itertools;

use super::{Binding, Compiled, Names, Unknown, candidates};
use crate::error::Result;
use crate::live::latest_rows;
use crate::records::{self, QUERY, VIEW};
use crate::streams::{StreamKind, listed, own_schema};

/// How deep views may read views.
const DEPTH_MAX: usize = 64;

#[derive(Clone)]
pub(crate) struct Sql {
    select: Select,
    /// For each name as it is written, here or in a view that is read.
    meanings: BTreeMap<String, Meaning>,
    pub(super) names: Names,
}

#[derive(Clone)]
enum Meaning {
    Stream(String),
    View(Box<Select>),
    /// The stored results of a query in another language.
    Results(String),
}

impl PartialEq for Meaning {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stream(one), Self::Stream(other)) | (Self::Results(one), Self::Results(other)) => {
                one == other
            }
            (Self::View(one), Self::View(other)) => one.text == other.text,
            _ => false,
        }
    }
}

/// A text that is one query: some views, and what is selected. Without a `SELECT`, that is the last view.
pub(super) struct Unit {
    text: String,
    views: Vec<View>,
    select: Select,
}

pub(super) fn parse(text: &str) -> Result<Unit> {
    let (mut views, mut select) = (Vec::new(), None);
    let refusal =
        |span, message: &str, help: &str| QueryError::at(text, span, message, Some(help.to_owned()));
    for statement in bifrons_sql::parse(text)?.statements {
        let span = match statement {
            Statement::View(view) => {
                views.push(view);
                continue;
            }
            Statement::Query(query) => match select.replace(query) {
                None => continue,
                Some(first) => {
                    return Err(
                        refusal(first.span, "another SELECT follows this one", "make it a view").into()
                    );
                }
            },
            Statement::Stream(stream) => stream.span,
            Statement::Sink(sink) => sink.span,
            Statement::Alert(alert) => alert.span,
        };
        let help = "put it in a file, and give that to `bifrons run` or `bifrons serve`";
        return Err(
            refusal(span, "a query cannot declare a stream, a table, a sink or an alert", help).into()
        );
    }
    let select = select.or_else(|| views.last().map(|view| view.select.clone()));
    let select = select.ok_or_else(|| QueryError::at(text, 0..0, "there is no query", None))?;
    Ok(Unit { text: text.to_owned(), views, select })
}

impl Sql {
    pub(crate) fn bind(text: &str, streams: &Streams, unknown: Unknown) -> Result<Self> {
        let (mut views, mut others) = (BTreeMap::new(), Vec::new());
        for snapshot in streams.snapshots().iter().rev() {
            views.extend(records::all::<String>(snapshot, VIEW)?);
            others.extend(snapshot.records(QUERY).map(|(key, _)| key[QUERY.len()..].to_owned()));
        }
        others.retain(|id| !views.contains_key(id));
        // A query may have the name of the stream that it waits for.
        views.retain(|_, view| view != text);
        // Starting a query creates an empty stream in the letter case of its text, which is no reason to miss the real one.
        let all = listed(streams).into_iter().map(|stream| stream.name().to_owned());
        let (mut names, empty): (Vec<_>, Vec<_>) = all.partition(|name| has_columns(streams, name));
        let taken: HashSet<_> = names.iter().map(|name| name.to_lowercase()).collect();
        names.extend(empty.into_iter().filter(|name| !taken.contains(&name.to_lowercase())));
        Binder { streams: names, views, others, unknown }.bind(text)
    }

    pub(super) fn restore(text: &str, names: &Names) -> Result<Self> {
        let streams = names.bindings.iter().map(|binding| binding.stream.clone()).unique().collect();
        Binder { streams, views: names.views.clone(), others: Vec::new(), unknown: Unknown::Create }
            .bind(text)
    }

    pub(crate) fn streams(&self) -> impl Iterator<Item = &str> {
        self.names.bindings.iter().map(|binding| binding.stream.as_str()).unique()
    }

    pub(super) fn compile(&self, streams: &Streams, bounds: Span) -> Result<Compiled> {
        let compiled = bifrons_sql::compile(&self.select, &Catalog { query: self, streams, bounds })?;
        let bifrons_sql::Compiled { plan, is_ordered, key, calendar_step_ms, refusal } = compiled;
        Ok(Compiled { plan, shape: Shape::Rows, key, calendar_step_ms, is_ordered, refusal })
    }

    pub(crate) fn division(&self, streams: &Streams, dividers: Dividers<'_>) -> Result<Division> {
        let catalog = Catalog { query: self, streams, bounds: Span::ALWAYS };
        Ok(bifrons_sql::division(&self.select, &catalog, dividers)?)
    }

    /// Adds the columns that it reads of each stream.
    pub(crate) fn reads(&self, streams: &Streams, reads: &mut BTreeMap<String, Projection>) -> Result<()> {
        Ok(bifrons_sql::reads(&self.select, &Catalog { query: self, streams, bounds: Span::ALWAYS }, reads)?)
    }
}

/// Whether a stream has had an event, or has declared columns.
pub(super) fn has_columns(streams: &Streams, name: &str) -> bool {
    streams.get(name).and_then(|stream| StreamKind::of(stream)).is_some()
}

struct Catalog<'a> {
    query: &'a Sql,
    streams: &'a Streams,
    bounds: Span,
}

impl bifrons_sql::Catalog for Catalog<'_> {
    fn streams(&self) -> &Streams {
        self.streams
    }

    fn bounds(&self) -> Span {
        self.bounds
    }

    fn table(&self, name: &str) -> Result<Table, QueryError> {
        let error = |message: String| QueryError::new(&(0..0), message);
        match self.query.meanings.get(name) {
            Some(Meaning::View(select)) => Ok(Table::View(Select::clone(select))),
            Some(Meaning::Stream(stream)) if has_columns(self.streams, stream) => {
                Ok(Table::Stream(stream.clone()))
            }
            Some(Meaning::Stream(stream)) if let Some(schema) = own_schema(stream) => {
                Ok(Table::Rows(arrow::array::RecordBatch::new_empty(schema)))
            }
            Some(Meaning::Stream(stream)) => {
                let help = format!("give it events, as with `--input {stream}=PATH`, or declare its columns");
                Err(error(format!("the stream \"{stream}\" has no events yet, and so no columns"))
                    .with_help(help))
            }
            Some(Meaning::Results(id)) => {
                latest_rows(self.streams, id).map(Table::Rows).map_err(|cause| error(cause.to_string()))
            }
            None => Err(error(format!("there is no stream \"{name}\""))),
        }
    }
}

/// What there is for a name to mean.
struct Binder {
    streams: Vec<String>,
    /// The registered SQL queries, with their texts.
    views: BTreeMap<String, String>,
    /// The other registered queries.
    others: Vec<String>,
    unknown: Unknown,
}

impl Binder {
    fn bind(mut self, text: &str) -> Result<Sql> {
        let unit = parse(text)?;
        let mut query =
            Sql { select: unit.select.clone(), meanings: BTreeMap::new(), names: Names::default() };
        self.visit(&unit.select, &unit, &mut Vec::new(), &mut query)?;
        Ok(query)
    }

    /// Binds the names in `select`, which is part of `unit`, and is read through the views of `path`.
    fn visit(&mut self, select: &Select, unit: &Unit, path: &mut Vec<String>, query: &mut Sql) -> Result<()> {
        for (name, span) in select.tables() {
            let error = |message: String| QueryError::at(&unit.text, span.clone(), message, None);
            if path.contains(name) || path.len() >= DEPTH_MAX {
                return Err(error(format!(
                    "the view \"{name}\" reads itself, or over {DEPTH_MAX} views in a row"
                ))
                .into());
            }
            let (meaning, other_unit) = self.resolve(name, span, unit, &mut query.names)?;
            match query.meanings.insert(name.clone(), meaning.clone()) {
                Some(earlier) if earlier == meaning => continue,
                Some(_) => {
                    return Err(error(format!(
                        "\"{name}\" means something else in a view that is read; rename one"
                    ))
                    .into());
                }
                None => {}
            }
            match meaning {
                Meaning::Stream(stream) => {
                    let binding = Binding { written: name.clone(), stream, on_log: false, by_default: false };
                    query.names.bindings.push(binding);
                }
                Meaning::View(select) => {
                    path.push(name.clone());
                    self.visit(&select, other_unit.as_ref().unwrap_or(unit), path, query)?;
                    path.pop();
                }
                Meaning::Results(_) => {}
            }
        }
        Ok(())
    }

    /// What `name` means in `unit`. A registered view comes with its own unit, and is noted in `names`.
    fn resolve(
        &mut self,
        name: &str,
        span: &Range<usize>,
        unit: &Unit,
        names: &mut Names,
    ) -> Result<(Meaning, Option<Unit>)> {
        let error =
            |message: String, help: String| QueryError::at(&unit.text, span.clone(), message, Some(help));
        let own = unit.views.iter().map(|view| view.name.as_str());
        let stored = self.streams.iter().chain(self.views.keys()).chain(&self.others).map(String::as_str);
        let all = own.clone().chain(stored.clone()).unique().collect_vec();
        let found = match find(name, own).or_else(|_| find(name, stored)) {
            Ok(found) => found.to_owned(),
            Err(alike) if !alike.is_empty() => {
                let message = format!("\"{name}\" could be \"{}\"", alike.join("\" or \""));
                return Err(error(message, "write it in the letter case that it has".into()).into());
            }
            Err(_) if self.unknown != Unknown::Refuse || own_schema(name).is_some() => {
                self.streams.push(name.to_owned());
                name.to_owned()
            }
            Err(_) if InputFormat::of_stream_path(Path::new(name)).is_ok_and(InputFormat::is_table) => {
                let help = format!("give it a name with `--input events={name}`, and write `FROM events`");
                return Err(error(format!("\"{name}\" is a file, and a query reads streams"), help).into());
            }
            Err(_) => {
                let guess =
                    nearest(name, all.iter().copied()).map(|near| format!("did you mean \"{near}\"? Else, "));
                let help = guess.unwrap_or_default() + &candidates(name, &all);
                return Err(error(format!("there is no stream \"{name}\""), help).into());
            }
        };
        if let Some(view) = unit.views.iter().rfind(|view| view.name == found) {
            return Ok((Meaning::View(Box::new(view.select.clone())), None));
        }
        match self.views.get(&found) {
            _ if self.streams.contains(&found) => Ok((Meaning::Stream(found), None)),
            Some(text) => {
                let view = parse(text)?;
                names.views.insert(found, text.clone());
                Ok((Meaning::View(Box::new(view.select.clone())), Some(view)))
            }
            None if self.unknown == Unknown::Refuse => Ok((Meaning::Results(found), None)),
            None => {
                let help = "only a query that is not registered can read its results".to_owned();
                Err(error(format!("the query \"{found}\" is not in SQL, so it is no view"), help).into())
            }
        }
    }
}

/// The one of `names` that is `name`, else the one that is so in another letter case, else all that are.
pub(crate) fn find<'a>(
    name: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<&'a str, Vec<&'a str>> {
    let lower = name.to_lowercase();
    let alike = names.into_iter().filter(|other| other.to_lowercase() == lower).unique().collect_vec();
    match alike[..] {
        [only] => Ok(only),
        _ => alike.iter().copied().find(|other| *other == name).ok_or(alike),
    }
}
