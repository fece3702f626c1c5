//! JSON with `{{column}}` in its strings. It is parsed before any value is put in, so no value can change its shape.

use bifrons::arrow::datatypes::Schema;
use serde_json::Value;

use super::column;
use crate::error::{Result, invalid};

/// What a template can name beside the columns.
const ENVELOPE: [&str; 7] = ["key", "op", "id", "query", "seq", "revision", "window_end"];

pub(super) enum Template {
    /// Text, and the paths whose values stand between its pieces.
    Text(Vec<String>, Vec<String>),
    /// `"{{json path}}"`, which gives the value with its type.
    Typed(String),
    Array(Vec<Self>),
    Object(Vec<(String, Self)>),
    Fixed(Value),
}

impl Template {
    pub fn of_json(text: &str) -> Result<Self> {
        let unreadable = |error: serde_json::Error| {
            invalid!(
                "body must be JSON, with each {{{{column}}}} within quotes: see its column {}",
                error.column()
            )
        };
        Self::new(serde_json::from_str(text).map_err(unreadable)?)
    }

    pub fn new(value: Value) -> Result<Self> {
        Ok(match value {
            Value::String(text) => Self::of_text(&text)?,
            Value::Array(items) => Self::Array(items.into_iter().map(Self::new).collect::<Result<_>>()?),
            Value::Object(fields) => {
                let field = |(name, value)| Ok((name, Self::new(value)?));
                Self::Object(fields.into_iter().map(field).collect::<Result<_>>()?)
            }
            fixed => Self::Fixed(fixed),
        })
    }

    fn of_text(text: &str) -> Result<Self> {
        let mut parts = text.split("{{");
        let (mut pieces, mut paths) = (Vec::from_iter(parts.next().map(str::to_owned)), Vec::new());
        for part in parts {
            let (path, piece) =
                part.split_once("}}").ok_or_else(|| invalid!("a {{{{ of a template has no }}}}"))?;
            paths.push(path.trim().to_owned());
            pieces.push(piece.to_owned());
        }
        match paths.iter().find_map(|path| path.strip_prefix("json ")) {
            Some(path) if pieces == ["", ""] => Ok(Self::Typed(path.trim().to_owned())),
            Some(_) => Err(invalid!("{{{{json …}}}} must be a whole string of its template")),
            None => Ok(Self::Text(pieces, paths)),
        }
    }

    /// Refuses a path that begins with no column of `schema`.
    pub fn check(&self, schema: &Schema) -> Result<()> {
        let check = |path: &String| {
            let first = path.split('.').next().unwrap_or_default();
            let is_known = ENVELOPE.contains(&first) || column(schema, path).is_ok();
            if is_known { Ok(()) } else { column(schema, first).map(drop) }
        };
        match self {
            Self::Text(_, paths) => paths.iter().try_for_each(check),
            Self::Typed(path) => check(path),
            Self::Array(items) => items.iter().try_for_each(|item| item.check(schema)),
            Self::Object(fields) => fields.iter().try_for_each(|(_, field)| field.check(schema)),
            Self::Fixed(_) => Ok(()),
        }
    }

    /// Puts in the values of an envelope's row, or else of the envelope. One that is absent is null, or no text.
    pub fn fill(&self, envelope: &Value) -> Value {
        let value =
            |path: &str| find(&envelope["row"], path).or_else(|| envelope.get(path)).unwrap_or(&Value::Null);
        match self {
            Self::Text(pieces, paths) => {
                let values = paths.iter().map(|path| text(value(path)));
                itertools::interleave(pieces.iter().cloned(), values).collect::<String>().into()
            }
            Self::Typed(path) => value(path).clone(),
            Self::Array(items) => items.iter().map(|item| item.fill(envelope)).collect(),
            Self::Object(fields) => {
                fields.iter().map(|(name, field)| (name.clone(), field.fill(envelope))).collect()
            }
            Self::Fixed(value) => value.clone(),
        }
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A name may itself hold dots, and its letter case matters only where it must.
fn find<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let fields = value.as_object()?;
    let field = |name: &str| {
        let alike = || fields.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        fields.get(name).or_else(alike)
    };
    field(path).or_else(|| path.split_once('.').and_then(|(first, rest)| find(field(first)?, rest)))
}
