//! An S3 bucket. It is given its endpoint and keys, and looks nowhere else for them.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use serde::Deserialize;
use tokio::runtime::Handle;
use url::Url;

use super::signing::OpenSsl;
use super::transport::Transport;
use super::{Item, Medium};
use crate::threads::lock;
use crate::{FileError, FileResult};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BucketConfig {
    pub endpoint: Url,
    pub bucket: String,
    #[serde(default)]
    pub prefix: String,
    pub region: Option<String>,
    pub access_key: String,
    pub secret_key_file: PathBuf,
}

pub(super) struct Bucket {
    s3: AmazonS3,
    runtime: Handle,
    /// An object cannot be touched, so its uses count only for as long as the server runs.
    uses: Mutex<HashMap<PathBuf, SystemTime>>,
}

impl Bucket {
    pub fn open(config: &BucketConfig) -> FileResult<Self> {
        let file = &config.secret_key_file;
        let secret = std::fs::read_to_string(file).map_err(FileError::cannot("read", file))?;
        let retry_timeout = Duration::from_secs(15);
        let s3 = AmazonS3Builder::new()
            .with_endpoint(config.endpoint.as_str().trim_end_matches('/'))
            .with_allow_http(true)
            .with_bucket_name(&config.bucket)
            .with_region(config.region.as_deref().unwrap_or("us-east-1"))
            .with_access_key_id(&config.access_key)
            .with_secret_access_key(secret.trim_start_matches('\u{feff}').trim())
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { retry_timeout, ..RetryConfig::default() })
            .with_crypto_provider(Arc::new(OpenSsl))
            .with_http_connector(Transport::new()?);
        let s3 = s3.build().map_err(FileError::refused)?;
        Ok(Self { s3, runtime: Handle::current(), uses: Mutex::default() })
    }

    fn wait<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.runtime.block_on(call).map_err(|error| match error {
            object_store::Error::NotFound { .. } => io::Error::new(ErrorKind::NotFound, error),
            error => io::Error::new(ErrorKind::ResourceBusy, error),
        })
    }

    fn note_use(&self, file: &Path) {
        lock(&self.uses).insert(file.into(), SystemTime::now());
    }
}

fn key(path: &Path) -> Key {
    path.to_string_lossy().as_ref().into()
}

impl Medium for Bucket {
    fn read(&self, file: &Path) -> io::Result<Bytes> {
        let read = self.wait(async { self.s3.get(&key(file)).await?.bytes().await });
        if read.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            lock(&self.uses).remove(file);
        }
        read
    }

    fn write(&self, file: &Path, bytes: Bytes, _: &Path, _: bool) -> io::Result<()> {
        self.wait(self.s3.put(&key(file), bytes.into())).map(|_| self.note_use(file))
    }

    fn touch(&self, file: &Path) -> io::Result<bool> {
        let is_known = lock(&self.uses).contains_key(file);
        match if is_known { Ok(()) } else { self.wait(self.s3.head(&key(file))).map(drop) } {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            found => found?,
        }
        self.note_use(file);
        Ok(true)
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        lock(&self.uses).remove(file);
        let removed = self.wait(self.s3.delete(&key(file)));
        // A `touch` may have found it meanwhile.
        lock(&self.uses).remove(file);
        removed
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<Item>> {
        let found = self.wait(self.s3.list_with_delimiter(Some(&key(directory))))?;
        let uses = lock(&self.uses);
        let name = |key: &Key| key.filename().unwrap_or_default().to_owned();
        let files = found.objects.iter().map(|object| {
            let name = name(&object.location);
            let used = uses.get(&directory.join(&name)).copied();
            Item { name, file: Some((object.size, used.unwrap_or(object.last_modified.into()))) }
        });
        let directories =
            found.common_prefixes.iter().map(|it| Item { name: name(it), file: None });
        Ok(files.chain(directories).collect())
    }
}
