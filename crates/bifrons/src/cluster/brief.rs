//! What every task of a job is given. It is the line `bifrons VERSION`, and then bytes that only this version reads.

use std::sync::Arc;

use bifrons_engine::{Division, Instants, Piece, Plan, Streams};
use bifrons_log::{Kind, Snapshot};
use bifrons_metrics::SERIES_STREAM;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::error::{Error, Result};
use crate::language::Language;

const VERSION: &str = concat!("bifrons ", env!("CARGO_PKG_VERSION"));
/// Every task is sent a copy.
const BYTES_MAX: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Brief<'a> {
    language: Language,
    plan: &'a [u8],
    /// A parcel for each log, in order of precedence.
    #[serde(borrow)]
    pub snapshots: Vec<&'a [u8]>,
    pub pieces: Vec<Piece>,
    pub ranges: Vec<Instants>,
}

/// The job that carries out a division over `streams`.
pub(super) fn write(language: Language, division: Division, streams: &Streams) -> Result<Job> {
    let Division { plan, pieces, ranges } = division;
    let parcel = |snapshot: &Snapshot| {
        let own = |name: &str| {
            snapshot.stream(name).zip(streams.get(name)).filter(|(it, shown)| Arc::ptr_eq(it, shown))
        };
        let read: Vec<_> = plan.reaches().iter().filter_map(|reach| Some(own(&reach.stream)?.0)).collect();
        let has_metrics = read.iter().any(|stream| stream.spec().kind == Kind::Metrics);
        snapshot
            .to_parcel(|name| has_metrics && name == SERIES_STREAM || read.iter().any(|it| it.name() == name))
    };
    let parcels = streams.snapshots().iter().map(parcel).collect::<Result<Vec<_>, _>>()?;
    let (plan, snapshots) = (plan.to_bytes()?, parcels.iter().map(Vec::as_slice).collect());
    let brief = Brief { language, plan: &plan, snapshots, pieces, ranges };
    let bytes = postcard::to_extend(&brief, format!("{VERSION}\n").into_bytes()).map_err(unreadable)?;
    if bytes.len() > BYTES_MAX {
        return Err(Error::Invalid(format!(
            "the inputs take {} MiB to send along with the query, and at most {} MiB may; load them into a store",
            bytes.len() >> 20,
            BYTES_MAX >> 20
        )));
    }
    Ok(Job { brief: bytes.into(), pieces: brief.pieces.len(), ranges: brief.ranges.len() })
}

impl<'a> Brief<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self> {
        let Some(bytes) = bytes.strip_prefix(VERSION.as_bytes()).and_then(|rest| rest.strip_prefix(b"\n"))
        else {
            let line = bytes.iter().take(64).take_while(|&&byte| byte != b'\n');
            let sender: String = line.map(|&byte| char::from(byte)).collect();
            return Err(Error::Invalid(format!(
                "it is {VERSION}, and the client is {sender}; use one version for both"
            )));
        };
        postcard::from_bytes(bytes).map_err(unreadable)
    }

    /// A new plan, which has seen no value yet. This needs a deep stack.
    pub(super) fn plan(&self) -> Result<Plan> {
        Ok(Plan::from_bytes(self.plan, |given| match self.language {
            Language::Sparql => Arc::new(bifrons_sparql::Sparql::default()),
            Language::Sql => Arc::new(bifrons_sql::Sql::new(given)),
            Language::Promql => Arc::new(bifrons_promql::Promql::default()),
        })?)
    }
}

fn unreadable(cause: postcard::Error) -> Error {
    Error::Internal(format!("a job is unreadable: {cause}"))
}
