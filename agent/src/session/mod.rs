//! The shell around the supervisor: it gathers events, and carries out actions.

mod act;
mod live;
mod metering;
mod peers;
mod ports;
mod signals;
mod tasks;
mod web;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::PathBuf;

use downbeat_schemas::agent::{Entry, Orders, ToAgent};
use downbeat_schemas::link::Grant;
use downbeat_schemas::{Launch, Moment, Outcome, Output, Span, limits};
use metering::Metering;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use signals::Signals;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::clock::Stopwatch;
use crate::console::Console;
use crate::journal::{self, Journal};
use crate::nodes::{Assignment, Launchers, Plan};
use crate::paths::Beacon;
use crate::pmi::Pmi;
use crate::program::{self, Program, Setup};
use crate::relay::Ports;
use crate::supervisor::{Event, Supervisor};
use crate::system::family;
use crate::system::memory::MemoryGauge;
use crate::system::raw::{self, Reaped};
use crate::tasks::{Runner, Workspace};
use crate::uplink::Uplink;

const MEMORY_INTERVAL: Span = Span::from_millis(200);
/// Long enough for the other nodes to stop their processes and say so.
const PATIENCE_WITH_LAUNCHERS: Span = Span::from_secs(10);
/// With a full disk and no gatekeeper, only the agent knows how the job ended.
const PATIENCE_WITH_FULL_DISK: Span = Span::from_minutes(30);

pub struct Job {
    pub directory: PathBuf,
    pub orders: Orders,
    pub assignment: Assignment,
}

struct Session {
    directory: PathBuf,
    orders: Orders,
    /// This node's number in its part.
    node: u32,
    plan: Plan,
    clock: Stopwatch,
    supervisor: Supervisor,
    events: VecDeque<Event>,
    journal: Journal,
    uplink: Uplink,
    signals: Signals,
    launchers: Launchers,
    setup: Option<Setup>,
    program: Option<Program>,
    beacon: Option<Beacon>,
    probing: JoinSet<Entry>,
    pmi: Option<Pmi>,
    ports: Option<Ports>,
    /// It spoils even a success that waits for the ports to drain.
    relay_loss: Option<Outcome>,
    /// In an array's allocation, from the start until its last tally.
    tasks: Option<Runner>,
    /// Theirs, from check-in until the start.
    workspace: Option<Workspace>,
    console: Option<Console>,
    /// `Some` from the start until no process is left.
    metering: Option<Metering>,
    /// The last entry, while it waits for the console and the ports to drain, and for uploads.
    withheld: Option<Entry>,
    /// The processes that have not exited, with their ranks.
    ranks: HashMap<Pid, u32>,
    /// The process groups of the ranks that have.
    departed: HashMap<u32, Pid>,
    /// `Some` from the start until every pipe is at its end.
    output: Option<mpsc::Receiver<Output>>,
    /// The bytes of output that this node may still record.
    allowance: u64,
    /// With when to read it next.
    memory: Option<(MemoryGauge, Moment)>,
    /// Whether the other nodes have cause to end soon.
    called_off: bool,
    ended: bool,
}

pub async fn run(job: Job, mut journal: Journal, keeper: Pid, clock: Stopwatch) -> io::Result<()> {
    let Job { directory, orders, assignment: Assignment { node, plan } } = job;
    let (plan, fault) = plan.map_or_else(|fault| (Plan::default(), Some(fault)), |it| (it, None));
    // A task is held to its own walltime, and that is what it should be told.
    let overtime = orders.array.as_ref().map_or(Span::ZERO, |_| crate::tasks::GRACE * 2);
    let mut session = Session {
        supervisor: Supervisor::new(orders.hold, orders.walltime + overtime, orders.mpi),
        events: VecDeque::new(),
        uplink: Uplink::start(&orders, node, journal.reader()?),
        signals: Signals::new(keeper)?,
        launchers: Launchers::default(),
        setup: None,
        program: None,
        beacon: None,
        probing: JoinSet::new(),
        pmi: None,
        ports: None,
        relay_loss: None,
        tasks: None,
        workspace: None,
        console: None,
        metering: None,
        withheld: None,
        ranks: HashMap::new(),
        departed: HashMap::new(),
        output: None,
        allowance: limits::OUTPUT.bytes() / u64::from(plan.of.max(1)),
        memory: None,
        called_off: false,
        ended: false,
        directory,
        orders,
        node,
        plan,
        clock,
        journal,
    };
    let begun = match fault {
        Some(detail) => Err(Outcome::SiteFailure { detail }),
        None => session.fetch_inputs().await.and_then(|()| session.begin()),
    };
    session.events.extend(begun.err().map(Event::Failed));
    session.supervise().await?;
    session.drain_console().await?;
    session.drain_ports().await?;
    session.deliver_outputs().await;
    session.record_withheld_end();
    session.hand_over().await;
    if session.launchers.are_running() {
        session.outlast_launchers().await?;
        session.hand_over().await;
    }
    Ok(())
}

