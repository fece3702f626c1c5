//! Bifrons is a stream engine that remembers: one continuous query compares what is happening now with what
//! happened before, over one durable log.
//!
//! Open a [`Store`], [load](Store::load) events into its streams, [prepare](Store::prepare_in) a query in any
//! [`Language`] and [run](Query::run) it.
//! [`live`] has the same queries follow events as they arrive. The command line and the
//! server use nothing else.
//!
//! ```
//! use bifrons::input::InputFormat;
//! use bifrons::output::{OutputFormat, Writer};
//! use bifrons::{Bounds, LoadOptions, Source, Store};
//!
//! let events = r#"
//!     1000 <urn:road:1> <urn:speed> "20" .
//!     2000 <urn:road:1> <urn:speed> "20" .
//!     3000 <urn:road:1> <urn:speed> "26" .
//! "#;
//! let store = Store::scratch();
//! let source = Source::reader("events", events.as_bytes(), InputFormat::EventLines);
//! store.load("traffic", vec![source], &LoadOptions::default())?;
//!
//! let query = store.prepare(
//!     "SELECT (AVG(?v) AS ?mean)
//!      FROM NAMED WINDOW <w> ON STREAM <traffic> [RANGE PT1M STEP PT1M]
//!      WHERE { WINDOW <w> { ?road <urn:speed> ?v } }",
//!     None,
//! )?;
//! let mut writer = Writer::new(Vec::new(), OutputFormat::JsonLines, query.shape(), query.schema())?;
//! for batch in query.run(Bounds::default())? {
//!     writer.write(&batch?)?;
//! }
//! assert_eq!(writer.finish()?, b"{\"window_end\":\"1970-01-01T00:01:00Z\",\"mean\":22}\n");
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

mod activity;
pub mod alerts;
pub mod cluster;
mod error;
mod explain;
pub mod follow;
mod front;
mod graphs;
mod grown;
mod language;
pub mod live;
mod load;
pub mod metrics;
pub mod pipeline;
pub mod planning;
mod projected;
mod query;
mod records;
mod repeats;
mod rows;
mod runtime;
mod store;
mod streams;
mod vocabulary;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod manual {}

pub use bifrons_formats::{input, output, time};
pub use bifrons_janusql::QueryError;
pub use bifrons_log::{BucketOptions, BucketSettings, Damage, Error as StoreError, Verified, is_bucket};
pub use bifrons_planner::Goals;
pub use bifrons_term::spelling as term;
pub use bifrons_time::{parse_duration, parse_instant};
pub use {arrow, oxrdf};

pub use crate::error::{Error, Result};
pub use crate::front::duration_ms;
pub use crate::front::janus::short_name;
pub use crate::language::{Language, QueryOptions};
pub use crate::load::{LoadOptions, Loaded, Repeats, Source};
pub use crate::query::{Bounds, Query};
pub use crate::rows::Rows;
pub use crate::runtime::offload;
pub use crate::store::{Store, check_syntax};
pub use crate::streams::{Decoding, RESERVED_PREFIX, StreamKind, StreamSettings, format_of_path};
