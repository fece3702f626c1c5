//! What a query asks of its plan.

use serde::{Deserialize, Serialize};

/// The words of [`Goals::plan`].
const WORDS: [&str; 15] = [
    "events",
    "whole",
    "rebuilt",
    "shared",
    "held",
    "kept",
    "maintained",
    "steps",
    "exact",
    "kll",
    "ddsketch",
    "hll",
    "count-min",
    "count-sketch",
    "direct",
];

/// The error and the latency that a query allows. By default it is exact, and as cheap as can be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Goals {
    /// The error that an aggregate may have. What it measures depends on the [sketch](crate::Bound).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epsilon: Option<f64>,
    /// How likely a larger error may be. It is 0.01 unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delta: Option<f64>,
    /// How long one evaluation may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<f64>,
    /// Overrules the planner with the name of an alternative, such as `kll+kept`, or with some of its words.
    /// `events` uses nothing that was precomputed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
}

impl Goals {
    /// Says what is wrong with these goals, if anything is.
    pub fn check(&self) -> Result<(), String> {
        for (name, value) in [("epsilon", self.epsilon), ("delta", self.delta)] {
            if let Some(value) = value.filter(|&value| !(value > 0.0 && value < 1.0)) {
                return Err(format!("{name} must lie between 0 and 1, such as 0.01, but it is {value}"));
            }
        }
        if self.delta.is_some() && self.epsilon.is_none() {
            return Err("delta is how likely an error above epsilon may be, so it needs epsilon".into());
        }
        if let Some(value) = self.latency_ms.filter(|&value| !(value > 0.0 && value.is_finite())) {
            return Err(format!("latency_ms must be above 0, but it is {value}"));
        }
        match self.words().find(|word| !WORDS.contains(word)) {
            Some(word) => Err(format!("a plan is named by the words {}, not {word:?}", WORDS.join(", "))),
            None => Ok(()),
        }
    }

    /// The error and the chance of a larger one, unless the answer must be exact.
    pub(crate) fn accuracy(&self) -> Option<(f64, f64)> {
        Some((self.epsilon?, self.delta.unwrap_or(0.01)))
    }

    /// The words of the plan that is asked for. A URL turns `+` into a space.
    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        self.plan.iter().flat_map(|plan| plan.split(['+', ' ', ','])).filter(|word| !word.is_empty())
    }
}