impl Session {
    fn begin(&mut self) -> Result<(), Outcome> {
        program::raise_descriptor_limit(self.plan.of);
        let launched = self.launchers.start(&self.orders, &self.plan);
        launched.map_err(|detail| Outcome::SiteFailure { detail })?;
        let mut environment = program::enter_directory(&self.orders, &self.directory)?;
        crate::nodes::offer_node_file(&self.orders, &self.directory, &mut environment);
        match &self.orders.subjob.setup {
            Some(lines) => {
                self.setup = Some(Setup::start(&self.orders, lines, environment)?);
                self.events.push_back(Event::SettingUp);
            }
            None => self.program = Some(Program::prepare(&self.orders, environment)?),
        }
        Ok(())
    }

    async fn supervise(&mut self) -> io::Result<()> {
        self.settle();
        while !self.ended {
            self.listen(self.supervisor.deadline()).await?;
            self.settle();
            self.run_tasks();
            self.settle();
        }
        Ok(())
    }

    /// A batch system ends the whole allocation when its first node's script exits.
    async fn outlast_launchers(&mut self) -> io::Result<()> {
        let mut give_up = None;
        while self.launchers.are_running() && give_up.is_none_or(|at| self.clock.now() < at) {
            if self.called_off {
                give_up.get_or_insert(self.clock.now() + PATIENCE_WITH_LAUNCHERS);
            }
            self.listen(give_up).await?;
            self.settle();
        }
        Ok(())
    }

    /// Makes sure that the journal is on someone's disk.
    async fn hand_over(&mut self) {
        let give_up = self.clock.now() + PATIENCE_WITH_FULL_DISK;
        while !self.uplink.deliver(self.journal.length()).await {
            let Err(error) = self.journal.sync() else { return };
            if !journal::is_full(&error) || self.clock.now() > give_up {
                return crate::complain(format_args!("cannot save the journal: {error}"));
            }
        }
    }

    /// Waits for one thing to happen.
    async fn listen(&mut self, deadline: Option<Moment>) -> io::Result<()> {
        let running = self.supervisor.is_running();
        let sample = self.memory.as_ref().filter(|_| running).map(|(_, due)| *due);
        let tasks_due = self.tasks.as_ref().and_then(Runner::deadline);
        let reading = self.metering.as_ref().filter(|_| running).map(|it| it.due);
        let abandoned = async { Some(self.console.as_ref()?.abandoned().await) };
        let can_check_in = self.supervisor.is_preparing() && self.program.is_some();
        let addressed =
            async { self.uplink.state.wait_for(|it| it.address.is_some()).await.is_ok() };
        let printed = async { Some(self.output.as_mut()?.recv().await) };
        let served = async { self.pmi.as_mut()?.serve().await };
        let complained = async { self.ports.as_mut()?.complaints.recv().await };
        tokio::select! {
            events = self.signals.next() => {
                self.events.extend(events?);
                self.reap();
            }
            Some(instruction) = self.uplink.instructions.recv() => self.obey(instruction).await,
            Some(probed) = self.probing.join_next() => probed.iter().for_each(|it| self.record(it)),
            Some(effects) = served => self.apply(effects),
            true = addressed, if can_check_in => self.events.push_back(Event::Prepared),
            Some(complaint) = complained => self.heed_ports(complaint),
            Some(output) = printed => self.record_output(output),
            Some(()) = reach(self.clock, deadline) => self.events.push_back(Event::Tick),
            Some(()) = reach(self.clock, tasks_due) => {}
            Some(()) = reach(self.clock, sample) => self.sample_memory(),
            Some(()) = reach(self.clock, reading) => self.sample_usage(),
            Some(outcome) = abandoned, if running => self.events.push_back(Event::Failed(outcome)),
        }
        Ok(())
    }

    /// Lets the supervisor decide on all that has happened, and on what comes of that.
    fn settle(&mut self) {
        while let Some(event) = self.events.pop_front() {
            self.called_off |= matches!(event, Event::Stop | Event::Interrupted(_));
            let is_quiet = event == Event::Printed;
            for action in self.supervisor.handle(event, self.clock.now()) {
                self.act(action);
            }
            if !is_quiet && self.events.is_empty() {
                self.look_for_stragglers();
            }
        }
    }

    fn look_for_stragglers(&mut self) {
        if self.supervisor.is_clearing() && family::is_deserted(self.launchers.groups()) {
            self.events.push_back(Event::Deserted);
        }
    }

