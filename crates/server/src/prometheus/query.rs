//! `query` and `query_range`.

use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use bifrons::Goals;
use bifrons::metrics::{Answer, Basis, Labels, Question, Series, Timing, Value};
use serde_json::json;

use super::form::Form;
use super::json;
use super::reply::{Failure, Notes, Result};
use super::upstream::forward;
use crate::{App, Shared};

const STEPS_MAX: i64 = 11_000;
pub const TIMEOUT: Duration = Duration::from_secs(120);

pub async fn instant(State(app): Shared, mut form: Form) -> Result<Response> {
    let time_ms = form.time_ms("time")?.unwrap_or_else(|| app.live.clock().now_ms());
    form.pairs.push(("time".into(), bifrons::time::format(time_ms)));
    answer(&app, &form, Timing::Instant(time_ms)).await
}

pub async fn range(State(app): Shared, form: Form) -> Result<Response> {
    let needed = |name, value: Option<i64>| value.ok_or_else(|| Failure::parameter(name, "it is missing"));
    let (start_ms, end_ms) = (needed("start", form.time_ms("start")?)?, needed("end", form.time_ms("end")?)?);
    if end_ms < start_ms {
        return Err(Failure::parameter("end", "end timestamp must not be before start time"));
    }
    let step_ms = needed("step", form.duration_ms("step")?)?;
    if step_ms <= 0 {
        return Err(Failure::parameter("step", "the step must be at least a millisecond"));
    }
    if (end_ms - start_ms) / step_ms > STEPS_MAX {
        return Err(Failure::bad_data(
            "exceeded maximum resolution of 11,000 points per timeseries: raise the step",
        ));
    }
    answer(&app, &form, Timing::Range { start_ms, end_ms, step_ms }).await
}

async fn answer(app: &App, form: &Form, timing: Timing) -> Result<Response> {
    let (limit, timeout_ms) = (form.limit()?, form.duration_ms("timeout")?);
    let timeout =
        timeout_ms.map_or(TIMEOUT, |ms| Duration::from_millis(ms.max(0).cast_unsigned()).min(TIMEOUT));
    let question = Question {
        text: form.get("query").unwrap_or_default().to_owned(),
        timing,
        lookback_ms: form.duration_ms("lookback_delta")?.filter(|&lookback_ms| lookback_ms > 0),
        goals: goals(form)?,
    };
    let _turn = app.limits.start_download()?;
    let work = async {
        let (store, mut notes) = (app.live.store(), Notes::default());
        if app.prometheus.upstream.is_some() {
            // The upstream may know a syntax that is refused here.
            let basis = store.promql_basis(question.clone()).await.unwrap_or(Basis::Unknown);
            if let Some(response) = forward(app, form, basis, &mut notes).await {
                return Ok(response);
            }
        }
        let answer = store.promql(question).await.map_err(|error| Failure::in_parameter("query", error))?;
        Ok(write(answer, timing, limit, notes))
    };
    tokio::time::timeout(timeout, work).await.map_err(|_| Failure::timeout())?
}

fn goals(form: &Form) -> Result<Goals> {
    // VictoriaMetrics has this switch, so tools that compare the two send it.
    let is_uncached = form.get("nocache").is_some_and(|value| value != "0");
    Ok(Goals {
        epsilon: form.number("epsilon")?,
        delta: form.number("delta")?,
        latency_ms: form.number("latency_ms")?,
        plan: form.get("plan").or(is_uncached.then_some("events")).map(str::to_owned),
    })
}

fn write(answer: Answer, timing: Timing, limit: usize, mut notes: Notes) -> Response {
    const LABELS_VALUES: usize = 8;
    notes.warnings.extend(answer.warnings);
    notes.infos.extend(answer.infos);
    let time_ms = if let Timing::Instant(time_ms) = timing { time_ms } else { 0 };
    let around = |kind| format!(r#"{{"resultType":"{kind}","result":"#);
    match answer.value {
        Value::Scalar(value) => {
            let mut point = Vec::new();
            json::point(time_ms, value, &mut point);
            notes.with(format_args!("{}{}}}", around("scalar"), String::from_utf8_lossy(&point)))
        }
        Value::String(text) => {
            notes.with(format_args!("{}[{},{}]}}", around("string"), time_ms as f64 / 1e3, json!(text)))
        }
        Value::Vector(mut samples) => {
            notes.limit(&mut samples, limit);
            let write = move |(labels, value): &(Labels, f64), out: &mut Vec<u8>| {
                begin(labels, b",\"value\":", out);
                json::point(time_ms, *value, out);
                out.push(b'}');
            };
            notes.with_array((&around("vector"), "}"), samples, LABELS_VALUES, write)
        }
        Value::Matrix(mut all) => {
            notes.limit(&mut all, limit);
            let points = all.iter().map(|series| series.times.len()).sum::<usize>() / all.len().max(1);
            notes.with_array((&around("matrix"), "}"), all, LABELS_VALUES + points, write_series)
        }
    }
}

fn write_series(series: &Series, out: &mut Vec<u8>) {
    begin(&series.labels, b",\"values\":[", out);
    for (index, (&time_ms, &value)) in series.times.iter().zip(&series.values).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        json::point(time_ms, value, out);
    }
    out.extend_from_slice(b"]}");
}

fn begin(labels: &Labels, next: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"{\"metric\":");
    json::labels(labels, out);
    out.extend_from_slice(next);
}
