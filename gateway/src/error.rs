use std::io;
use std::path::PathBuf;

/// Why a gatekeeper, or one of its workers, cannot start or go on.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Config(String),
    #[error(
        "only root may be able to change {0}, but others can change {1}; move it, \
         or run `chown -h root {1}` and `chmod go-w {1}`", path.display(), step.display()
    )]
    Exposed { path: PathBuf, step: PathBuf },
    #[error(transparent)]
    Portal(#[from] downbeat_portal::BadConfig),
    #[error(transparent)]
    Batch(#[from] downbeat_site_adapters::ConfigError),
    #[error(transparent)]
    Trust(#[from] downbeat_identity::TrustError),
    #[error(transparent)]
    List(#[from] downbeat_identity::ListError),
    #[error(transparent)]
    Server(#[from] downbeat_api::StartError),
    #[error(transparent)]
    Store(#[from] downbeat_store::StoreError),
    #[error(transparent)]
    Mail(#[from] downbeat_conductor::BadMailConfig),
    #[error(transparent)]
    Audit(#[from] downbeat_conductor::UnusableLog),
    #[error("cannot {doing}: {error}")]
    System { doing: String, error: io::Error },
}

/// For `map_err`.
pub(crate) fn cannot<E: Into<io::Error>>(doing: impl Into<String>) -> impl FnOnce(E) -> StartError {
    |error| StartError::System { doing: doing.into(), error: error.into() }
}
