//! The grid's own CA, and the certificates that it issues.

use std::path::Path;
use std::sync::Arc;

use downbeat_api::{ApiError, Client, ServerUrl};
use downbeat_identity::{Authority, Credential, Trust};
use downbeat_schemas::{Moment, SiteName, Span, Subject};
use miette::Result;

use crate::terminal::failure;

pub const AUTHORITY: &str = "ca";
pub const TRUSTED: &str = "certificates";
pub const PROXY: &str = "proxy.pem";

pub const USER: &str = "/O=Downbeat Demo/CN=User";
pub const BROKER: &str = "/O=Downbeat Demo/CN=Broker";
const ROOT: &str = "/O=Downbeat Demo/CN=Authority";

const HOST_LIFE: Span = Span::from_hours(10 * 365 * 24);
const PROXY_LIFE: Span = Span::from_hours(30 * 24);
const RENEW_WITHIN: Span = Span::from_hours(7 * 24);
const BACKDATING: Span = Span::from_hours(1);

pub fn site_subject(name: &SiteName) -> String {
    format!("/O=Downbeat Demo/CN=Site {name}")
}

/// The demo's one user.
pub struct User {
    pub proxy: Credential,
    trust: Arc<Trust>,
}

impl User {
    pub async fn connect(&self, url: &ServerUrl) -> Result<Client, ApiError> {
        Client::connect(url, &self.proxy, self.trust.clone()).await
    }
}

pub struct Issuer(Authority);

impl Issuer {
    /// Founds the CA if the grid has none.
    pub fn of(grid: &Path) -> Result<Self> {
        let home = grid.join(AUTHORITY);
        if home.exists() {
            return Authority::load(&home).map(Self).map_err(failure);
        }
        let authority = Authority::create(&subject(ROOT)?).map_err(failure)?;
        authority.install(&grid.join(TRUSTED)).map_err(failure)?;
        authority.save(&home).map_err(failure)?;
        Ok(Self(authority))
    }

    pub fn certify_host(&self, name: &str, file: &Path) -> Result<()> {
        let (hosts, now) = (["127.0.0.1", "::1", "localhost"], Moment::now());
        let issued = self.0.issue_host(&subject(name)?, &hosts, now - BACKDATING, now + HOST_LIFE);
        issued.and_then(|credential| credential.save(file)).map_err(failure)
    }

    /// Makes the proxy anew if it is missing, or near its end.
    pub fn user(&self, grid: &Path) -> Result<User> {
        let (file, now) = (grid.join(PROXY), Moment::now());
        let proxy = match Credential::load(&file, &file) {
            Ok(proxy) if proxy.expires() - now > RENEW_WITHIN => proxy,
            _ => {
                let owner =
                    self.0.issue_rsa_user(&subject(USER)?, now - BACKDATING, now + HOST_LIFE);
                let proxy =
                    owner.and_then(|owner| owner.make_proxy(PROXY_LIFE)).map_err(failure)?;
                proxy.save(&file).map_err(failure)?;
                proxy
            }
        };
        Ok(User { proxy, trust: Arc::new(Trust::open(&grid.join(TRUSTED)).map_err(failure)?) })
    }
}

fn subject(text: &str) -> Result<Subject> {
    text.parse().map_err(failure)
}
