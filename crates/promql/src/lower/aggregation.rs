//! Aggregation operators, and the functions that aggregate all series.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use bifrons_engine::{Relation, column};
use bifrons_metrics::{NAME, Operator};
use datafusion::logical_expr::{Expr, cast, lit, when};

use super::range::fold;
use super::{Lowering, Result, constant, step, vector_of};
use crate::VALUE;
use crate::kernel::Kernel;
use crate::operators::Action;
use crate::registry::{NAMELESS, UNLABELLED};
use crate::relabel::Relabel;
use crate::syntax::{Expression, Form, Grouping};
use crate::vector::SERIES;

/// The column that says whether any series of a group is [`NAMELESS`].
const IS_NAMELESS: &str = "is_nameless";

impl Lowering<'_> {
    pub(super) fn aggregation(
        self,
        function: &str,
        grouping: &Grouping,
        arguments: &[Expression],
    ) -> Result<Relation> {
        let (parameter, input) = (&arguments[0], self.vector(&arguments[arguments.len() - 1])?);
        if let "topk" | "bottomk" = function {
            let action = Action::Top { is_descending: function == "topk", grouping: grouping.clone() };
            return step(
                &format!("Choose the {function} of each group"),
                action,
                vec![input, self.vector(parameter)?],
            );
        }
        let mut group = self.relabel(Relabel::Group(grouping.clone()), column(SERIES));
        if function == "count_values" {
            group = self.call(Kernel::LabelValue(self.label_name(parameter)?), vec![group, column(VALUE)]);
        }
        let mut columns = vec![(SERIES.to_owned(), group), (VALUE.to_owned(), column(VALUE))];
        let (mut series, mut calls) = (column(SERIES), Vec::new());
        // A group shows its name only if all of its series would.
        if grouping.keeps(NAME) {
            columns.push((IS_NAMELESS.to_owned(), cast(column(SERIES) & lit(NAMELESS), DataType::Float64)));
            calls.push(fold("max", &[IS_NAMELESS], IS_NAMELESS));
            series = series | cast(column(IS_NAMELESS), DataType::UInt32);
        }
        let rows = input.project(columns)?;
        let aggregate =
            |call| rows.aggregate(vec![SERIES.to_owned()], [call].into_iter().chain(calls).collect());
        let (groups, value) = match function {
            "quantile" => self.quantile(parameter, aggregate)?,
            "group" => (aggregate(fold("count", &[VALUE], VALUE))?, lit(1.0)),
            "count_values" => (aggregate(fold("count", &[VALUE], VALUE))?, column(VALUE)),
            _ => (aggregate(fold(function, &[VALUE], VALUE))?, column(VALUE)),
        };
        vector_of(groups, series, value)
    }

    /// The rows that `aggregate` makes with a call of its own, and the quantile of each.
    pub(super) fn quantile(
        self,
        fraction: &Expression,
        aggregate: impl FnOnce((bifrons_engine::Call, Arc<Field>)) -> bifrons_engine::Result<Relation>,
    ) -> Result<(Relation, Expr)> {
        let position = self.position(fraction);
        if let Some(fraction) = constant(fraction) {
            self.context.language.shared.check_quantile(fraction, &position);
            return Ok((aggregate(fold(&format!("quantile {fraction}"), &[VALUE], VALUE))?, column(VALUE)));
        }
        let list = Field::new_large_list(VALUE, Field::new_list_field(DataType::Float64, true), true);
        let (lists, fraction) =
            self.operand(aggregate((fold("sorted", &[VALUE], VALUE).0, Arc::new(list)))?, fraction)?;
        Ok((lists, self.call(Kernel::Quantile(position), vec![fraction, column(VALUE)])))
    }

    /// The value of the only series, or else NaN.
    pub(super) fn scalar(self, input: Relation) -> Result<Relation> {
        let all = input
            .aggregate(Vec::new(), vec![fold("count", &[VALUE], "count"), fold("max", &[VALUE], VALUE)])?;
        vector_of(
            all,
            lit(UNLABELLED),
            when(column("count").eq(lit(1.0)), column(VALUE)).otherwise(lit(f64::NAN))?,
        )
    }

    /// A series for the instants at which `input` has none. If that stems from a selector, it has the labels that
    /// the selector sets beyond doubt.
    pub(super) fn absent(self, input: Relation, argument: &Expression) -> Result<Relation> {
        let matchers = if let Form::Selector { matchers, .. } = &argument.form { &matchers[..] } else { &[] };
        let mut labels = std::collections::BTreeMap::new();
        for matcher in matchers.iter().filter(|matcher| matcher.name() != NAME) {
            match labels.get_mut(matcher.name()) {
                Some(value) => *value = "",
                None => labels.extend(
                    (matcher.operator() == Operator::Equal).then(|| (matcher.name(), matcher.value())),
                ),
            }
        }
        let labels = labels.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let counts = input.aggregate(Vec::new(), vec![fold("count", &[VALUE], VALUE)])?;
        vector_of(
            counts.filter(column(VALUE).eq(lit(0.0)))?,
            self.relabel(Relabel::Set(labels), lit(UNLABELLED)),
            lit(1.0),
        )
    }
}
