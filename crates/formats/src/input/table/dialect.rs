//! The separator and the header of CSV, told from its first rows.

use hashbrown::HashSet;

use super::csv::{cells, skip_blank_rows};
use super::fault::{BadRecord, Fault};
use super::layout::Table;
use super::record::{COLUMNS_MAX, is_same_name};
use super::scan::line_end;
use super::syntax::Cursor;
use super::{DateOrder, TableOptions, numbers, times};

const ROWS_SEEN: usize = 32;

/// Of those that fit equally well, a later one wins: commas are also in numbers, and bars in lists.
const SEPARATORS: [u8; 4] = [b'|', b',', b';', b'\t'];

#[derive(Clone)]
pub(super) struct Dialect {
    pub separator: u8,
    /// The name of each cell of a row. They are distinct.
    pub names: Vec<String>,
    /// The text before the first record, if that has a header.
    pub header: Option<Vec<u8>>,
}

struct Row {
    start: usize,
    end: usize,
    /// How many cells it has.
    width: usize,
    /// Those up to the last that is not empty.
    cells: Vec<String>,
}

impl Dialect {
    /// Moves the cursor past the header.
    pub fn detect(cursor: &mut Cursor<'_>, table: &Table) -> Result<Self, BadRecord> {
        let (text, start, options) = (cursor.whole_lines(), cursor.at, &*table.options);
        let mut stated = options.separator.and_then(|separator| u8::try_from(separator).ok());
        // Excel's way to state the separator.
        if let Some([b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..]) = text.get(start..) {
            stated = stated.or(Some(*separator));
            cursor.at = line_end(text, start).unwrap_or(start);
        }
        let declared: Vec<_> = options.data_columns().collect();
        let candidates = SEPARATORS.map(|separator| (separator, rows(text, cursor.at, separator)));
        let fitting =
            candidates.iter().filter_map(|(separator, rows)| Some((*separator, fit(rows, declared.len())?)));
        let separator =
            stated.or(fitting.max_by_key(|&(_, fit)| fit).map(|(separator, _)| separator)).unwrap_or(b',');
        let rows = rows(text, cursor.at, separator);
        let is_declared = |cell: &String| declared.iter().any(|name| is_same_name(name, cell));
        let header = find_header(&rows).filter(|row| {
            options
                .header
                .unwrap_or(declared.is_empty() || (row.cells.iter().any(is_declared) && row.has_names()))
        });
        let mut names = table.positional_names();
        match header {
            Some(row) if declared.is_empty() || row.cells.iter().any(is_declared) => {
                names = row.names(&text[row.start..row.end], options).map_err(|cause| BadRecord {
                    at: row.start,
                    next: Some(row.end),
                    fault: Box::new(Fault::Misfit(cause)),
                })?;
            }
            _ if names.is_empty() => {
                names =
                    (1..=rows.first().map_or(0, |row| row.width.min(COLUMNS_MAX + 1))).map(unnamed).collect()
            }
            _ => {}
        }
        cursor.at = header.map_or(cursor.at, |row| row.end);
        Ok(Self { separator, names, header: header.map(|row| text[start..row.end].to_vec()) })
    }

    /// Whether a line has most of these names, as the header of another file or connection would.
    pub fn is_header(&self, line: &[u8]) -> bool {
        let is_among = |row: &Row, name: &str| row.cells.iter().any(|cell| is_same_name(cell, name));
        rows(line, 0, self.separator).first().is_some_and(|row| {
            2 * self.names.iter().filter(|name| is_among(row, name)).count() > self.names.len()
        })
    }

    /// Whether a line has a name for each cell, whichever names they are.
    pub fn could_be_header(&self, line: &[u8]) -> bool {
        let is_full = |row: &Row| row.filled() >= self.names.len().max(2) && row.has_names();
        SEPARATORS
            .iter()
            .chain([&self.separator])
            .any(|&separator| rows(line, 0, separator).first().is_some_and(is_full))
    }
}

fn unnamed(position: usize) -> String {
    format!("column{position}")
}

