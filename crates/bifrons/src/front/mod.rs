//! The front ends, behind one face. Nothing outside this module knows how a language names its streams or
//! becomes a plan.
//!
//! A query's names are bound once, and [`Names`] is what a registration stores of that. It is compiled many
//! times: for each run, and whenever the columns or the sizes of its streams call for another plan.

pub(crate) mod janus;
mod promql;
pub(crate) mod sql;
mod words;

use std::collections::BTreeMap;

use bifrons_engine::{Change, Emission, Instants, Plan, Span, Streams};
use bifrons_formats::output::Shape;
use bifrons_log::Kind;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::janus::Janus;
use self::promql::Promql;
use self::sql::Sql;
use crate::error::{Error, Result};
use crate::language::{Language, QueryOptions};

/// What the names in a query stand for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Names {
    #[serde(rename = "windows")]
    pub bindings: Vec<Binding>,
    /// The text of each registered query that it reads as a view, directly or not.
    #[serde(default)]
    pub views: BTreeMap<String, String>,
}

/// The stream that one name means.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// The name as the query has it.
    #[serde(rename = "iri")]
    pub written: String,
    pub stream: String,
    /// Whether the query reads only its history.
    pub on_log: bool,
    /// Whether the name is no stream, so that it means the only one there is.
    #[serde(skip)]
    pub by_default: bool,
}

/// What becomes of a name that is no stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unknown {
    Refuse,
    /// If it is read live, the caller creates the stream.
    Create,
    /// The same, and one that is read as history is taken to exist by the time that the query starts.
    Assume,
}

/// A plan, with what its rows mean.
pub(crate) struct Compiled {
    pub plan: Plan,
    pub shape: Shape,
    /// The columns that name a row's group, if the rows are groups.
    pub key: Option<Vec<String>>,
    /// If its windows follow a calendar, the longest time from one to the next.
    pub calendar_step_ms: Option<i64>,
    /// Whether the order of an instant's rows is part of the answer.
    pub is_ordered: bool,
    /// Why it cannot run live.
    pub refusal: Option<String>,
}

impl Compiled {
    pub fn outline(&self) -> Outline {
        let step_ms = self.plan.schedule().grids.iter().map(|grid| grid.step_ms().cast_unsigned()).min();
        Outline {
            key: self.key.clone(),
            step_ms,
            calendar_step_ms: self.calendar_step_ms.map(i64::cast_unsigned),
            is_early: self.plan.emission() == Emission::Early,
            is_on_arrival: self.plan.emission() == Emission::Arrival,
        }
    }
}

/// How a query's rows are laid out in time and in groups.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outline {
    pub key: Option<Vec<String>>,
    pub step_ms: Option<u64>,
    pub calendar_step_ms: Option<u64>,
    pub is_early: bool,
    pub is_on_arrival: bool,
}

/// A block of a query whose own rows are published once, before the query's.
pub(crate) struct Baseline {
    pub front: Front,
    /// Where the block is evaluated, if that depends on the query's first instant.
    pub instants: Option<Box<dyn Fn(i64) -> Instants + Send>>,
}

/// A parsed query whose names are bound.
#[derive(Clone)]
pub(crate) enum Front {
    Janus(Box<Janus>),
    Sql(Box<Sql>),
    Promql(Box<Promql>),
}

impl Front {
    /// Checks a query as far as that can be done without a store.
    pub fn check(language: Language, text: &str, options: &QueryOptions) -> Result<()> {
        options.check(language)?;
        match language {
            Language::Sparql => drop(janus::parse(text, options)?),
            Language::Sql => drop(sql::parse(text)?),
            Language::Promql => drop(Promql::parse(text, options)?),
        }
        Ok(())
    }

    pub fn bind(
        language: Language,
        text: &str,
        options: &QueryOptions,
        streams: &Streams,
        unknown: Unknown,
    ) -> Result<Self> {
        options.check(language)?;
        Ok(match language {
            Language::Sparql => Janus::bind(text, janus::parse(text, options)?, streams, unknown)?.into(),
            Language::Sql => Self::Sql(Box::new(Sql::bind(text, streams, unknown)?)),
            Language::Promql => Self::Promql(Box::new(Promql::bind(text, options, streams, unknown)?)),
        })
    }

    /// The query whose names were bound before.
    pub fn restore(language: Language, text: &str, options: &QueryOptions, names: &Names) -> Result<Self> {
        Ok(match language {
            Language::Sparql => Janus::new(text, janus::parse(text, options)?, names.bindings.clone()).into(),
            Language::Sql => Self::Sql(Box::new(Sql::restore(text, names)?)),
            Language::Promql => Self::Promql(Box::new(Promql::parse(text, options)?)),
        })
    }

