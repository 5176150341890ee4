//! Stands in on loopback for a port that another node serves.

use std::sync::Arc;

use downbeat_api::{Tunnel, tunnel_to_gatekeeper};
use downbeat_schemas::relay::{Denial, Opening};
use downbeat_schemas::{PortName, limits};
use rustix::net::{RecvFlags, recv};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::carry::{carry, reset};
use super::owner::{self, Owner};
use super::{Duty, SLOWEST_RETRY, Switchboard, insist, make_room_for_connections};

pub async fn listen(board: Arc<Switchboard>, listener: TcpListener, port: PortName, duty: Duty) {
    // Connections past the limit wait in the kernel's backlog.
    let room = Arc::new(Semaphore::new(limits::RELAYED));
    while let Ok(place) = room.clone().acquire_owned().await {
        let accepted = tokio::select! {
            biased;
            accepted = listener.accept() => accepted,
            () = duty.deserted() => return,
        };
        let Ok((local, _)) = accepted else {
            sleep(SLOWEST_RETRY).await;
            continue;
        };
        if !is_ours(&board, &port, &local) {
            reset(local);
            continue;
        }
        make_room_for_connections();
        let (board, port, duty) = (board.clone(), port.clone(), duty.clone());
        tokio::spawn(async move {
            match insist(|| call(&board, &port)).await {
                Ok(tunnel) => carry(local, tunnel, duty.deserted()).await,
                Err(denial) => {
                    board.complain(&port, denial);
                    reset(local);
                }
            }
            drop(place);
        });
    }
}

/// Says why not.
fn is_ours(board: &Switchboard, port: &PortName, local: &TcpStream) -> bool {
    const CLOSED: &str = "it was closed before its account could be checked; \
                          wait for an answer, or shut it down and read to its end, before closing it";
    let owner = local.peer_addr().and_then(|peer| owner::of_client(peer, local.local_addr()?));
    match owner {
        Ok(Owner::ThisAccount) => return true,
        Ok(Owner::Another) => board.complain(port, "it came from another account"),
        // Nobody is left to see the reset, so the job could succeed without these bytes.
        Ok(Owner::Nobody) if has_bytes(local) => board.report_loss(port, CLOSED),
        Ok(Owner::Nobody) => board.complain(port, CLOSED),
        Err(error) => board.complain(port, error),
    }
    false
}

fn has_bytes(local: &TcpStream) -> bool {
    let peeked = recv(local, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
    peeked.is_ok_and(|(_, length)| length > 0)
}

async fn call(board: &Switchboard, port: &PortName) -> Result<Tunnel, Denial> {
    let (placement, secret) = (board.placement.clone(), board.secret.clone());
    let opening = Opening::Connect { placement, secret, port: port.clone() };
    let mut tunnel = tunnel_to_gatekeeper(&board.gatekeeper).await?.open(&opening).await?;
    // Only now is the program disturbed, so a try that was given up never reaches it.
    tunnel.say(&()).await.map_err(|error| Denial::Later(error.to_string()))?;
    Ok(tunnel)
}
