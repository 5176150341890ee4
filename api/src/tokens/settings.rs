//! The `[tokens]` table of a server's configuration. `docs/tokens.md` describes each key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use downbeat_identity::{Attester, groups_within, subjects_of_issuer};
use downbeat_schemas::{Span, Subject};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TokenSettings {
    pub(super) audiences: Vec<String>,
    /// Take tokens that say they are for every server.
    pub(super) any_audience: bool,
    pub(super) issuers: Vec<IssuerSettings>,
    pub(super) portals: Vec<Portal>,
    /// Of the server's signature on a job, which it renews halfway.
    pub attestation_life: Span,
}

impl Default for TokenSettings {
    fn default() -> Self {
        Self {
            audiences: vec![],
            any_audience: true,
            issuers: vec![],
            portals: vec![],
            attestation_life: Span::from_hours(7 * 24),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct IssuerSettings {
    /// Exactly as its tokens have it.
    pub url: String,
    /// The one VO whose groups it can speak for.
    pub vo: Option<String>,
    pub ca: Option<PathBuf>,
    pub client_id: Option<String>,
    /// People who have a certificate too, by their `sub`.
    #[serde(default)]
    pub users: BTreeMap<String, Subject>,
    /// Patterns of groups whose tokens need no scopes.
    #[serde(default)]
    pub full_access: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Portal {
    pub subject: Subject,
    /// Patterns of subjects.
    pub users: Vec<String>,
}

impl TokenSettings {
    pub(super) fn check(&self) -> Result<(), String> {
        if !(Span::from_secs(1)..=Span::from_hours(366 * 24)).contains(&self.attestation_life) {
            return Err("`attestation_life` is from a second to a year".into());
        }
        if self.audiences.is_empty() && !self.issuers.is_empty() {
            return Err("give `audiences`, such as [\"https://grid.example.org:2119\"]".into());
        }
        for (index, IssuerSettings { url, vo, full_access, .. }) in self.issuers.iter().enumerate()
        {
            if self.issuers.iter().take(index).any(|earlier| earlier.url == *url) {
                return Err(format!("the issuer {url} is listed twice"));
            }
            let is_name = |vo: &&String| {
                !vo.contains(['/', '=']) && !groups_within(vo, [&*format!("/{vo}")]).is_empty()
            };
            if let Some(vo) = vo.as_ref().filter(|vo| vo.is_empty() || !is_name(vo)) {
                return Err(format!("{vo:?} cannot be a VO's name: write it like \"cms\""));
            }
            if vo.is_none() && !full_access.is_empty() {
                return Err(format!("the issuer {url} has `full_access`, and so needs a `vo`"));
            }
        }
        Ok(())
    }

    /// `server`, as attester for just those whom it can authenticate by these settings.
    pub fn attester(&self, server: Subject) -> Attester {
        let of_issuer = |it: &IssuerSettings| {
            let aliases: Vec<_> = it.users.values().map(Subject::to_string).collect();
            aliases.into_iter().chain([subjects_of_issuer(&it.url)])
        };
        let acted_for = self.portals.iter().flat_map(|portal| portal.users.iter().cloned());
        let vos = self.issuers.iter().filter_map(|it| it.vo.as_ref());
        Attester {
            subject: server,
            users: self.issuers.iter().flat_map(of_issuer).chain(acted_for).collect(),
            groups: vos.flat_map(|vo| [format!("/{vo}"), format!("/{vo}/*")]).collect(),
        }
    }
}
