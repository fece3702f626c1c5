//! PromQL, which names no stream: it reads all that hold metrics.

use bifrons_diagnostic::QueryError;
use bifrons_engine::Streams;
use bifrons_formats::output::Shape;
use bifrons_promql::{LABELS, Options, Query, Timing};

use super::{Compiled, Unknown};
use crate::error::Result;
use crate::language::QueryOptions;

const STEP_MS: i64 = 60_000;

#[derive(Clone)]
pub(crate) struct Promql {
    query: Query,
    step_ms: i64,
}

impl Promql {
    pub(super) fn parse(text: &str, options: &QueryOptions) -> Result<Self> {
        Ok(Self {
            query: bifrons_promql::parse(text)?,
            step_ms: options.step_ms.map_or(STEP_MS, u64::cast_signed),
        })
    }

    pub(super) fn bind(
        text: &str,
        options: &QueryOptions,
        streams: &Streams,
        unknown: Unknown,
    ) -> Result<Self> {
        let parsed = Self::parse(text, options)?;
        let reads_nothing = bifrons_metrics::streams(streams.snapshots()).is_empty();
        if unknown == Unknown::Refuse && reads_nothing && !parsed.query.selectors().is_empty() {
            let help =
                "give some with `--input NAME=FILE.om` or `.prom`, or send them by remote write".to_owned();
            return Err(QueryError::at(text, 0..text.len(), "no stream holds metrics", Some(help)).into());
        }
        Ok(parsed)
    }

    pub(super) fn compile(&self, streams: &Streams) -> Result<Compiled> {
        let names = bifrons_metrics::streams(streams.snapshots());
        let options = Options::new(names, Timing::Every { step_ms: self.step_ms });
        let plan = bifrons_promql::compile(&self.query, &options)?.plan().clone();
        let key = Some(vec![LABELS.to_owned()]);
        Ok(Compiled {
            plan,
            shape: Shape::Rows,
            key,
            calendar_step_ms: None,
            is_ordered: false,
            refusal: None,
        })
    }
}
