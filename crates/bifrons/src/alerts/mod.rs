//! Alerts: a query says when something is wrong, and an alert says so once.
//!
//! A key is in an *episode* while the query has rows for it. The episode fires once it has lasted as long as the
//! [`Rule`] asks, and ends when the key has had no row for the rule's hold. All of this is in event time.
//! [`QueryOptions::episodes`](crate::QueryOptions::episodes) lists the episodes of history, and
//! [`Live::put_alert`](crate::live::Live::put_alert) publishes one message when each fires and one when it ends.

mod backtest;
mod episodes;
mod messages;
mod rule;
mod teller;

use serde::{Deserialize, Serialize};

pub(crate) use self::backtest::Backtest;
pub(crate) use self::episodes::{Episode, Episodes};
pub(crate) use self::messages::{Message, rows, schema};
pub use self::rule::Rule;
pub(crate) use self::rule::{Reader, labels};
pub(crate) use self::teller::Teller;
use crate::live::Definition;

/// The table of the messages of all alerts, and the id of the query that publishes them. Those of one alert are
/// also the results of the query that has its name.
///
/// The columns are `time`, `alert`, `state` (`firing` or `resolved`), `labels`, `start`, `end`, `value`, `peak`,
/// and `withdrawn`, which says that the episode has lost its cause to a revision, or that its alert was removed.
pub const ALL: &str = "bifrons:alerts";

/// Among the [labels](Definition::labels) of each query that is registered for an alert.
pub const LABEL: &str = "alert";

/// What to watch, and when to tell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// The query whose rows mean that something is wrong.
    pub condition: Condition,
    /// How its rows become episodes.
    pub rule: Rule,
}

/// The query of an alert.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "there is one for each alert")]
pub enum Condition {
    /// One that is registered for it, as `NAME:condition`.
    Own(Definition),
    /// The registered query of this id.
    Query(String),
}

/// An alert as it is now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AlertStatus {
    /// Its name, which is the id of the query that publishes its messages.
    pub name: String,
    /// What was put.
    pub alert: Alert,
    /// The id of its condition.
    pub query: String,
    /// Why it cannot watch at the moment.
    pub error: Option<String>,
    /// The keys that are pending or firing.
    pub episodes: Vec<OpenEpisode>,
}

/// An episode that has not ended. Times are milliseconds since the Unix epoch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OpenEpisode {
    /// Its key, in order of name.
    pub labels: Vec<(String, String)>,
    /// Whether a message has said so. If not, it is too short so far, or no live event has shown it.
    pub is_firing: bool,
    /// Its first instant with rows.
    pub start_ms: i64,
    /// Its latest.
    pub last_ms: i64,
    /// The score then.
    pub value: Option<f64>,
    /// The score that was furthest from zero.
    pub peak: Option<f64>,
}
