//! Reads the records of a CSV file for replay, so that an engine's answers can be checked.

use std::path::Path;

use super::Stream;
use super::table::{self, Row};
use crate::{Payloads, Result};

const TIME_COLUMN: &str = "event_time";

/// Where a file has each column.
struct Layout {
    /// The position of each of [`Stream::columns`].
    columns: Vec<usize>,
    time: Option<usize>,
    width: usize,
}

impl Layout {
    fn of_first_row(stream: Stream, row: &Row) -> Result<Self> {
        let (columns, width) = (stream.columns(), row.fields.len());
        let expected = format!("{} and perhaps {TIME_COLUMN}", columns.join(", "));
        if !row.is_header() {
            if width != columns.len() && width != columns.len() + 1 {
                return Err(row.error(format!("found {width} fields, but {} have {expected}", stream.name())));
            }
            let time = (width > columns.len()).then_some(columns.len());
            return Ok(Self { columns: (0..columns.len()).collect(), time, width });
        }
        let names = row.names();
        let find = |column: &str| names.iter().position(|name| name == column);
        let require = |column: &&str| {
            find(column)
                .ok_or_else(|| row.error(format!("the header has no {column}; it must name {expected}")))
        };
        let layout = Self {
            columns: columns.iter().map(require).collect::<Result<_>>()?,
            time: find(TIME_COLUMN),
            width,
        };
        // Without an `event_time`, another column could be the user's times, which the clock's would replace.
        match (0..width).find(|position| layout.time.is_none() && !layout.columns.contains(position)) {
            Some(extra) => Err(row.error(format!(
                "column `{}` is unknown or repeated; expected {expected}",
                &row.fields[extra]
            ))),
            None => Ok(layout),
        }
    }
}

/// The first `count_max` records of a file, in the stream's wire format.
///
/// Columns go by the header's names, or by position if there is no header. A record keeps its own
/// `event_time`. If the file has none, or with `restamp`, it gets the time at which it is due.
pub fn read_records(stream: Stream, path: &Path, count_max: u64, restamp: bool) -> Result<Payloads> {
    let text = table::read(path)?;
    let mut rows = table::rows(path, &text);
    let empty = || table::file_error(path, "there are no records");
    let first = rows.next().ok_or_else(empty)??;
    let layout = Layout::of_first_row(stream, &first)?;
    let first = (!first.is_header()).then_some(Ok(first));

    let mut payloads = Payloads::default();
    for row in first.into_iter().chain(rows).take(count_max.try_into().unwrap_or(usize::MAX)) {
        let row = row?;
        let values = values(stream, &layout, &row)?;
        match layout.time.filter(|_| !restamp) {
            Some(time) => {
                payloads.push_verbatim(format!("{values}{}\n", row.integer(time, TIME_COLUMN)?).as_bytes())
            }
            None => payloads.push(values.as_bytes(), b"\n"),
        }
    }
    if payloads.is_empty() { Err(empty()) } else { Ok(payloads) }
}

/// The line up to its time.
fn values(stream: Stream, layout: &Layout, row: &Row) -> Result<String> {
    // A row may end before columns that are not used.
    if row.fields.len() > layout.width
        || layout.columns.iter().chain(&layout.time).any(|position| *position >= row.fields.len())
    {
        return Err(row.error(format!(
            "found {} fields, but the first row has {}",
            row.fields.len(),
            layout.width
        )));
    }
    let mut line = String::new();
    let mut columns = layout.columns.iter().zip(stream.columns());
    let (&position, name) = columns.next_back().expect("every stream has an amount");
    for (&position, name) in columns {
        line += &format!("{},", row.integer(position, name)?);
    }
    let amount = &row.fields[position];
    if !amount.parse().is_ok_and(f64::is_finite) {
        return Err(row.error(format!("{name} is `{amount}`, not a number such as 1234.5")));
    }
    Ok(line + amount + ",")
}
