//! What the planner has chosen: for one request's query, for a registered query, and for the whole workload.

use std::str::FromStr;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bifrons::planning::Report;
use bifrons::{Bounds, Error, Query};
use serde::Deserialize;

use crate::Shared;
use crate::error::{Result, blocking};
use crate::evaluate::Evaluation;
use crate::extract::{Name, Parameters};

/// How a plan is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanFormat {
    /// For people.
    Text,
    /// The planner's report.
    Json,
    /// A diagram.
    Mermaid,
}

impl FromStr for PlanFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            "mermaid" => Ok(Self::Mermaid),
            _ => Err(Error::Invalid(format!("a plan is written as text, json or mermaid, not as {name:?}"))),
        }
    }
}

impl PlanFormat {
    /// Writes a report.
    pub fn write(self, report: &Report) -> String {
        match self {
            Self::Text => report.to_string(),
            Self::Json => format!("{:#}\n", serde_json::json!(report)),
            Self::Mermaid => report.diagram(),
        }
    }

    /// Writes the plan of a query. As text, that also has its windows, instants and operators.
    pub fn explain(self, query: &Query, bounds: Bounds) -> bifrons::Result<String> {
        if self == Self::Text { query.explain(bounds) } else { Ok(self.write(&query.plan_report(bounds)?)) }
    }

    fn named(name: Option<&str>, usual: Self) -> Result<Self> {
        Ok(name.map_or(Ok(usual), str::parse)?)
    }

    fn reply(self, text: String) -> Response {
        let media_type = if self == Self::Json { "application/json" } else { "text/plain; charset=utf-8" };
        ([(header::CONTENT_TYPE, media_type)], text).into_response()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    format: Option<String>,
}

pub async fn explain(State(app): Shared, evaluation: Evaluation) -> Result<Response> {
    let format = PlanFormat::named(evaluation.format.as_deref(), PlanFormat::Text)?;
    let _turn = app.limits.start_download()?;
    let text = blocking(move || format.explain(&evaluation.prepare(app.live.store())?, evaluation.bounds));
    Ok(format.reply(text.await?))
}

pub async fn of_query(
    State(app): Shared,
    Name(id): Name,
    Parameters(wanted): Parameters<Wanted>,
) -> Result<Response> {
    let format = PlanFormat::named(wanted.format.as_deref(), PlanFormat::Json)?;
    Ok(format.reply(format.write(&blocking(move || app.live.plan_report(&id)).await?)))
}

pub async fn of_all(State(app): Shared, Parameters(wanted): Parameters<Wanted>) -> Result<Response> {
    let format = PlanFormat::named(wanted.format.as_deref(), PlanFormat::Json)?;
    Ok(format.reply(format.write(&blocking(move || Ok(app.live.store().plan_report())).await?)))
}
