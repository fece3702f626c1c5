//! Tests of terms, columns and expressions, through the crate's public API.

mod agreement;
mod expressions;
mod identity;
mod lexicon;
mod numbers;
mod order;
mod support;