    async fn obey(&mut self, instruction: ToAgent) {
        match instruction {
            ToAgent::Start(grant) if self.supervisor.awaits_grant() => {
                let at = grant.at.map(|at| self.clock.at(self.uplink.clock().to_ours(at)));
                let event = match self.admit(&grant).await {
                    Ok(()) => Event::Granted(Grant { at, ..grant }),
                    Err(detail) => Event::Failed(Outcome::SiteFailure { detail }),
                };
                self.events.push_back(event);
            }
            ToAgent::Live(message) => {
                if let Some(console) = &self.console {
                    console.hear(message);
                }
            }
            ToAgent::Probe(probe) => self.probe(probe),
            ToAgent::Fence(fence) => self.follow_pmi(|pmi| pmi.release(fence)),
            ToAgent::Lease(lease) => self.tasks.iter_mut().for_each(|tasks| tasks.take(&lease)),
            ToAgent::Pause(paused) => self.events.push_back(Event::Pause(paused)),
            ToAgent::Signal(signal) => {
                self.events.extend(Signal::try_from(i32::from(signal.number())).map(Event::Signal));
            }
            ToAgent::Stop | ToAgent::Dismissed => self.events.push_back(Event::Stop),
            ToAgent::Start(_) | ToAgent::Stored { .. } => {}
        }
    }

    fn reap(&mut self) {
        while let Reaped::Child { pid, status, peak, cpu } = raw::reap() {
            if let Some(metering) = &mut self.metering
                && !self.launchers.groups().contains(&pid)
            {
                metering.meter.reaped(cpu, peak);
            }
            let spiked = self.memory.as_ref().is_some_and(|(gauge, _)| gauge.exceeded_at(peak));
            if self.tasks.as_mut().is_some_and(|tasks| tasks.on_exit(pid, status, spiked)) {
                continue;
            }
            if let Some(rank) = self.ranks.remove(&pid) {
                self.departed.insert(rank, pid);
                if self.supervisor.is_running() && spiked {
                    self.events.push_back(Event::Failed(Outcome::OutOfMemory));
                }
                if status.success() {
                    self.follow_pmi(|pmi| pmi.see_off(rank));
                }
                self.events.push_back(Event::Exited { rank, status });
            } else if let Some(setup) = self.setup.take_if(|setup| setup.pid() == pid) {
                match setup.finish(status).and_then(|left| Program::prepare(&self.orders, left)) {
                    Ok(program) => self.program = Some(program),
                    Err(outcome) => self.events.push_back(Event::Failed(outcome)),
                }
            } else if let Some(detail) = self.launchers.on_exit(pid, status, &self.directory) {
                self.record(&Entry::LauncherFailed { detail });
            }
        }
        if self.events.is_empty() {
            self.look_for_stragglers();
        }
    }

    fn watch_memory(&mut self) {
        let subjob = &self.orders.subjob;
        let shares = match subjob.launch {
            _ if self.tasks.is_some() => 1,
            Launch::Each => self.plan.here.processes,
            Launch::Once => subjob.count,
        };
        let due = self.clock.now() + MEMORY_INTERVAL;
        self.memory = subjob.memory.map(|each| (MemoryGauge::new(each * shares), due));
    }

    fn sample_memory(&mut self) {
        let Some((gauge, due)) = &mut self.memory else { return };
        let begun = self.clock.now();
        if let Some(tasks) = &mut self.tasks {
            tasks.limit_memory(gauge, family::descendants(self.launchers.groups()));
        } else if gauge.exceeded_now(self.launchers.groups()) {
            self.events.push_back(Event::Failed(Outcome::OutOfMemory));
        }
        // On a crowded node, sampling backs off towards a fiftieth of one core.
        let now = self.clock.now();
        *due = now + ((now - begun) * 50).clamp(MEMORY_INTERVAL, MEMORY_INTERVAL * 25);
    }

    fn record_output(&mut self, output: Option<Output>) {
        let Some(mut output) = output else {
            self.output = None;
            return self.events.push_back(Event::Silent);
        };
        let bytes = &mut output.data.0;
        if bytes.len() as u64 > self.allowance {
            bytes.truncate(self.allowance as usize);
            self.events.push_back(Event::Failed(Outcome::TooMuchOutput));
        }
        if !bytes.is_empty() {
            self.allowance -= bytes.len() as u64;
            self.events.push_back(Event::Printed);
            self.record(&Entry::Output(output));
        }
    }

    fn record(&mut self, entry: &Entry) {
        if let Err(error) = self.journal.append(entry) {
            let place = self.directory.display();
            let detail = format!("cannot write the job's journal in {place}: {error}");
            crate::complain(&detail);
            self.events.push_back(Event::Failed(Outcome::SiteFailure { detail }));
            // Output with a hole in it would mislead.
            self.allowance = 0;
        }
    }
}

async fn reach(clock: Stopwatch, moment: Option<Moment>) -> Option<()> {
    tokio::time::sleep(clock.until(moment?).duration()).await;
    Some(())
}
