//! Carries connections to a job's declared ports between its parts, and for nobody else.
//!
//! ```text
//! process -> agent -Connect-> gatekeeper -Forward-> gatekeeper <-StandBy- agent -> program
//! ```
//!
//! Nothing here is stored: after a restart, agents stand by again and new connections work.

mod berth;
mod quota;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use berth::Berth;
use downbeat_api::{
    Guest, HostCredential, ServerUrl, Tunnel, TunnelHost, descriptor_limit, tunnel_to_site,
};
use downbeat_schemas::agent::Secret;
use downbeat_schemas::relay::{Call, Denial, Opening, Reply};
use downbeat_schemas::{PlacementId, PortName, Subject};
use downbeat_store::Store;
use quota::{Permit, Quota};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::time::timeout;

use crate::Config;
use crate::admission::{Gate, Refusal};
use crate::site::SiteHandle;

/// For a tunnel's first message, and for the serving part to be ready. A caller then tries again.
const PATIENCE: Duration = Duration::from_secs(10);
/// For each direction of each connection.
const BUFFER: usize = 32 << 10;
const MOST_CONNECTIONS: usize = 8192;

pub(crate) struct Relay {
    config: Arc<Config>,
    host: Arc<HostCredential>,
    gate: Arc<Gate>,
    store: Store,
    site: Arc<SiteHandle>,
    berths: Mutex<HashMap<PlacementId, Arc<Berth>>>,
    quota: Quota,
}

/// The way on to a port, and the one or two parts here that it ends with.
struct Onward {
    port: PortName,
    tunnel: Tunnel,
    parts: Vec<(Arc<Berth>, Permit)>,
}

impl TunnelHost for Relay {
    fn take_tunnel(self: Arc<Self>, tunnel: Tunnel, caller: Option<Subject>, guest: Guest) {
        tokio::spawn(async move { self.serve(tunnel, caller, guest).await });
    }
}

impl Relay {
    pub fn new(
        config: Arc<Config>,
        host: Arc<HostCredential>,
        gate: Arc<Gate>,
        store: Store,
        site: Arc<SiteHandle>,
    ) -> Self {
        // Each connection takes two descriptors, and half of them are left for other work.
        let quota = Quota::new(MOST_CONNECTIONS.min(descriptor_limit() / 4));
        Self { config, host, gate, store, site, berths: Mutex::default(), quota }
    }

    async fn serve(
        self: &Arc<Self>,
        mut tunnel: Tunnel,
        caller: Option<Subject>,
        guest: Guest,
    ) -> Option<()> {
        let onward = match timeout(PATIENCE, tunnel.hear()).await.ok()?.ok()? {
            _ if !self.gate.config().relay => Err(refused(Refusal::NoConsent("relaying `ports`"))),
            Opening::StandBy { placement, secret } => {
                match self.berth_of_agent(&placement, &secret, &guest).await {
                    Ok(berth) => {
                        berth.stand_by(tunnel);
                        return None;
                    }
                    Err(denial) => Err(denial),
                }
            }
            Opening::Connect { placement, secret, port } => {
                self.connect(&placement, &secret, port, &guest).await
            }
            Opening::Forward(call) => self.take_call(call, caller.as_ref()).await,
        };
        match onward {
            Ok(onward) => {
                guest.admit();
                splice(tunnel, onward).await
            }
            Err(denial) => {
                tracing::debug!(%denial, "did not relay a connection");
                timeout(PATIENCE, tunnel.say(&Reply::Err(denial))).await.ok()?.ok()
            }
        }
    }

