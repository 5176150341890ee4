use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use downbeat_api::{Client, DeviceGrant, Login, Provider, ServerUrl, TokenRequest};
use downbeat_identity::{BearerToken, Proof, Scopes, Trust};
use miette::{Result, bail, miette};

use crate::client::{Server, block_on};
use crate::job_files;
use crate::terminal::{Format, escaped, failure, note};

/// Get a token for a server, to use it without a certificate
///
/// You approve the request in a browser, on any device. A service gives a client secret instead.
#[derive(clap::Args)]
pub struct Args {
    /// Which of the server's issuers to ask [default: its only one]
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// The OAuth client [default: the one that the server names]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Log in as that client itself, with the secret in this file. It is sent to --issuer
    // Were the server to name the issuer, it could name itself, and keep the secret.
    #[arg(long, value_name = "FILE", requires_all = ["client_id", "issuer"])]
    client_secret_file: Option<PathBuf>,
    /// What to ask for, with spaces between [default: the four `compute.*` scopes]
    #[arg(long)]
    scope: Option<String>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let url = args.server.url(&job_files::profile()?)?;
    let secret = |file: &PathBuf| {
        let text = std::fs::read_to_string(file);
        let text = text.map_err(|why| failure(format!("cannot read {}: {why}", file.display())));
        text.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned())
    };
    let client_secret = args.client_secret_file.as_ref().map(secret).transpose()?;
    let token = block_on(async {
        let cas = Trust::default_directory();
        let trust = Arc::new(Trust::open(&cas).map_err(failure)?);
        let server = Client::connect_with_token(&url, None, trust).await.map_err(failure)?;
        let login = choose(server.issuers().await.map_err(failure)?, args.issuer.as_deref())?;
        let no_client = || miette!("the server names no client for its issuer; give --client-id");
        let request = TokenRequest {
            provider: Provider::new(&login.issuer, Some(&cas)).map_err(failure)?,
            audience: audience(&login, url.current())?,
            client_id: args.client_id.or(login.client_id).ok_or_else(no_client)?,
            client_secret,
            scope: args.scope.unwrap_or_else(|| Scopes::ALL.to_string()),
        };
        match request.client_secret {
            Some(_) => request.as_service().await.map_err(failure),
            None => request.as_person(prompt).await.map_err(failure),
        }
    })?;
    let file = BearerToken::save(&token).map_err(failure)?;
    super::whoami::show_token(&token, Some(&file), args.format)?;
    match Proof::find().map_err(failure)? {
        Proof::Token(found) if found.file().is_some() => {}
        Proof::Token(_) => note("warning: commands will use $BEARER_TOKEN until you unset it"),
        Proof::Certificate(_) => note(format!(
            "commands prefer your certificate; to use the token, set BEARER_TOKEN_FILE={}",
            file.display()
        )),
    }
    Ok(ExitCode::SUCCESS)
}

fn choose(mut offered: Vec<Login>, wanted: Option<&str>) -> Result<Login> {
    let all = offered.iter().map(|it| escaped(&it.issuer)).collect::<Vec<_>>().join(", ");
    offered.retain(|it| wanted.is_none_or(|wanted| it.issuer == wanted));
    match offered.pop() {
        Some(only) if offered.is_empty() => Ok(only),
        None if all.is_empty() => bail!("this server takes no tokens; run `downbeat proxy`"),
        _ => bail!("choose one of the server's issuers with --issuer: {all}"),
    }
}

/// Only its own address, or a server could have us fetch it a token for another.
fn audience(login: &Login, server: &ServerUrl) -> Result<String> {
    let is_own = |it: &&String| it.parse::<ServerUrl>().is_ok_and(|url| url == *server);
    login.audiences.iter().find(is_own).cloned().ok_or_else(|| {
        let known = login.audiences.join(", ");
        failure(format!("{server} takes tokens only for {known}; give that as --url"))
    })
}

fn prompt(grant: &DeviceGrant) {
    let page = grant.verification_uri_complete.as_ref().unwrap_or(&grant.verification_uri);
    note(format!("open {page} and approve the code {}", grant.user_code));
}
