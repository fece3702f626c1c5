//! Gives each statement its time from a predicate. The order of statements never matters.
//!
//! The first rule that applies decides:
//!
//! 1. the line's own timestamp;
//! 2. the time stated about its named graph, or else the only time stated in that graph;
//! 3. the time stated about its subject, which makes the subject an *observation*;
//! 4. the time of its object, if that is an observation;
//! 5. the times of the observations nearest to its subject (see [`links`](super::links)).

use std::{fmt, slice};

use bifrons_term::spelling::Spelled;
use hashbrown::HashMap;
use oxrdf::NamedNode;

use super::links::Inherited;
use super::{DEFAULT_GRAPH, Document, Statement, UNTIMED};
use crate::input::ReadError;
use crate::time::{self, TimeError};

/// In place of a time: statements disagree.
const CONFLICTING: i64 = i64::MIN + 1;
/// In place of a time: the value is not one.
const INVALID: i64 = i64::MIN + 2;

/// Why a statement has no time.
pub(super) enum Untimed<'a> {
    Unlinked { predicate: &'a NamedNode, is_used: bool },
    Conflicting { predicate: &'a NamedNode, node: &'a str },
    Invalid { value: &'a str, error: TimeError },
}

impl fmt::Display for Untimed<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlinked { predicate, is_used: false } => write!(
                formatter,
                "no statement has the time predicate {predicate}: check that it is the full IRI which the data uses"
            ),
            Self::Unlinked { predicate, is_used: true } => write!(
                formatter,
                "this statement gets no time: give its subject or graph a {predicate}, move it to a static \
                 graph, or leave it out with --skip-bad"
            ),
            Self::Conflicting { predicate, node } => write!(
                formatter,
                "{node} has several times under {predicate}: give each observation a subject or a named graph \
                 of its own"
            ),
            Self::Invalid { value, error } => write!(formatter, "{value} is not a time: {error}"),
        }
    }
}

pub(super) struct Times<'a> {
    document: &'a Document,
    predicate: &'a NamedNode,
    is_used: bool,
    /// For each term, the time stated about it, or one of the markers.
    own_ms: Vec<i64>,
    /// For each term marked `INVALID`, the value at fault.
    invalid: HashMap<u32, (u32, TimeError)>,
    inherited: Inherited,
}

impl<'a> Times<'a> {
    pub fn new(document: &'a Document, predicate: &'a NamedNode) -> Result<Self, ReadError> {
        let id = document.terms.find(predicate.to_string().as_bytes());
        let mut own_ms = vec![UNTIMED; document.terms.len()];
        let (mut within_ms, mut invalid, mut is_used) = (HashMap::new(), HashMap::new(), false);
        for statement in document.statements.iter().filter(|statement| Some(statement.predicate) == id) {
            let time_ms = value(document.terms.get(statement.object)).unwrap_or_else(|error| {
                invalid.insert(statement.subject, (statement.object, error));
                INVALID
            });
            merge(&mut own_ms[statement.subject as usize], time_ms);
            if statement.graph != DEFAULT_GRAPH {
                merge(within_ms.entry(statement.graph).or_insert(UNTIMED), time_ms);
            }
            is_used = true;
        }
        for (graph, time_ms) in within_ms {
            if own_ms[graph as usize] == UNTIMED && is_time(time_ms) {
                own_ms[graph as usize] = time_ms;
            }
        }
        let mut times =
            Self { document, predicate, is_used, own_ms, invalid, inherited: Inherited::default() };
        let open = || (0..document.statements.len()).filter(|&index| times.direct(index).is_none());
        if open().next().is_some() {
            let inherited = Inherited::new(document, &times.own_ms)?;
            inherited.check_repeats(document, open().map(|index| document.statements[index].subject))?;
            times.inherited = inherited;
        }
        Ok(times)
    }

    /// The times of a statement: one, unless it describes something that several observations share.
    pub fn of(&self, index: usize) -> Result<&[i64], Untimed<'a>> {
        let (terms, predicate) = (&self.document.terms, self.predicate);
        match self.direct(index) {
            Some((_, time_ms)) if is_time(*time_ms) => Ok(slice::from_ref(time_ms)),
            Some((node, _)) => Err(match self.invalid.get(&node) {
                Some(&(value, error)) => Untimed::Invalid { value: terms.get(value), error },
                None => Untimed::Conflicting { predicate, node: terms.get(node) },
            }),
            None => match self.inherited.of(self.document.statements[index].subject) {
                [] => Err(Untimed::Unlinked { predicate, is_used: self.is_used }),
                times_ms => Ok(times_ms),
            },
        }
    }

    /// The first four rules: the node that decides, and its time or marker.
    fn direct(&self, index: usize) -> Option<(u32, &i64)> {
        let Statement { subject, object, graph, .. } = self.document.statements[index];
        if let Some(time_ms) = self.document.timestamps_ms.get(index).filter(|&&time_ms| time_ms != UNTIMED) {
            return Some((subject, time_ms));
        }
        let own =
            |node: u32| Some((node, self.own_ms.get(node as usize).filter(|&&own_ms| own_ms != UNTIMED)?));
        own(graph).or_else(|| own(subject)).or_else(|| own(object))
    }
}

/// Whether this is a time and not a marker.
pub(super) fn is_time(time_ms: i64) -> bool {
    time_ms > INVALID
}

fn merge(known_ms: &mut i64, time_ms: i64) {
    *known_ms = if *known_ms == UNTIMED || *known_ms == time_ms { time_ms } else { CONFLICTING };
}

fn value(spelling: &str) -> Result<i64, TimeError> {
    let Spelled::Literal { lexical, datatype, .. } = Spelled::parse(spelling) else {
        return Err(TimeError::Malformed);
    };
    match datatype.strip_prefix("http://www.w3.org/2001/XMLSchema#") {
        Some("dateTime" | "dateTimeStamp") if lexical.contains(':') => time::parse(lexical.trim()),
        Some(
            "string" | "integer" | "long" | "int" | "nonNegativeInteger" | "positiveInteger" | "unsignedLong",
        ) => time::parse(lexical.trim()),
        _ => Err(TimeError::Malformed),
    }
}