    /// Whether the queries of a language read every stream of this kind, without naming it.
    pub fn reads_all(language: Language, kind: Kind) -> bool {
        (language, kind) == (Language::Promql, Kind::Metrics)
    }

    pub fn language(&self) -> Language {
        match self {
            Self::Janus(_) => Language::Sparql,
            Self::Sql(_) => Language::Sql,
            Self::Promql(_) => Language::Promql,
        }
    }

    pub fn names(&self) -> Names {
        match self {
            Self::Janus(janus) => Names { bindings: janus.bindings.clone(), views: BTreeMap::new() },
            Self::Sql(sql) => sql.names.clone(),
            Self::Promql(_) => Names::default(),
        }
    }

    /// The streams on whose columns the plan depends.
    pub fn streams(&self, streams: &Streams) -> Vec<String> {
        match self {
            Self::Janus(janus) => janus.streams().map(str::to_owned).collect(),
            Self::Sql(sql) => sql.streams().map(str::to_owned).collect(),
            Self::Promql(_) => bifrons_metrics::streams(streams.snapshots()),
        }
    }

    /// Whether there can be no plan before some stream has columns.
    pub fn lacks_columns(&self, streams: &Streams) -> bool {
        matches!(self, Self::Sql(sql) if !sql.streams().all(|name| sql::has_columns(streams, name)))
    }

    /// Whether its plan may depend on the bounds of a run.
    pub fn reads_bounds(&self) -> bool {
        matches!(self, Self::Sql(_))
    }

    /// SQL that has only one answer reads the events within `bounds`.
    pub fn compile(&self, streams: &Streams, bounds: Span) -> Result<Compiled> {
        match self {
            Self::Janus(janus) => janus.compile(streams),
            Self::Sql(sql) => sql.compile(streams, bounds),
            Self::Promql(promql) => promql.compile(streams),
        }
    }

    /// The operators of one of its plans, in words.
    pub fn describe(&self, plan: &Plan) -> String {
        match self {
            Self::Janus(_) => bifrons_sparql::describe(plan),
            Self::Sql(_) => bifrons_sql::describe(plan),
            Self::Promql(_) => bifrons_promql::describe(plan),
        }
    }

    /// What it reads of each stream, in words.
    pub fn describe_windows(&self, plan: &Plan, streams: &Streams) -> String {
        match self {
            Self::Janus(janus) => janus.describe_windows(streams),
            Self::Sql(_) | Self::Promql(_) => words::reaches(plan, streams),
        }
    }

    fn janus(&self) -> Option<&Janus> {
        match self {
            Self::Janus(janus) => Some(janus),
            Self::Sql(_) | Self::Promql(_) => None,
        }
    }

    /// Whether its sliding windows all lie in the past.
    pub fn is_historical(&self) -> bool {
        self.janus().is_some_and(|janus| !janus.has_live_window())
    }

    pub fn baseline(&self) -> Option<Baseline> {
        self.janus()?.baseline()
    }

    /// Which rows it shows, if only those that have changed since the instant before.
    pub fn change(&self) -> Option<Change> {
        self.janus()?.change()
    }

    /// The query that shows all rows of each instant.
    pub fn whole(&self) -> Self {
        self.janus().map_or_else(|| self.clone(), |janus| janus.whole().into())
    }
}

impl From<Janus> for Front {
    fn from(janus: Janus) -> Self {
        Self::Janus(Box::new(janus))
    }
}

/// Which streams there are, for the help on a name that is none of them.
fn candidates(name: &str, existing: &[&str]) -> String {
    const LISTED_MAX: usize = 20;
    let listed = existing.iter().take(LISTED_MAX).map(|name| format!("\"{name}\"")).join(", ");
    let known = match existing.len() {
        0 => "there are no streams".to_owned(),
        1 => format!("the only stream is {listed}"),
        2..=LISTED_MAX => format!("the streams are {listed}"),
        count => format!("the first of the {count} streams are {listed}"),
    };
    format!("{known}; give this one with `--input {name}=PATH`, or store it with `bifrons load {name} PATH`")
}

/// Reads a duration: milliseconds, ISO 8601, or with units such as `1h30m`.
pub fn duration_ms(text: &str) -> Result<u64> {
    let plain = bifrons_time::parse_duration(text).ok().map(i64::cast_unsigned);
    // Among units, `M` would mean months.
    let with_units = || humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
    plain.or_else(|| i64::try_from(with_units()?.as_millis()).ok().map(i64::cast_unsigned)).ok_or_else(|| {
        Error::Invalid(format!("{text:?} is not a duration: write it like '50ms', '7 days' or 'PT30M'"))
    })
}
