//! Workload files and calibration files, which are TOML. `docs/planner.md` lists their keys.

use std::collections::BTreeMap;
use std::path::Path;

use bifrons_diagnostic::{QueryError, nearest};
use bifrons_engine::summaries::Read;
use bifrons_engine::{Span, Streams, Window};
use bifrons_planner::{
    Arrival, Costs, Deployment, Goals, Kind, Query, Range, Recurrence, Report, Scan, Workload,
};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::facts::{self, Facts};
use crate::error::{Error, Result};
use crate::front::{Front, Unknown};
use crate::graphs::STATIC_STREAM;
use crate::language::{Language, QueryOptions};
use crate::load::LoadOptions;
use crate::pipeline::Pipeline;
use crate::query::now_ms;
use crate::runtime::with_deep_stack;
use crate::store::Store;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    deployment: Deployment,
    streams: BTreeMap<String, Stream>,
    queries: Vec<Declared>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stream {
    /// As in `CREATE STREAM`, for a stream that SQL reads.
    columns: Option<String>,
    #[serde(default)]
    arrival: Arrival,
    events_per_s: Option<Positive>,
    groups: Option<Positive>,
    row_bytes: Option<Positive>,
    history: Option<Duration>,
    #[serde(default)]
    non_negative: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Declared {
    name: Option<String>,
    sql: Option<String>,
    promql: Option<String>,
    #[serde(alias = "sparql")]
    janusql: Option<String>,
    every: Option<Duration>,
    #[serde(default)]
    aligned: bool,
    per_s: Option<Positive>,
    runs: Option<std::num::NonZero<u32>>,
    #[serde(default)]
    live: bool,
    predictable: Option<bool>,
    range: Option<Duration>,
    step: Option<Duration>,
    groups: Option<Positive>,
    epsilon: Option<f64>,
    delta: Option<f64>,
    latency_ms: Option<f64>,
    plan: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct Duration(i64);

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let ms = bifrons_promql::duration(&text)
            .or_else(|| crate::parse_duration(&text).ok())
            .filter(|&ms| ms > 0);
        ms.map(Self)
            .ok_or_else(|| format!("{text:?} is no duration above 0, such as \"15s\", \"1h30m\" or \"PT5M\""))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Positive(f64);

impl TryFrom<f64> for Positive {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        if value > 0.0 && value <= 1e18 {
            Ok(Self(value))
        } else {
            Err(format!("{value} must be above 0, and at most 1e18"))
        }
    }
}

fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    let fault =
        |error: toml::de::Error| QueryError::at(text, error.span().unwrap_or(0..0), error.message(), None);
    Ok(toml::from_str(text).map_err(fault)?)
}

/// Reads a calibration file, as [`calibrate`](super::calibrate) writes one. A constant that it lacks has its default.
pub fn read_costs(text: &str) -> Result<Costs> {
    let costs: Costs = from_toml(text)?;
    let values = toml::Table::try_from(&costs).map_err(|error| Error::Internal(error.to_string()))?;
    let is_unfit = |name: &str, value: f64| {
        value.is_nan()
            || value < 0.0
            || name == "horizon_s" && value == 0.0
            || value.is_infinite() && !name.ends_with("_max")
    };
    match values.iter().find(|(name, value)| value.as_float().is_some_and(|value| is_unfit(name, value))) {
        Some((name, value)) => Err(Error::Invalid(format!("{name} cannot be {value}"))),
        None => Ok(costs),
    }
}

/// Plans the workload that `text` declares, without any data.
pub fn plan_declared(text: &str, costs: &Costs) -> Result<Report> {
    let file: File = from_toml(text)?;
    let Deployment { memory_budget_bytes, disk_budget_bytes, raw_bytes_per_event, .. } = file.deployment;
    if ![memory_budget_bytes, disk_budget_bytes, raw_bytes_per_event].iter().all(|&bytes| bytes >= 0.0) {
        return Err(Error::Invalid("the bytes of a deployment cannot be negative".into()));
    }
    let store = Store::scratch();
    for (name, columns) in
        file.streams.iter().filter_map(|(name, stream)| Some((name, stream.columns.as_ref()?)))
    {
        let declaration = format!("CREATE STREAM \"{}\" ({columns})", name.replace('"', "\"\""));
        Pipeline::parse(&declaration, Path::new(""))?.load(&store, &[], &LoadOptions::default())?;
    }
    let (file, streams) = (&file, &store.streams());
    let query = |(index, declared): (usize, &Declared)| {
        let name = declared.name.clone().unwrap_or_else(|| format!("q{}", index + 1));
        file.query(declared, streams).map(|query| Query { name: name.clone(), ..query }).map_err(|error| {
            match error {
                // That shows the text of the query.
                Error::Query(error) => Error::Query(error),
                other => Error::Invalid(format!("in the query {name}: {other}")),
            }
        })
    };
    let queries: Vec<_> =
        with_deep_stack(|| file.queries.iter().enumerate().map(query).collect::<Result<_>>())?;
    let workload = Workload { queries, deployment: file.deployment.clone(), existing: Vec::new() };
    Ok(bifrons_planner::plan(&workload, costs).report(0..workload.queries.len()))
}

