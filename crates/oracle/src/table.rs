//! Results, and their comparison.

use std::collections::HashMap;
use std::fmt::{self, Display};

use anyhow::{Result, bail, ensure};
use oxrdf::vocab::xsd;
use oxrdf::{BlankNode, Term};

use crate::functions::number;

/// Two numbers of one type agree if they differ by no more than this, or this share of the larger.
const TOLERANCE: f64 = 1e-9;

/// How many differing rows a failure lists from each side.
const ROWS_SHOWN_MAX: usize = 12;

/// The rows of all instants.
#[derive(Clone, Debug, Default)]
pub struct Table {
    /// The variables, without `?`.
    pub columns: Vec<String>,
    /// In order of their instants.
    pub rows: Vec<Row>,
}

/// One solution at one instant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    /// None if the query has no sliding window.
    pub instant_ms: Option<i64>,
    /// One for each column; none where it is unbound.
    pub cells: Vec<Option<Term>>,
}

/// Whether the order of the rows within an instant matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The rows are a multiset.
    Any,
    /// The rows are a sequence.
    Same,
}

/// Fails, listing the rows that differ, unless two tables agree.
///
/// Columns are matched by name and blank nodes up to renaming. Numbers must have the same type, and
/// are compared by value: integers exactly, the others within 1e-9.
pub fn compare(expected: &Table, actual: &Table, order: Order) -> Result<()> {
    let positions = expected.columns.iter().map(|name| actual.columns.iter().position(|other| other == name));
    let Some(positions) =
        positions.collect::<Option<Vec<_>>>().filter(|all| all.len() == actual.columns.len())
    else {
        bail!("expected the columns {:?}, but got {:?}", expected.columns, actual.columns);
    };
    let arrange =
        |row: &Row| Row { cells: positions.iter().map(|&index| row.cells[index].clone()).collect(), ..*row };
    let rows: Vec<Row> = actual.rows.iter().map(arrange).collect();

    let (missing, surplus) = unmatched(&expected.rows, &rows);
    if !missing.is_empty() || !surplus.is_empty() {
        let columns = Table { columns: expected.columns.clone(), rows: Vec::new() };
        let (wanted, got) = (expected.rows.len(), rows.len());
        bail!(
            "expected {wanted} rows and got {got}\n{columns}{}{}",
            list("missing", &missing),
            list("surplus", &surplus)
        );
    }
    let with_blanks = |row: &&Row| row.cells.iter().flatten().any(Term::is_blank_node);
    let [left, mut right] =
        [&expected.rows, &rows].map(|rows| rows.iter().filter(with_blanks).collect::<Vec<_>>());
    ensure!(
        can_rename(&left, &mut right, &[]),
        "the blank nodes differ\n{}{}",
        list("expected", &left),
        list("got", &right)
    );

    let is_in_place = |(left, right): (&Row, &Row)| order == Order::Any || is_alike(left, right);
    ensure!(rows.is_sorted_by_key(|row| row.instant_ms), "the instants are out of order\n{actual}");
    match expected.rows.iter().zip(&rows).position(|pair| !is_in_place(pair)) {
        Some(index) => bail!(
            "row {} is out of order\nexpected: {}\ngot: {}",
            index + 1,
            expected.rows[index],
            rows[index]
        ),
        None => Ok(()),
    }
}

/// The rows of each side that have no like on the other.
fn unmatched<'a>(expected: &'a [Row], actual: &'a [Row]) -> (Vec<&'a Row>, Vec<&'a Row>) {
    let mut buckets: HashMap<_, Vec<&Row>> = HashMap::new();
    let key = |row: &'a Row| {
        let exact = row.cells.iter().flatten().filter(|term| !term.is_blank_node() && number(term).is_none());
        (row.instant_ms, exact.collect::<Vec<_>>())
    };
    actual.iter().for_each(|row| buckets.entry(key(row)).or_default().push(row));
    let mut take_like = |row: &'a Row| {
        let bucket = buckets.get_mut(&key(row))?;
        Some(bucket.swap_remove(bucket.iter().position(|other| is_alike(row, other))?))
    };
    let missing = expected.iter().filter(|row| take_like(row).is_none()).collect();
    let mut surplus: Vec<_> = buckets.into_values().flatten().collect();
    surplus.sort_by_cached_key(|row| (row.instant_ms, row.to_string()));
    (missing, surplus)
}

