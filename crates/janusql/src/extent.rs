//! Reads the settings between a window's square brackets. They may come in any order.

use crate::query::Extent;
use crate::token::Token;
use bifrons_diagnostic::{QueryError, Quoted, Result, nearest};
use bifrons_time::{TimeError, format_duration, parse_duration, parse_instant};

const SETTINGS: [&str; 8] = ["RANGE", "STEP", "OFFSET", "ORIGIN", "START", "END", "DISTINCT", "EMPTY"];

pub(crate) const EXTENT_HELP: &str =
    "write [RANGE PT30M STEP PT5M], [OFFSET P7D RANGE PT1H STEP PT5M] or [START 2025-03-01 END 2025-03-08]";

/// A setting's value in milliseconds, and its token.
type Setting<'a> = Option<(i64, &'a Token)>;

/// The window's extent, whether it is `DISTINCT`, and its `EMPTY`.
pub(crate) fn read(brackets: &Token) -> Result<(Extent, bool, i64)> {
    let [range, step, offset, origin, start, end, distinct, empty] = settings(brackets)?;
    let extent = match (range, start, end) {
        (None, Some((start_ms, _)), Some((end_ms, token)))
            if step.or(offset).or(origin).or(empty).is_none() =>
        {
            if start_ms > end_ms {
                return Err(token.error("the window ends before it starts").with_help("swap START and END"));
            }
            Extent::Fixed { start_ms, end_ms }
        }
        (Some(range), None, None) => {
            let (range_ms, step_ms) = (positive("RANGE", range)?, positive("STEP", step.unwrap_or(range))?);
            let origin_ms = origin.map_or(0, |(origin_ms, _)| origin_ms);
            match offset {
                None => Extent::Live { range_ms, step_ms, origin_ms },
                Some((offset_ms, _)) if offset_ms >= range_ms => {
                    Extent::Offset { offset_ms, range_ms, step_ms, origin_ms }
                }
                Some((offset_ms, token)) => {
                    return Err(token.error("RANGE exceeds OFFSET, so the window would reach into the future").with_help(
                        format!(
                            "OFFSET is how long ago the window starts; for one that ends {} ago, write OFFSET {}",
                            format_duration(offset_ms),
                            format_duration(offset_ms + range_ms)
                        ),
                    ));
                }
            }
        }
        _ => {
            let message = "a window has either a RANGE, or a START and an END and no other times";
            return Err(QueryError::new(&brackets.span, message).with_help(EXTENT_HELP));
        }
    };
    let (empty_ms, step_ms) = (empty.map_or(0, |own| own.0), step.or(range).map_or(1, |own| own.0));
    Ok((extent, distinct.is_some(), (empty_ms + step_ms - 1) / step_ms * step_ms))
}

fn positive(name: &str, (duration_ms, token): (i64, &Token)) -> Result<i64> {
    if duration_ms == 0 {
        return Err(token
            .error(format!("{name} must be above zero"))
            .with_help("write a duration such as PT5M"));
    }
    Ok(duration_ms)
}

/// The values in the order of [`SETTINGS`].
fn settings(brackets: &Token) -> Result<[Setting<'_>; 8]> {
    let mut values = [None; 8];
    let mut tokens = brackets.children.iter();
    while let Some(name) = tokens.next() {
        let index = SETTINGS.iter().position(|known| name.is(known)).ok_or_else(|| unknown(name))?;
        let value = if name.is("DISTINCT") {
            (0, name)
        } else {
            let token = tokens.next().filter(|token| !token.is_any(&SETTINGS));
            let token = token.ok_or_else(|| {
                name.error(format!("{} has no value", SETTINGS[index])).with_help(EXTENT_HELP)
            })?;
            let parse = if name.is_any(&["RANGE", "STEP", "OFFSET", "EMPTY"]) {
                parse_duration
            } else {
                parse_instant
            };
            let value_ms = parse(token.text.trim_matches(['"', '\'']))
                .map_err(|TimeError { message, help }| token.error(message).with_help(help))?;
            (value_ms, token)
        };
        if values[index].replace(value).is_some() {
            return Err(name.error(format!("{} is given twice", SETTINGS[index])).with_help("remove one"));
        }
    }
    Ok(values)
}

fn unknown(name: &Token) -> QueryError {
    let meant = if name.is("SLIDE") { Some("STEP") } else { nearest(&name.text, SETTINGS) };
    name.error(format!("unknown window setting {}", Quoted(&name.text)))
        .with_help(meant.map_or(EXTENT_HELP.to_owned(), |meant| format!("did you mean `{meant}`?")))
}
