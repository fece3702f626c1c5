//! The operators and functions that map numbers to a number.

use chrono::{DateTime, Datelike, Timelike, Utc};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Formula {
    Unary(fn(f64) -> f64),
    Binary(fn(f64, f64) -> f64),
}

impl Formula {
    /// The function or operator of this name. A comparison gives 1 or 0.
    pub(crate) fn named(name: &str) -> Option<Self> {
        unary(name).map(Self::Unary).or_else(|| binary(name).map(Self::Binary))
    }
}

fn unary(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "negate" => |x| -x,
        "abs" => f64::abs,
        "ceil" => f64::ceil,
        "floor" => f64::floor,
        "exp" => f64::exp,
        "ln" => f64::ln,
        "log2" => f64::log2,
        "log10" => f64::log10,
        "sqrt" => f64::sqrt,
        "sgn" => |x| if x == 0.0 { x } else { x.signum() },
        "deg" => |x| x * 180.0 / std::f64::consts::PI,
        "rad" => |x| x * std::f64::consts::PI / 180.0,
        "sin" => f64::sin,
        "cos" => f64::cos,
        "tan" => f64::tan,
        "asin" => f64::asin,
        "acos" => f64::acos,
        "atan" => f64::atan,
        "sinh" => f64::sinh,
        "cosh" => f64::cosh,
        "tanh" => f64::tanh,
        "asinh" => f64::asinh,
        "acosh" => f64::acosh,
        "atanh" => f64::atanh,
        "minute" => |x| calendar(x, |time| time.minute()),
        "hour" => |x| calendar(x, |time| time.hour()),
        "day_of_week" => |x| calendar(x, |time| time.weekday().num_days_from_sunday()),
        "day_of_month" => |x| calendar(x, |time| time.day()),
        "day_of_year" => |x| calendar(x, |time| time.ordinal()),
        "days_in_month" => |x| calendar(x, |time| time.num_days_in_month()),
        "month" => |x| calendar(x, |time| time.month()),
        "year" => |x| calendar(x, |time| time.year()),
        _ => return None,
    })
}

pub(crate) fn binary(name: &str) -> Option<fn(f64, f64) -> f64> {
    Some(match name {
        "+" => |x, y| x + y,
        "-" => |x, y| x - y,
        "*" => |x, y| x * y,
        "/" => |x, y| x / y,
        "%" => |x, y| x % y,
        "^" => f64::powf,
        "atan2" => f64::atan2,
        "==" => |x, y| f64::from(x == y),
        "!=" => |x, y| f64::from(x != y),
        "<" => |x, y| f64::from(x < y),
        "<=" => |x, y| f64::from(x <= y),
        ">" => |x, y| f64::from(x > y),
        ">=" => |x, y| f64::from(x >= y),
        // Unlike `f64::max` and `f64::min`, these pass on a NaN.
        "clamp_min" => |x, least| {
            if x < least || least.is_nan() { least } else { x }
        },
        "clamp_max" => |x, most| if x > most || most.is_nan() { most } else { x },
        // The inverse of a step such as 0.1 is exact, which the step is not.
        "round" => |x, step| (x * step.recip() + 0.5).floor() / step.recip(),
        _ => return None,
    })
}

/// A field of the date and time in UTC of some Unix seconds.
fn calendar<T: Into<f64>>(seconds: f64, field: fn(DateTime<Utc>) -> T) -> f64 {
    let time = DateTime::from_timestamp(seconds as i64, 0).filter(|_| !seconds.is_nan());
    time.map_or(f64::NAN, |time| field(time).into())
}
