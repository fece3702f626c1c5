//! What a step can do with its arguments.

use oxiri::Iri;

use super::accessor::{self, DatePart};
use super::batch::{Batch, Ids};
use super::cast::Cast;
use super::comparison::Relation;
use super::janus::Janus;
use super::library::Call;
use super::membership::Members;
use super::pattern::Pattern;

#[derive(Debug)]
pub(super) enum Operation {
    /// An operation that keeps nothing between batches.
    Kernel(fn(&Batch<'_>) -> Ids),
    Compare(Relation),
    In(Box<Members>),
    Cast(Cast),
    DatePart(DatePart),
    Iri(Option<Iri<String>>),
    Regex(Pattern),
    Replace(Pattern),
    Janus(&'static Janus),
    Library(Call),
}

impl Operation {
    pub fn apply(&self, batch: &Batch<'_>) -> Ids {
        match self {
            Self::Kernel(kernel) => kernel(batch),
            Self::Compare(relation) => relation.apply(batch),
            Self::In(members) => members.apply(batch),
            Self::Cast(cast) => cast.apply(batch),
            Self::DatePart(part) => part.apply(batch),
            Self::Iri(base) => accessor::iri(base.as_ref(), batch),
            Self::Regex(pattern) => pattern.matches(batch),
            Self::Replace(pattern) => pattern.replace(batch),
            Self::Janus(function) => function.apply(batch),
            Self::Library(call) => call.apply(batch),
        }
    }

    pub fn is_volatile(&self) -> bool {
        matches!(self, Self::Library(call) if call.is_volatile())
    }
}
