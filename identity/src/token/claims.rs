//! What a token says, and the checks that need no key.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_schemas::{Moment, Span, Subject};
use jsonwebtoken::Algorithm;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::BadToken;
use super::refusal::{excerpt, unreadable};
use crate::subject::token_subject;

const MAX_BYTES: usize = 16 << 10;
/// How far an issuer's clock may be ahead of ours. Expiry has no such grace.
const SKEW: Span = Span::from_secs(60);
/// How WLCG and SciTokens say that a token is for every server.
const ANY_AUDIENCE: [&str; 2] = ["https://wlcg.cern.ch/jwt/v1/any", "ANY"];
/// The year 9000. Later times cannot be printed.
const LATEST: f64 = 2.2e11;

/// A token that nobody has vouched for yet. [`KeySet::verify`](super::KeySet::verify) does.
pub struct Jwt<'a> {
    pub(super) text: &'a str,
    pub(super) algorithm: Algorithm,
    pub(super) kid: Option<String>,
    pub(super) claims: Claims,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Claims {
    pub iss: String,
    pub sub: String,
    #[serde(default)]
    aud: Words,
    exp: f64,
    nbf: Option<f64>,
    iat: Option<f64>,
    #[serde(default)]
    scope: Words,
    #[serde(default, rename = "wlcg.groups")]
    pub groups: Vec<String>,
    #[serde(rename = "wlcg.ver")]
    wlcg_version: Option<String>,
    ver: Option<serde_json::Value>,
    /// In an OpenID Connect ID token.
    pub nonce: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "`aud` and `scope` are each a string or a list of strings")]
enum Words {
    Text(String),
    List(Vec<String>),
}

impl Default for Words {
    fn default() -> Self {
        Self::List(vec![])
    }
}

impl Words {
    fn all(&self) -> &[String] {
        match self {
            Self::Text(text) => std::slice::from_ref(text),
            Self::List(list) => list,
        }
    }
}

impl<'a> Jwt<'a> {
    pub fn read(text: &'a str) -> Result<Self, BadToken> {
        if text.len() > MAX_BYTES {
            return Err(unreadable(format!("it is larger than {} KiB", MAX_BYTES >> 10)));
        }
        let [header, claims, _signature] = text.split('.').collect::<Vec<_>>()[..] else {
            return Err(unreadable("it is not a JWT, which has three parts with dots between"));
        };
        let Header { alg, kid, crit } = decode(header)?;
        let algorithm = match alg.as_str() {
            "RS256" => Algorithm::RS256,
            "ES256" => Algorithm::ES256,
            "ES384" => Algorithm::ES384,
            other => return Err(BadToken::Algorithm(excerpt(other))),
        };
        if crit.is_some() {
            return Err(unreadable("it has `crit`, and no extension is supported"));
        }
        Ok(Self { text, algorithm, kid, claims: decode(claims)? })
    }

    /// For choosing keys, and for showing users their own tokens.
    pub fn unverified(&self) -> &Claims {
        &self.claims
    }

    pub fn unknown_issuer(&self) -> BadToken {
        BadToken::Issuer(excerpt(&self.claims.iss))
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, BadToken> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).map_err(unreadable)?)
        .map_err(unreadable)
}

impl Claims {
    /// `/iss=URL/sub=NAME`.
    pub fn subject(&self) -> Result<Subject, BadToken> {
        let subject = token_subject(&self.iss, &self.sub).parse().ok();
        subject
            .filter(|_| !self.sub.is_empty())
            .ok_or_else(|| unreadable("`sub` is empty or too long"))
    }

    pub fn expires(&self) -> Moment {
        moment(self.exp)
    }

    pub fn is_for(&self, audience: &str) -> bool {
        self.aud.all().iter().any(|it| it == audience)
    }

    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        self.scope.all().iter().flat_map(|words| words.split(' '))
    }

    /// If so, the WLCG profile has its groups give it no further rights.
    pub fn has_capabilities(&self) -> bool {
        self.scopes().any(|it| it.starts_with("compute.") || it.starts_with("storage."))
    }

    /// What an access token must meet, beyond what every token must.
    pub fn check_use(&self, audiences: &[String], takes_any: bool) -> Result<(), BadToken> {
        let is_of = |version: &str, majors: &[&str]| {
            let is_known = majors.contains(&version.split('.').next().unwrap_or_default());
            if is_known { Ok(()) } else { Err(BadToken::Profile(excerpt(version))) }
        };
        self.wlcg_version.as_deref().map_or(Ok(()), |it| is_of(it, &["1"]))?;
        let scitokens = self.ver.as_ref().and_then(|it| it.as_str());
        let scitokens = scitokens.filter(|it| it.starts_with("scitoken:"));
        scitokens.map_or(Ok(()), |it| is_of(it, &["scitoken:1", "scitoken:2"]))?;
        let wildcards = ANY_AUDIENCE.into_iter().filter(|_| takes_any);
        if audiences.iter().map(String::as_str).chain(wildcards).any(|it| self.is_for(it)) {
            return Ok(());
        }
        let wanted = audiences.first().cloned().unwrap_or_default();
        Err(BadToken::Audience { found: excerpt(self.aud.all().join(" ")), wanted })
    }

    pub(super) fn check_dates(&self, now: Moment) -> Result<(), BadToken> {
        match [self.nbf, self.iat].into_iter().flatten().map(moment).max() {
            Some(from) if from > now + SKEW => Err(BadToken::NotYetValid { from, now }),
            _ if self.expires() <= now => Err(BadToken::Expired { at: self.expires(), now }),
            _ => Ok(()),
        }
    }
}

fn moment(seconds: f64) -> Moment {
    Moment::from_secs(seconds.clamp(0.0, LATEST) as i64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{jws, same_subject, subject_matches};

    fn claims(sub: &str, start: f64) -> Claims {
        let claims = json!({"iss": "https://a.org/vo", "sub": sub, "nbf": start, "exp": 2000});
        serde_json::from_value(claims).unwrap()
    }

    #[test]
    fn a_start_has_a_minute_of_grace_and_an_end_has_none() {
        let at = |now| claims("a", 1000.0).check_dates(Moment::from_secs(now));
        assert_eq!([939, 940, 1999, 2000].map(|now| at(now).is_ok()), [false, true, true, false]);
        let both_clocks = at(939).unwrap_err().to_string();
        assert!(both_clocks.contains("00:16:40") && both_clocks.contains("00:15:39"));
    }

    #[test]
    fn no_name_passes_for_another() {
        let [ann, small, sly] =
            ["Ann", "ann", "x/CN=Ann"].map(|sub| claims(sub, 0.0).subject().unwrap());
        assert_eq!(ann.as_str(), "/iss=https://a.org/vo/sub=Ann");
        assert!(!same_subject(&ann, &small));
        assert!(subject_matches("*/sub=A*", &ann) && !subject_matches("*/sub=A*", &small));
        assert!(!subject_matches("*/CN=Ann", &sly));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_date_or_name_causes_a_panic(exp: f64, nbf: f64, sub in ".{0,2000}") {
            let claims = jws::encode(&json!({"iss": "i", "sub": sub, "exp": exp, "nbf": nbf}));
            let text = format!("{}.{claims}.", jws::encode(&json!({"alg": "ES256"})));
            if let Ok(Jwt { claims, .. }) = Jwt::read(&text) {
                let _ = claims.subject();
                let _ = claims.check_dates(Moment::from_secs(1000)).map_err(|it| it.to_string());
            }
        }
    }
}
