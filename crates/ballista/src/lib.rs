//! Runs the [jobs](bifrons::cluster::Job) of Bifrons on Apache DataFusion Ballista.
//!
//! A job becomes a physical plan of one operator in each stage, with a partition for each task. Ballista schedules
//! those, carries the output of the first stage to the second, and runs again what a lost executor had. This crate
//! has the [operator](Stage), its [`codec`] and the [`Client`], and neither the scheduler nor the executor.

mod address;
mod client;
mod failure;
mod session;
mod stage;

pub use crate::address::Address;
pub use crate::client::Client;
pub use crate::stage::{Stage, codec};

/// The largest message between any two processes. One may have a job's brief for each core of an executor.
pub const MESSAGE_BYTES_MAX: u32 = u32::MAX;
