use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use downbeat_api::{ByteRange, FileChoice};
use downbeat_schemas::files::FilePath;
use futures_util::TryStreamExt;
use miette::bail;

use crate::client::Server;
use crate::terminal::failure;

/// Print one of a job's files, even while the job runs
#[derive(clap::Args)]
pub struct Args {
    /// A job's id, a prefix of it, or `last`
    id: String,
    /// Its path in the job's directory
    path: FilePath,
    /// Only these bytes: 0-99, 100- (from there on) or -100 (the last hundred)
    #[arg(long, value_name = "RANGE", allow_hyphen_values = true)]
    bytes: Option<ByteRange>,
    /// Which subjob's or step's, if several have one
    #[arg(long, value_name = "NAME")]
    part: Option<String>,
    #[command(flatten)]
    server: Server,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.server.session(async |session| {
        let file = FileChoice { path: args.path, part: args.part };
        let mut body = session.client.read(&args.id, &file, args.bytes).await.map_err(failure)?;
        let mut out = std::io::stdout().lock();
        while let Some(bytes) = body.try_next().await.map_err(failure)? {
            match out.write_all(&bytes).and_then(|()| out.flush()) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                Err(error) => bail!("cannot write to standard output: {error}"),
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
