//! Matches one triple pattern against the quads of a part.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type, TimestampMillisecondType, UInt8Type};
use bifrons_engine::{PartReader, Result, Selection, Source, flatten};
use bifrons_term::column::{self, Forms};
use bifrons_term::{Lexicon, TERM_TYPE, Term};
use serde::{Deserialize, Serialize};

use crate::language::unreadable;

/// A field of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Position {
    Subject,
    Predicate,
    Object,
    Graph,
    Time,
}

impl Position {
    fn column(self) -> &'static str {
        match self {
            Self::Subject => "subject",
            Self::Predicate => "predicate",
            Self::Object => "object",
            Self::Graph => "graph",
            Self::Time => "time",
        }
    }

    /// Names keep their dictionary, so that an operator looks each up once.
    pub(crate) fn data_type(self) -> DataType {
        match self {
            Self::Object | Self::Time => TERM_TYPE,
            _ => DataType::Dictionary(Box::new(DataType::Int32), Box::new(TERM_TYPE)),
        }
    }
}

/// Which graphs match.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Graphs {
    All,
    Default,
    Named,
    /// The named graphs with these spellings.
    Among(Vec<String>),
}

/// A column of the scan.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Output {
    pub(crate) position: Position,
    /// Whether the query needs the terms' text, and not only to compare them.
    pub(crate) spelled: bool,
}

/// The description of a scan.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pattern {
    /// The pattern in words.
    pub(crate) label: String,
    pub(crate) graphs: Graphs,
    /// Positions with the spelling that they must have.
    pub(crate) constants: Vec<(Position, String)>,
    /// Positions that hold the same variable.
    pub(crate) equal: Vec<(Position, Position)>,
    pub(crate) outputs: Vec<Output>,
}

impl Pattern {
    pub(crate) fn parse(description: &str) -> Result<Self> {
        serde_json::from_str(description).map_err(unreadable)
    }
}

#[derive(Debug)]
pub(crate) struct QuadSource {
    pattern: Pattern,
    lexicon: Arc<Lexicon>,
}

impl Source for QuadSource {
    fn read(&self, part: &PartReader<'_>, rows: &mut Selection) -> Result<Vec<ArrayRef>> {
        self.keep_graphs(part, rows)?;
        for (position, spelling) in &self.pattern.constants {
            if !rows.is_empty()
                && (*position != Position::Predicate || part.part().cluster() != Some(spelling))
            {
                keep_among(part, *position, &[Term::of(spelling).0], rows)?;
            }
        }
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        for &(one, other) in &self.pattern.equal {
            let (one, other) = (column::terms(&ids(part, one)?), column::terms(&ids(part, other)?));
            rows.retain(|row| one[row] == other[row]);
        }
        self.pattern.outputs.iter().map(|&output| self.output(part, output, rows)).collect()
    }
}

impl QuadSource {
    pub(crate) fn new(pattern: Pattern, lexicon: Arc<Lexicon>) -> Self {
        Self { pattern, lexicon }
    }

    fn keep_graphs(&self, part: &PartReader<'_>, rows: &mut Selection) -> Result<()> {
        let (graphs, defaults) = (&self.pattern.graphs, part.part().null_count("graph"));
        let wants_default = *graphs == Graphs::Default;
        if *graphs == Graphs::All {
            return Ok(());
        }
        if defaults > 0 && defaults < part.part().rows() {
            let column = part.column("graph")?;
            rows.retain(|row| column.is_null(row) == wants_default);
        } else if (defaults > 0) != wants_default {
            *rows = Selection::Range(0..0);
        }
        if let (Graphs::Among(names), false) = (graphs, rows.is_empty()) {
            let names: Vec<_> = names.iter().map(|name| Term::of(name).0).collect();
            keep_among(part, Position::Graph, &names, rows)?;
        }
        Ok(())
    }

    fn output(&self, part: &PartReader<'_>, output: Output, rows: &Selection) -> Result<ArrayRef> {
        if output.position == Position::Time {
            let times = rows.of(&part.column("time")?)?;
            let times = times.as_primitive::<TimestampMillisecondType>().values();
            return Ok(column::from_terms(times.iter().map(|&time| Term::date_time(time).0).collect()));
        }
        if output.position == Position::Object
            && let Some(numbers) = numbers(part, rows)?
        {
            return Ok(numbers);
        }
        let ids = rows.of(&ids(part, output.position)?)?;
        if output.spelled {
            self.learn(ids.as_dictionary(), part.column(output.position.column())?.as_dictionary())?;
        }
        if output.position == Position::Object { flatten(&ids) } else { Ok(ids) }
    }

    /// Teaches the lexicon the whole dictionary, or only the entries of the rows if those are fewer.
    fn learn(&self, ids: &DictionaryArray<Int32Type>, stored: &DictionaryArray<Int32Type>) -> Result<()> {
        let (mut known, mut spellings) = (Arc::clone(ids.values()), Arc::clone(stored.values()));
        if ids.len() < known.len() / 2 {
            (known, spellings) = (take(&known, ids.keys(), None)?, take(&spellings, ids.keys(), None)?);
        }
        self.lexicon.learn(known.as_primitive(), spellings.as_string());
        Ok(())
    }
}

/// A whole column as a dictionary of ids.
fn ids(part: &PartReader<'_>, position: Position) -> Result<ArrayRef> {
    part.derived(position.column(), "ids", || {
        let stored = part.column(position.column())?;
        let stored = stored.as_dictionary::<Int32Type>();
        Ok(Arc::new(stored.with_values(Arc::new(column::identify(stored.values().as_string())))))
    })
}

/// The objects of `rows`, if all are numbers that the typed columns give without any text.
fn numbers(part: &PartReader<'_>, rows: &Selection) -> Result<Option<ArrayRef>> {
    let others = part.part().null_count("form");
    if others == part.part().rows() {
        return Ok(None);
    }
    let digits = rows.of(&part.column("digits")?)?;
    if digits.null_count() > 0 {
        return Ok(None);
    }
    let digits = digits.as_primitive::<Int64Type>().values();
    Ok(Some(Arc::new(match part.part().constant_integer("form") {
        Some(form) => column::unpack(digits, Forms::All(form as u8)),
        None => column::unpack(
            digits,
            Forms::Each(rows.of(&part.column("form")?)?.as_primitive::<UInt8Type>().values()),
        ),
    })))
}

/// Keeps the rows whose term is one of `wanted`. None of `rows` is null there.
fn keep_among(
    part: &PartReader<'_>,
    position: Position,
    wanted: &[i128],
    rows: &mut Selection,
) -> Result<()> {
    let ids = ids(part, position)?;
    let ids = ids.as_dictionary::<Int32Type>();
    let matches: Vec<_> =
        ids.values().as_primitive::<Decimal128Type>().values().iter().map(|id| wanted.contains(id)).collect();
    let entries: &Int32Array = ids.keys();
    if !matches.contains(&true) {
        *rows = Selection::Range(0..0);
    } else if matches.contains(&false) {
        let entries = entries.values();
        rows.retain(|row| matches[entries[row] as usize]);
    }
    Ok(())
}
