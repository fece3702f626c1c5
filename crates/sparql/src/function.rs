//! The scalar functions of a plan, as DataFusion functions.
//!
//! A whole SPARQL expression is one function, named by its text. So a function's name says all there is to
//! know about it, and a plan that is sent elsewhere needs nothing more.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type, TimestampMillisecondType};
use bifrons_engine::Result;
use bifrons_term::{Expression, Lexicon, TERM_TYPE, Term, UnknownFunction, column};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use oxrdf::Variable;
use spargebra::algebra::{self, GraphPattern};

use crate::aggregates::{float, statistic};
use crate::language::unreadable;
use crate::print;

/// Begins the name of an expression that is taken for its effective boolean value.
const TEST: &str = "holds ";
/// Follows the text of an expression that resolves IRIs, before the base.
const BASE: &str = "\n@base ";

/// The functions that are no SPARQL expression.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Helper {
    /// A term's text.
    Spell,
    /// Bytes that sort as `ORDER BY` sorts the term.
    OrderKey,
    /// A term that stands for those that compare as this one does.
    Kind,
    /// A timestamp as an `xsd:dateTime`.
    DateTime,
    /// A flag as an `xsd:boolean`.
    Boolean,
    /// A number as a float, and anything else as NaN.
    Float,
    /// A float as an `xsd:double`.
    Double,
    /// The argument that the first argument, an integer, numbers.
    Choose,
}

impl Helper {
    const ALL: [Self; 8] = [
        Self::Float,
        Self::Double,
        Self::Spell,
        Self::OrderKey,
        Self::Kind,
        Self::DateTime,
        Self::Boolean,
        Self::Choose,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Spell => "its spelling",
            Self::OrderKey => "its place in the order",
            Self::Kind => "its kind",
            Self::DateTime => "the instant",
            Self::Boolean => "whether it matched",
            Self::Float => "its float",
            Self::Double => "its term",
            Self::Choose => "the term of the template",
        }
    }
}

#[derive(Debug)]
enum Kernel {
    Value(Expression),
    Test(Expression),
    Helper(Helper, Arc<Lexicon>),
}

#[derive(Debug)]
pub(crate) struct Function {
    name: String,
    kernel: Kernel,
    signature: Signature,
}

impl Function {
    pub(crate) fn helper(helper: Helper, lexicon: &Arc<Lexicon>) -> Self {
        Self::new(helper.name().to_owned(), Kernel::Helper(helper, Arc::clone(lexicon)))
    }

    /// The value of `expression`, or if `test` is set its effective boolean value.
    pub(crate) fn expression(
        expression: &algebra::Expression,
        test: bool,
        base_iri: Option<&str>,
        lexicon: &Arc<Lexicon>,
    ) -> Result<Self, UnknownFunction> {
        let compiled = Expression::compile(expression, base_iri, Arc::clone(lexicon))?;
        let mut name = print::expression(expression);
        if let Some(base_iri) = base_iri.filter(|_| name.contains("IRI(")) {
            name += &format!("{BASE}{base_iri}");
        }
        Ok(if test {
            Self::new(format!("{TEST}{name}"), Kernel::Test(compiled))
        } else {
            Self::new(name, Kernel::Value(compiled))
        })
    }

    /// The function of this name.
    pub(crate) fn parse(name: &str, lexicon: &Arc<Lexicon>) -> Result<Self> {
        if let Some(helper) = Helper::ALL.into_iter().find(|helper| helper.name() == name) {
            return Ok(Self::helper(helper, lexicon));
        }
        let (text, base_iri) = name.split_once(BASE).map_or((name, None), |(text, base)| (text, Some(base)));
        let (text, test) = text.strip_prefix(TEST).map_or((text, false), |text| (text, true));
        let query = bifrons_janusql::parse(&format!("ASK {{ FILTER({text}) }}"), None).map_err(unreadable)?;
        let mut pattern = query.pattern();
        while let GraphPattern::Project { inner, .. } = pattern {
            pattern = inner;
        }
        let GraphPattern::Filter { expr, .. } = pattern else { return Err(unreadable(name)) };
        let mut expression = expr.clone();
        print::restore(&mut expression);
        Self::expression(&expression, test, base_iri, lexicon).map_err(unreadable)
    }

    fn new(name: String, kernel: Kernel) -> Self {
        let volatility = match &kernel {
            Kernel::Value(expression) | Kernel::Test(expression) if expression.is_volatile() => {
                Volatility::Volatile
            }
            _ => Volatility::Stable,
        };
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], volatility);
        Self { name, kernel, signature }
    }

    /// The variables that an expression takes as its arguments.
    pub(crate) fn variables(&self) -> &[Variable] {
        match &self.kernel {
            Kernel::Value(expression) | Kernel::Test(expression) => expression.variables(),
            Kernel::Helper(..) => &[],
        }
    }

    pub(crate) fn into_udf(self) -> Arc<ScalarUDF> {
        Arc::new(ScalarUDF::new_from_impl(self))
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.kernel {
            Kernel::Test(_) => DataType::Boolean,
            Kernel::Helper(Helper::Spell, _) => DataType::Utf8,
            Kernel::Helper(Helper::Float, _) => DataType::Float64,
            Kernel::Helper(Helper::OrderKey, _) => DataType::LargeBinary,
            Kernel::Value(_) | Kernel::Helper(..) => TERM_TYPE,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let columns =
            call.args.into_iter().map(|argument| argument.into_array(rows)).collect::<Result<Vec<_>>>()?;
        Ok(ColumnarValue::Array(match &self.kernel {
            Kernel::Value(expression) => expression.evaluate(&columns, rows),
            Kernel::Test(expression) => Arc::new(expression.test(&columns, rows)),
            Kernel::Helper(helper, lexicon) => help(*helper, &columns, lexicon),
        }))
    }
}

fn help(helper: Helper, columns: &[ArrayRef], lexicon: &Lexicon) -> ArrayRef {
    let first = &columns[0];
    column::from_terms(match helper {
        Helper::Spell => return Arc::new(column::spell(first, lexicon)),
        Helper::OrderKey => return column::order_keys(first, lexicon),
        Helper::Kind => return column::kinds(first, lexicon),
        Helper::Float => {
            return Arc::new(Float64Array::from_iter_values(
                column::terms(first).iter().map(|&id| float(id, lexicon)),
            ));
        }
        Helper::Double => first
            .as_primitive::<Float64Type>()
            .iter()
            .map(|value| statistic(value.unwrap_or(f64::NAN)))
            .collect(),
        Helper::DateTime => first
            .as_primitive::<TimestampMillisecondType>()
            .values()
            .iter()
            .map(|&time| Term::date_time(time).0)
            .collect(),
        Helper::Boolean => first.as_boolean().values().iter().map(|flag| Term::boolean(flag).0).collect(),
        Helper::Choose => {
            let choices: Vec<_> = columns[1..].iter().map(|choice| column::terms(choice)).collect();
            let choose = |(row, &index): (usize, &i128)| {
                Term(index).as_integer().map_or(0, |index| choices[index as usize][row])
            };
            column::terms(first).iter().enumerate().map(choose).collect()
        }
    })
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
