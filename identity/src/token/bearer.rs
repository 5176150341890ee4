//! One's own token, found as WLCG Bearer Token Discovery says.

use std::env;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use crate::CredentialError;
use crate::credential::{files, path_variable};

#[derive(Clone)]
pub struct BearerToken {
    text: String,
    /// `None` if it came from `$BEARER_TOKEN`.
    file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenFileError {
    #[error("{0} holds no bearer token: empty it, or run `downbeat login`")]
    Malformed(String),
    #[error(transparent)]
    File(#[from] CredentialError),
}

type Found = Result<Option<BearerToken>, TokenFileError>;

impl BearerToken {
    /// In `$BEARER_TOKEN`, or else in `$BEARER_TOKEN_FILE`.
    pub(crate) fn find_named() -> Found {
        let value = env::var_os("BEARER_TOKEN").unwrap_or_default();
        match (Self::parse(value.as_encoded_bytes(), None)?, named_file()) {
            (None, Some(file)) => Self::load(&file),
            (found, _) => Ok(found),
        }
    }

    /// In `$XDG_RUNTIME_DIR`, or else in `/tmp`.
    pub(crate) fn find_usual() -> Found {
        usual_files().find_map(|file| Self::load(&file).transpose()).transpose()
    }

    /// Puts a token where it will be looked for first, and says where that is.
    pub fn save(text: &str) -> Result<PathBuf, TokenFileError> {
        let file = named_file().or_else(|| usual_files().next()).unwrap_or_default();
        let file = std::path::absolute(&file).unwrap_or(file);
        files::replace(&file, format!("{text}\n").as_bytes(), files::PRIVATE)?;
        Ok(file)
    }

    /// Its file is read again, so that a long command goes on with a renewed token.
    pub fn current(&self) -> String {
        let renewed = self.file.as_deref().and_then(|file| Self::load(file).ok().flatten());
        renewed.map_or_else(|| self.text.clone(), |token| token.text)
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    fn load(file: &Path) -> Found {
        if !file.exists() {
            return Ok(None);
        }
        // Anybody can plant a file in `/tmp`, and so have us act under their name.
        let is_named = named_file().is_some_and(|named| named == file);
        let bytes = if is_named { files::read(file) } else { files::read_private(file) };
        Self::parse(&bytes?, Some(file))
    }

    fn parse(bytes: &[u8], file: Option<&Path>) -> Found {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        if !text.chars().all(|c| c.is_ascii_alphanumeric() || "-._~+/=".contains(c)) {
            let place = file.map_or("$BEARER_TOKEN".into(), |it| it.display().to_string());
            return Err(TokenFileError::Malformed(place));
        }
        Ok((!text.is_empty()).then(|| Self { text: text.into(), file: file.map(Into::into) }))
    }
}

fn named_file() -> Option<PathBuf> {
    path_variable("BEARER_TOKEN_FILE")
}

fn usual_files() -> impl Iterator<Item = PathBuf> {
    let directories = path_variable("XDG_RUNTIME_DIR").into_iter().chain(["/tmp".into()]);
    directories.map(|directory| directory.join(format!("bt_u{}", geteuid())))
}
