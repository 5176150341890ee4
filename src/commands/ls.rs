use std::process::ExitCode;

use downbeat_api::{FileInfo, FileQuery};
use downbeat_schemas::files::FilePath;

use crate::client::Inquiry;
use crate::terminal::jobs::or_blank;
use crate::terminal::{Table, failure, note, print};

/// List a job's outputs or, while it runs, the files in its directory
#[derive(clap::Args)]
pub struct Args {
    /// A job's id, a prefix of it, or `last`
    id: String,
    /// Only this file, directory or pattern
    path: Option<FilePath>,
    /// List all that is left in its directory, though it has ended
    #[arg(long)]
    scratch: bool,
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.inquiry.session(async |session, format| {
        let query = FileQuery { scratch: args.scratch, path: args.path };
        let files = session.client.files(&args.id, &query).await.map_err(failure)?;
        if format.json {
            files.iter().try_for_each(|file| format.print(file, String::new))?;
        } else if files.is_empty() {
            note(if args.scratch {
                "no files"
            } else {
                "no files; --scratch shows all that a job left"
            });
        } else {
            let row = |file: &FileInfo| {
                let FileInfo { step, subjob, bytes, path, .. } = file;
                [or_blank(step.as_ref()), subjob.to_string(), bytes.to_string(), path.to_string()]
            };
            print(Table::new(["STEP", "SUBJOB", "BYTES", "PATH"], files.iter().map(row)))?;
        }
        Ok(ExitCode::SUCCESS)
    })
}
