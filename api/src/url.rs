use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use hyper::Uri;
use serde::{Deserialize, Deserializer};

pub const GATEKEEPER_PORT: u16 = 2119;

/// Where a server listens: `https://host:port`, or just `host`. The port is 2119 unless given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerUrl {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a server's address; write it like `https://grid.example.org:2119`")]
pub struct BadUrl(String);

impl ServerUrl {
    /// Where a server with this `listen` is reached from its own machine.
    pub fn local(listen: SocketAddr) -> Self {
        let address = Some(listen.ip()).filter(|it| !it.is_unspecified());
        let host = address.unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string();
        Self { host, port: listen.port() }
    }

    pub fn authority(&self) -> String {
        let Self { host, port } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}", self.authority())
    }
}

impl FromStr for ServerUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let parsed = || {
            let uri: Uri = text.trim().parse().ok()?;
            let bare = uri.path_and_query().is_none_or(|rest| rest == "/");
            let secure = uri.scheme_str().is_none_or(|it| it.eq_ignore_ascii_case("https"));
            let host = uri.host().filter(|host| bare && secure && !host.is_empty())?;
            let port = match uri.authority()?.as_str().strip_prefix(host)? {
                "" => GATEKEEPER_PORT,
                _ => uri.port_u16()?,
            };
            // Only an IPv6 address stands in brackets.
            let inside = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
            let is_sound = inside.map_or(!host.contains(['[', ']']), |it| it.contains(':'));
            is_sound.then(|| Self { host: inside.unwrap_or(host).into(), port })
        };
        parsed().ok_or_else(|| BadUrl(text.into()))
    }
}

impl<'de> Deserialize<'de> for ServerUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scheme_and_port_are_optional() {
        for (text, full) in [
            ("north.example.org", "https://north.example.org:2119"),
            ("north:80", "https://north:80"),
            ("HTTPS://[::1]:7/", "https://[::1]:7"),
        ] {
            assert_eq!(text.parse::<ServerUrl>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn nothing_is_dropped_silently() {
        for text in
            ["", "[]", "http://north", "https://north/jobs", "north:99999", "https://me@north"]
        {
            assert!(text.parse::<ServerUrl>().is_err(), "{text}");
        }
    }
}
