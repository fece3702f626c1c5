//! A query as a request or the configuration states it: one field that names its language, and its options.

use bifrons::live::Definition;
use bifrons::{Goals, Language, QueryOptions};
use serde::Deserialize;

use crate::values::{Milliseconds, Number};

/// The text of a query in one of three languages, and what the text does not say.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct QueryRequest {
    #[serde(alias = "sparql", alias = "query")]
    janusql: Option<String>,
    sql: Option<String>,
    promql: Option<String>,
    base_iri: Option<String>,
    #[serde(alias = "step_ms")]
    step: Option<Milliseconds>,
    epsilon: Option<Number>,
    delta: Option<Number>,
    latency_ms: Option<Number>,
    plan: Option<String>,
}

/// Why the fields are no query.
#[derive(Debug, thiserror::Error)]
pub enum Unclear {
    #[error("missing field `janusql`, `sql` or `promql`")]
    NoText,
    #[error("give one query, in one language")]
    SeveralTexts,
    /// A query is stored and shown to every client.
    #[error("a broker's user and password belong in --mqtt or bifrons.toml, and not in a query")]
    Password,
}

impl QueryRequest {
    /// Sets the text in a language.
    pub fn set(&mut self, language: Language, text: String) {
        *match language {
            Language::Sparql => &mut self.janusql,
            Language::Sql => &mut self.sql,
            Language::Promql => &mut self.promql,
        } = Some(text);
    }

    pub(crate) fn has_text(&self) -> bool {
        self.janusql.is_some() || self.sql.is_some() || self.promql.is_some()
    }

    pub(crate) fn definition(self) -> Result<Definition, Unclear> {
        let (language, text) = match (self.janusql, self.sql, self.promql) {
            (Some(text), None, None) if has_password(&text) => return Err(Unclear::Password),
            (Some(text), None, None) => (Language::Sparql, text),
            (None, Some(text), None) => (Language::Sql, text),
            (None, None, Some(text)) => (Language::Promql, text),
            (None, None, None) => return Err(Unclear::NoText),
            _ => return Err(Unclear::SeveralTexts),
        };
        let [epsilon, delta, latency_ms] =
            [self.epsilon, self.delta, self.latency_ms].map(|number| number.map(|number| number.0));
        let options = QueryOptions {
            base_iri: self.base_iri,
            episodes: None,
            step_ms: self.step.map(|ms| ms.0),
            goals: Goals { epsilon, delta, latency_ms, plan: self.plan },
        };
        Ok(Definition { options, ..Definition::in_language(language, text) })
    }
}

/// The field that holds a text in this language.
pub fn field_of(language: Language) -> &'static str {
    if language == Language::Sparql { "janusql" } else { language.name() }
}

fn has_password(query: &str) -> bool {
    let query = query.to_ascii_lowercase();
    let addresses = ["<mqtt://", "<mqtts://"].into_iter().flat_map(|start| query.split(start).skip(1));
    addresses.flat_map(|address| address.split(['/', '>']).next()).any(|authority| authority.contains('@'))
}
