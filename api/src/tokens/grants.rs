//! Getting a token: a person by the device flow (RFC 8628), a service by its client credentials.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use url::Url;
use url::form_urlencoded::byte_serialize;

use super::Provider;
use crate::ApiError;

const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
/// The pause between polls unless the issuer names one, and what `slow_down` adds to it.
const POLL_STEP: u64 = 5;
const LONGEST_WAIT: u64 = 3600;

pub struct TokenRequest {
    pub provider: Provider,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub scope: String,
    pub audience: String,
}

/// A request that waits for its user to approve it in a browser.
#[derive(Deserialize)]
pub struct DeviceGrant {
    device_code: String,
    pub user_code: String,
    pub verification_uri: String,
    pub verification_uri_complete: Option<String>,
    expires_in: u64,
    interval: Option<u64>,
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
}

#[derive(Deserialize)]
struct Denied {
    error: String,
    error_description: Option<String>,
}

impl TokenRequest {
    pub async fn as_service(&self) -> Result<String, ApiError> {
        let http = self.provider.http()?;
        let endpoint = self.provider.discover(&http).await?.token_endpoint;
        let form = [("grant_type", "client_credentials"), ("scope", &self.scope)];
        let granted = self.post::<Granted>(&http, endpoint.as_ref(), &form).await?;
        granted.map(|it| it.access_token).map_err(|why| self.refusal(why))
    }

    /// `prompt` tells the person where to go.
    pub async fn as_person(&self, prompt: impl FnOnce(&DeviceGrant)) -> Result<String, ApiError> {
        let http = self.provider.http()?;
        let metadata = self.provider.discover(&http).await?;
        let endpoint = metadata.device_authorization_endpoint.as_ref();
        let grant = self.post::<DeviceGrant>(&http, endpoint, &[("scope", &self.scope)]).await?;
        let grant = grant.map_err(|why| self.refusal(why))?;
        prompt(&grant);
        let end = Instant::now() + Duration::from_secs(grant.expires_in.min(LONGEST_WAIT));
        let mut pause = grant.interval.unwrap_or(POLL_STEP).clamp(1, LONGEST_WAIT);
        let form = [("grant_type", DEVICE_GRANT), ("device_code", &grant.device_code)];
        while Instant::now() < end {
            sleep(Duration::from_secs(pause)).await;
            match self.post::<Granted>(&http, metadata.token_endpoint.as_ref(), &form).await {
                Ok(Ok(granted)) => return Ok(granted.access_token),
                Ok(Err(why)) if why.error == "authorization_pending" => {}
                Ok(Err(why)) if why.error != "slow_down" => return Err(self.refusal(why)),
                Ok(Err(_)) | Err(ApiError::Retry(_)) => pause += POLL_STEP,
                Err(error) => return Err(error),
            }
        }
        Err(ApiError::Forbidden("the code ran out before it was approved; try again".into()))
    }

    async fn post<T: DeserializeOwned>(
        &self,
        http: &reqwest::Client,
        endpoint: Option<&Url>,
        fields: &[(&str, &str)],
    ) -> Result<Result<T, Denied>, ApiError> {
        let issuer = &self.provider.name;
        let unoffered = || ApiError::Invalid(format!("{issuer} does not offer this way to log in"));
        let common = [("client_id", self.client_id.as_str()), ("audience", &self.audience)];
        let mut request =
            http.post(endpoint.ok_or_else(unoffered)?.clone()).form(&[fields, &common].concat());
        if let Some(secret) = &self.client_secret {
            let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encoded(&self.client_id), Some(encoded(secret)));
        }
        let (status, body) = self.provider.exchange(request).await?;
        let answer = match status.is_success() {
            true => serde_json::from_slice(&body).map(Ok),
            false => serde_json::from_slice(&body).map(Err),
        };
        answer.map_err(|_| self.provider.failure(format!("its answer ({status}) is not OAuth")))
    }

    fn refusal(&self, Denied { error, error_description }: Denied) -> ApiError {
        let why = error_description.map(|it| format!(" ({it})")).unwrap_or_default();
        ApiError::Forbidden(format!("{} gave no token: {error}{why}", self.provider.name))
    }
}
