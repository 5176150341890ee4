//! Where agents on the gatekeeper's own machine connect, without the cost of TLS.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::Hosts;
use super::lobby::{Escorted, Guest, Lobby, pause_after};
use super::room::Origin;
use super::upgrades::LARGEST_FROM_AGENT;
use crate::dial::{ShortPath, tunnel_socket};
use crate::{Link, StartError, Tunnel, protocol};

const INTRODUCTION: Duration = Duration::from_secs(30);

pub struct AgentListener {
    links: UnixListener,
    tunnels: UnixListener,
    lobby: Arc<Lobby>,
}

impl AgentListener {
    pub(super) fn bind(path: &Path, lobby: Arc<Lobby>) -> Result<Self, StartError> {
        Ok(Self { links: bind(path)?, tunnels: bind(&tunnel_socket(path))?, lobby })
    }

    pub async fn serve(self, Hosts { links, tunnels, .. }: Hosts) {
        loop {
            tokio::select! {
                (stream, guest) = self.accept(&self.links) => {
                    let links = links.clone();
                    tokio::spawn(once_introduced(stream, move |it| {
                        links.take_agent(Link::local(it.into_stream(), LARGEST_FROM_AGENT), guest);
                    }));
                }
                (stream, guest) = self.accept(&self.tunnels) => {
                    let tunnels = tunnels.clone();
                    tokio::spawn(once_introduced(stream, |it| tunnels.take_tunnel(it, None, guest)));
                }
            }
        }
    }

    async fn accept(&self, listener: &UnixListener) -> (Escorted<UnixStream>, Guest) {
        loop {
            self.lobby.catch_up().await;
            match listener.accept().await.and_then(|(it, _)| Ok((it.peer_cred()?.uid(), it))) {
                Ok((uid, stream)) => {
                    let guest = self.lobby.enter(Origin::Account(uid));
                    return (guest.escort(stream), guest);
                }
                Err(error) => pause_after(error).await,
            }
        }
    }
}

async fn once_introduced(stream: Escorted<UnixStream>, take: impl FnOnce(Tunnel)) {
    if let Ok(Some(stream)) = timeout(INTRODUCTION, protocol::receive(stream)).await {
        take(stream);
    }
}

/// Any account may connect: an agent proves itself with its secret.
fn bind(path: &Path) -> Result<UnixListener, StartError> {
    let bind = || {
        let _ = fs::remove_file(path);
        let listener = UnixListener::bind(ShortPath::to(path)?.path())?;
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        io::Result::Ok(listener)
    };
    bind().map_err(|error| StartError::Socket { path: path.into(), error })
}