/// Whether two rows agree, taking any blank node for any other.
fn is_alike(left: &Row, right: &Row) -> bool {
    left.instant_ms == right.instant_ms
        && left.cells.iter().zip(&right.cells).all(|pair| match pair {
            (left, right) if left == right => true,
            (Some(Term::BlankNode(_)), Some(Term::BlankNode(_))) => true,
            (Some(left @ Term::Literal(one)), Some(right @ Term::Literal(other)))
                if one.datatype() == other.datatype() =>
            {
                match (number(left), number(right)) {
                    _ if one.datatype() == xsd::INTEGER => {
                        one.value().parse::<i128>().is_ok_and(|one| Ok(one) == other.value().parse())
                    }
                    (Some(x), Some(y)) if x.is_finite() && y.is_finite() => {
                        (x - y).abs() <= TOLERANCE * x.abs().max(y.abs()).max(1.0)
                    }
                    (Some(x), Some(y)) => x == y || x.is_nan() && y.is_nan(),
                    _ => false,
                }
            }
            _ => false,
        })
}

/// Whether `renaming` extends to one that pairs off all the rows.
fn can_rename<'a>(
    expected: &[&'a Row],
    actual: &mut [&'a Row],
    renaming: &[(&'a BlankNode, &'a BlankNode)],
) -> bool {
    let Some((row, rest)) = expected.split_first() else { return true };
    (0..actual.len()).any(|index| {
        if !is_alike(row, actual[index]) || actual[..index].contains(&actual[index]) {
            return false;
        }
        let mut renaming = renaming.to_vec();
        for pair in row.cells.iter().zip(&actual[index].cells) {
            if let (Some(Term::BlankNode(from)), Some(Term::BlankNode(to))) = pair {
                match renaming.iter().find(|(left, right)| *left == from || *right == to) {
                    Some(known) if *known == (from, to) => {}
                    Some(_) => return false,
                    None => renaming.push((from, to)),
                }
            }
        }
        actual.swap(0, index);
        let is_complete = can_rename(rest, &mut actual[1..], &renaming);
        actual.swap(0, index);
        is_complete
    })
}

fn list(label: &str, rows: &[&Row]) -> String {
    let mut text: String = rows.iter().take(ROWS_SHOWN_MAX).map(|row| format!("{label}: {row}\n")).collect();
    if rows.len() > ROWS_SHOWN_MAX {
        text += &format!("{label}: {} more\n", rows.len() - ROWS_SHOWN_MAX);
    }
    text
}

impl Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = self.cells.iter().map(|cell| match cell {
            None => "-".to_owned(),
            Some(Term::Literal(literal)) if literal.datatype() == xsd::INTEGER => literal.value().to_owned(),
            Some(term) => match term.to_string().split_once("<http://www.w3.org/2001/XMLSchema#") {
                Some((value, datatype)) => format!("{value}xsd:{}", datatype.trim_end_matches('>')),
                None => term.to_string(),
            },
        });
        let instant = self.instant_ms.map(|instant_ms| format!("@{instant_ms}"));
        formatter.write_str(&instant.into_iter().chain(cells).collect::<Vec<_>>().join(" "))
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            formatter,
            "{}",
            self.columns.iter().map(|name| format!("?{name}")).collect::<Vec<_>>().join(" ")
        )?;
        self.rows.iter().try_for_each(|row| writeln!(formatter, "{row}"))
    }
}
