//! RDF terms: their spelling and their stored form.

mod notation;
mod packed;
pub mod spelling;

pub use packed::Packed;
