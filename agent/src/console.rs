//! Connects the job's first process to its owner, by a pipe or a terminal. Nothing that passes
//! here is written to the journal.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use downbeat_api::Exchange;
use downbeat_schemas::agent::FromAgent;
use downbeat_schemas::live::{Connection, Live};
use downbeat_schemas::{Outcome, limits};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::system::spawn::Input;
use crate::system::terminal::{Device, Terminal};
use crate::uplink::LinkState;

/// Messages from the user that may wait. More are dropped, and asked for again.
const BACKLOG: usize = 256;
const END_OF_FILE: &[u8] = b"\x04";
/// A terminal forgets an end of file when a program changes its mode.
const REPEAT_END_EVERY: Duration = Duration::from_millis(250);

pub struct Console {
    from_user: mpsc::Sender<Live>,
    /// With how long its user may be away.
    device: Option<(Device, Duration)>,
}

impl Console {
    /// Also gives what the process is to read.
    pub fn open(how: Connection, uplink: watch::Receiver<LinkState>) -> io::Result<(Self, Input)> {
        let (from_user, heard) = mpsc::channel(BACKLOG);
        let (sink, typed) = mpsc::channel(1);
        let Connection::Terminal { size, patience } = how else {
            let (reader, writer) = io::pipe()?;
            tokio::spawn(feed_pipe(typed, pipe::Sender::from_owned_fd(writer.into())?));
            tokio::spawn(converse(Exchange::for_process(None, sink), heard, uplink, None));
            return Ok((Self { from_user, device: None }, Input::Pipe(reader.into())));
        };
        let (terminal, device) = Terminal::open(size)?;
        let (terminal, (shown, screen)) = (Arc::new(terminal), mpsc::channel(1));
        tokio::spawn(feed_terminal(typed, terminal.clone()));
        tokio::spawn(read_screen(terminal.clone(), shown));
        let (exchange, patience) = (Exchange::for_process(Some(screen), sink), patience.duration());
        tokio::spawn(converse(exchange, heard, uplink, Some((terminal, patience))));
        let input = Input::Terminal(device.path.clone());
        Ok((Self { from_user, device: Some((device, patience)) }, input))
    }

    pub fn is_terminal(&self) -> bool {
        self.device.is_some()
    }

    pub fn hear(&self, message: Live) {
        let _ = self.from_user.try_send(message);
    }

    /// Waits until the user of a terminal has been silent for too long.
    pub async fn abandoned(&self) -> Outcome {
        self.from_user.closed().await;
        Outcome::Abandoned
    }

    /// For when no process is left. It is ready once the user has the last of the screen, or is
    /// past waiting for.
    pub fn close(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let ((_, patience), from_user) = (self.device.take()?, self.from_user.clone());
        Some(async move { _ = timeout(patience, from_user.closed()).await })
    }
}

/// With a terminal, it ends when the whole screen has been delivered, or the user is gone.
async fn converse(
    mut exchange: Exchange,
    mut heard: mpsc::Receiver<Live>,
    uplink: watch::Receiver<LinkState>,
    terminal: Option<(Arc<Terminal>, Duration)>,
) {
    let mut last_heard = Instant::now();
    exchange.greet();
    while !exchange.is_delivered() {
        let patience = terminal.as_ref().map(|(_, patience)| *patience);
        tokio::select! {
            biased;
            Ok(message) = exchange.next() => uplink.borrow().offer(FromAgent::Live(message)),
            Some(message) = heard.recv() => {
                last_heard = Instant::now();
                match (message, &terminal) {
                    (Live::Resize(size), Some((terminal, _))) => terminal.resize(size),
                    // A user who has just attached learns from the answer where the screen is.
                    (message, _) => _ = exchange.hear(message),
                }
            }
            () = sleep_until(last_heard + patience.unwrap_or_default()), if patience.is_some() => return,
        }
    }
}

async fn feed_pipe(mut typed: mpsc::Receiver<Vec<u8>>, mut pipe: pipe::Sender) -> io::Result<()> {
    while let Some(bytes) = typed.recv().await {
        pipe.write_all(&bytes).await?;
    }
    Ok(())
}

async fn feed_terminal(
    mut typed: mpsc::Receiver<Vec<u8>>,
    terminal: Arc<Terminal>,
) -> io::Result<()> {
    while let Some(bytes) = typed.recv().await {
        terminal.write(&bytes).await?;
    }
    loop {
        sleep(REPEAT_END_EVERY).await;
        terminal.write(END_OF_FILE).await?;
    }
}

async fn read_screen(terminal: Arc<Terminal>, shown: mpsc::Sender<io::Result<Vec<u8>>>) {
    let mut buffer = vec![0; limits::LIVE_CHUNK.bytes() as usize];
    while let Ok(length @ 1..) = terminal.read(&mut buffer).await {
        // With nobody left to show it to, the processes must still be able to print and end.
        let _ = shown.send(Ok(buffer[..length].into())).await;
    }
}
