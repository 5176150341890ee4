//! A way to a server that counts what passes, and can break.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use downbeat_api::ServerUrl;

pub const MIB: u64 = 1 << 20;

#[derive(Clone)]
pub struct Meter {
    pub url: ServerUrl,
    state: Arc<State>,
}

struct State {
    bytes: AtomicU64,
    /// No byte passes while the count is above this.
    cut_at: AtomicU64,
}

impl Meter {
    pub fn before(server: &ServerUrl) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = ServerUrl { port: listener.local_addr().unwrap().port(), ..server.clone() };
        let state = Arc::new(State { bytes: 0.into(), cut_at: u64::MAX.into() });
        let (shared, port) = (state.clone(), server.port);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to, state) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    thread::spawn(move || state.pump(from, to));
                }
            }
        });
        Self { url, state }
    }

    /// The bytes in both directions since the last call.
    pub fn take(&self) -> u64 {
        self.state.bytes.swap(0, SeqCst)
    }

    pub fn cut_after(&self, bytes: u64) {
        self.state.cut_at.store(bytes, SeqCst);
    }

    pub fn is_cut(&self) -> bool {
        self.state.is_cut()
    }

    pub fn mend(&self) {
        self.cut_after(u64::MAX);
    }
}

impl State {
    fn is_cut(&self) -> bool {
        self.bytes.load(SeqCst) > self.cut_at.load(SeqCst)
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream) {
        let (mut buffer, _) = (vec![0; 1 << 16], to.set_nodelay(true));
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if self.is_cut() || to.write_all(&buffer[..length]).is_err() {
                break;
            }
            self.bytes.fetch_add(length as u64, SeqCst);
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    }
}
