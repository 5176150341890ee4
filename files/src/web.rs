//! `https://` files. Only a job's own account moves them, and only to hosts that its site allows.

use std::error::Error;
use std::io::SeekFrom;
use std::path::Path;
use std::time::Duration;

use downbeat_schemas::Size;
use downbeat_schemas::agent::WebRules;
use downbeat_schemas::files::{Digest, FilePath, InputFile, Location, OutputFile};
use openssl::sha::Sha256;
use reqwest::header::{
    CONTENT_LENGTH, CONTENT_RANGE, ETAG, HeaderValue, IF_RANGE, LAST_MODIFIED, RANGE,
};
use reqwest::{Body, Certificate, Client, Response, StatusCode, redirect};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use url::Url;

use crate::{FileError, FileResult, Found, Kind, blocking, make_way};

const PATIENCE: Duration = Duration::from_secs(60);
const REDIRECTS: usize = 10;
/// Failures in a row that brought no further bytes.
const TRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

pub struct Web {
    client: Client,
    rules: WebRules,
}

/// Refuses a URL that the rules do not allow.
pub fn allow(rules: &WebRules, url: &str) -> FileResult<Url> {
    let url = Url::parse(url).map_err(|error| FileError::Refused(format!("bad URL: {error}")))?;
    let (host, port) = (url.host_str().unwrap_or_default(), url.port().unwrap_or(443));
    let fits = |rule: &String| {
        let named = rule.rsplit_once(':').filter(|_| !rule.ends_with(']'));
        let (hosts, ports) = named.unwrap_or((rule, "443"));
        let hosts = hosts.to_ascii_lowercase();
        let is_host = hosts.strip_prefix('*').map_or(hosts == host, |end| host.ends_with(end));
        is_host && (ports == "*" || ports == port.to_string())
    };
    match url.scheme() == "https" && rules.hosts.iter().any(fits) {
        true => Ok(url),
        false => Err(FileError::Refused(format!(
            "this site does not allow {}://{host}:{port}; its admin can add that to `[files] hosts`",
            url.scheme()
        ))),
    }
}

/// How far a download has come.
struct Download {
    file: tokio::fs::File,
    length: u64,
    hasher: Sha256,
    /// Tells the server which version the bytes so far are of.
    version: Option<HeaderValue>,
}

impl Web {
    pub fn new(rules: &WebRules) -> FileResult<Self> {
        let judge = rules.clone();
        let policy = redirect::Policy::custom(move |hop| match allow(&judge, hop.url().as_str()) {
            Err(why) => hop.error(why),
            Ok(_) if hop.previous().len() > REDIRECTS => hop.error("there are too many redirects"),
            Ok(_) => hop.follow(),
        });
        let mut client =
            Client::builder().redirect(policy).connect_timeout(PATIENCE).referer(false);
        if let Some(path) = &rules.authorities {
            let pem = std::fs::read(path).map_err(FileError::cannot("read", path))?;
            client = client.tls_certs_merge(Certificate::from_pem_bundle(&pem).map_err(failure)?);
        }
        Ok(Self { client: client.build().map_err(failure)?, rules: rules.clone() })
    }

