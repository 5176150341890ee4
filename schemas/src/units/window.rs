//! A stretch of time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    pub start: Moment,
    pub end: Moment,
}
