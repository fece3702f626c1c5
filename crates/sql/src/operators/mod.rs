//! The operators that are particular to SQL.

pub(crate) mod frame;
pub(crate) mod over;
pub(crate) mod windows;

use serde::{Deserialize, Serialize};

/// The description of one.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Operator {
    Over(over::Over),
    Windows(windows::Windows),
}
