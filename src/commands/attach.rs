use std::process::ExitCode;

use miette::ensure;

use crate::client::{Server, Unwanted, forward_input, join_terminal, stream};
use crate::terminal::{Format, failure};

/// Connect to an interactive job's terminal, or send it standard input, and exit with its status
///
/// It takes over from any other command that is attached.
#[derive(clap::Args)]
pub struct Args {
    /// The job's id, a prefix of it, or `last`
    id: String,
    #[command(flatten)]
    server: Server,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.server.session(async |session| {
        let (client, job) = (&session.client, session.job(&args.id).await?);
        let id = &job.id;
        ensure!(!job.state.is_final(), "job {id} has ended");
        let signed = session.as_the_server_has_it(id).await?;
        ensure!(
            signed.interactive,
            "job {id} was not signed `interactive: true`; see `downbeat logs`"
        );
        if signed.terminal.is_some() {
            return join_terminal(client, id).await;
        }
        let unwanted = Unwanted::default();
        tokio::select! {
            code = stream(client, id, Format { json: false }, &unwanted) => code,
            parting = forward_input(client, id) => Err(failure(parting)),
        }
    })
}
