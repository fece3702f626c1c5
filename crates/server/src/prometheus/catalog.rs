//! What there is to query: series, labels and metadata.

use std::collections::HashSet;
use std::hash::Hash;

use axum::extract::State;
use axum::response::Response;
use bifrons::metrics::{Basis, Label, Labels, Matcher, Operator};
use itertools::Itertools;
use serde_json::{Value, json};

use super::form::Form;
use super::json;
use super::reply::{Failure, Notes, Result};
use super::upstream::forward;
use crate::error::blocking;
use crate::extract::Name;
use crate::{App, Shared};

/// The version of Prometheus whose API and PromQL these are. Grafana chooses its requests by it.
const VERSION: &str = "3.5.0";

pub async fn series(State(app): Shared, form: Form) -> Result<Response> {
    if form.all("match[]").next().is_none() {
        return Err(Failure::bad_data("no match[] parameter provided"));
    }
    let gather = |labels: &Labels, all: &mut HashSet<Labels>| _ = all.insert(labels.clone());
    list(&app, &form, None, gather, json::labels).await
}

pub async fn names(State(app): Shared, form: Form) -> Result<Response> {
    let gather = |labels: &Labels, all: &mut HashSet<String>| {
        for name in labels.iter().map(Label::name) {
            if !all.contains(name) {
                all.insert(name.to_owned());
            }
        }
    };
    list(&app, &form, None, gather, |name, out| _ = serde_json::to_writer(out, name)).await
}

pub async fn values(State(app): Shared, Name(name): Name, form: Form) -> Result<Response> {
    let name = unescape(&name).unwrap_or(name);
    let having = Matcher::new(&name, Operator::NotEqual, "").map_err(bifrons::Error::from)?;
    let gather = move |labels: &Labels, all: &mut HashSet<Label>| all.extend(labels.find(&name).cloned());
    list(&app, &form, Some(having), gather, |label, out| _ = serde_json::to_writer(out, label.value())).await
}

/// Lists, in order, what `gather` finds in the series that the request selects and that also pass `having`.
async fn list<T: Hash + Ord + Send + Sync + 'static>(
    app: &App,
    form: &Form,
    having: Option<Matcher>,
    gather: impl Fn(&Labels, &mut HashSet<T>) + Send + 'static,
    write: fn(&T, &mut Vec<u8>),
) -> Result<Response> {
    let (times_ms, limit, mut notes) = (form.times_ms()?, form.limit()?, Notes::default());
    let selectors = form.all("match[]").map(bifrons::metrics::selector).try_collect();
    let mut selectors: Vec<_> = selectors.map_err(|error| Failure::in_parameter("match[]", error))?;
    if selectors.is_empty() {
        selectors.push(Vec::new());
    }
    let (_turn, store) = (app.limits.start_download()?, app.live.store().clone());
    if let Some(response) = forward(app, form, Basis::Times(times_ms.clone()), &mut notes).await {
        return Ok(response);
    }
    let items = blocking(move || {
        let mut all = HashSet::new();
        for mut matchers in selectors {
            matchers.extend(having.clone());
            store.series(&matchers, times_ms.clone(), |labels| gather(labels, &mut all))?;
        }
        Ok(all.into_iter().sorted_unstable().collect_vec())
    });
    let mut items = items.await?;
    notes.limit(&mut items, limit);
    Ok(notes.with_array(("", ""), items, 4, write))
}

/// Reads a label's name that is written for a path: `U__http_2e_status` is `http.status`.
fn unescape(name: &str) -> Option<String> {
    let (mut plain, mut rest) = (String::new(), name.strip_prefix("U__")?);
    while let Some((before, after)) = rest.split_once('_') {
        let (code, after) = after.split_once('_')?;
        plain.push_str(before);
        plain.push(if code.is_empty() { '_' } else { char::from_u32(u32::from_str_radix(code, 16).ok()?)? });
        rest = after;
    }
    Some(plain + rest)
}

pub async fn metadata(State(app): Shared, form: Form) -> Result<Response> {
    let bound =
        |name| Ok::<_, Failure>(form.number::<i64>(name)?.and_then(|bound| usize::try_from(bound).ok()));
    let (families_max, each_max) = (bound("limit")?, bound("limit_per_metric")?.filter(|&bound| bound > 0));
    let (store, mut notes) = (app.live.store().clone(), Notes::default());
    let all = blocking(move || store.metric_metadata()).await?;
    let wanted =
        all.iter().filter(|each| form.get("metric").is_none_or(|name| name == each.name)).collect_vec();
    // A sender needs a minute to say anything.
    let basis = if wanted.is_empty() { Basis::Unknown } else { Basis::Nothing };
    if let Some(response) = forward(&app, &form, basis, &mut notes).await {
        return Ok(response);
    }
    let families = wanted.chunk_by(|a, b| a.name == b.name).take(families_max.unwrap_or(usize::MAX));
    let families = families.map(|said| {
        let each = said.iter().map(|each| json!({"type": each.kind, "help": each.help, "unit": each.unit}));
        (&said[0].name, each.take(each_max.unwrap_or(usize::MAX)).collect::<Value>())
    });
    Ok(notes.with(families.collect::<Value>()))
}

pub async fn build() -> Response {
    let revision = concat!("bifrons-", env!("CARGO_PKG_VERSION"));
    Notes::default().with(json!({
        "version": VERSION, "revision": revision, "branch": "", "buildUser": "", "buildDate": "", "goVersion": "",
    }))
}

/// Exemplars, rules, alerts and targets stay with Prometheus. So these are the upstream's, or there are none.
pub async fn absent(State(app): Shared, form: Form) -> Response {
    let mut notes = Notes::default();
    forward(&app, &form, Basis::Unknown, &mut notes).await.unwrap_or_else(|| {
        notes.with(match form.path.rsplit('/').next() {
            Some("rules") => json!({"groups": []}),
            Some("alerts") => json!({"alerts": []}),
            Some("targets") => json!({"activeTargets": [], "droppedTargets": []}),
            _ => json!([]),
        })
    })
}
