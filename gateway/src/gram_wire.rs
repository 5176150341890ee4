//! TCP to or from a Globus program, with nothing left in it but TLS.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use downbeat_schemas::gram::Unframer;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub(crate) struct Wire {
    tcp: TcpStream,
    unframer: Unframer,
}

impl Wire {
    pub fn new(tcp: TcpStream) -> Self {
        Self { tcp, unframer: Unframer::default() }
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        loop {
            // Globus holds back each write until the last is acknowledged, and Linux would delay
            // that by 40 ms. The setting does not last.
            self.tcp.set_quickack(true)?;
            ready!(Pin::new(&mut self.tcp).poll_read(cx, buffer))?;
            let fresh = &mut buffer.filled_mut()[before..];
            let (is_end, kept) = (fresh.is_empty(), self.unframer.strip(fresh));
            buffer.set_filled(before + kept);
            if is_end || kept > 0 {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
