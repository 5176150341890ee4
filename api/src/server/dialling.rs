//! A site that takes no connection from outside keeps a spare one parked at its broker.
//!
//! The broker sends a [`BEAT`] on it each second, until it wants to call the site. Then it sends
//! [`CALL`], and the two change roles: the site serves its ordinary routes there, to the holder of
//! the broker's certificate, and parks another spare.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use downbeat_identity::{Trust, random, same_subject};
use downbeat_schemas::{SiteName, Subject};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::HostCredential;
use super::caller::PresentedChain;
use super::conversation::speak_http;
use super::lobby::Lobby;
use crate::dial::{client_context, dial};
use crate::{Addresses, ApiError, Duplex};

pub(super) const ROUTE: &str = "/v1/dial-in";
pub(super) const BEAT: u8 = 0;
pub(super) const CALL: u8 = 1;
pub(super) const BEAT_EVERY: Duration = Duration::from_secs(1);
/// Short, since a stopped planner shows in no other way, and a false alarm costs only the spare.
const SILENCE: Duration = Duration::from_millis(2500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Tells this gatekeeper from another that was given the same name and certificate.
static PROCESS: LazyLock<u64> = LazyLock::new(|| u64::from_ne_bytes(random()));

/// A connection that a site dialled, and the chain that its other end showed.
pub(super) struct Reversed {
    pub stream: Box<dyn Duplex>,
    pub chain: PresentedChain,
}

/// Brings a [`Server`](super::Server) the calls of brokers that cannot reach it.
#[derive(Clone)]
pub struct Dialler {
    pub(super) site: SiteName,
    pub(super) host: Arc<HostCredential>,
    pub(super) trust: Arc<Trust>,
    pub(super) calls: mpsc::Sender<Reversed>,
}

impl Dialler {
    pub async fn keep_dialling(self, broker: Subject, addresses: Addresses) -> Infallible {
        let mut trouble = Some((Instant::now(), String::new()));
        loop {
            let why = match self.park(&broker, &addresses).await {
                Ok(mut spare) => {
                    if trouble.take().is_some() {
                        tracing::info!(%broker, address = %addresses.current(), "dialled in");
                    }
                    match until_called(&mut spare.stream).await {
                        Ok(()) => {
                            let _ = self.calls.send(spare).await;
                            continue;
                        }
                        Err(error) => format!("lost {}: {error}", addresses.current()),
                    }
                }
                Err(error) => error.to_string(),
            };
            let (since, said) = trouble.get_or_insert_with(|| (Instant::now(), String::new()));
            if *said != why {
                tracing::warn!(%broker, why, "dialling again");
                *said = why;
            }
            sleep((since.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    async fn park(&self, broker: &Subject, addresses: &Addresses) -> Result<Reversed, ApiError> {
        let context = &client_context(Some(&self.host.credential()))?;
        let reached = addresses.first(|url| async move {
            let dialled = dial(url, context).await?;
            let found = dialled.verify(url, &self.trust)?;
            match same_subject(&found, broker) {
                true => Ok((dialled, url)),
                false => Err(ApiError::Untrusted(format!("{url} is {found}, and not {broker}"))),
            }
        });
        let (mut dialled, url) = reached.await?;
        let path = format!("{ROUTE}/{}?{}", self.site, *PROCESS);
        let stream = timeout(SILENCE, dialled.upgrade(url, &path)).await;
        let stream = stream.map_err(|_| ApiError::Retry(format!("{url} does not answer")))??;
        Ok(Reversed { stream: Box::new(stream), chain: PresentedChain(dialled.chain.into()) })
    }
}

async fn until_called(spare: &mut impl Duplex) -> io::Result<()> {
    loop {
        match timeout(SILENCE, spare.read_u8()).await?? {
            BEAT => {}
            CALL => return Ok(()),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

pub(super) async fn answer(mut calls: mpsc::Receiver<Reversed>, routes: Router, lobby: Arc<Lobby>) {
    while let Some(Reversed { stream, chain }) = calls.recv().await {
        let guest = lobby.enter(IpAddr::from(Ipv4Addr::UNSPECIFIED).into());
        guest.admit();
        tokio::spawn(speak_http(stream, guest, chain, routes.clone()));
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_spare_lasts_while_it_hears_beats_and_leaves_the_request_unread() {
        let (mut site, mut broker) = tokio::io::duplex(64);
        let beating = async {
            for _ in 0..1000 {
                sleep(BEAT_EVERY).await;
                broker.write_u8(BEAT).await.unwrap();
            }
            broker.write_all(&[CALL, b'G']).await.unwrap();
        };
        tokio::join!(until_called(&mut site), beating).0.unwrap();
        assert_eq!(site.read_u8().await.unwrap(), b'G');
        assert_eq!(until_called(&mut site).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
