//! Makes silence a value: a key that has lost its row keeps an empty one for a while.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::take;

use crate::Result;
use crate::columns::{SpanColumns, Spans, pick, values};
use crate::exec::{Blocking, Held, Run};
use crate::groups::Groups;
use crate::instants::Span;

pub(crate) struct Linger {
    pub(crate) keys: Vec<usize>,
    pub(crate) duration_ms: i64,
}

impl Blocking for Linger {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let within = run.scope.span();
        let earlier =
            run.scope.within(Span::new(within.since.saturating_sub(self.duration_ms), within.until));
        let held = run.scoped(earlier).collect(0).await?;
        let (rows, spans) = (&held.rows, Spans::of(&held.rows));
        let span = |row: u32| spans.get(row as usize);
        let groups = Groups::by(&pick(rows, &self.keys), rows.num_rows(), |row| span(row).since)?;

        let (mut key_rows, mut value_rows, mut out) = (Vec::new(), Vec::new(), SpanColumns::default());
        for own in groups.iter() {
            for (index, &row) in own.iter().enumerate() {
                let (ended, next) =
                    (span(row).until, own.get(index + 1).map_or(i64::MAX, |&next| span(next).since));
                let silent = Span::new(ended, next.min(ended.saturating_add(self.duration_ms)));
                for (value_row, span) in
                    [(Some(row), span(row).intersect(within)), (None, silent.intersect(within))]
                {
                    if !span.is_empty() {
                        key_rows.push(row);
                        value_rows.push(value_row);
                        out.push(span);
                    }
                }
            }
        }
        let (key_rows, value_rows) = (UInt32Array::from(key_rows), UInt32Array::from(value_rows));
        let column = |(index, column)| {
            take(column, if self.keys.contains(&index) { &key_rows } else { &value_rows }, None)
        };
        let columns = values(rows.columns())
            .iter()
            .map(AsRef::as_ref)
            .enumerate()
            .map(column)
            .collect::<Result<_, _>>()?;
        run.hold(out.with_values(&run.schema, columns)?)
    }
}
