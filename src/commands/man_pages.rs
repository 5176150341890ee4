use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use miette::{Context, IntoDiagnostic};

/// Write a man page for each command
#[derive(clap::Args)]
pub struct Args {
    /// Where they go, such as ~/.local/share/man/man1
    directory: PathBuf,
}

pub fn run(Args { directory }: Args) -> miette::Result<ExitCode> {
    let mut all = crate::Cli::command().disable_help_subcommand(true);
    all.build();
    fs::create_dir_all(&directory)
        .and_then(|()| write_pages(&all, &directory))
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot write man pages to {}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn write_pages(command: &clap::Command, directory: &Path) -> io::Result<()> {
    // The library would run the lines of the examples together, so `ending` sets them.
    let page = Man::new(command.clone().after_help(None::<&str>))
        .source(concat!("Downbeat ", env!("CARGO_PKG_VERSION")))
        .date("\"\"");
    let mut file = File::create(directory.join(page.get_filename()))?;
    page.render(&mut file)?;
    ending(command).to_writer(&mut file)?;
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|it| write_pages(it, directory))
}

fn ending(command: &clap::Command) -> Roff {
    let mut roff = Roff::new();
    if let Some(examples) = command.get_after_help() {
        roff.control("SH", ["NOTES"]).control("nf", []);
        for line in examples.to_string().lines() {
            roff.text([roman(line)]);
        }
        roff.control("fi", []);
    }
    roff.control("SH", ["SEE ALSO"]);
    roff.text([bold("downbeat"), roman("(1), and the manual in /usr/share/doc/downbeat")]);
    roff
}
