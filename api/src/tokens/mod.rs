//! Bearer tokens: whose a server takes, how it gets their keys, and how a client gets one.

mod grants;
mod issuer;
mod provider;
mod settings;

use std::path::Path;
use std::sync::Arc;

use downbeat_identity::{
    Claims, Jwt, Peer, Scopes, as_in_certificates, groups_within, is_member, same_subject,
    subject_matches,
};
use downbeat_schemas::Subject;
pub use grants::{DeviceGrant, TokenRequest};
pub use issuer::Issuer;
pub use provider::{Metadata, Provider};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use settings::IssuerSettings;
pub use settings::TokenSettings;

use crate::{ApiError, StartError};

/// The issuers and portals that a server trusts.
#[derive(Default)]
pub struct Tokens {
    settings: TokenSettings,
    /// In the order of the settings.
    issuers: Vec<Arc<Issuer>>,
}

/// How to get a token for a server.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Login {
    pub issuer: String,
    /// The public client that `downbeat login` is registered as.
    pub client_id: Option<String>,
    /// A token must name one of these.
    pub audiences: Vec<String>,
}

impl Tokens {
    /// Keys are kept under the server's `state` directory. Nothing is fetched yet.
    pub fn open(settings: &TokenSettings, state: &Path) -> Result<Self, StartError> {
        settings.check().map_err(StartError::Tokens)?;
        let keys = state.join("issuers");
        let open = |it: &IssuerSettings| Issuer::new(&it.url, it.ca.as_deref(), &keys);
        let issuers = settings.issuers.iter().map(open).collect::<Result<_, _>>()?;
        Ok(Self { settings: settings.clone(), issuers })
    }

    pub fn issuer(&self, url: &str) -> Option<&Arc<Issuer>> {
        self.entry(url).map(|(_, issuer)| issuer)
    }

    /// The user whom verified claims name, with every scope.
    pub fn user(&self, claims: &Claims) -> Result<Peer, ApiError> {
        let unlisted =
            || ApiError::Untrusted("the issuer is not among `[[tokens.issuers]]`".into());
        let (rules, _) = self.entry(&claims.iss).ok_or_else(unlisted)?;
        let alias = rules.users.get(&claims.sub).cloned().map(as_in_certificates);
        let subject = alias.map_or_else(|| claims.subject(), Ok)?;
        let groups = match &rules.vo {
            // SciTokens have no groups: their issuer is the VO.
            Some(vo) if claims.groups.is_empty() => vec![format!("/{vo}")],
            Some(vo) => groups_within(vo, claims.groups.iter().map(String::as_str)),
            None => vec![],
        };
        Ok(Peer { groups, ..Peer::new(subject, claims.expires()) })
    }

    /// The bearer of an access token.
    pub(crate) async fn bearer(&self, token: &str) -> Result<Peer, ApiError> {
        let token = Jwt::read(token)?;
        let (rules, issuer) =
            self.entry(&token.unverified().iss).ok_or_else(|| token.unknown_issuer())?;
        let claims = issuer.check(&token).await?;
        claims.check_use(&self.settings.audiences, self.settings.any_audience)?;
        let user = self.user(&claims)?;
        // The VO that stands in for missing groups is not the issuer's word, and gives no rights.
        let is_of_groups = !claims.groups.is_empty() && !claims.has_capabilities();
        let by_group = is_of_groups && is_member(&user.groups, &rules.full_access);
        let scopes = if by_group { Scopes::ALL } else { Scopes::named(claims.scopes()) };
        Ok(Peer { scopes, ..user })
    }

    /// The user in whose name `portal` calls, with the portal's own scopes and groups.
    pub(crate) fn stand_in(&self, portal: Peer, user: Subject) -> Result<Peer, ApiError> {
        let mut entries =
            self.settings.portals.iter().filter(|it| same_subject(&it.subject, &portal.subject));
        if !entries.any(|it| it.users.iter().any(|pattern| subject_matches(pattern, &user))) {
            return Err(ApiError::Forbidden(format!(
                "{} may not act for {user}: an administrator can allow it under `[[tokens.portals]]`",
                portal.subject
            )));
        }
        Ok(Peer { subject: as_in_certificates(user), portal: Some(portal.subject), ..portal })
    }

    pub(crate) fn logins(&self) -> Vec<Login> {
        let login = |it: &IssuerSettings| Login {
            issuer: it.url.clone(),
            client_id: it.client_id.clone(),
            audiences: self.settings.audiences.clone(),
        };
        self.settings.issuers.iter().map(login).collect()
    }

    fn entry(&self, url: &str) -> Option<(&IssuerSettings, &Arc<Issuer>)> {
        self.settings.issuers.iter().zip(&self.issuers).find(|(rules, _)| rules.url == url)
    }
}
