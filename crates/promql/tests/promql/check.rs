//! Runs a script. Each instant query must also give its answer as a range query and as a continuous one.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use bifrons_engine::Span;
use bifrons_metrics::{Label, Labels, NAME};
use bifrons_promql::{Answer, Timing, Type, Value};
use regex::Regex;

use crate::script::{Command, Eval, Line, commands};
use crate::store::{Points, Store, agree, points};

pub const PASSED: &str = "Passed";
const EXPERIMENTAL: &str = "Skipped: experimental functions or syntax";
const NATIVE_FUNCTION: &str = "Skipped: a function or operator of native histograms";
const NATIVE_SAMPLES: &str = "Skipped: reads samples that are native histograms";
const STARTS: &str = "Skipped: reads start timestamps, which are experimental";

const TOLERANCE: f64 = 1e-6;

#[derive(Default)]
pub struct Tally {
    pub outcomes: BTreeMap<&'static str, usize>,
    pub failures: Vec<String>,
}

/// Samples of a script that the store does not have: of which series, when, and what that means for a reader.
type Lacking = (Labels, Vec<i64>, &'static str);

impl Tally {
    pub fn run(&mut self, name: &str, text: &str) -> Result<()> {
        let (mut store, mut lacking) = (Store::new(), Vec::new());
        for (number, command) in commands(text).context(name.to_owned())? {
            match command {
                Command::Clear => (store, lacking) = (Store::new(), Vec::new()),
                Command::Load { series, adds_native_histograms } => {
                    lacking.extend(series.iter().flat_map(|line| lacks(line, adds_native_histograms)));
                    // Of two lines for one series, the later counts.
                    let series: BTreeMap<_, _> =
                        series.into_iter().map(|line| (line.labels, line.floats)).collect();
                    store.add(series).with_context(|| format!("{name}:{number}"))?;
                }
                Command::Eval(eval) => {
                    match skip(&store, &eval, &lacking).map_or_else(|| check(&store, &eval), Ok) {
                        Ok(outcome) => *self.outcomes.entry(outcome).or_default() += 1,
                        Err(error) => {
                            self.failures.push(format!("{name}:{number}: {}: {error:#}", eval.query))
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

fn lacks(line: &Line, adds_native_histograms: bool) -> Vec<Lacking> {
    let mut lacking = vec![(line.labels.clone(), line.histogram_times.clone(), NATIVE_SAMPLES)];
    if line.is_starts {
        lacking.push((line.labels.clone(), (0..3_600_000).step_by(1000).collect(), STARTS));
    }
    if let Some(name) =
        line.labels.get(NAME).and_then(|name| name.strip_suffix("_bucket")).filter(|_| adds_native_histograms)
    {
        let others = line.labels.iter().filter(|label| ![NAME, "le"].contains(&label.name())).cloned();
        let times = line.floats.iter().map(|&(time, _)| time).collect();
        lacking.push((others.chain([Label::new(NAME, name)]).collect(), times, NATIVE_SAMPLES));
    }
    lacking
}

/// Why an evaluation needs more than float samples and stable features, if it does.
fn skip(store: &Store, eval: &Eval, lacking: &[Lacking]) -> Option<&'static str> {
    let query = match bifrons_promql::parse(&eval.query).map_err(|error| error.to_string()) {
        Ok(query) => query,
        Err(error) if error.contains("is experimental") => return Some(EXPERIMENTAL),
        Err(error) => {
            return error.contains("reads native histograms").then_some(NATIVE_FUNCTION);
        }
    };
    let instants = match eval.timing {
        Timing::Instant(time) => Span::through(time, time),
        Timing::Range { start_ms, end_ms, .. } => Span::through(start_ms, end_ms),
        Timing::Every { .. } => return None,
    };
    let compiled = store.compile(&eval.query, eval.timing).ok()?;
    let is_read = |&time: &i64| {
        compiled.plan().reaches().iter().any(|reach| reach.window.reads(instants).contains(time))
    };
    let is_selected =
        |labels| query.selectors().iter().any(|all| all.iter().all(|matcher| matcher.admits(labels)));
    lacking
        .iter()
        .find(|(labels, times, _)| is_selected(labels) && times.iter().any(is_read))
        .map(|lacking| lacking.2)
}

fn check(store: &Store, eval: &Eval) -> Result<&'static str> {
    let answer = store.answer(&eval.query, eval.timing);
    if let Some(wording) = eval.expectations.iter().find_map(|expectation| expectation.strip_prefix("fail")) {
        let error = answer.err().context("it did not fail")?.root_cause().to_string();
        ensure!(fits(wording, error.trim_start_matches("Execution error: "))?, "it failed with: {error}");
        return Ok(PASSED);
    }
    let (answer, time) = (answer?, if let Timing::Instant(time) = eval.timing { time } else { 0 });
    ensure!(eval.series.iter().all(|line| line.histogram_times.is_empty()), "it expects a native histogram");
    let series = eval.series.iter().filter(|line| !line.floats.is_empty());
    let expected: Points = series.map(|line| (line.labels.to_string(), line.floats.clone())).collect();
    let compare = |found: Points, way: &str| {
        ensure!(agree(&found, &expected, TOLERANCE), "{way} gave {found:?}, not {expected:?}");
        Ok(())
    };
    compare(points(&answer.value, time).into_iter().collect(), "it")?;
    eval.expectations.iter().try_for_each(|expectation| fulfils(&answer, eval, expectation))?;
    let has_steps = matches!(bifrons_promql::parse(&eval.query)?.gives(), Type::Scalar | Type::Vector);
    if eval.timing == Timing::Instant(time)
        && has_steps
        && !eval.query.contains("start()")
        && !eval.query.contains("end()")
    {
        let only_then = |mut points: Points| {
            points.values_mut().for_each(|points| points.retain(|point| point.0 == time));
            points.retain(|_, points| !points.is_empty());
            points
        };
        compare(only_then(store.over(&eval.query, time - 60_000, time + 60_000, 60_000)?), "a range query")?;
        let step_ms = [60_000, 1_000].into_iter().find(|step_ms| time % step_ms == 0).unwrap_or(1);
        let rows = store
            .rows(&mut store.continuous(&eval.query, step_ms, false)?, Span::through(time - step_ms, time))?;
        compare(only_then(rows), "a continuous query")?;
    }
    Ok(PASSED)
}

fn fulfils(answer: &Answer, eval: &Eval, expectation: &str) -> Result<()> {
    let (kind, rest) = expectation.split_once(' ').unwrap_or((expectation, ""));
    let any_fits = |notes: &[String]| notes.iter().any(|note| fits(rest, note).unwrap_or(false));
    let holds = match kind {
        "ordered" => {
            let found = points(&answer.value, 0).into_iter().map(|(labels, _)| labels);
            found.eq(eval.series.iter().map(|line| line.labels.to_string()))
        }
        "warn" => any_fits(&answer.warnings),
        "info" => any_fits(&answer.infos),
        "no_warn" => answer.warnings.is_empty(),
        "no_info" => answer.infos.is_empty(),
        "string" => answer.value == Value::String(rest[1..rest.len() - 1].to_owned()),
        "range" => matches!(answer.value, Value::Matrix(_)),
        _ => bail!("unknown expectation {expectation}"),
    };
    ensure!(holds, "expected {expectation}, but got {answer:?}");
    Ok(())
}

/// Whether `text` has the wording that follows `msg:` or `regex:`, if any does.
fn fits(wording: &str, text: &str) -> Result<bool> {
    Ok(match wording.trim().split_once(':') {
        Some(("msg", message)) => text == message.trim(),
        Some((_, pattern)) => Regex::new(pattern.trim())?.is_match(text),
        None => true,
    })
}
