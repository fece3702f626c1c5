//! What a summary is kept in: frames that are only ever appended, to a [file](super::file) or to the
//! [log](super::logged).

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

/// What a frame holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The groups of one pane.
    Pane = 1,
    /// What says where those are.
    Record = 2,
}

/// Where a frame is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) offset: u64,
    pub(super) bytes: u32,
}

/// The kind of an error that says nothing against the frames: the same call may work later.
pub(super) const PASSING: io::ErrorKind = io::ErrorKind::ResourceBusy;

pub(super) trait Frames: Send + Sync {
    /// Tells these from all others in the process.
    fn id(&self) -> u64;

    fn bytes(&self) -> u64;

    /// Adds a frame. Several threads may do so at once.
    fn append(&self, kind: Kind, payload: &[u8]) -> io::Result<Place>;

    /// The payload of a pane.
    fn read(&self, place: Place) -> io::Result<Vec<u8>>;

    /// Whether frames that were appended may have been taken back.
    fn has_gaps(&self) -> bool {
        false
    }

    /// Deletes frames that are of no more use, unless that goes with their name. They stay readable.
    fn discard(&self) {}
}

pub(super) fn next_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    NEXT_ID.fetch_add(1, Relaxed)
}
