//! The query languages, and what can be said about a query beside its text.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use bifrons_planner::Goals;
use serde::{Deserialize, Serialize};

use crate::alerts::Rule;
use crate::error::{Error, Result};

/// The language of a query's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    /// Janus-QL, which includes RSP-QL and SPARQL.
    #[default]
    #[serde(alias = "janusql")]
    Sparql,
    /// SQL with windows.
    Sql,
    /// Prometheus's query language.
    Promql,
}

impl Language {
    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sparql => "sparql",
            Self::Sql => "sql",
            Self::Promql => "promql",
        }
    }

    /// The language that a file's extension names, if it names one.
    pub fn of_path(path: &Path) -> Option<Self> {
        path.extension()?.to_str()?.parse().ok()
    }
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().replace('-', "").as_str() {
            "sparql" | "janusql" | "rspql" | "rq" => Ok(Self::Sparql),
            "sql" => Ok(Self::Sql),
            "promql" => Ok(Self::Promql),
            _ => Err(Error::Invalid(format!("{name:?} is not a language: use sparql, sql or promql"))),
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// What a query's text does not say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueryOptions {
    /// What the relative IRIs of Janus-QL resolve against.
    pub base_iri: Option<String>,
    /// How far apart the instants of PromQL are. The default is a minute.
    pub step_ms: Option<u64>,
    /// Has a run give the episodes that an alert with this rule would have had, in the place of its rows: the
    /// columns of their key, `start`, `end` (the last instant with rows) and `peak`.
    #[serde(skip)]
    pub episodes: Option<Rule>,
    /// The error and the latency that it allows.
    #[serde(flatten)]
    pub goals: Goals,
}

impl QueryOptions {
    /// Refuses a value out of its range, and an option that `language` would ignore.
    pub(crate) fn check(&self, language: Language) -> Result<()> {
        let fault = if self.step_ms.is_some() && language != Language::Promql {
            "only PromQL takes a step: in the other languages, the windows have it"
        } else if self.step_ms.is_some_and(|step_ms| step_ms == 0 || i64::try_from(step_ms).is_err()) {
            "the step must be positive, and below 2^63 ms"
        } else {
            return self.goals.check().map_err(Error::Invalid);
        };
        Err(Error::Invalid(fault.into()))
    }
}
