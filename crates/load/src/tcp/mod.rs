//! Two streams of CSV lines, ads and checkouts, served over plain TCP to one client each.
//!
//! A record carries the time at which it was due, not the time at which a slow reader let it through.
//! The backlog is only the distance between two indexes, so it costs no memory.

mod client;
mod replay;
mod send;
mod table;
mod workload;

pub use client::{Received, connect, receive};
pub use replay::read_records;
pub use send::{Listener, Progress, Sent, Source, ports, serve};
pub use workload::{DEFAULT_SEED, Ranges, Stream};
