//! What the site shows to a member of a VO who asks it directly.

use std::sync::Arc;

use downbeat_conductor::Lookout;
use downbeat_identity::{Peer, is_group};
use downbeat_schemas::SiteView;
use tokio::sync::oneshot;

use super::{Input, Site, SiteHandle};
use crate::Config;

impl SiteHandle {
    pub fn lookout(self: Arc<Self>, config: Arc<Config>) -> Lookout {
        Arc::new(move |caller| {
            config
                .rule_for(&caller.subject, &caller.groups)
                .filter(|(_, rule)| is_group(&rule.to))?;
            let (site, caller) = (self.clone(), Box::new(caller.clone()));
            Some(Box::pin(async move {
                let (reply, view) = oneshot::channel();
                site.inbox.send(Input::View { caller, reply }).await.ok()?;
                view.await.ok()?
            }))
        })
    }
}

impl Site {
    pub(super) fn view_for(&self, caller: &Peer) -> Option<SiteView> {
        let mut view = self.load.view(&self.around.config, &caller.subject, &caller.groups).ok()?;
        view.load.iter_mut().for_each(|load| load.jobs = None);
        Some(view)
    }
}
