//! A slow, obvious evaluator of Janus-QL, against which the engine is tested.
//!
//! It shares only the parser with the engine. At each instant it builds every window's content from
//! the events, turns the query into plain SPARQL over those graphs, and runs [`spareval`].
//!
//! ```
//! use bifrons_oracle::{Data, Event, Options, evaluate};
//! use oxrdf::{GraphName, Literal, NamedNode, Quad};
//!
//! let (road, speed) = (NamedNode::new("urn:road")?, NamedNode::new("urn:speed")?);
//! let events = [(1, 20), (2, 20), (3, 26)].map(|(time_ms, value)| Event {
//!     time_ms,
//!     quad: Quad::new(road.clone(), speed.clone(), Literal::from(value), GraphName::DefaultGraph),
//! });
//! let data = Data { streams: [("in".to_owned(), events.to_vec())].into(), ..Data::default() };
//! let query = bifrons_janusql::parse(
//!     "SELECT (SUM(?v) AS ?sum) FROM NAMED WINDOW <w> ON <in> [RANGE 10 STEP 10] { WINDOW <w> { ?s ?p ?v } }",
//!     None,
//! )?;
//! assert_eq!(evaluate(&query, &data, Options::default())?.to_string(), "?sum\n@10 66\n");
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```
//!
//! Two habits of `spareval` show through. It fails a decimal product that needs over 18 places,
//! where the engine truncates. And it gives the canonical form of any literal that passes through a
//! function, `MIN`, `MAX` or `SAMPLE`, where the engine keeps the spelling. [`generate`] avoids both.

mod baseline;
pub mod citybench;
mod counting;
mod data;
mod evaluate;
mod functions;
pub mod generate;
mod graphs;
mod instants;
mod lower;
mod path;
mod table;

pub use crate::data::{Data, Event, event_lines};
pub use crate::evaluate::{Options, evaluate};
pub use crate::table::{Order, Row, Table, compare};
