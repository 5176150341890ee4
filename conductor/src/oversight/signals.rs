//! SIGHUP reloads, and SIGTERM or SIGINT ends the server in good order.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{interval, timeout};

use super::Oversight;
use crate::Conductor;

const LONGEST_SHUTDOWN: Duration = Duration::from_secs(10);
const BETWEEN_EXPIRY_CHECKS: Duration = Duration::from_secs(3600);

pub struct Signals {
    hang_up: Signal,
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    /// From now on they wait to be heard, and no longer kill the process.
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            hang_up: signal(SignalKind::hangup())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// True for a reload, and false for the end.
    pub async fn next_is_reload(&mut self) -> bool {
        tokio::select! {
            _ = self.hang_up.recv() => true,
            _ = self.terminate.recv() => false,
            _ = self.interrupt.recv() => false,
        }
    }
}

impl Oversight {
    /// Reloads on request, and warns of expiries. It returns when the server is told to stop.
    pub async fn attend(self: &Arc<Self>, signals: &mut Signals) {
        let mut checks = interval(BETWEEN_EXPIRY_CHECKS);
        loop {
            let oversight = self.clone();
            tokio::select! {
                is_reload = signals.next_is_reload() => match is_reload {
                    true => drop(oversight.reload(None).await),
                    false => return,
                },
                _ = checks.tick() => {
                    let _ = tokio::task::spawn_blocking(move || oversight.warn_of_expiries()).await;
                }
            }
        }
    }
}

impl Conductor {
    /// Looks after the server until it is told to stop, and then until the work under way is
    /// stored. The desk must be at work meanwhile.
    pub async fn operate(&self, signals: &mut Signals) {
        let oversight = &self.settings.oversight;
        tokio::select! {
            () = oversight.attend(signals) => {}
            () = self.keep_forgetting() => {}
        }
        tracing::info!("shutting down; jobs run on");
        let finishing = async {
            oversight.traffic.stop().await;
            if let Some(site) = oversight.site.get() {
                // Like any answer, this comes only once all before it is stored.
                let _ = site.drains().await;
            }
            let _ = self.consult(|_| ()).await;
        };
        match timeout(LONGEST_SHUTDOWN, finishing).await {
            Ok(()) => tracing::info!("stopped"),
            Err(_) => tracing::warn!("stopped with work under way; the next start takes it up"),
        }
    }
}
