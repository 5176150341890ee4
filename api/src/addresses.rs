//! Several addresses of one server, of which any will do.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::select_ok;
use openssl::ssl::SslContext;
use serde::{Deserialize, Deserializer};
use tokio::time::{sleep, timeout};

use crate::dial::dial;
use crate::{ApiError, BadUrl, ServerUrl};

/// What an address has over the next one.
const HEAD_START: Duration = Duration::from_millis(250);
/// A server that takes this long over a handshake has stopped.
const STALL: Duration = Duration::from_secs(2);

/// Written with commas between them. Clones know alike which one answered last.
#[derive(Clone, Debug)]
pub struct Addresses {
    /// Never empty.
    urls: Arc<[ServerUrl]>,
    current: Arc<AtomicUsize>,
}

impl From<&ServerUrl> for Addresses {
    fn from(url: &ServerUrl) -> Self {
        Self { urls: [url.clone()].into(), current: Arc::default() }
    }
}

impl From<&Addresses> for Addresses {
    fn from(addresses: &Addresses) -> Self {
        addresses.clone()
    }
}

impl FromStr for Addresses {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let urls = text.split(',').map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { urls, current: Arc::default() })
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.urls.iter().map(ServerUrl::to_string).collect::<Vec<_>>().join(","))
    }
}

impl<'de> Deserialize<'de> for Addresses {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl PartialEq for Addresses {
    fn eq(&self, other: &Self) -> bool {
        self.urls == other.urls
    }
}

impl Addresses {
    pub fn current(&self) -> &ServerUrl {
        &self.urls[self.current.load(Relaxed)]
    }

    pub fn all(&self) -> &[ServerUrl] {
        &self.urls
    }

    /// The first success of `reach`, or else the last failure.
    pub async fn first<'a, T, Attempt>(
        &'a self,
        reach: impl Fn(&'a ServerUrl) -> Attempt,
    ) -> Result<T, ApiError>
    where
        Attempt: Future<Output = Result<T, ApiError>>,
    {
        let (mut attempts, first) = (vec![], self.current.load(Relaxed));
        for (turn, index) in (0..).zip((first..self.urls.len()).chain(0..first)) {
            let attempt = reach(&self.urls[index]);
            attempts.push(Box::pin(async move {
                if turn > 0 {
                    sleep(HEAD_START * turn).await;
                }
                attempt.await.map(|reached| (index, reached))
            }));
        }
        let ((index, reached), _) = select_ok(attempts).await?;
        self.current.store(index, Relaxed);
        Ok(reached)
    }

    /// Returns once the present address is silent and another answers. A process that was stopped
    /// closes no connection, so nothing else would tell.
    pub(crate) async fn superseded(&self, context: &SslContext) {
        let ours = self.current.load(Relaxed);
        if self.urls.len() == 1 {
            return std::future::pending().await;
        }
        loop {
            sleep(STALL).await;
            if timeout(STALL, dial(&self.urls[ours], context)).await.is_err()
                && self.first(|url| dial(url, context)).await.is_ok()
                && self.current.load(Relaxed) != ours
            {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_silent_or_refusing_address_gives_way_to_the_next() {
        let addresses: Addresses = "silent:1, refusing:2,good:3".parse().unwrap();
        let reached = addresses.first(async |url: &ServerUrl| match url.port {
            1 => std::future::pending().await,
            2 => Err(ApiError::Retry("refused".into())),
            port => Ok(port),
        });
        assert_eq!(reached.await, Ok(3));
        assert_eq!(addresses.current().host, "good");
        assert!("a,,b".parse::<Addresses>().is_err());
    }
}
