//! Shows and switches the queues' policies.

use downbeat_api::ApiError;
use downbeat_planner::{Policy, Queue};
use downbeat_schemas::Subject;
use downbeat_schemas::planning::{Policies, PolicySwitch, QueuePolicy};

use super::{Planned, refusal};

impl Planned {
    pub(super) fn list_policies(&self) -> Policies {
        let config = self.planner.config();
        let of_queue = |queue: &Queue| QueuePolicy {
            name: queue.name.clone(),
            policy: queue
                .route
                .is_empty()
                .then(|| queue.policy.unwrap_or(config.policy).to_string()),
            route: queue.route.clone(),
        };
        let queues = config.queues.iter().map(of_queue).collect();
        Policies { policy: Some(config.policy.to_string()), queues }
    }

    pub(super) fn switch(
        &mut self,
        caller: &Subject,
        switch: &PolicySwitch,
    ) -> Result<(), ApiError> {
        let policy =
            switch.policy.parse::<Policy>().map_err(|it| ApiError::Invalid(it.to_string()))?;
        self.planner.set_policy(switch.queue.as_deref(), policy).map_err(refusal)?;
        tracing::info!(%caller, %policy, queue = switch.queue, "switched policy");
        self.memory.has_switched = true;
        self.step_soon();
        Ok(())
    }
}
