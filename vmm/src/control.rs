//! The first thread, which does the slow work on the machine so that the network never waits for it.

use std::sync::mpsc;

use caisson_vmm_protocol::CpuModel;
use tokio::sync::oneshot;

use crate::error::{Context, Error, Result};
use crate::machine::{Machine, PreparedVm, Start, Started};
use crate::seccomp::{self, Role};

enum Job {
    DescribeProcessor(CpuModel, oneshot::Sender<Result<String>>),
    ReserveMemory(u32),
    Start(Start, oneshot::Sender<Result<Started>>),
    Call(Box<dyn FnOnce(&mut Machine) + Send>),
}

/// Hands jobs to the first thread, which does them in order.
#[derive(Clone)]
pub struct Control(mpsc::Sender<Job>);

/// The jobs that a [`Control`] has handed over.
pub struct Jobs(mpsc::Receiver<Job>);

pub fn channel() -> (Control, Jobs) {
    let (sender, receiver) = mpsc::channel();
    (Control(sender), Jobs(receiver))
}

impl Control {
    /// Describes the processor that a guest would get, if the machine has not started.
    pub async fn describe_processor(&self, model: CpuModel) -> Result<String> {
        let (reply, replied) = oneshot::channel();
        let _ = self.0.send(Job::DescribeProcessor(model, reply));
        replied.await.map_err(|_| "the machine has started").to("describe the processor")?
    }

    /// Does a part of the start early. If that fails, so does the start.
    pub fn reserve_memory(&self, memory_mib: u32) {
        let _ = self.0.send(Job::ReserveMemory(memory_mib));
    }

    /// Starts the machine. Only the first call can succeed.
    pub async fn start(&self, start: Start) -> Result<Started> {
        let (reply, replied) = oneshot::channel();
        let _ = self.0.send(Job::Start(start, reply));
        replied.await.map_err(|_| Error::Failed("a VMM can be started only once".into()))?
    }

    /// Calls `job` on the machine, if it has started.
    pub async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Machine) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let _ = self.0.send(Job::Call(Box::new(|machine| drop(reply.send(job(machine))))));
        replied.await.map_err(|_| "it has not started").to("act on the machine")
    }
}

impl Jobs {
    /// Does jobs for as long as the process lives. One that is out of turn is dropped.
    pub fn serve(self, prepared: Result<PreparedVm>) {
        let (mut prepared, mut machine) = (Some(prepared), None);
        for job in self.0 {
            match (job, &mut machine) {
                (Job::Call(job), Some(machine)) => job(machine),
                (Job::Call(_), None) => {}
                (Job::DescribeProcessor(model, reply), _) => {
                    let Some(prepared) = &prepared else { continue };
                    let prepared = prepared.as_ref().map_err(Error::clone);
                    let _ = reply
                        .send(prepared.and_then(|prepared| prepared.describe_processor(model)));
                }
                (Job::ReserveMemory(mib), _) => {
                    prepared = prepared.map(|prepared| prepared?.with_memory(mib));
                }
                (Job::Start(start, reply), _) => {
                    let Some(prepared) = prepared.take() else { continue };
                    let outcome = prepared.and_then(|prepared| Machine::start(prepared, start));
                    let _ = reply.send(outcome.map(|(running, started)| {
                        machine = Some(running);
                        started
                    }));
                    if let Err(error) = seccomp::confine(Role::Control) {
                        return eprintln!("{error}");
                    }
                }
            }
        }
    }
}
