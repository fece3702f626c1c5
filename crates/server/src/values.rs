//! Values that users write alike in flags, `bifrons.toml`, JSON and URLs.

use std::fmt;
use std::str::FromStr;

use bifrons::live::Start;
use serde::de::{self, Deserialize, Deserializer, Visitor};
use sha2::{Digest, Sha256};

/// Lets each type be read from text, or from a number or boolean as if that were text.
macro_rules! deserialize_from_str {
    ($($name:ty),+) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Scalar)?.parse().map_err(de::Error::custom)
            }
        }
    )+};
}
deserialize_from_str!(Flag, Milliseconds, Number, Origin, Size, StartAt, Time, Token, Word);

struct Scalar;

impl Visitor<'_> for Scalar {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text or a number")
    }

    fn visit_str<E>(self, value: &str) -> Result<String, E> {
        Ok(value.to_owned())
    }

    fn visit_bool<E>(self, value: bool) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_i64<E>(self, value: i64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_u64<E>(self, value: u64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_f64<E>(self, value: f64) -> Result<String, E> {
        Ok(value.to_string())
    }
}

/// A switch. In a URL, its name alone turns it on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flag(pub bool);

impl FromStr for Flag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "" | "1" | "true" => Ok(Self(true)),
            "0" | "false" => Ok(Self(false)),
            _ => Err("write 1 or 0, or true or false".into()),
        }
    }
}

/// An instant, written as RFC 3339 or milliseconds since the Unix epoch.
#[derive(Clone, Copy)]
pub(crate) struct Time(pub i64);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        bifrons::parse_instant(text).map(Self).map_err(|error| error.to_string())
    }
}

/// A number, which in a URL is text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Number(pub f64);

impl FromStr for Number {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("{text:?} is not a number"))
    }
}

/// Any value, as text.
#[derive(Debug)]
pub(crate) struct Word(pub String);

impl FromStr for Word {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

/// A duration, written as milliseconds, in ISO 8601, or with units such as `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Milliseconds(pub u64);

impl FromStr for Milliseconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        bifrons::duration_ms(text).map(Self).map_err(|error| error.to_string())
    }
}

/// Where a query starts, written as `now`, `beginning` or an instant.
#[derive(Clone, Copy, Debug)]
pub struct StartAt(pub Start);

impl FromStr for StartAt {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(match text.to_ascii_lowercase().as_str() {
            "now" => Start::LiveEnd,
            "beginning" => Start::Beginning,
            _ => Start::At(text.parse::<Time>().map_err(|error| format!("{error}, or now, or beginning"))?.0),
        }))
    }
}

/// A number of bytes, written with a unit: `512MiB`, `1.5 GB` or `4g`. A single letter is a binary unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let unit_bytes = ["k", "m", "g", "t"].into_iter().zip(1..).find_map(|(prefix, power)| {
            match unit.strip_prefix(prefix)? {
                "" | "i" | "ib" => Some(1024_f64.powi(power)),
                "b" => Some(1000_f64.powi(power)),
                _ => None,
            }
        });
        let bytes = number.trim().parse().ok().zip(unit_bytes).map(|(number, unit): (f64, _)| number * unit);
        let bytes = bytes.filter(|&bytes| bytes >= 1.0);
        bytes.map(|bytes| Self(bytes as usize)).ok_or_else(|| "write a size such as 512MiB or 4GB".into())
    }
}

/// The origin of web pages, such as `https://dashboard.example`, or `*` for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(pub(crate) String);

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let origin = url::Url::parse(text).ok().filter(|url| url.path() == "/").map(|url| url.origin());
        match origin.filter(url::Origin::is_tuple) {
            Some(origin) => Ok(Self(origin.ascii_serialization())),
            None if text == "*" => Ok(Self(text.to_owned())),
            None => Err("write an origin such as https://dashboard.example or http://localhost:3000".into()),
        }
    }
}

/// A bearer token. Only its hash is kept, so it cannot be shown, and comparing tells nothing by its timing.
#[derive(Clone, PartialEq, Eq)]
pub struct Token([u8; 32]);

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{FEFF}').trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("a token is one word of ASCII letters, digits and signs, and is not empty".into());
        }
        Ok(Self(Sha256::digest(text).into()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_its_unit() {
        for (text, bytes) in
            [("512MiB", 512 << 20), ("1.5 GB", 1_500_000_000), ("4g", 4 << 30), ("2Ki", 2048)]
        {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for text in ["", "1024", "0GB", "-1GB", "GB", "4 gallons", "1,5GB"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_origin_is_spelled_as_browsers_send_it() {
        assert_eq!("HTTPS://Dash.Example:443/".parse(), Ok(Origin("https://dash.example".into())));
        for text in ["localhost:3000", "null", "https://dash.example/page", "file:///"] {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }
}
