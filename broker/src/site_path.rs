//! How a connection to a site comes about. Nothing else in a broker knows who dialled.

use std::sync::Arc;

use downbeat_api::{
    ApiError, Bay, Duplex, HostCredential, Link, ServerUrl, connect_site, ferry_to_site,
};
use downbeat_identity::{Trust, same_subject};
use downbeat_schemas::Subject;
use downbeat_schemas::link::{FromSite, ToSite};

pub(crate) enum SitePath {
    Dialled {
        url: ServerUrl,
        subject: Option<Subject>,
        host: Arc<HostCredential>,
        trust: Arc<Trust>,
    },
    Parked(Arc<Bay>),
}

impl SitePath {
    /// Also says whose certificate is at the other end.
    pub async fn link(&self) -> Result<(Link<ToSite, FromSite>, Subject), ApiError> {
        match self {
            Self::Parked(bay) => bay.link().await,
            Self::Dialled { url, subject, host, trust } => {
                let (link, found) = connect_site(url, &host.credential(), trust.clone()).await?;
                if subject.as_ref().is_some_and(|expected| !same_subject(expected, &found)) {
                    return Err(ApiError::Untrusted(format!(
                        "{url} answers as {found}, which is not its configured `subject`"
                    )));
                }
                Ok((link, found))
            }
        }
    }

    /// `subject` is the link's.
    pub async fn ferry(&self, subject: &Subject) -> Result<Box<dyn Duplex>, ApiError> {
        match self {
            Self::Parked(bay) => bay.ferry().await,
            Self::Dialled { url, host, trust, .. } => {
                ferry_to_site(url, subject, &host.credential(), trust).await
            }
        }
    }
}
