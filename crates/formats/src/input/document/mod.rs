//! An input held whole: each distinct term once, and four ids for each statement.
//!
//! A standard RDF document is a set of statements with blank nodes of its own. Event lines are a list, and
//! their labels are shared with other inputs, so they are kept as written.

mod guards;
mod links;
mod standard;
mod timing;

use std::fmt::Write;

use arrow::array::AsArray;
use arrow::datatypes::{Int32Type, TimestampMillisecondType};
use arrow::record_batch::RecordBatch;
use hashbrown::HashSet;
use xxhash_rust::xxh3::xxh3_128;

use super::builder::Terms;
use super::dictionary::Dictionary;
use super::lines::{self, Rules};
use super::source::Source;
use super::{BadInput, InputFormat, ReadError, ReadOptions, Summary, Timing};
use timing::Times;

/// Keeps every id and every index of a statement within 32 bits.
const STATEMENTS_MAX: usize = 1_000_000_000;
const DEFAULT_GRAPH: u32 = u32::MAX;
/// The time of a line without a timestamp.
const UNTIMED: i64 = i64::MIN;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Statement {
    subject: u32,
    predicate: u32,
    object: u32,
    graph: u32,
}

pub(super) struct Document {
    name: String,
    is_standard: bool,
    terms: Dictionary,
    statements: Vec<Statement>,
    /// For event lines, each statement's timestamp or `UNTIMED`. Otherwise empty.
    timestamps_ms: Vec<i64>,
    summary: Summary,
}

impl Document {
    pub fn read(
        source: &mut Source<'_>,
        format: InputFormat,
        options: &ReadOptions,
    ) -> Result<Self, ReadError> {
        if options.timing == Timing::Stated {
            return Err(ReadError::Usage(format!(
                "{} is {format}, which has no timestamps: name the predicate that holds each observation's \
                 time with --time, such as http://www.w3.org/ns/sosa/resultTime",
                source.name
            )));
        }
        let mut document = Self {
            name: source.name.clone(),
            is_standard: format != InputFormat::EventLines,
            terms: Dictionary::default(),
            statements: Vec::new(),
            timestamps_ms: Vec::new(),
            summary: Summary::default(),
        };
        if let Some(syntax) = standard::syntax(format) {
            standard::read(source, syntax, options, &mut document)?;
            document.summary.hash = source.hash();
        } else {
            let rules = Rules { format, default_time_ms: Some(UNTIMED), skip_bad: options.skip_bad };
            document.summary = lines::read(source, rules, |batch| document.absorb(&batch))?;
        }
        if let Timing::Static { graph } = &options.timing {
            document.timestamps_ms.clear();
            if let Some(graph) = graph {
                let graph = document.terms.intern(&graph.to_string());
                let unnamed =
                    document.statements.iter_mut().filter(|statement| statement.graph == DEFAULT_GRAPH);
                unnamed.for_each(|statement| statement.graph = graph);
            }
        }
        if document.timestamps_ms.is_empty() {
            let mut seen = HashSet::with_capacity(document.statements.len());
            document.statements.retain(|statement| seen.insert(*statement));
        }
        Ok(document)
    }

    fn push(&mut self, [subject, predicate, object, graph]: [u32; 4]) -> Result<(), ReadError> {
        if self.statements.len() == STATEMENTS_MAX {
            return Err(ReadError::TooLarge(format!(
                "{} has over a billion statements: divide it",
                self.name
            )));
        }
        self.statements.push(Statement { subject, predicate, object, graph });
        Ok(())
    }

    fn absorb(&mut self, batch: &RecordBatch) -> Result<(), ReadError> {
        let columns = [1, 2, 3, 4].map(|index| {
            let column = batch.column(index).as_dictionary::<Int32Type>();
            let spellings = column.values().as_string::<i32>().iter().flatten();
            (column, spellings.map(|spelling| self.terms.intern(spelling)).collect::<Vec<_>>())
        });
        for row in 0..batch.num_rows() {
            self.push(
                columns.each_ref().map(|(column, ids)| column.key(row).map_or(DEFAULT_GRAPH, |key| ids[key])),
            )?;
        }
        if !self.is_standard {
            self.timestamps_ms.extend(batch.column(0).as_primitive::<TimestampMillisecondType>().values());
        }
        Ok(())
    }

    /// Calls `push` with each event, in the order of the input.
    pub fn emit<E: From<ReadError>>(
        &self,
        options: &ReadOptions,
        mut push: impl FnMut(i64, Terms<'_>) -> Result<(), E>,
    ) -> Result<Summary, E> {
        let times = match &options.timing {
            Timing::Predicate(predicate) => Some(Times::new(self, predicate)?),
            _ => None,
        };
        let fixed_ms = [if let Timing::Clock(time_ms) = options.timing { time_ms } else { 0 }];
        let origin = [options.blank_scope, self.summary.hash, xxh3_128(self.name.as_bytes())];
        let scope = xxh3_128(origin.map(u128::to_le_bytes).as_flattened());
        let mut summary = Summary { events: 0, ..self.summary.clone() };
        let mut labels: [String; 3] = Default::default();
        for (index, statement) in self.statements.iter().enumerate() {
            let times_ms = match times.as_ref().map_or(Ok(&fixed_ms[..]), |times| times.of(index)) {
                Ok(times_ms) => times_ms,
                Err(untimed) => {
                    summary.skip(options.skip_bad, || self.bad_statement(statement, &untimed.to_string()))?;
                    continue;
                }
            };
            let [subject_label, object_label, graph_label] = &mut labels;
            let subject = self.spelling(statement.subject, scope, subject_label);
            let object = self.spelling(statement.object, scope, object_label);
            let graph = (statement.graph != DEFAULT_GRAPH)
                .then(|| self.spelling(statement.graph, scope, graph_label));
            for &time_ms in times_ms {
                push(time_ms, ([subject, self.terms.get(statement.predicate), object], graph))?;
            }
            summary.events += times_ms.len() as u64;
        }
        Ok(summary)
    }

    /// A term's spelling, with a blank node of standard RDF relabelled by its scope and id.
    fn spelling<'a>(&'a self, id: u32, scope: u128, label: &'a mut String) -> &'a str {
        let spelling = self.terms.get(id);
        if !(self.is_standard && spelling.starts_with('_')) {
            return spelling;
        }
        label.clear();
        // Writing to a string cannot fail.
        let _ = write!(label, "_:b{:024x}n{id}", scope >> 32);
        label
    }

    fn bad_statement(&self, statement: &Statement, cause: &str) -> BadInput {
        let triple = [statement.subject, statement.predicate, statement.object].map(|id| self.terms.get(id));
        BadInput::new(&self.name, None, triple.join(" ").as_bytes(), cause)
    }
}
