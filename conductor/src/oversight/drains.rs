//! Admins' orders that keep new jobs from a site, or from one of its queues.

use downbeat_api::ApiError;
use downbeat_schemas::Drain;

/// Drains or resumes. `queues` are the site's, if they are known.
pub fn change_drains(
    drains: &mut Vec<Drain>,
    change: Drain,
    is_on: bool,
    queues: Option<Vec<&str>>,
) -> Result<(), ApiError> {
    if let Some((queue, queues)) = change.queue.as_deref().zip(queues)
        && is_on
        && !queues.contains(&queue)
    {
        let known = queues.join(", ");
        return Err(ApiError::NotFound(format!("the site has no queue `{queue}`; it has {known}")));
    }
    // Resuming a site resumes its queues.
    let is_meant = |it: &Drain| it.queue == change.queue || (!is_on && change.queue.is_none());
    if !is_on && !drains.iter().any(is_meant) {
        return Err(ApiError::Conflict(
            "this server's admins have ordered no such drain; `admin status` lists the drains"
                .into(),
        ));
    }
    drains.retain(|it| !is_meant(it));
    drains.extend(is_on.then_some(change));
    Ok(())
}
