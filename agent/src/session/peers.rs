//! What concerns the job's other nodes: probes, the world that a grant describes, and MPI.

use downbeat_schemas::agent::Entry;
use downbeat_schemas::link::{Grant, Probe};
use downbeat_schemas::{Blob, Output, Stream};

use super::Session;
use crate::paths;
use crate::pmi::{self, Effect, Pmi};
use crate::program::raise_descriptor_limit;
use crate::relay;
use crate::supervisor::Event;
use crate::world::{self, HOST_FILE_VARIABLE, Place};

impl Session {
    /// A new probe calls off the one before.
    pub(super) fn probe(&mut self, probe: Probe) {
        let (job, here) = (self.orders.job.clone(), self.plan.here.host.clone());
        self.probing.abort_all();
        self.probing.spawn(paths::probe(probe, job, here));
    }

    /// Does all that has to wait for the grant, but not for its instant. An error is the site's.
    pub(super) async fn admit(&mut self, grant: &Grant) -> Result<(), String> {
        if let Some(beacon) = self.beacon.take() {
            beacon.put_out().await;
            paths::check_first_node(grant, self.node)?;
        }
        let Some(program) = &mut self.program else { return Ok(()) };
        let processes = self.plan.here.processes;
        raise_descriptor_limit(processes);
        if grant.size > 1 {
            let path = world::write_host_file(&self.directory, self.node, &grant.world)
                .map_err(|error| format!("cannot write the host file: {error}"))?;
            program.set(HOST_FILE_VARIABLE, path);
        }
        self.ports = relay::open(&self.orders, grant, self.node)
            .map_err(|error| format!("cannot open the job's `ports`: {error}"))?;
        for (name, port) in self.ports.iter().flat_map(|ports| &ports.variables) {
            program.set(name, port);
        }
        if let Some(place) = Place::of(grant, processes).filter(|_| self.orders.mpi) {
            let (pmi, sockets) = Pmi::open(&self.orders.job, grant, place)
                .map_err(|error| format!("cannot make sockets for the MPI ranks: {error}"))?;
            program.set("PMI_FD", pmi::DESCRIPTOR.to_string());
            program.set("PMI_SIZE", place.size.to_string());
            // Behind a script, Open MPI would run each process as a world of one, and succeed. This
            // makes its `MPI_Init` fail instead, and print the value.
            program.set("OMPI_MCA_pml", "downbeat_cannot_join_open_mpi__build_with_mpich");
            (self.pmi, program.pmi_sockets) = (Some(pmi), sockets);
        }
        Ok(())
    }

    pub(super) fn follow_pmi(&mut self, step: impl FnOnce(&mut Pmi) -> Vec<Effect>) {
        let effects = self.pmi.as_mut().map(step).unwrap_or_default();
        self.apply(effects);
    }

    pub(super) fn apply(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Fence(fence) => self.record(&Entry::Fence(fence)),
                // Ranks that were told to end are not to blame for how they do.
                Effect::Fail { rank, fault } if self.supervisor.is_running() => {
                    self.events.push_back(Event::Failed(fault.outcome(rank)));
                    let data = Blob(format!("downbeat: rank {rank} {fault}\n").into());
                    self.record_output(Some(Output { rank, stream: Stream::Stderr, data }));
                }
                Effect::Fail { .. } | Effect::Reply(..) => {}
            }
        }
    }
}
