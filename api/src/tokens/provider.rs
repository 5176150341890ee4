//! An issuer as a web service: how it is reached, and what it says of itself.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Certificate, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::ApiError;

const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 1 << 20;
const WELL_KNOWN: &str = "/.well-known/openid-configuration";

pub struct Provider {
    /// Exactly as its tokens have it.
    pub(super) name: String,
    url: Url,
    ca: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Metadata {
    issuer: String,
    pub(super) jwks_uri: Url,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub device_authorization_endpoint: Option<Url>,
}

impl Provider {
    /// `ca` is a PEM file or a hashed directory of CAs, which count beside the system's.
    pub fn new(name: &str, ca: Option<&Path>) -> Result<Self, String> {
        let is_plain = |url: &Url| url.query().is_none() && !name.contains(['*', '#']);
        let url = Url::parse(name).ok().filter(is_plain).filter(is_private).ok_or_else(|| {
            format!("{name:?} cannot be an issuer: give an https URL, or an http one on loopback")
        })?;
        Ok(Self { name: name.into(), url, ca: ca.map(Into::into) })
    }

    /// It is made for each exchange: they are rare, and the system's CAs take much memory.
    pub fn http(&self) -> Result<reqwest::Client, ApiError> {
        let roots = self.ca.as_deref().map(authorities).transpose().map_err(ApiError::Retry)?;
        let client = reqwest::Client::builder()
            .timeout(PATIENCE)
            .https_only(self.url.scheme() == "https")
            .tls_certs_merge(roots.unwrap_or_default());
        let client = if is_loopback(&self.url) { client.no_proxy() } else { client };
        client.build().map_err(|error| self.failure(causes(&error)))
    }

    /// With a path in the issuer's URL, the well-known part may stand before it or after it.
    pub(crate) async fn discover(&self, http: &reqwest::Client) -> Result<Metadata, ApiError> {
        let path = self.url.path().trim_end_matches('/');
        let at = async |path: String| {
            let mut url = self.url.clone();
            url.set_path(&path);
            let metadata: Metadata = self.get(http, url).await?;
            if metadata.issuer != self.name {
                return Err(self.failure(format!("it calls itself {:?}", metadata.issuer)));
            }
            Ok(metadata)
        };
        let metadata = match at(format!("{WELL_KNOWN}{path}")).await {
            Err(_) if !path.is_empty() => at(format!("{path}{WELL_KNOWN}")).await?,
            first => first?,
        };
        let optional = [
            &metadata.authorization_endpoint,
            &metadata.token_endpoint,
            &metadata.device_authorization_endpoint,
        ];
        if !optional.into_iter().flatten().chain([&metadata.jwks_uri]).all(is_private) {
            return Err(self.failure("it names an endpoint that is not https"));
        }
        Ok(metadata)
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        http: &reqwest::Client,
        url: Url,
    ) -> Result<T, ApiError> {
        match self.exchange(http.get(url.clone())).await? {
            (StatusCode::OK, body) => serde_json::from_slice(&body)
                .map_err(|error| self.failure(format!("{url} cannot be read: {error}"))),
            (status, _) => Err(self.failure(format!("{url} answers {status}"))),
        }
    }

    pub(super) async fn exchange(
        &self,
        request: RequestBuilder,
    ) -> Result<(StatusCode, Vec<u8>), ApiError> {
        let broken = |error: reqwest::Error| self.failure(causes(&error));
        let (mut response, mut body) = (request.send().await.map_err(broken)?, vec![]);
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend(chunk);
            if body.len() > LARGEST_ANSWER {
                return Err(self.failure(format!("it sent over {} MiB", LARGEST_ANSWER >> 20)));
            }
        }
        Ok((response.status(), body))
    }

    pub(super) fn failure(&self, why: impl std::fmt::Display) -> ApiError {
        ApiError::Retry(format!("the issuer {} cannot be used: {why}", self.name))
    }
}

fn is_private(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

pub(super) fn authorities(place: &Path) -> Result<Vec<Certificate>, String> {
    let is_certificate = |file: &PathBuf| {
        file.extension().is_some_and(|it| it.to_string_lossy().parse::<u8>().is_ok())
    };
    let files: Vec<_> = match fs::read_dir(place) {
        Ok(entries) => entries.flatten().map(|it| it.path()).filter(is_certificate).collect(),
        Err(_) => vec![place.into()],
    };
    let mut found = vec![];
    for file in files {
        let unreadable = |why: &dyn Error| format!("cannot read the CA {}: {why}", file.display());
        let pem = fs::read(&file).map_err(|why| unreadable(&why))?;
        found.extend(Certificate::from_pem_bundle(&pem).map_err(|why| unreadable(&why))?);
    }
    Ok(found)
}

/// `reqwest` keeps what went wrong in an error's sources.
fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.take(3).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
