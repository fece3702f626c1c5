//! RDF terms as 128-bit ids in Arrow columns, and SPARQL expressions over those columns.
//!
//! A term has three forms:
//!
//! - its [`spelling`], the one string that stands for it on disk and in results;
//! - for a number in plain notation, its [`Packed`] pair, stored beside the spelling;
//! - its id, a [`Term`], which is what a query joins, groups and computes with.
//!
//! An id follows from the term alone, so cores share no dictionary to agree on one. Numbers,
//! booleans and instants are held in the id itself. For all else the id is a hash, and the query's
//! [`Lexicon`] gives the spelling back. The functions of [`column`] convert whole arrays, and an
//! [`Expression`] evaluates a batch at a time.
//!
//! ```
//! use bifrons_term::{Lexicon, Number, Term};
//!
//! let lexicon = Lexicon::default();
//! let speed = lexicon.intern_spelling("20.50");
//! assert_ne!(speed, Term::of("20.5"));
//! assert_eq!(speed.number(), Term::of("20.5").number());
//!
//! let doubled = speed.number().and_then(|speed| speed.checked_mul(Number::Integer(2))).unwrap();
//! assert_eq!(doubled, Number::Integer(41));
//! ```

pub mod column;
mod datatype;
mod decimal;
mod expression;
mod inline;
mod instant;
mod lexicon;
mod notation;
mod number;
mod offers;
mod order;
mod packed;
pub mod spelling;
mod term;
mod value;

pub use expression::{Expression, UnknownFunction};
pub use lexicon::Lexicon;
pub use number::Number;
pub use packed::Packed;
pub use term::{TERM_TYPE, Term};
