//! What the planner must know of SPARQL. Ids mean nothing in another process, so summaries hold spellings.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Field, FieldRef};
use bifrons_engine::summaries::{Dialect, Meaning, NotANumber, Opened};
use bifrons_engine::{Result, Scan, Span};
use bifrons_term::{Lexicon, TERM_TYPE, Term, column};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{cast, lit};

use crate::aggregates::{Aggregate, float, statistic};
use crate::function::Helper;
use crate::language::json;
use crate::source::{Output, Pattern, Position};

/// The column of the subjects, when a scan no longer asks for one.
const SUBJECT: &str = "$subject";

#[derive(Debug)]
pub(crate) struct Terms(pub(crate) Arc<Lexicon>);

impl Dialect for Terms {
    fn meaning(&self, function: &str) -> Meaning {
        match Aggregate::parse(function) {
            Ok(Aggregate::Count) => Meaning::Count,
            Ok(Aggregate::Sum) => Meaning::Sum,
            Ok(Aggregate::Quantile(fraction)) => Meaning::Quantile(fraction, NotANumber::Spoils),
            Ok(Aggregate::GroupConcat(_)) | Err(_) => Meaning::Opaque,
            Ok(_) => Meaning::Accumulator,
        }
    }

    fn keeps_order(&self, function: &str) -> bool {
        function == Helper::OrderKey.name()
    }

    /// A constant subject is a label: the panes are those of all subjects.
    fn open(&self, scan: &Scan, fields: &[FieldRef], may_widen: bool) -> Result<Opened> {
        let (mut pattern, mut fields, mut predicates) =
            (Pattern::parse(&scan.source)?, fields.to_vec(), Vec::new());
        for (position, spelling) in
            pattern.constants.extract_if(.., |(position, _)| may_widen && *position == Position::Subject)
        {
            pattern.outputs.push(Output { position, spelled: true });
            fields.push(Arc::new(Field::new(SUBJECT, position.data_type(), true)));
            let subject = ScalarValue::new_primitive::<arrow::datatypes::Decimal128Type>(
                Some(Term::of(&spelling).0),
                &TERM_TYPE,
            )?;
            predicates.push(cast(bifrons_engine::column(SUBJECT), TERM_TYPE).eq(lit(subject)));
        }
        pattern.outputs.iter_mut().for_each(|output| output.spelled = true);
        let content = |output: &Output| match (output.position, &scan.cluster) {
            (Position::Object, Some(predicate)) => predicate.clone(),
            (position, _) => position.column().to_owned(),
        };
        Ok(Opened {
            contents: pattern.outputs.iter().map(content).collect(),
            selection: json(&(&pattern.graphs, &pattern.constants, &pattern.equal)),
            scan: Scan { source: json(&pattern), ..scan.clone() },
            fields,
            predicates,
            times: Span::ALWAYS,
        })
    }

    fn floats(&self, terms: &ArrayRef) -> Result<Float64Array> {
        Ok(column::terms(terms).iter().map(|&id| float(id, &self.0)).collect::<Vec<_>>().into())
    }

    fn results(&self, floats: Float64Array, are_counts: bool, _: &DataType) -> Result<ArrayRef> {
        let term = |value: f64| if are_counts { Term::integer(value as i64).0 } else { statistic(value) };
        Ok(column::from_terms(floats.iter().map(|value| value.map_or(Term::UNBOUND.0, term)).collect()))
    }

    fn has_plain_values(&self) -> bool {
        false
    }

    fn export(&self, terms: &ArrayRef) -> Option<ArrayRef> {
        let spellings = (*terms.data_type() == TERM_TYPE).then(|| column::spell(terms, &self.0))?;
        (spellings.null_count() == terms.null_count()).then(|| Arc::new(spellings) as _)
    }

    fn import(&self, spellings: &ArrayRef) -> Result<ArrayRef> {
        let ids = column::identify(spellings.as_string());
        self.0.learn(&ids, spellings.as_string());
        Ok(Arc::new(ids))
    }
}
