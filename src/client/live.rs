//! A live connection to a job, across broken connections and restarts of the servers.

use std::io;

use downbeat_api::{ApiError, Client, Exchange, LiveLink};
use downbeat_schemas::JobId;
use downbeat_schemas::live::Live;
use tokio::signal::unix::Signal;

use super::input;
use super::retry::Backoff;
use crate::terminal::raw;

/// Why no more input will reach the job.
#[derive(Debug, thiserror::Error)]
pub enum Parting {
    #[error("another command has attached to the job")]
    Replaced,
    #[error("cannot read standard input: {0}")]
    Input(#[from] io::Error),
    #[error("the job was started again, and the input that it had read cannot be repeated")]
    Restarted,
    #[error("cannot send the job its input: {0}")]
    Refused(ApiError),
}

/// Sends our standard input to the job. Until there is some, or it ends, this costs no connection.
pub async fn forward_input(client: &Client, job: &JobId) -> Parting {
    let mut exchange = Exchange::for_user(input::read(|bytes| Ok(bytes.into())), None);
    match exchange.prime().await {
        Ok(()) => converse(client, job, &mut exchange, None).await,
        Err(error) => error.into(),
    }
}

/// It does not return when the job ends: whoever follows the job learns of that.
pub async fn converse(
    client: &Client,
    job: &JobId,
    exchange: &mut Exchange,
    mut resizes: Option<Signal>,
) -> Parting {
    loop {
        let link = tokio::select! {
            link = connect(client, job) => link,
            error = keep_reading(exchange) => Err(error.into()),
        };
        if let Err(parting) = async { use_link(link?, exchange, &mut resizes).await }.await {
            return parting;
        }
        Backoff::default().pause().await;
    }
}

async fn connect(client: &Client, job: &JobId) -> Result<LiveLink, Parting> {
    let mut backoff = Backoff::default();
    loop {
        match client.attach(job.as_str()).await {
            Ok(link) => return Ok(link),
            Err(ApiError::Conflict(_)) => return std::future::pending().await,
            // Whoever follows the job sees to a new proxy, or gives up.
            Err(ApiError::Untrusted(_)) => backoff.pause().await,
            Err(error) if error.is_refusal() => return Err(Parting::Refused(error)),
            Err(_) => backoff.pause().await,
        }
    }
}

/// A user must be able to hang up while there is no link. What is not sent is asked for later.
async fn keep_reading(exchange: &mut Exchange) -> io::Error {
    loop {
        if let Err(error) = exchange.next().await {
            return error;
        }
    }
}

async fn use_link(
    mut link: LiveLink,
    exchange: &mut Exchange,
    resizes: &mut Option<Signal>,
) -> Result<(), Parting> {
    let has_terminal = resizes.is_some();
    let size = || has_terminal.then(raw::size).flatten().map(Live::Resize);
    exchange.greet();
    loop {
        let resized = async { resizes.as_mut()?.recv().await };
        tokio::select! {
            biased;
            Some(()) = resized => size().into_iter().for_each(|size| link.send(size)),
            message = exchange.next() => {
                let message = message?;
                // Any message may be lost, so the size is repeated with each sign of life.
                if matches!(message, Live::Sent { .. }) {
                    size().into_iter().for_each(|size| link.send(size));
                }
                link.send(message);
            }
            message = link.recv() => match message {
                None => return Ok(()),
                Some(Live::Replaced) => return Err(Parting::Replaced),
                Some(message) => exchange.hear(message).map_err(|_| Parting::Restarted)?,
            },
        }
    }
}
