//! A browser's part in the portal, or any HTTP client's in the API.

use std::fs;
use std::time::Duration;

use reqwest::header::{COOKIE, ORIGIN, SET_COOKIE};
use reqwest::redirect::Policy;
use reqwest::{
    Certificate, Client, ClientBuilder, Identity, Method, RequestBuilder, Response, Url,
};
use tokio::time::{sleep, timeout};

use super::{User, time};
use crate::Result;

/// As in the portal's script.
const LEAST_PAUSE: Duration = Duration::from_millis(400);
const IDLE_REFRESH: Duration = Duration::from_secs(5);

pub struct Tab {
    client: Client,
    portal: Url,
    cookie: Option<String>,
}

impl Tab {
    pub async fn with_certificate(user: &User) -> Result<Self> {
        let chain = user.credential().chain().iter().map(|it| it.to_pem());
        let chain = chain.collect::<std::result::Result<Vec<_>, _>>()?.concat();
        let key = user.credential().key().private_key_to_pem_pkcs8()?;
        let client = trusting(user)?.identity(Identity::from_pkcs8_pem(&chain, &key)?).build()?;
        let portal = Url::parse(&user.client.portal_link().await?.url)?;
        Ok(Self { client, portal, cookie: None })
    }

    pub async fn signed_in(user: &User) -> Result<Self> {
        let (client, portal) =
            (trusting(user)?.build()?, Url::parse(&user.client.portal_link().await?.url)?);
        let welcome = client.get(portal.clone()).send().await?;
        let cookie = welcome.headers().get(SET_COOKIE).ok_or("the link gave no session")?;
        let cookie = cookie.to_str()?.split(';').next().map(Into::into);
        Ok(Self { client, portal, cookie })
    }

    pub async fn page(&self, path: &str) -> Result<String> {
        Ok(self.get(path).await?.text().await?)
    }

    /// Follows the page's stream, and loads the page again when the script would. Gives the times.
    pub async fn keep_open(&self, path: &str, how_long: Duration) -> Result<Vec<f64>> {
        let page = self.page(path).await?;
        let live = page.split("data-live=\"").nth(1).and_then(|rest| rest.split('"').next());
        let mut events =
            self.get(&format!("{}?after=0", live.ok_or("the page is not live")?)).await?;
        let (begun, mut times) = (std::time::Instant::now(), vec![]);
        while begun.elapsed() < how_long {
            if let Ok(chunk) = timeout(IDLE_REFRESH - LEAST_PAUSE, events.chunk()).await {
                chunk?.ok_or("the page's stream has ended")?;
            }
            times.push(time(self.page(path)).await?);
            sleep(LEAST_PAUSE).await;
        }
        Ok(times)
    }

    pub fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let request = self.client.request(method, self.portal.join(path)?);
        let Some(cookie) = &self.cookie else { return Ok(request) };
        Ok(request
            .header(COOKIE, cookie)
            .header(ORIGIN, self.portal.origin().ascii_serialization()))
    }

    async fn get(&self, path: &str) -> Result<Response> {
        Ok(self.request(Method::GET, path)?.send().await?.error_for_status()?)
    }
}

fn trusting(user: &User) -> Result<ClientBuilder> {
    let mut roots = vec![];
    for file in fs::read_dir(user.trust_directory())? {
        let path = file?.path();
        if path.extension().is_some_and(|it| it == "0") {
            roots.push(Certificate::from_pem(&fs::read(path)?)?);
        }
    }
    Ok(Client::builder().no_proxy().redirect(Policy::none()).tls_certs_only(roots))
}