    async fn connect(
        self: &Arc<Self>,
        placement: &PlacementId,
        secret: &Secret,
        port: PortName,
        guest: &Guest,
    ) -> Result<Onward, Denial> {
        let berth = self.berth_of_agent(placement, secret, guest).await?;
        let permit = self.quota.take(placement, berth.owner())?;
        let (call, route, site) =
            timeout(PATIENCE, berth.call_to(&port)).await.map_err(unready)??;
        let mut onward = if route.site == self.config.name {
            self.take_call(call, Some(site)).await?
        } else {
            self.gate.check_bans(site).map_err(refused)?;
            let url: ServerUrl = route.relay.parse().map_err(refused)?;
            let (credential, trust) = (self.host.credential(), self.gate.trust());
            let tunnel = tunnel_to_site(&url, site, &credential, &trust).await?;
            Onward { port, tunnel: tunnel.open(&Opening::Forward(call)).await?, parts: vec![] }
        };
        onward.parts.push((berth, permit));
        Ok(onward)
    }

    async fn take_call(
        self: &Arc<Self>,
        call: Call,
        caller: Option<&Subject>,
    ) -> Result<Onward, Denial> {
        let caller = caller.ok_or_else(|| refused("present a trusted host certificate"))?;
        self.gate.check_bans(caller).map_err(refused)?;
        // One answer for all, so that a stranger learns nothing of what runs here.
        let berth = self.berth(&call.to).await?.filter(|berth| berth.expects(&call, caller));
        let berth = berth.ok_or_else(|| {
            refused(format!("no running part here serves port `{}` to {caller}", call.port))
        })?;
        let permit = self.quota.take(&call.to, berth.owner())?;
        let tunnel = timeout(PATIENCE, berth.answer(&call.port)).await.map_err(unready)??;
        Ok(Onward { port: call.port, tunnel, parts: vec![(berth, permit)] })
    }

    async fn berth_of_agent(
        self: &Arc<Self>,
        placement: &PlacementId,
        secret: &Secret,
        guest: &Guest,
    ) -> Result<Arc<Berth>, Denial> {
        let berth = self.berth(placement).await?.filter(|berth| berth.knows(secret));
        let berth = berth.ok_or_else(|| refused("no running part with ports has this secret"))?;
        guest.admit_agent_of(berth.owner());
        Ok(berth)
    }

    /// Made when it is first asked for, and kept while the part lives.
    async fn berth(self: &Arc<Self>, id: &PlacementId) -> Result<Option<Arc<Berth>>, Denial> {
        if let Some(berth) = self.berths().get(id) {
            return Ok(Some(berth.clone()));
        }
        let Some(part) = self.site.live_part(id).await else { return Ok(None) };
        // Its signature was checked when the part came, and again at its start.
        let envelope = self.store.part_envelope(id).await.ok().flatten();
        let mandate = envelope.and_then(|envelope| envelope.unverified_mandate().ok());
        let mandate =
            mandate.ok_or_else(|| Denial::Later("the gatekeeper cannot read its store".into()))?;
        let mut berths = self.berths();
        let berth = berths.entry(id.clone()).or_insert_with(|| {
            let berth = Arc::new(Berth::new(id.clone(), part, mandate));
            let (relay, id, kept) = (self.clone(), id.clone(), berth.clone());
            tokio::spawn(async move {
                kept.ended().await;
                relay.berths().remove(&id);
            });
            berth
        });
        Ok(Some(berth.clone()))
    }

    fn berths(&self) -> MutexGuard<'_, HashMap<PlacementId, Arc<Berth>>> {
        self.berths.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn splice(mut near: Tunnel, Onward { port, tunnel: far, parts }: Onward) -> Option<()> {
    let carry = async {
        near.say(&Reply::Ok(port)).await?;
        let (mut near, mut far) = (near.into_stream(), far.into_stream());
        copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER, BUFFER).await
    };
    let ((first, _), (last, _)) = (parts.first()?, parts.last()?);
    tokio::select! {
        carried = carry => carried.ok().map(drop),
        () = first.ended() => None,
        () = last.ended() => None,
    }
}

fn refused(why: impl ToString) -> Denial {
    Denial::Refused(why.to_string())
}

fn unready<Elapsed>(_: Elapsed) -> Denial {
    Denial::Later("the part has not started".into())
}
