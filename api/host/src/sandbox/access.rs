//! Calls into a sandbox's guest.

use std::sync::Arc;

use caisson_agent_protocol::{Entry, Request};
use caisson_machine::Session;
use caisson_model::{Code, Error, Event, Result};
use caisson_vmm_protocol::{Order, Outcome};
use tokio::net::UnixStream;

use super::counter::Counted;
use super::gateway::is_traceable;
use super::live::{Granted, LiveSandbox, Turn};
use super::phase::Phase;
use super::table::{Op, Refusal, Verdict};
use crate::resources::detached;
use crate::vm::{TempVm, Vm};

/// A guest that runs. The sandbox does not idle while this lives.
pub struct Access {
    sandbox: Arc<LiveSandbox>,
    pub(super) vm: Arc<Vm>,
    /// No job touches the machine while this is held.
    pub(super) hold: Option<Counted>,
    jobs_begun: u64,
    _using: Counted,
    _writing: Option<Counted>,
    _connected: Option<Counted>,
    _temporary: Option<TempVm>,
}

impl LiveSandbox {
    /// A connection to the agent, after a wake if need be. It does not hold off a suspend, which
    /// would break it. One that only `reads` may be served from a failed sandbox's disk.
    pub async fn session(self: &Arc<Self>, reads: bool) -> Result<(Session, Access)> {
        let access = self.access(if reads { Op::Read } else { Op::Use }).await?;
        let _writing = (!reads).then(|| self.writers.count());
        let _connected = Some(self.sessions.count());
        Ok((access.vm.session()?, Access { hold: None, _writing, _connected, ..access }))
    }

    /// Traces something that is about to reach the guest from outside, or refuses if that is not sure.
    pub fn trace_arrival(&self, event: Event) -> Result<()> {
        if !is_traceable(self) {
            let message = "the host cannot store the trace now, so nothing is let in";
            return Err(Error::new(Code::Unavailable, message));
        }
        self.journal.trace.add(event);
        Ok(())
    }

    /// Every file on its disk. A suspended sandbox stays so.
    pub async fn manifest(self: &Arc<Self>) -> Result<Vec<Entry>> {
        let view = self.view();
        if matches!(view.phase, Phase::Suspended) {
            return TempVm::manifest(&self.resources, &view.record.head, view.record.info.size)
                .await;
        }
        let (session, access) = self.session(true).await?;
        session.list(&Request::Manifest).await.map_err(|error| access.explain(error))
    }

    /// The end of what its guest wrote to the serial port.
    pub async fn console(&self) -> Result<String> {
        let Granted { view, hold: _hold, .. } = self.request(Op::Console, None).await?;
        let vm = view.phase.vm().ok_or_else(|| view.refuse(Refusal::NoMachine))?;
        match vm.order(Order::Console).await.map_err(|error| self.or_gone(error))? {
            Outcome::Console(console) => Ok(console),
            _ => Ok(String::new()),
        }
    }

    /// Each frame of its virtual link, as pcapng, until the stream is dropped or its machine ends.
    pub async fn capture(self: &Arc<Self>) -> Result<UnixStream> {
        let (access, (ours, theirs)) = (self.access(Op::Use).await?, UnixStream::pair()?);
        let started = access.vm.send(Order::Capture, vec![theirs.into_std()?.into()]);
        access.vm.in_time(started).await.map(|_| ours).map_err(|error| access.explain(error))
    }

    pub(super) async fn access(self: &Arc<Self>, op: Op) -> Result<Access> {
        let _using = self.users.count();
        let Granted { verdict, mut view, turn, mut hold, .. } = self.request(op, None).await?;
        let mut _temporary = None;
        if let Some(turn) = turn {
            // The hold is taken within the turn, so no other job comes between.
            let wake = async |turn: Turn| {
                turn.resume().await?;
                Ok((turn.sandbox.view(), Some(turn.sandbox.holds.count())))
            };
            (view, hold) = detached(turn.run(wake)).await?;
        } else if verdict == Verdict::FromDisk {
            let (head, size) = (&view.record.head, view.record.info.size);
            _temporary = Some(TempVm::start(&self.resources, head, size).await?);
        }
        let vm = _temporary.as_ref().map(|temporary| &temporary.vm).or(view.phase.vm());
        let vm = vm.ok_or_else(|| self.why_ended())?.clone();
        Ok(Access {
            sandbox: self.clone(),
            vm,
            hold,
            jobs_begun: view.jobs_begun,
            _using,
            _writing: None,
            _connected: None,
            _temporary,
        })
    }
}

impl Access {
    /// Says what really broke a connection to the agent, if it was no failure of the guest.
    pub fn explain(&self, error: Error) -> Error {
        let (error, view) = (self.sandbox.or_gone(error), self.sandbox.view());
        let has_failed = matches!(view.phase, Phase::Failed { .. })
            || view.phase.vm().is_some_and(|vm| vm.is_stopped());
        if error.code() == Code::SandboxFailed && view.jobs_begun != self.jobs_begun && !has_failed
        {
            let message =
                "the sandbox was saved, stopped or rolled back during this call; try again";
            return Error::conflict(error).reworded(message);
        }
        error
    }
}
