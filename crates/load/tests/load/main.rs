//! The load core, with time as an input, and the readers of users' files.

mod measuring;
mod pacing;
mod reading;
mod reporting;
