//! The files that pages load. They are part of the binary.

use std::sync::OnceLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_identity::sha256;

pub(crate) struct Asset {
    name: &'static str,
    kind: &'static str,
    text: &'static str,
    address: OnceLock<String>,
}

macro_rules! asset {
    ($name:literal, $kind:literal) => {
        Asset {
            name: $name,
            kind: concat!($kind, "; charset=utf-8"),
            text: include_str!(concat!("../assets/", $name)),
            address: OnceLock::new(),
        }
    };
}

pub(crate) static STYLE: Asset = asset!("portal.css", "text/css");
pub(crate) static SCRIPT: Asset = asset!("portal.js", "text/javascript");
pub(crate) static MARK: Asset = asset!("mark.svg", "image/svg+xml");

impl Asset {
    /// It changes with the content, so that browsers may keep that for good.
    pub fn address(&self) -> &str {
        self.address.get_or_init(|| {
            let version = BASE64_URL_SAFE_NO_PAD.encode(&sha256(self.text.as_bytes())[..9]);
            format!("/assets/{}?{version}", self.name)
        })
    }
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    [&STYLE, &SCRIPT, &MARK].into_iter().fold(Router::new(), |routes, asset| {
        let headers = [(CONTENT_TYPE, asset.kind), (CACHE_CONTROL, "max-age=31536000, immutable")];
        routes.route(&format!("/assets/{}", asset.name), get(async move || (headers, asset.text)))
    })
}
