//! A file per command, each with its `Args` and its `run`.

mod admin;
mod agent;
mod attach;
mod barrier;
mod broker;
mod ca;
mod cat;
mod check;
mod completions;
mod control;
mod convert;
mod demo;
mod doctor;
mod explain;
mod gatekeeper;
mod get;
mod graph;
mod init;
mod login;
mod logs;
mod ls;
mod man_pages;
mod modify;
mod plan;
mod policy;
mod portal;
mod proxy;
mod renew;
mod reserve;
mod resubmit;
mod run;
mod schema;
mod shell;
mod signal;
mod simulate;
mod sites;
mod status;
mod store;
mod submit;
mod usage;
mod wait;
mod whoami;
mod worker;

use std::process::ExitCode;

use downbeat_schemas::Control;

#[derive(clap::Subcommand)]
pub enum Command {
    Run(Box<run::Args>),
    Shell(shell::Args),
    Attach(attach::Args),
    Submit(submit::Args),
    Resubmit(resubmit::Args),
    Check(check::Args),
    Graph(graph::Args),
    Convert(convert::Args),
    Status(status::Args),
    Explain(explain::Args),
    Wait(wait::Args),
    Logs(logs::Args),
    Get(get::Args),
    Ls(ls::Args),
    Cat(cat::Args),
    /// Stop jobs, in any state
    Cancel(control::Args),
    /// Keep jobs that have not started from starting
    Hold(control::Args),
    /// Let held jobs start
    Release(control::Args),
    /// Pause running jobs; they keep their cores, and their walltime runs on
    Suspend(control::Args),
    /// Let suspended jobs go on
    Resume(control::Args),
    Signal(signal::Args),
    Modify(modify::Args),
    #[command(subcommand)]
    Barrier(barrier::Action),
    Renew(renew::Args),
    Reserve(reserve::Args),
    Sites(sites::Args),
    Usage(usage::Args),
    Plan(plan::Args),
    Policy(policy::Args),
    Portal(portal::Args),
    Proxy(proxy::Args),
    Login(login::Args),
    Whoami(whoami::Args),
    Simulate(simulate::Args),
    Completions(completions::Args),
    Schema(schema::Args),
    Demo(demo::Args),
    #[command(subcommand)]
    Init(init::Server),
    Doctor(doctor::Args),
    Gatekeeper(gatekeeper::Args),
    Broker(broker::Args),
    Admin(admin::Args),
    #[command(subcommand)]
    Store(store::Action),
    #[command(subcommand)]
    Ca(ca::Action),
    #[command(hide = true)]
    Issuer(demo::issuer::Args),
    #[command(hide = true)]
    ManPages(man_pages::Args),
    #[command(hide = true)]
    Worker(worker::Args),
    #[command(hide = true)]
    Agent(agent::Args),
}

impl Command {
    /// Every job starts an agent, so that is spared the making of all the other commands' options.
    pub fn read(parse_any: impl FnOnce() -> Self) -> Self {
        let arguments = || std::env::args_os().skip(1);
        match arguments().next() {
            Some(name) if name == "agent" => Self::Agent(clap::Parser::parse_from(arguments())),
            _ => parse_any(),
        }
    }

    pub fn run(self) -> miette::Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(*args),
            Self::Shell(args) => shell::run(args),
            Self::Attach(args) => attach::run(args),
            Self::Submit(args) => submit::run(args),
            Self::Check(args) => check::run(args),
            Self::Convert(args) => convert::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Graph(args) => graph::run(args),
            Self::Resubmit(args) => resubmit::run(args),
            Self::Status(args) => status::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Wait(args) => wait::run(args),
            Self::Logs(args) => logs::run(args),
            Self::Get(args) => get::run(args),
            Self::Ls(args) => ls::run(args),
            Self::Cat(args) => cat::run(args),
            Self::Cancel(args) => control::run(args, Control::Cancel),
            Self::Hold(args) => control::run(args, Control::Hold),
            Self::Release(args) => control::run(args, Control::Release),
            Self::Suspend(args) => control::run(args, Control::Suspend),
            Self::Resume(args) => control::run(args, Control::Resume),
            Self::Signal(args) => signal::run(args),
            Self::Modify(args) => modify::run(args),
            Self::Renew(args) => renew::run(args),
            Self::Barrier(action) => barrier::run(action),
            Self::Reserve(args) => reserve::run(args),
            Self::Sites(args) => sites::run(args),
            Self::Usage(args) => usage::run(args),
            Self::Plan(args) => plan::run(args),
            Self::Policy(args) => policy::run(args),
            Self::Portal(args) => portal::run(args),
            Self::Proxy(args) => proxy::run(args),
            Self::Login(args) => login::run(args),
            Self::Whoami(args) => whoami::run(args),
            Self::Init(server) => init::run(server),
            Self::Doctor(args) => doctor::run(args),
            Self::Gatekeeper(args) => gatekeeper::run(args),
            Self::Admin(args) => admin::run(args),
            Self::Store(action) => store::run(action),
            Self::Broker(args) => broker::run(args),
            Self::Issuer(args) => demo::issuer::run(args),
            Self::Ca(action) => ca::run(action),
            Self::Schema(args) => schema::run(args),
            Self::ManPages(args) => man_pages::run(args),
            Self::Worker(args) => worker::run(args),
            Self::Simulate(args) => simulate::run(args),
            Self::Demo(args) => demo::run(args),
            Self::Agent(args) => agent::run(args),
        }
    }
}
