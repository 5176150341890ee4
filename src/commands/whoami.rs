use std::borrow::Cow;
use std::path::Path;
use std::process::ExitCode;

use downbeat_identity::{Credential, CredentialKind, Jwt, Proof};
use downbeat_schemas::Moment;
use miette::Result;
use serde_json::json;

use crate::terminal::jobs::{facts, or_blank};
use crate::terminal::{Format, failure};

/// Show your identity, and how long your proxy or token lasts
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    match Proof::find().map_err(failure)? {
        Proof::Certificate(it) => show(&it, it.source().map(Path::to_string_lossy), args.format)?,
        Proof::Token(token) => show_token(&token.current(), token.file(), args.format)?,
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn show(credential: &Credential, path: Option<Cow<str>>, format: Format) -> Result<()> {
    let (subject, expires) = (credential.subject(), credential.expires());
    let left = expires - Moment::now();
    let kind = match credential.kind() {
        CredentialKind::EndEntity => "certificate",
        CredentialKind::Proxy => "proxy",
        CredentialKind::LimitedProxy => "limited proxy",
    };
    let value = json!({
        "subject": subject, "kind": kind, "path": path,
        "expires": expires, "seconds_left": left.secs(),
    });
    format.print(&value, || {
        facts([
            ("subject", subject.to_string()),
            ("kind", kind.into()),
            ("path", or_blank(path)),
            ("expires", expires.to_string()),
            ("time left", left.rough().to_string()),
        ])
    })
}

/// What the token claims. A server may know its bearer by another name, or in fewer groups.
pub(super) fn show_token(token: &str, path: Option<&Path>, format: Format) -> Result<()> {
    let token = Jwt::read(token).map_err(failure)?;
    let (claims, path) = (token.unverified(), path.map(Path::to_string_lossy));
    let (subject, expires) = (claims.subject().map_err(failure)?, claims.expires());
    let (left, scopes) = (expires - Moment::now(), claims.scopes().collect::<Vec<_>>());
    miette::ensure!(
        left.micros() > 0,
        "the token of {subject} expired at {expires}: run `downbeat login`"
    );
    let value = json!({
        "subject": subject, "kind": "token", "path": path, "scopes": scopes,
        "groups": claims.groups, "expires": expires, "seconds_left": left.secs(),
    });
    format.print(&value, || {
        facts([
            ("subject", subject.to_string()),
            ("kind", "token".into()),
            ("path", or_blank(path)),
            ("scopes", scopes.join(" ")),
            ("groups", claims.groups.join(" ")),
            ("expires", expires.to_string()),
            ("time left", left.rough().to_string()),
        ])
    })
}
