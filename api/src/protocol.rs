//! Each caller states the protocol that it speaks, and the one who is called judges it.

use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::Request;
use axum::response::Response;
use downbeat_schemas::link::PROTOCOL;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::{ApiError, Duplex, Tunnel};

pub(crate) const HEADER: &str = "downbeat-protocol";

/// `we` and `they` name the two ends, for a reader at either.
pub fn check_protocol(we: &str, they: &str, stated: u32) -> Result<(), String> {
    if stated == PROTOCOL {
        return Ok(());
    }
    let (release, older) = (env!("CARGO_PKG_VERSION"), if stated < PROTOCOL { they } else { we });
    Err(format!(
        "{we} speaks protocol {PROTOCOL} (Downbeat {release}), and {they} protocol {stated}; \
         upgrade {older}, or restart it if that is done"
    ))
}

fn check_caller(stated: u32) -> Result<(), String> {
    // A bit for each: thousands of agents may call every second, and anybody can state any number.
    static LOGGED: AtomicU64 = AtomicU64::new(0);
    check_protocol("the server", "its caller", stated).inspect_err(|why| {
        let bit = 1 << (stated % u64::BITS);
        if LOGGED.fetch_or(bit, Ordering::Relaxed) & bit == 0 {
            tracing::warn!("{why}");
        }
    })
}

/// Other programs state none, and are promised only what the route's `/v1` says.
pub(crate) async fn refuse_another(request: Request) -> Result<Request, ApiError> {
    let Some(stated) = request.headers().get(HEADER) else { return Ok(request) };
    let stated = stated.to_str().ok().and_then(|it| it.parse().ok());
    let stated = stated.ok_or_else(|| "`Downbeat-Protocol` takes a whole number".to_owned());
    stated.and_then(check_caller).map(|()| request).map_err(ApiError::Invalid)
}

pub(crate) async fn state_ours(mut response: Response) -> Response {
    response.headers_mut().insert(HEADER, PROTOCOL.into());
    response
}

/// The caller's first words where there is no HTTP.
pub(crate) async fn introduce(stream: impl Duplex + 'static) -> Result<Tunnel, ApiError> {
    let mut tunnel = Tunnel::over(stream);
    let lost = |error| ApiError::Retry(format!("the gatekeeper did not answer: {error}"));
    tunnel.say(&PROTOCOL).await.map_err(lost)?;
    tunnel.hear::<Result<(), String>>().await.map_err(lost)?.map_err(ApiError::Invalid)?;
    Ok(tunnel)
}

/// The other end of [`introduce`].
pub(crate) async fn receive(stream: impl Duplex + 'static) -> Option<Tunnel> {
    let mut tunnel = Tunnel::over(stream);
    let verdict = check_caller(tunnel.hear().await.ok()?);
    tunnel.say(&verdict).await.ok()?;
    verdict.ok().map(|()| tunnel)
}

/// A file that a gatekeeper leaves for an agent, which may be of another release.
#[derive(Serialize, Deserialize)]
pub struct Stamped<T> {
    protocol: u32,
    #[serde(flatten)]
    content: T,
}

impl<T> Stamped<T> {
    pub fn new(content: T) -> Self {
        Self { protocol: PROTOCOL, content }
    }
}

impl<T: DeserializeOwned> Stamped<T> {
    /// The stamp is judged first, since the rest may have another shape.
    pub fn read(json: &[u8]) -> std::io::Result<T> {
        let Stamped::<IgnoredAny> { protocol, .. } = serde_json::from_slice(json)?;
        check_protocol("the agent's program", "the gatekeeper", protocol)
            .map_err(std::io::Error::other)?;
        Ok(serde_json::from_slice(json)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_older_end_is_named() {
        let complaint = |stated| check_protocol("north", "south", stated).unwrap_err();
        assert!(complaint(PROTOCOL + 1).contains("upgrade north"));
        assert!(complaint(PROTOCOL - 1).contains("upgrade south"));
    }
}
