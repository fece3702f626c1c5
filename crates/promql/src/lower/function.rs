//! Function calls. The parser has checked the number and the types of their arguments.

use arrow::datatypes::DataType;
use bifrons_engine::{INSTANT, PERIODS_MAX, Relation, Season, Statistic, column};
use datafusion::logical_expr::{Expr, cast, lit};

use super::{Lowering, Result, attach, computed, constant, step, string, vector_of};
use crate::kernel::Kernel;
use crate::language::WARNING;
use crate::operators::Action;
use crate::registry::UNLABELLED;
use crate::relabel::Relabel;
use crate::syntax::{Expression, Form};
use crate::vector::SERIES;
use crate::{Timing, Type, VALUE};

impl Lowering<'_> {
    pub(super) fn function(
        self,
        name: &str,
        arguments: &[Expression],
        call: &Expression,
    ) -> Result<Relation> {
        match (name, arguments) {
            ("time", _) => self.time(),
            (_, []) => computed(self.time()?, self.formula(name, [column(VALUE)])?),
            (_, [range]) if range.gives == Type::Range => self.over_time(name, range),
            ("predict_linear", [range, seconds]) => self.predict_linear(range, seconds),
            ("quantile_over_time", [fraction, range]) => {
                let samples = self.range(range)?.samples;
                let (results, value) =
                    self.quantile(fraction, |call| samples.aggregate(vec![SERIES.to_owned()], vec![call]))?;
                computed(results, value)
            }
            ("vector", [scalar]) => self.vector(scalar),
            ("scalar", [vector]) => self.scalar(self.vector(vector)?),
            ("absent", [vector]) => self.absent(self.vector(vector)?, vector),
            ("timestamp", [vector]) => self.timestamp(vector),
            ("sort" | "sort_desc", [vector]) => self.sort(vector, name == "sort_desc", call),
            ("histogram_quantile" | "histogram_fraction", [parameters @ .., buckets]) => {
                self.histogram(name, parameters, buckets)
            }
            ("label_replace" | "label_join", [vector, texts @ ..]) => {
                let series = self.relabel(self.label_function(name, texts)?, column(SERIES));
                vector_of(self.vector(vector)?, series, column(VALUE))
            }
            (_, [vector, parameters @ ..]) => match Statistic::named(name) {
                Some(statistic) => self.seasonal(statistic, vector, parameters, call),
                None => self.pointwise(name, self.vector(vector)?, parameters),
            },
        }
    }

    /// The instant, in seconds.
    pub(super) fn time(self) -> Result<Relation> {
        let time_ms = cast(cast(column(INSTANT), DataType::Int64), DataType::Float64);
        vector_of(Relation::clock(INSTANT)?, lit(UNLABELLED), time_ms / lit(1e3))
    }

    /// Only a selector's samples have times of their own. All others have the instant.
    fn timestamp(self, vector: &Expression) -> Result<Relation> {
        let (relation, time) = match vector.form {
            Form::Selector { .. } => (self.latest(vector, "timestamp")?, column(VALUE)),
            _ => attach(self.vector(vector)?, self.time()?)?,
        };
        computed(relation, time)
    }

    fn pointwise(self, name: &str, mut relation: Relation, parameters: &[Expression]) -> Result<Relation> {
        let mut operands = vec![column(VALUE)];
        for parameter in parameters {
            let (with_it, operand) = self.operand(relation, parameter)?;
            relation = with_it;
            operands.push(operand);
        }
        match (name, &operands[..]) {
            ("round", [value]) => computed(relation, self.formula(name, [value.clone(), lit(1.0)])?),
            ("clamp", [value, least, most]) => {
                let is_sound = self.formula("<", [most.clone(), least.clone()])?.eq(lit(0.0));
                let capped = self.formula("clamp_max", [value.clone(), most.clone()])?;
                computed(relation.filter(is_sound)?, self.formula("clamp_min", [capped, least.clone()])?)
            }
            _ => computed(relation, self.formula(name, operands)?),
        }
    }

    fn sort(self, vector: &Expression, is_descending: bool, call: &Expression) -> Result<Relation> {
        if self.is_single {
            return step("Sort by value", Action::Sort { is_descending }, vec![self.vector(vector)?]);
        }
        if let Timing::Range { .. } = self.context.options.timing {
            let message = "sort is ineffective for range queries since results are always ordered by labels";
            self.context.language.shared.note(WARNING, message, &self.position(call));
        }
        self.vector(vector)
    }

    fn histogram(self, name: &str, parameters: &[Expression], buckets: &Expression) -> Result<Relation> {
        let action = match parameters {
            [fraction] => Action::HistogramQuantile([self.position(fraction), self.position(buckets)]),
            _ => Action::HistogramFraction(self.position(buckets)),
        };
        let inputs = [buckets].into_iter().chain(parameters).map(|input| self.vector(input));
        step(&format!("Compute {name} of each set of buckets"), action, inputs.collect::<Result<_>>()?)
    }

    pub(super) fn relabel(self, relabel: Relabel, series: Expr) -> Expr {
        self.call(Kernel::Labels(relabel), vec![series])
    }

    fn label_function(self, name: &str, texts: &[Expression]) -> Result<Relabel> {
        let (target, second) = (self.label_name(&texts[0])?, string(&texts[1]));
        if name == "label_join" {
            let sources = texts[2..].iter().map(|source| self.label_name(source)).collect::<Result<_>>()?;
            return Ok(Relabel::Join { target, separator: second, sources });
        }
        let pattern = string(&texts[3]).try_into().map_err(|cause: String| self.refusal(&texts[3], cause))?;
        Ok(Relabel::Replace { target, replacement: second, source: string(&texts[2]), pattern })
    }

    pub(super) fn label_name(self, text: &Expression) -> Result<String> {
        Some(string(text))
            .filter(|name| !name.is_empty())
            .ok_or_else(|| self.refusal(text, "a label name cannot be empty"))
    }

    /// `usual` and its kin, whose `parameters` are the period, their number and perhaps a zone.
    fn seasonal(
        self,
        statistic: Statistic,
        vector: &Expression,
        parameters: &[Expression],
        call: &Expression,
    ) -> Result<Relation> {
        const RESULT: &str = "statistic";
        let whole = |parameter: &Expression, scale: f64, message: &str| {
            let value = constant(parameter).map(|value| value * scale);
            let whole = value.filter(|value| *value >= 1.0 && (value - value.round()).abs() < 1e-6);
            whole.map(f64::round).ok_or_else(|| self.refusal(parameter, message))
        };
        let season = Season {
            keys: vec![SERIES.to_owned()],
            value: VALUE.to_owned(),
            period_ms: whole(&parameters[0], 1e3, "the period must be a duration, such as `1w`")? as i64,
            periods: whole(&parameters[1], 1.0, "the number of periods must be a whole number, such as `8`")?
                as usize,
            zone: parameters.get(2).map(string),
            outputs: vec![(RESULT.to_owned(), statistic)],
        };
        if let Some(fault) = season.fault(self.grid.step_ms()) {
            return Err(self.refusal(call, fault));
        }
        let periods = self.periods * season.periods;
        if periods > PERIODS_MAX {
            return Err(self.refusal(
                call,
                format!("with the calls around it, this reads more than {PERIODS_MAX} periods"),
            ));
        }
        let inner = Self { periods, is_single: false, ..self }.vector(vector)?;
        let values = step("Check that each series is there once", Action::Settle, vec![inner])?;
        computed(values.seasonal(season)?.filter(column(RESULT).is_not_null())?, column(RESULT))
    }
}