impl File {
    fn query(&self, declared: &Declared, streams: &Streams) -> Result<Query> {
        let (language, text) = declared.text()?;
        let Declared { epsilon, delta, latency_ms, ref plan, .. } = *declared;
        let step =
            if language == Language::Promql { declared.step.or(declared.every) } else { declared.step };
        let goals = Goals { epsilon, delta, latency_ms, plan: plan.clone() };
        let options = QueryOptions {
            step_ms: step.map(|step| step.0.cast_unsigned()),
            goals,
            ..QueryOptions::default()
        };
        let plan = Front::bind(language, text, &options, streams, Unknown::Assume)?
            .compile(streams, Span::ALWAYS)?
            .plan;
        let mut outline = plan.outline(streams)?;
        outline.reads.retain(|read| read.scan.stream != STATIC_STREAM);
        for target in &mut outline.targets {
            target.reads.retain(|read| read.scan.stream != STATIC_STREAM);
        }
        for read in outline.targets.iter_mut().flat_map(|target| &mut target.reads).chain(&mut outline.reads)
        {
            read.scan.stream = self.name(read)?.to_owned();
        }

        let stream = |read: &Read| &self.streams[&read.scan.stream];
        let groups = |read: &Read| declared.groups.or(stream(read).groups).map(|groups| groups.0);
        let facts = outline
            .targets
            .iter()
            .map(|target| Facts { groups: target.reads.first().and_then(groups), ..Facts::default() });
        let instants = plan.schedule().instants(Span::ALWAYS);
        let instant_ms = instants.before(now_ms()).unwrap_or_else(now_ms);
        let mut query = facts::query(&outline, &facts.collect_vec(), &options.goals, &|read| {
            stream(read).scan(read, instant_ms)
        });
        let is_non_negative = facts::reads(&outline).all(|read| stream(read).non_negative);
        for aggregate in &mut query.aggregates {
            if let Kind::Top { is_non_negative: own, .. } = &mut aggregate.kind {
                *own |= is_non_negative;
            }
            if let (Some((shape, _)), [scan]) = (&mut aggregate.shape, &aggregate.scans[..]) {
                shape.stream.clone_from(&scan.stream);
            }
        }
        declared.scheduled(query, (!plan.schedule().grids.is_empty()).then(|| instants.step_ms()))
    }

    /// The declared stream that a scan reads. PromQL names none, and reads that of its metric or else the only one.
    fn name(&self, read: &Read) -> Result<&str> {
        let names = || self.streams.keys().map(String::as_str);
        let is_metric = |name: &&str| read.scan.source.contains(&format!("__name__={name:?}"));
        let (found, what) = match read.scan.stream.as_str() {
            "" => (names().find(is_metric).or(names().exactly_one().ok()), read.scan.source.as_str()),
            own => (names().find(|&name| name == own), own),
        };
        let hint = nearest(what, names()).map_or(String::new(), |near| format!("; did you mean {near}?"));
        found.ok_or_else(|| Error::Invalid(format!("no stream is declared for {what}{hint}")))
    }
}

impl Stream {
    fn scan(&self, read: &Read, instant_ms: i64) -> Scan {
        /// How long a stream is taken to have been there.
        const HISTORY_MS: i64 = 86_400_000;
        let since = match read.scan.window {
            Window::Fixed(times) if times.since > i64::MIN && self.history.is_none() => times.since,
            _ => instant_ms.saturating_sub(self.history.map_or(HISTORY_MS, |history| history.0)),
        };
        let events_per_s = self.events_per_s.map_or(facts::EVENTS_PER_S, |rate| rate.0);
        let scan = facts::scan(read, Span::new(since, instant_ms), instant_ms, events_per_s);
        Scan {
            arrival: self.arrival,
            arriving_per_s: if matches!(self.arrival, Arrival::Ingesting | Arrival::Mixed) {
                events_per_s
            } else {
                0.0
            },
            row_bytes: self.row_bytes.map_or(scan.row_bytes, |bytes| bytes.0),
            ..scan
        }
    }
}

impl Declared {
    fn text(&self) -> Result<(Language, &str)> {
        let texts =
            [(Language::Sql, &self.sql), (Language::Promql, &self.promql), (Language::Sparql, &self.janusql)];
        let given = texts.into_iter().filter_map(|(language, text)| Some((language, text.as_deref()?)));
        given
            .exactly_one()
            .map_err(|_| Error::Invalid("it needs exactly one of sql, promql and janusql".into()))
    }

    /// The query with its recurrence and range. `step_ms` is that of its windows, if they slide.
    fn scheduled(&self, query: Query, step_ms: Option<i64>) -> Result<Query> {
        let invalid = |reason: &str| Err(Error::Invalid(reason.into()));
        let recurrence = match (self.every, self.per_s, self.runs, self.live.then_some(step_ms)) {
            (Some(every), None, None, None) => {
                Recurrence::Every { interval_ms: every.0, has_phase: self.aligned }
            }
            (None, Some(rate), None, None) => Recurrence::Rate(rate.0),
            (None, None, runs, None) => Recurrence::Once(runs.map_or(1, u32::from)),
            (None, None, None, Some(Some(step_ms))) if self.range.is_none() => Recurrence::Live(step_ms),
            (None, None, None, Some(_)) => {
                return invalid("a live query needs a sliding window, and has no range");
            }
            _ => return invalid("it can have only one of every, per_s, runs and live"),
        };
        let range = match (self.range, step_ms) {
            (Some(_), None) => return invalid("only a query with a sliding window has a range of instants"),
            (range, step_ms) => range.zip(step_ms).map(|(range, step_ms)| {
                let interval_ms =
                    self.every.map(|every| every.0 as f64).or(self.per_s.map(|rate| 1e3 / rate.0));
                let steps = (range.0 / step_ms) as f64 + 1.0;
                Range {
                    step_ms,
                    steps,
                    new_steps: interval_ms.map_or(steps, |ms| (ms / step_ms as f64 + 1.0).min(steps)),
                }
            }),
        };
        let is_predictable = self.predictable.unwrap_or(recurrence != Recurrence::Once(1));
        Ok(Query { recurrence, range, is_predictable, ..query })
    }
}
