//! The scopes that each route needs. One that is not named here needs `compute.read` if it only
//! reads, and otherwise all four.

use axum::http::Method;
use downbeat_identity::{Peer, Scope};

use crate::ApiError;

enum Need {
    Nothing,
    AnyOf(&'static [Scope]),
    AllOf(&'static [Scope]),
}

/// These change what runs in a job that exists.
const INTRUSION: Need = Need::AllOf(&[Scope::Create, Scope::Modify]);

fn need(method: &Method, path: &str) -> Need {
    let words: Vec<_> = path.split('/').skip(2).collect();
    match (method.is_safe(), words.as_slice()) {
        (_, ["jobs", _, "live"]) => INTRUSION,
        (true, ["caller"]) => Need::Nothing,
        (true, ["sites"]) => Need::AnyOf(&[Scope::Read, Scope::Create]),
        (true, _) => Need::AllOf(&[Scope::Read]),
        (_, ["jobs" | "dry-runs"] | ["files" | "pieces", ..]) => Need::AllOf(&[Scope::Create]),
        (_, ["revisions"]) => INTRUSION,
        // Which of the two is known only from the body.
        (_, ["jobs", _, "control"]) => Need::AnyOf(&[Scope::Cancel, Scope::Modify]),
        // The session has no other scopes than the caller.
        (_, ["portal-links"]) => Need::AllOf(&[Scope::Read]),
        (_, ["policy"]) => Need::AllOf(&[Scope::Modify]),
        _ => Need::AllOf(&Scope::ALL),
    }
}

pub(super) fn check(caller: &Peer, method: &Method, path: &str) -> Result<(), ApiError> {
    match need(method, path) {
        Need::AnyOf(scopes) if !scopes.iter().any(|it| caller.scopes.has(*it)) => {
            Err(lacking(caller, scopes))
        }
        Need::AllOf(scopes) => scopes.iter().try_for_each(|it| require_scope(caller, *it)),
        Need::AnyOf(_) | Need::Nothing => Ok(()),
    }
}

pub fn require_scope(caller: &Peer, scope: Scope) -> Result<(), ApiError> {
    // Jobs carry such proxies, so whoever runs a node may have one.
    if caller.limited && matches!(scope, Scope::Modify | Scope::Cancel) {
        let why = "a limited proxy may look at jobs, but not act on them; use a full one";
        return Err(ApiError::Forbidden(why.into()));
    }
    if caller.scopes.has(scope) { Ok(()) } else { Err(lacking(caller, &[scope])) }
}

fn lacking(caller: &Peer, any_of: &[Scope]) -> ApiError {
    let wanted: Vec<_> = any_of.iter().map(|scope| scope.name()).collect();
    let held = match caller.scopes.is_empty() {
        true => "no `compute.*` scope".into(),
        false => format!("only {}", caller.scopes),
    };
    ApiError::Forbidden(format!(
        "this needs the scope {}, and the token has {held}: ask its issuer for another",
        wanted.join(" or ")
    ))
}
