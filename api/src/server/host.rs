//! A server's own certificate and key.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use downbeat_identity::{Credential, CredentialError, key_digest};
use downbeat_schemas::Blob;
use openssl::error::ErrorStack;
use openssl::ssl::{
    NameType, SniError, SslContext, SslContextBuilder, SslMethod, SslOptions, SslSessionCacheMode,
    SslVerifyMode,
};

use crate::StartError;
use crate::dial::{AGENTS_NAME, tls_context};

/// Follows its files, so that a renewed certificate is used without a restart.
pub struct HostCredential {
    files: [PathBuf; 2],
    reader: Reader,
    current: Mutex<Loaded>,
    faces: Arc<Faces>,
}

/// What is shown instead to those who call the server by another name.
#[derive(Default)]
struct Faces {
    agents: OnceLock<SslContext>,
    browsers: OnceLock<(String, HostCredential)>,
}

type Reader = Box<dyn Fn(&Path, &Path) -> Result<Credential, CredentialError> + Send + Sync>;

#[derive(Clone)]
struct Loaded {
    stamps: [Option<(u64, i64, i64)>; 2],
    credential: Credential,
    context: SslContext,
}

impl HostCredential {
    pub fn usual_certificate() -> PathBuf {
        "/etc/grid-security/hostcert.pem".into()
    }

    pub fn usual_key() -> PathBuf {
        "/etc/grid-security/hostkey.pem".into()
    }

    pub fn load(certificate: &Path, key: &Path) -> Result<Self, StartError> {
        Self::read_by(certificate, key, Box::new(Credential::load))
    }

    /// For a server that can see its files change, but needs help to read them.
    pub fn read_by(certificate: &Path, key: &Path, reader: Reader) -> Result<Self, StartError> {
        let files = [certificate.into(), key.into()];
        let faces = Arc::<Faces>::default();
        let current = Mutex::new(Loaded::read(&files, &reader, faces.clone())?);
        Ok(Self { files, reader, current, faces })
    }

    /// Shows agents `credential` instead of the host's, and gives the digest that they are to pin.
    /// It is called once.
    pub fn show_agents(&self, credential: &Credential) -> Result<Blob, StartError> {
        let _ = self.faces.agents.set(server_context(credential)?.build());
        Ok(credential.chain().first().map(|leaf| key_digest(leaf)).transpose()?.unwrap_or_default())
    }

    /// It is called once.
    pub(super) fn show_browsers(&self, name_and_credential: (String, Self)) {
        let _ = self.faces.browsers.set(name_and_credential);
    }

    pub fn credential(&self) -> Credential {
        self.refreshed().credential
    }

    pub(super) fn context(&self) -> SslContext {
        self.refreshed().context
    }

    fn refreshed(&self) -> Loaded {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let stamps = stamps(&self.files);
        if current.stamps != stamps {
            current.stamps = stamps;
            match Loaded::read(&self.files, &self.reader, self.faces.clone()) {
                Ok(new) if new.credential.subject() == current.credential.subject() => {
                    *current = new
                }
                Ok(_) => tracing::warn!(
                    "the new host certificate has another subject; restart to use it"
                ),
                Err(error) => tracing::warn!(%error, "keeping the previous host certificate"),
            }
        }
        current.clone()
    }
}

impl Loaded {
    fn read(
        files @ [certificate, key]: &[PathBuf; 2],
        reader: &Reader,
        faces: Arc<Faces>,
    ) -> Result<Self, StartError> {
        let stamps = stamps(files);
        let credential = reader(certificate, key)?;
        let mut context = server_context(&credential)?;
        context.set_servername_callback(move |ssl, _| {
            let context = match (ssl.servername(NameType::HOST_NAME), faces.browsers.get()) {
                (Some(AGENTS_NAME), _) => faces.agents.get().cloned(),
                (Some(name), Some((web, credential))) if name.eq_ignore_ascii_case(web) => {
                    // Asked for a certificate, a browser that has one would prompt its user.
                    ssl.set_verify(SslVerifyMode::NONE);
                    Some(credential.context())
                }
                _ => None,
            };
            context.map_or(Ok(()), |it| ssl.set_ssl_context(&it).map_err(|_| SniError::ALERT_FATAL))
        });
        Ok(Self { stamps, credential, context: context.build() })
    }
}

fn server_context(credential: &Credential) -> Result<SslContextBuilder, ErrorStack> {
    let mut context = tls_context(SslMethod::tls_server(), Some(credential))?;
    // The chain is judged for each request, so that a refusal can say why.
    context.set_verify_callback(SslVerifyMode::PEER, |_, _| true);
    // A resumed session would come without its chain.
    context.set_session_cache_mode(SslSessionCacheMode::OFF);
    context.set_options(SslOptions::NO_TICKET | SslOptions::NO_RENEGOTIATION);
    context.set_num_tickets(0)?;
    Ok(context)
}

fn stamps(files: &[PathBuf; 2]) -> [Option<(u64, i64, i64)>; 2] {
    files
        .each_ref()
        .map(|file| file.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec())))
}
