//! Matches one triple pattern against the quads of a part.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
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
    pub(crate) fn column(self) -> &'static str {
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
    /// Whether, of events whose outputs differ only in time, all but the latest may be left out.
    pub(crate) skips_repeats: bool,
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
    fn select(&self, part: &PartReader, rows: &mut Selection) -> Result<()> {
        self.keep_graphs(part, rows)?;
        for (position, spelling) in &self.pattern.constants {
            if !rows.is_empty()
                && (*position != Position::Predicate || part.part().cluster() != Some(spelling))
            {
                keep_among(part, *position, &[Term::of(spelling).0], rows)?;
            }
        }
        if rows.is_empty() {
            return Ok(());
        }
        for &(one, other) in &self.pattern.equal {
            let (one, other) = (column::terms(&ids(part, one)?), column::terms(&ids(part, other)?));
            rows.retain(|row| one[row] == other[row]);
        }
        if self.pattern.skips_repeats {
            self.skip_repeats(part, rows)?;
        }
        let mut spelled = self.pattern.outputs.iter().filter(|output| output.spelled);
        spelled.try_for_each(|output| self.learn(part, output.position, rows))
    }

    fn read(&self, part: &PartReader, rows: &Selection) -> Result<Vec<ArrayRef>> {
        self.pattern.outputs.iter().map(|output| terms(part, output.position, rows)).collect()
    }
}

impl QuadSource {
    pub(crate) fn new(pattern: Pattern, lexicon: Arc<Lexicon>) -> Self {
        Self { pattern, lexicon }
    }

    fn keep_graphs(&self, part: &PartReader, rows: &mut Selection) -> Result<()> {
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

    /// Drops repeats by their entries in the part's dictionaries, if a table of all combinations is small.
    fn skip_repeats(&self, part: &PartReader, rows: &mut Selection) -> Result<()> {
        let (times, terms): (Vec<_>, Vec<_>) = self
            .pattern
            .outputs
            .iter()
            .map(|output| output.position)
            .partition(|position| *position == Position::Time);
        if !times.is_empty() && !part.part().is_sorted_by_time() {
            return Ok(());
        }
        let (mut columns, mut combinations) = (Vec::new(), 1_usize);
        for position in terms {
            let ids = ids(part, position)?;
            let ids = ids.as_dictionary::<Int32Type>();
            columns.push((ids.keys().clone(), combinations as u32));
            combinations = combinations.saturating_mul(ids.values().len().max(1));
            if combinations > rows.len() {
                return Ok(());
            }
        }
        let mut codes = vec![0; rows.len()];
        for (entries, stride) in columns {
            let entries = rows.of(&entries)?;
            let entries = entries.as_primitive::<Int32Type>().values();
            codes.iter_mut().zip(entries).for_each(|(code, &entry)| *code += entry as u32 * stride);
        }
        let mut latest = vec![u32::MAX; combinations];
        (0..).zip(codes).for_each(|(place, code)| latest[code as usize] = place);
        latest.retain(|&place| place != u32::MAX);
        latest.sort_unstable();
        for place in &mut latest {
            *place = match rows {
                Selection::Range(range) => range.start as u32 + *place,
                Selection::Rows(rows) => rows.value(*place as usize),
            };
        }
        *rows = Selection::Rows(latest.into());
        Ok(())
    }

    /// Offers the lexicon the whole dictionary, or only the entries of the rows if those are few.
    fn learn(&self, part: &PartReader, position: Position, rows: &Selection) -> Result<()> {
        const FEW_ROWS: usize = 4096;
        if rows.is_empty()
            || position == Position::Time
            || position == Position::Object && are_numbers(part, rows)?
        {
            return Ok(());
        }
        let (ids, stored) = (ids(part, position)?, part.column(position.column())?);
        let (ids, stored) = (ids.as_any_dictionary(), stored.as_any_dictionary());
        let (mut known, mut spellings) = (Arc::clone(ids.values()), Arc::clone(stored.values()));
        if rows.len() < known.len().min(FEW_ROWS) / 2 {
            let entries = rows.of(ids.keys())?;
            (known, spellings) = (take(&known, &entries, None)?, take(&spellings, &entries, None)?);
        }
        self.lexicon.offer(known.as_primitive(), spellings.as_string());
        Ok(())
    }
}

/// The ids at one position of some rows.
fn terms(part: &PartReader, position: Position, rows: &Selection) -> Result<ArrayRef> {
    match position {
        Position::Time => {
            let times = rows.of(&part.column("time")?)?;
            let times = times.as_primitive::<TimestampMillisecondType>().values();
            Ok(column::from_terms(times.iter().map(|&time| Term::date_time(time).0).collect()))
        }
        Position::Object if are_numbers(part, rows)? => numbers(part, rows),
        Position::Object => flatten(&rows.of(&ids(part, position)?)?),
        _ => rows.of(&ids(part, position)?),
    }
}

/// A whole column as a dictionary of ids.
fn ids(part: &PartReader, position: Position) -> Result<ArrayRef> {
    part.derived(position.column(), "ids", || {
        let stored = part.column_in_passing(position.column())?;
        let stored = stored.as_dictionary::<Int32Type>();
        Ok(Arc::new(stored.with_values(Arc::new(column::identify(stored.values().as_string())))))
    })
}

/// Whether the typed columns give the objects of all `rows`, so that no text need be read.
fn are_numbers(part: &PartReader, rows: &Selection) -> Result<bool> {
    let others = part.part().null_count("form");
    Ok(others == 0 || others < part.part().rows() && rows.of(&part.column("form")?)?.null_count() == 0)
}

fn numbers(part: &PartReader, rows: &Selection) -> Result<ArrayRef> {
    let digits = rows.of(&part.column("digits")?)?;
    let digits = digits.as_primitive::<Int64Type>().values();
    Ok(Arc::new(match part.part().constant_integer("form") {
        Some(form) => column::unpack(digits, Forms::All(form as u8)),
        None => column::unpack(
            digits,
            Forms::Each(rows.of(&part.column("form")?)?.as_primitive::<UInt8Type>().values()),
        ),
    }))
}

/// Keeps the rows whose term is one of `wanted`. None of `rows` is null there.
fn keep_among(part: &PartReader, position: Position, wanted: &[i128], rows: &mut Selection) -> Result<()> {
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
