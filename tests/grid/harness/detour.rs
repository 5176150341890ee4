//! Another address for a server, as a cluster's inner network gives its nodes.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use super::server::Server;
use super::{RUNTIME, block_on};

pub struct Detour {
    pub address: SocketAddr,
    listener: Arc<TcpListener>,
    connections: Arc<AtomicUsize>,
    amnesia: Arc<Notify>,
}

impl Detour {
    pub fn on_free_port() -> Self {
        let listener = Arc::new(block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap());
        let (connections, amnesia) = Default::default();
        Self { address: listener.local_addr().unwrap(), listener, connections, amnesia }
    }

    pub fn lead_to(&self, server: &Server) {
        let (listener, connections) = (self.listener.clone(), self.connections.clone());
        let (target, amnesia) = ((Ipv4Addr::LOCALHOST, server.url.port), self.amnesia.clone());
        RUNTIME.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                connections.fetch_add(1, Ordering::Relaxed);
                let amnesia = amnesia.clone();
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(target).await?;
                    tokio::select! {
                        copied = tokio::io::copy_bidirectional(&mut near, &mut far) => copied,
                        () = amnesia.notified() => std::future::pending().await,
                    }
                });
            }
        });
    }

    /// Those that are open pass nothing more, and neither end is told.
    pub fn forget_connections(&self) {
        self.amnesia.notify_waiters();
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}
