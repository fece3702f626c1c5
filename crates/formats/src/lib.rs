//! Bytes to and from Arrow. This crate knows no query language and no log.
//!
//! - [`input`] turns CSV, JSON and Parquet into batches of their own columns, and event lines and standard RDF
//!   into batches of [`quads`].
//! - [`output`] turns batches of results into text, Parquet or RDF.
//!
//! In both, a term is its spelling (see [`bifrons_term::spelling`]), and a [`time`] is milliseconds since the
//! Unix epoch.

pub mod input;
pub mod output;
pub mod quads;
mod text;
pub mod time;

use std::num::NonZero;
use std::sync::LazyLock;

/// How many threads parse or format. Past 16, the one that reads or writes cannot keep up.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get).min(16));
