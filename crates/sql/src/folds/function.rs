//! The name and the types of each fold.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::DataType;
use bifrons_engine::{AggregateFunction, Error};

use super::best;
use super::pairs::Statistic;
use super::single::{Count, CountDistinct, Extreme, IntegerSum, Quantile, Spread, Sum, TextExtreme};
use crate::language::unreadable;

/// An aggregate. Its argument is a `Float64`, unless its name says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    IntegerSum,
    IntegerAvg,
    IntegerMin,
    IntegerMax,
    TextMin,
    TextMax,
    Spread {
        is_root: bool,
        is_sample: bool,
    },
    /// Between the two nearest values.
    Quantile(f64),
    /// Of its first argument against its second.
    Pairs(Statistic),
    /// The value in the row whose second argument, an integer or a float, is the largest or the smallest.
    Best {
        value: Kind,
        is_largest: bool,
    },
}

/// The types that values are brought to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Integer,
    Float,
    Text,
}

impl Kind {
    pub(crate) fn data_type(self) -> DataType {
        match self {
            Self::Integer => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Text => DataType::Utf8,
        }
    }
}

impl Function {
    const NAMED: [(&str, Self); 28] = [
        ("count", Self::Count),
        ("count distinct", Self::CountDistinct),
        ("sum", Self::Sum),
        ("avg", Self::Avg),
        ("min", Self::Min),
        ("max", Self::Max),
        ("integer sum", Self::IntegerSum),
        ("integer avg", Self::IntegerAvg),
        ("integer min", Self::IntegerMin),
        ("integer max", Self::IntegerMax),
        ("text min", Self::TextMin),
        ("text max", Self::TextMax),
        ("var", Self::Spread { is_root: false, is_sample: true }),
        ("var_pop", Self::Spread { is_root: false, is_sample: false }),
        ("stddev", Self::Spread { is_root: true, is_sample: true }),
        ("stddev_pop", Self::Spread { is_root: true, is_sample: false }),
        ("covar_pop", Self::Pairs(Statistic::Covariance { is_sample: false })),
        ("covar_samp", Self::Pairs(Statistic::Covariance { is_sample: true })),
        ("corr", Self::Pairs(Statistic::Correlation)),
        ("regr_slope", Self::Pairs(Statistic::Slope)),
        ("regr_intercept", Self::Pairs(Statistic::Intercept)),
        ("regr_r2", Self::Pairs(Statistic::Determination)),
        ("min_by", Self::Best { value: Kind::Float, is_largest: false }),
        ("max_by", Self::Best { value: Kind::Float, is_largest: true }),
        ("integer min_by", Self::Best { value: Kind::Integer, is_largest: false }),
        ("integer max_by", Self::Best { value: Kind::Integer, is_largest: true }),
        ("text min_by", Self::Best { value: Kind::Text, is_largest: false }),
        ("text max_by", Self::Best { value: Kind::Text, is_largest: true }),
    ];

    pub(crate) fn is_count(self) -> bool {
        matches!(self, Self::Count | Self::CountDistinct)
    }

    /// The type of its argument, unless any will do.
    pub(crate) fn argument(self) -> Option<DataType> {
        match self {
            Self::Count | Self::CountDistinct => None,
            Self::IntegerSum | Self::IntegerAvg | Self::IntegerMin | Self::IntegerMax => {
                Some(DataType::Int64)
            }
            Self::TextMin | Self::TextMax => Some(DataType::Utf8),
            Self::Best { value, .. } => Some(value.data_type()),
            _ => Some(DataType::Float64),
        }
    }

    /// A sum of integers is wider than they are, so that the cast after it can report an overflow.
    pub(crate) fn result(self) -> DataType {
        match self {
            Self::IntegerSum => DataType::Decimal128(38, 0),
            Self::IntegerAvg => DataType::Float64,
            _ => self.argument().unwrap_or(DataType::Int64),
        }
    }

    pub(crate) fn fold(self) -> Arc<dyn AggregateFunction> {
        match self {
            Self::Count => Arc::new(Count),
            Self::CountDistinct => Arc::new(CountDistinct),
            Self::Sum | Self::Avg => Arc::new(Sum { is_mean: self == Self::Avg }),
            Self::IntegerSum | Self::IntegerAvg => Arc::new(IntegerSum { is_mean: self == Self::IntegerAvg }),
            Self::Min | Self::Max | Self::IntegerMin | Self::IntegerMax => Arc::new(Extreme {
                flip: if matches!(self, Self::Min | Self::IntegerMin) { -1 } else { 0 },
                is_float: matches!(self, Self::Min | Self::Max),
            }),
            Self::TextMin => Arc::new(TextExtreme(Ordering::Less)),
            Self::TextMax => Arc::new(TextExtreme(Ordering::Greater)),
            Self::Spread { is_root, is_sample } => Arc::new(Spread { is_root, is_sample }),
            Self::Quantile(fraction) => Arc::new(Quantile(fraction)),
            Self::Pairs(statistic) => Arc::new(statistic),
            Self::Best { value, is_largest } => best::fold(value, is_largest),
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quantile(fraction) => write!(out, "quantile {fraction}"),
            _ => Self::NAMED
                .iter()
                .filter(|(_, own)| own == self)
                .try_for_each(|(name, _)| out.write_str(name)),
        }
    }
}

impl FromStr for Function {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = Self::NAMED.into_iter().find(|(name, _)| *name == text).map(|(_, function)| function);
        let quantile = || text.strip_prefix("quantile ")?.parse().ok().map(Self::Quantile);
        named.or_else(quantile).ok_or_else(|| unreadable(text))
    }
}
