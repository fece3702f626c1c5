//! The flags that give a query, its language and its options.

use std::io;
use std::path::{Path, PathBuf};

use bifrons::alerts::Rule;
use bifrons::live::Definition;
use bifrons::pipeline::Pipeline;
use bifrons::{Error, Goals, Language, QueryOptions};
use bifrons_server::Milliseconds;
use clap::Args;
use miette::{Result, miette};

#[derive(Args)]
pub struct QueryFlags {
    /// The file that holds the query or pipeline, or - for standard input
    #[arg(value_name = "QUERY_FILE", required_unless_present = "text", conflicts_with = "text")]
    pub file: Option<PathBuf>,
    /// The query itself
    #[arg(short = 'e', long = "execute", value_name = "TEXT", allow_hyphen_values = true)]
    text: Option<String>,
    /// sql, promql, or sparql for Janus-QL, RSP-QL and SPARQL [default: by the extension, else by the text]
    #[arg(long, value_name = "LANGUAGE")]
    lang: Option<Language>,
    /// How far apart the instants of PromQL are, such as 30s [default: 1m]
    #[arg(long, value_name = "DURATION")]
    step: Option<Milliseconds>,
}

/// When an alert on the query would have fired.
#[derive(Args)]
#[command(next_help_heading = "Backtesting an alert")]
#[group(id = "rule", multiple = true, conflicts_with = "follow")]
pub struct RuleFlags {
    /// Print each stretch in which a key had rows, in place of the rows. The other flags here imply it
    #[arg(long)]
    episodes: bool,
    /// How long a key must have rows before it fires [default: 0s]
    #[arg(long = "for", value_name = "DURATION")]
    after: Option<String>,
    /// How long it must have none before it resolves [default: one step]
    #[arg(long, value_name = "DURATION")]
    hold: Option<String>,
    /// The columns that tell episodes apart [default: those that the query groups by]
    #[arg(long, value_name = "COLUMN,…")]
    key: Option<String>,
    /// The column of which an episode has the peak [default: the last number]
    #[arg(long, value_name = "COLUMN")]
    score: Option<String>,
}

impl RuleFlags {
    /// The rule that these flags make of the one that a pipeline has `declared`, if either asks for episodes.
    pub fn over(&self, declared: Option<&Rule>) -> bifrons::Result<Option<Rule>> {
        let mut rule = declared.cloned().or(self.episodes.then(Rule::default));
        for (key, value) in
            [("for", &self.after), ("hold", &self.hold), ("key", &self.key), ("score", &self.score)]
        {
            if let Some(value) = value {
                rule.get_or_insert_default().set(key, value)?;
            }
        }
        Ok(rule)
    }
}

/// What the planner may trade.
#[derive(Args)]
#[command(next_help_heading = "Planning")]
pub struct GoalFlags {
    /// The error that an aggregate may have, such as 0.01 [default: answers are exact]
    #[arg(long)]
    epsilon: Option<f64>,
    /// How likely a larger error may be [default: 0.01]
    #[arg(long)]
    delta: Option<f64>,
    /// How long one evaluation may take
    #[arg(long, value_name = "MS")]
    latency_ms: Option<f64>,
    /// Overrule the planner with an alternative that explain names
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
}

impl GoalFlags {
    pub fn goals(&self) -> Goals {
        Goals {
            epsilon: self.epsilon,
            delta: self.delta,
            latency_ms: self.latency_ms,
            plan: self.plan.clone(),
        }
    }
}

impl QueryFlags {
    /// Reads the query and checks its syntax, so that a slip is reported before any time goes into the inputs.
    pub fn read(&self, goals: Goals) -> Result<Definition> {
        let (text, base_iri) = self.text()?;
        let options = QueryOptions { base_iri, step_ms: self.step.map(|ms| ms.0), episodes: None, goals };
        let named = self.lang.or_else(|| Language::of_path(self.file.as_ref()?));
        let language = match named.or(self.step.map(|_| Language::Promql)) {
            Some(language) => check(language, &text, &options).map(|()| language)?,
            None => recognise(&text, &options)?,
        };
        Ok(Definition { options, ..Definition::in_language(language, text) })
    }

    /// What the paths of a pipeline are relative to.
    pub fn folder(&self) -> &Path {
        self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""))
    }

    /// The query, and the IRI of its file.
    fn text(&self) -> Result<(String, Option<String>)> {
        let Some(path) = &self.file else { return Ok((self.text.clone().unwrap_or_default(), None)) };
        let (text, base_iri) = if path == Path::new("-") {
            (io::read_to_string(io::stdin()), None)
        } else {
            (std::fs::read_to_string(path), bifrons::input::file_iri(path))
        };
        Ok((text.map_err(|error| miette!("cannot read the query {}: {error}", path.display()))?, base_iri))
    }
}

fn check(language: Language, text: &str, options: &QueryOptions) -> bifrons::Result<()> {
    match language {
        Language::Sql => Pipeline::parse(text, Path::new("")).map(drop),
        _ => bifrons::check_syntax(language, text, options),
    }
}

/// The language in which a text is valid. If there is none, the mistake is that of the parser that got furthest.
fn recognise(text: &str, options: &QueryOptions) -> bifrons::Result<Language> {
    let mut mistakes = Vec::new();
    for (language, name) in
        [(Language::Sparql, "Janus-QL"), (Language::Sql, "SQL"), (Language::Promql, "PromQL")]
    {
        match check(language, text, options) {
            Ok(()) => return Ok(language),
            Err(Error::Query(mistake)) => mistakes.push((name, mistake)),
            Err(error) => return Err(error),
        }
    }
    // Janus-QL has variables or braces, and PromQL brackets or operators. Bare words can only be meant as SQL.
    let is_words = text.chars().all(|it| it.is_alphanumeric() || it.is_whitespace() || "_;,.".contains(it));
    mistakes.retain(|(name, _)| !is_words || *name == "SQL");
    mistakes.sort_by_key(|(_, mistake)| std::cmp::Reverse(mistake.span().start));
    let (name, mistake) = mistakes.swap_remove(0);
    eprintln!("Read the query as {name}. --lang names another language.");
    Err(mistake.into())
}
