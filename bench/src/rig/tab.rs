//! A browser's part in the portal.

use std::fs;
use std::time::Duration;

use reqwest::header::{COOKIE, SET_COOKIE};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Response, Url};
use tokio::time::{sleep, timeout};

use super::{User, time};
use crate::Result;

/// As in the portal's script.
const LEAST_PAUSE: Duration = Duration::from_millis(400);
const IDLE_REFRESH: Duration = Duration::from_secs(5);

pub struct Tab {
    client: Client,
    portal: Url,
    cookie: String,
}

impl Tab {
    pub async fn signed_in(user: &User) -> Result<Self> {
        let mut roots = vec![];
        for file in fs::read_dir(user.trust_directory())? {
            let path = file?.path();
            if path.extension().is_some_and(|it| it == "0") {
                roots.push(Certificate::from_pem(&fs::read(path)?)?);
            }
        }
        let client = Client::builder().no_proxy().redirect(Policy::none()).tls_certs_only(roots);
        let (client, portal) =
            (client.build()?, Url::parse(&user.client.portal_link().await?.url)?);
        let welcome = client.get(portal.clone()).send().await?;
        let cookie = welcome.headers().get(SET_COOKIE).ok_or("the link gave no session")?;
        let cookie = cookie.to_str()?.split(';').take(1).collect();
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

    async fn get(&self, path: &str) -> Result<Response> {
        let request = self.client.get(self.portal.join(path)?).header(COOKIE, &self.cookie);
        Ok(request.send().await?.error_for_status()?)
    }
}
