//! The functions and aggregations that exist, and the types that they take and give.

use std::ops::Range;

use bifrons_diagnostic::{QueryError, Quoted, Result, nearest};

use super::Expression;
use super::Type::{self, Range as Samples, Scalar, String, Vector};

/// Functions with the same types.
pub(super) struct Signature {
    /// Separated by spaces.
    names: &'static str,
    takes: &'static [Type],
    /// How many arguments there may be. Any beyond `takes` have its last type.
    count: Range<usize>,
    gives: Type,
}

const fn fixed(names: &'static str, takes: &'static [Type], gives: Type) -> Signature {
    Signature { names, takes, count: takes.len()..takes.len() + 1, gives }
}

const fn last_optional(names: &'static str, takes: &'static [Type]) -> Signature {
    Signature { names, takes, count: takes.len() - 1..takes.len() + 1, gives: Vector }
}

const FUNCTIONS: &[Signature] = &[
    fixed("rate irate increase delta idelta deriv changes resets", &[Samples], Vector),
    fixed("pi time", &[], Scalar),
    fixed("scalar", &[Vector], Scalar),
    fixed("vector", &[Scalar], Vector),
    fixed(
        "abs ceil floor exp ln log2 log10 sqrt sgn deg rad absent sort sort_desc timestamp",
        &[Vector],
        Vector,
    ),
    fixed("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", &[Vector], Vector),
    fixed("clamp_min clamp_max", &[Vector, Scalar], Vector),
    fixed("clamp", &[Vector, Scalar, Scalar], Vector),
    last_optional("round", &[Vector, Scalar]),
    last_optional("minute hour day_of_week day_of_month day_of_year days_in_month month year", &[Vector]),
    fixed("sum_over_time avg_over_time min_over_time max_over_time count_over_time", &[Samples], Vector),
    fixed("stddev_over_time stdvar_over_time first_over_time last_over_time", &[Samples], Vector),
    fixed("present_over_time absent_over_time", &[Samples], Vector),
    fixed("quantile_over_time", &[Scalar, Samples], Vector),
    fixed("predict_linear", &[Samples, Scalar], Vector),
    fixed("histogram_quantile", &[Scalar, Vector], Vector),
    fixed("histogram_fraction", &[Scalar, Scalar, Vector], Vector),
    last_optional("usual unusual usual_low usual_high", &[Vector, Scalar, Scalar, String]),
    fixed("label_replace", &[Vector, String, String, String, String], Vector),
    Signature {
        names: "label_join",
        takes: &[Vector, String, String, String],
        count: 3..usize::MAX,
        gives: Vector,
    },
];

const AGGREGATIONS: &[Signature] = &[
    fixed("sum avg min max count group stddev stdvar", &[Vector], Vector),
    fixed("topk bottomk quantile", &[Scalar, Vector], Vector),
    fixed("count_values", &[String, Vector], Vector),
];

const FOR_NATIVE_HISTOGRAMS: &str =
    "histogram_avg histogram_count histogram_sum histogram_stddev histogram_stdvar";

const EXPERIMENTAL: &str = "double_exponential_smoothing end histogram_quantiles info integral limit_ratio limitk \
    mad_over_time max_of min_of range sort_by_label sort_by_label_desc start start_timestamp step \
    ts_of_first_over_time ts_of_last_over_time ts_of_max_over_time ts_of_min_over_time";

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

/// The error for a feature that Prometheus itself has only behind a flag.
pub(super) fn experimental(place: &Range<usize>, feature: &str) -> QueryError {
    QueryError::new(place, format!("{feature} is experimental in Prometheus, and not supported"))
}

pub(super) fn for_native_histograms(place: &Range<usize>, name: &str) -> QueryError {
    QueryError::new(place, format!("`{name}` reads native histograms, which are not supported"))
        .with_help("a classic histogram has the series `_bucket`, `_sum` and `_count`")
}

impl Signature {
    pub(super) fn of_aggregation(name: &str) -> Option<&'static Self> {
        AGGREGATIONS.iter().find(|signature| lists(signature.names, name))
    }

    /// The signature of the function `name`, which stands at `place`.
    pub(super) fn of_function(name: &str, place: &Range<usize>) -> Result<&'static Self> {
        if let Some(signature) = FUNCTIONS.iter().find(|signature| lists(signature.names, name)) {
            return Ok(signature);
        }
        if lists(EXPERIMENTAL, name) {
            return Err(experimental(place, &format!("`{name}`")));
        }
        if lists(FOR_NATIVE_HISTOGRAMS, name) {
            return Err(for_native_histograms(place, name));
        }
        let error = QueryError::new(place, format!("there is no function {}", Quoted(name)));
        let known = FUNCTIONS.iter().chain(AGGREGATIONS).flat_map(|signature| signature.names.split(' '));
        Err(match nearest(name, known) {
            Some(similar) => error.with_help(format!("did you mean `{similar}`?")),
            None => error,
        })
    }

    /// The type of the call of `name` at `place`, if its arguments fit.
    pub(super) fn check(&self, name: &str, arguments: &[Expression], place: &Range<usize>) -> Result<Type> {
        if !self.count.contains(&arguments.len()) {
            let takes: Vec<_> = self.takes.iter().map(Type::to_string).collect();
            let message =
                format!("`{name}` takes ({}), but has {} argument(s)", takes.join(", "), arguments.len());
            return Err(QueryError::new(place, message));
        }
        let wanted = self.takes.iter().chain(self.takes.last().into_iter().cycle());
        match arguments.iter().zip(wanted).find(|(argument, wanted)| argument.gives != **wanted) {
            Some((argument, &wanted)) => Err(mismatch(argument, wanted, &format!("`{name}`"))),
            None => Ok(self.gives),
        }
    }
}

/// The error for an `argument` of `taker` that is not of the type `wanted`.
pub(super) fn mismatch(argument: &Expression, wanted: Type, taker: &str) -> QueryError {
    let message = format!("expected type {wanted} in {taker}, got {}", argument.gives);
    let error = QueryError::new(&argument.place, message);
    match (argument.gives, wanted) {
        (Vector, Samples) => {
            error.with_help("add a range such as `[5m]` to a selector, or `[5m:]` to anything else")
        }
        (Samples, Vector) => {
            error.with_help("apply a function such as `rate` or `avg_over_time` to the range")
        }
        (Vector, Scalar) => error.with_help("`scalar(…)` gives the value of a vector with one series"),
        (Scalar, Vector) => error.with_help("`vector(…)` makes a series of a number"),
        _ => error,
    }
}