    /// Brings an input into `directory`, if it is a URL. One that ends in `#sha256=DIGEST` must
    /// have that digest.
    pub async fn fetch(&self, input: &InputFile, directory: &Path, most: Size) -> FileResult<()> {
        let (Location::Web(url), Some(name)) = (&input.from, input.name()) else { return Ok(()) };
        let (url, root) = (allow(&self.rules, url)?, directory.to_owned());
        let expected = url.fragment().and_then(|it| it.strip_prefix("sha256="));
        let expected =
            expected.map(str::parse::<Digest>).transpose().map_err(FileError::refused)?;
        let (path, (file, draft)) = blocking(move || {
            let path = make_way(&root, &name)?;
            let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&root));
            let draft = draft.map_err(FileError::cannot("write", &path))?;
            Ok((path, draft.into_parts()))
        })
        .await?;
        let mut download =
            Download { file: file.into(), length: 0, hasher: Sha256::new(), version: None };
        let (mut failures, mut furthest) = (0, 0);
        while let Err(error) = self.resume(&url, &mut download, &path, most).await {
            failures = if download.length > furthest { 0 } else { failures + 1 };
            furthest = furthest.max(download.length);
            pause_after(error, failures).await?;
        }
        let found = Digest(download.hasher.finish());
        if expected.is_some_and(|expected| expected != found) {
            return Err(FileError::Refused(format!("its SHA-256 is {found}, not the one given")));
        }
        draft.persist(&path).map_err(|it| FileError::cannot("write", &path)(it.error))
    }

    async fn resume(
        &self,
        url: &Url,
        download: &mut Download,
        path: &Path,
        most: Size,
    ) -> FileResult<()> {
        let unwritable = || FileError::cannot("write", path);
        let mut request = self.client.get(url.clone());
        if let Some(version) = &download.version {
            request = request
                .header(RANGE, format!("bytes={}-", download.length))
                .header(IF_RANGE, version);
        }
        let mut response = succeeded(in_time(request.send()).await?)?;
        let header = |name| response.headers().get(name).cloned();
        if response.status() != StatusCode::PARTIAL_CONTENT {
            let strong = header(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"));
            download.version = strong.or_else(|| header(LAST_MODIFIED));
            (download.length, download.hasher) = (0, Sha256::new());
            download.file.set_len(0).await.map_err(unwritable())?;
            download.file.seek(SeekFrom::Start(0)).await.map_err(unwritable())?;
        } else if !header(CONTENT_RANGE).is_some_and(|it| {
            it.as_bytes().starts_with(format!("bytes {}-", download.length).as_bytes())
        }) {
            download.version = None;
            return Err(FileError::Retry("the server sent another range than was asked".into()));
        }
        while let Some(bytes) = in_time(response.chunk()).await? {
            download.length += bytes.len() as u64;
            if download.length > most.bytes() {
                return Err(FileError::Refused(format!("it is larger than the quota of {most}")));
            }
            download.hasher.update(&bytes);
            download.file.write_all(&bytes).await.map_err(unwritable())?;
        }
        download.file.flush().await.map_err(unwritable())
    }

    /// Sends each file of an output with `PUT`, if it goes to a URL.
    pub async fn deliver(&self, output: &OutputFile, found: &[Found]) -> FileResult<()> {
        let Some(Location::Web(url)) = &output.to else { return Ok(()) };
        for file in found {
            if file.kind == Kind::Directory {
                continue;
            }
            let mut url = allow(&self.rules, url)?;
            if let Some(below) = below_destination(output, &file.path, url.path().ends_with('/'))
                && let Ok(mut path) = url.path_segments_mut()
            {
                path.pop_if_empty().extend(below.split('/'));
            }
            let mut failures = 0;
            while let Err(error) = self.put(&url, file).await {
                failures += 1;
                pause_after(error, failures).await?;
            }
        }
        Ok(())
    }

    async fn put(&self, url: &Url, found: &Found) -> FileResult<()> {
        let file = tokio::fs::File::open(&found.source).await;
        let file = file.map_err(FileError::cannot("read", &found.source))?;
        let body = Body::wrap_stream(ReaderStream::with_capacity(file, 256 << 10));
        // Time enough at 64 KiB a second.
        let longest = PATIENCE + Duration::from_secs(found.bytes() >> 16);
        let request = self.client.put(url.clone()).header(CONTENT_LENGTH, found.bytes());
        let response =
            succeeded(request.timeout(longest).body(body).send().await.map_err(failure)?)?;
        // A "see other" is followed with a GET, which stores nothing.
        let moved = || FileError::refused("the server sends uploads elsewhere; give that URL");
        (response.url().path() == url.path()).then_some(()).ok_or_else(moved)
    }
}

/// Where one of an output's files goes, below the output's `to`. `None` is `to` itself.
pub fn below_destination<'a>(
    output: &OutputFile,
    file: &'a FilePath,
    is_directory: bool,
) -> Option<&'a str> {
    match is_directory {
        true => Some(file.as_str()),
        false => file.as_str().strip_prefix(output.from.as_str())?.strip_prefix('/'),
    }
}

async fn pause_after(error: FileError, failures: u32) -> FileResult<()> {
    if failures >= TRIES || !matches!(error, FileError::Retry(_)) {
        return Err(error);
    }
    tokio::time::sleep(FIRST_PAUSE * (1 << failures)).await;
    Ok(())
}

async fn in_time<T>(work: impl Future<Output = reqwest::Result<T>>) -> FileResult<T> {
    let late = |_| FileError::Retry("the server did not answer".into());
    tokio::time::timeout(PATIENCE, work).await.map_err(late)?.map_err(failure)
}

fn succeeded(response: Response) -> FileResult<Response> {
    let (status, text) = (response.status(), format!("the server answered {}", response.status()));
    match status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        _ if status.is_success() => Ok(response),
        true => Err(FileError::Retry(text)),
        false => Err(FileError::Refused(text)),
    }
}

/// The innermost cause is the one that says anything.
fn failure(error: reqwest::Error) -> FileError {
    let (is_final, error) = (error.is_redirect() || error.is_builder(), error.without_url());
    let causes = std::iter::successors(Some(&error as &dyn Error), |it| (*it).source());
    let text = causes.last().map(ToString::to_string).unwrap_or_default();
    if is_final { FileError::Refused(text) } else { FileError::Retry(text) }
}