fn rows(text: &[u8], mut start: usize, separator: u8) -> Vec<Row> {
    let next = || {
        start = Some(skip_blank_rows(text, start, separator)).filter(|&start| start < text.len())?;
        let mut row = Row { start, end: 0, width: 0, cells: Vec::new() };
        let end = cells(text, start, separator, |cell| {
            row.width += 1;
            if row.width <= 2 * COLUMNS_MAX {
                row.cells.push(String::from_utf8_lossy(cell).trim().to_owned());
            }
        });
        while row.cells.pop_if(|cell| cell.is_empty()).is_some() {}
        start = end.unwrap_or_else(|_| line_end(text, start).unwrap_or(text.len()));
        Some(Row { end: start, ..row })
    };
    std::iter::from_fn(next).take(ROWS_SEEN).collect()
}

/// The most frequent of some counts, and the largest of those that are as frequent.
fn most_frequent(counts: impl Iterator<Item = usize> + Clone) -> Option<usize> {
    counts.clone().max_by_key(|&count| (counts.clone().filter(|&other| other == count).count(), count))
}

/// How well a separator makes a table of these rows, if at all. Greater is better.
fn fit(rows: &[Row], declared: usize) -> Option<(bool, usize)> {
    let width = most_frequent(rows.iter().map(|row| row.width).filter(|&width| width > 1))?;
    let first = rows.iter().position(|row| row.width == width)?;
    let agreeing = rows.iter().filter(|row| row.width == width).count();
    (first == 0 || (agreeing > 1 && 2 * agreeing > rows.len() - first))
        .then_some((width == declared, agreeing))
}

/// The first row, unless it is a title or names groups of columns, and a fuller row of names follows.
fn find_header(rows: &[Row]) -> Option<&Row> {
    let width = most_frequent(rows[rows.len() / 2..].iter().map(|row| row.cells.len()))?;
    // A data frame's index has no name.
    let is_full =
        |row: &Row| row.filled() + usize::from(row.cells.first().is_some_and(String::is_empty)) >= width;
    let position = rows.iter().position(is_full).filter(|&position| {
        let are_titles = rows[..position].iter().all(|row| row.filled() == 1 && rows[position].filled() > 1);
        let has_values_below = rows.get(position + 1).is_some_and(|row| !row.has_names());
        rows[position].has_names() && (are_titles || has_values_below)
    });
    rows.get(position.unwrap_or(0))
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Whether no cell is a date or a number. A year may be a name.
    fn has_names(&self) -> bool {
        let is_value = |cell: &String| {
            let is_number = |mark| numbers::spell(cell, mark, &mut String::new()).is_some();
            let is_date = |order| times::parse(cell.as_bytes(), Some(order)).is_some();
            cell.contains(|c: char| c.is_ascii_digit())
                && !cell.parse().is_ok_and(|year: u16| (1900..=2100).contains(&year))
                && (is_number(b'.')
                    || is_number(b',')
                    || is_date(DateOrder::DayFirst)
                    || is_date(DateOrder::MonthFirst))
        };
        !self.cells.iter().any(is_value)
    }

    /// The names in a header that is written as `text`.
    fn names(&self, text: &[u8], options: &TableOptions) -> Result<Vec<String>, String> {
        if text.contains(&0) || str::from_utf8(text).is_err() {
            return Err("this is not UTF-8 text: save it as UTF-8".into());
        } else if text.starts_with(b"{\"") || text.starts_with(b"[{") {
            return Err("this is JSON, not CSV: name the format".into());
        } else if options.header.is_none() && !self.has_names() {
            return Err(
                "this row holds values where the names of the columns should be: add a header, declare \
                        the columns, or set the option header to true or false"
                    .into(),
            );
        }
        options.check_present(&self.cells)?;
        let (mut names, mut taken) = (Vec::new(), HashSet::new());
        for (position, cell) in (1..).zip(&self.cells) {
            let mut name = if cell.is_empty() { unnamed(position) } else { cell.clone() };
            while !taken.insert(name.clone()) {
                name = format!("{name}_{position}");
            }
            names.push(name);
        }
        Ok(names)
    }
}
