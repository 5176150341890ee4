//! What a job that is an array shows of its tasks and allocations.

use std::collections::BTreeMap;

use downbeat_schemas::SubjobStatus;
use downbeat_schemas::array::ArrayStatus;
use serde::{Deserialize, Serialize};

const ALLOCATIONS_SHOWN: usize = 32;
const NODES_SHOWN: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct View {
    pub status: ArrayStatus,
    /// By number.
    pub(crate) allocations: BTreeMap<u32, SubjobStatus>,
}

impl View {
    /// The oldest of those that have ended make room for it.
    pub fn show(&mut self, number: u32, allocation: Option<SubjobStatus>) {
        let Some(mut allocation) = allocation else { return };
        allocation.nodes.truncate(NODES_SHOWN);
        self.allocations.insert(number, allocation);
        let mut excess = self.allocations.len().saturating_sub(ALLOCATIONS_SHOWN);
        self.allocations.retain(|_, it| {
            let goes = excess > 0 && (it.ended.is_some() || it.site.is_none());
            excess -= usize::from(goes);
            !goes
        });
    }
}
