//! One VMM process and its guest. Dropping it ends the process.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use caisson_agent_protocol::{PORT, Reply, Request, Setup, Start};
use caisson_model::{Code, CommandId, Error, MachineId, Result, random};
use caisson_vmm_protocol::{Order, Outcome};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::failure::explain;
use crate::health::Health;
use crate::lease::HostLease;
use crate::link::{Handler, Link};
use crate::platform::Platform;
use crate::session::Session;

/// How long a VMM that has failed gets to hand over its console.
const CONSOLE_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause between attempts to reach an agent that is still booting.
const BOOT_POLL: Duration = Duration::from_millis(20);
const WARM_UP_MS: u64 = 5000;

pub struct Machine {
    pub id: MachineId,
    /// What a later daemon needs to adopt it.
    pub process: Option<serde_json::Value>,
    pub(crate) link: Link,
    pub(crate) health: Arc<Health>,
    pub(crate) processes: Arc<Processes>,
    /// An idle connection to the agent, which saves the next request a round trip.
    pub(crate) spare: Mutex<Option<Session>>,
}

/// The VMMs that this process must end before it does.
#[derive(Debug)]
pub(crate) struct Processes {
    pub platform: Arc<dyn Platform>,
    pub live: Mutex<HashSet<MachineId>>,
    /// Here, since it must last as long as any machine.
    pub lease: HostLease,
}

impl Processes {
    pub async fn kill(&self, id: &MachineId) {
        self.platform.kill(id).await;
        self.live.lock().remove(id);
    }
}

impl Machine {
    pub fn set_handler(&self, handler: Arc<dyn Handler>) {
        self.link.set_handler(handler);
    }

    /// Queues an order now, behind all earlier ones. The future gives its outcome, with no time-out.
    pub fn send(
        &self,
        order: Order,
        descriptors: Vec<OwnedFd>,
    ) -> impl Future<Output = Result<Outcome>> + use<> {
        self.link.order(order, descriptors)
    }

    pub async fn order(&self, order: Order) -> Result<Outcome> {
        self.in_time(self.send(order, Vec::new())).await
    }

    /// Waits for an answer that the VMM owes. One that does not answer in time is ended.
    pub async fn in_time(&self, answer: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
        match self.health.await_vmm(answer).await {
            Some(Err(_)) if self.is_stopped() => Err(self.failure().await),
            Some(outcome) => outcome,
            None => {
                let failure = self.mark_failed("its VMM stopped answering").await;
                self.kill().await;
                Err(failure)
            }
        }
    }

    /// Keeps time-outs from running while the machine is saved.
    pub fn saving(&self) -> impl Send + Sync + use<> {
        self.health.saving()
    }

    pub fn timeout(&self) -> Duration {
        self.health.timeout
    }

    /// Whether its guest has stopped for good.
    pub fn is_stopped(&self) -> bool {
        self.health.stopped.is_cancelled()
    }

    pub async fn stopped(&self) {
        self.health.stopped.cancelled().await;
    }

    /// Whether a write of its guest waits for room on the host's disk.
    pub fn is_starved(&self) -> bool {
        self.health.is_starved()
    }

    /// Whether its VMM is out of reach too.
    pub fn is_closed(&self) -> bool {
        self.link.is_closed()
    }

    pub async fn closed(&self) {
        self.link.closed().await;
    }

    /// Stops a guest that cannot be relied on any more, and says why, with its console. Its VMM
    /// stays, so that its disk can be saved.
    pub async fn mark_failed(&self, reason: &str) -> Error {
        if !self.is_stopped() {
            let console = self.send(Order::Console, Vec::new());
            drop(self.send(Order::Pause, Vec::new()));
            let console = match timeout(CONSOLE_TIMEOUT, console).await {
                Ok(Ok(Outcome::Console(console))) => console,
                _ => String::new(),
            };
            self.health.stop(Some(explain(reason, &console)));
        }
        self.failure().await
    }

    /// Waits until the guest has stopped, and says why it did.
    pub async fn failure(&self) -> Error {
        self.stopped().await;
        let why = match self.health.why_stopped() {
            Some(why) => why,
            None => match timeout(CONSOLE_TIMEOUT, self.processes.platform.wait(&self.id)).await {
                Ok(how) => format!("its VMM ended: {how}"),
                Err(_) => "its VMM closed the link".into(),
            },
        };
        Error::new(Code::SandboxFailed, format!("the sandbox failed: {why}"))
    }

    pub async fn kill(&self) {
        self.link.close("it was stopped");
        self.spare.lock().take();
        self.processes.kill(&self.id).await;
    }

    /// Lets go of the VMM, for the next daemon to adopt.
    pub fn leave_running(&self) {
        self.processes.live.lock().remove(&self.id);
        self.link.close("the daemon stopped");
    }

    /// A connection to the agent: the spare one, or a new one.
    pub fn session(&self) -> Result<Session> {
        let spare = self.spare.lock().take();
        spare.map_or_else(|| self.new_session(), Ok)
    }

    fn new_session(&self) -> Result<Session> {
        Ok(Session::new(self.link.connect(PORT)?, self.health.clone()))
    }

    /// Has a restored guest accept a connection while the daemon still writes its records.
    pub fn connect_ahead(&self) {
        *self.spare.lock() = self.new_session().ok();
    }

    /// Keeps a connection on which nothing is under way for the next request.
    pub fn keep(&self, session: Session) {
        *self.spare.lock() = Some(session);
    }

    /// Sends a request that has one reply.
    pub async fn call(&self, request: &Request) -> Result<Reply> {
        let mut session = self.session()?;
        let reply = session.call(request).await?;
        self.keep(session);
        Ok(reply)
    }

    /// Sends a request that the guest must carry out if it is to go on. If it does not, it has
    /// failed, unless it waits for the host's disk: then it finds the request afterwards.
    pub async fn demand(&self, request: &Request) -> Result<()> {
        let mut session = self.session()?;
        match session.call(request).await {
            Ok(_) => self.keep(session),
            Err(error) if error.code() == Code::DiskFull && self.health.is_starved() => {
                tokio::spawn(async move { session.receive_eventually().await });
                return Err(error);
            }
            Err(error) => return Err(self.mark_failed(&error.to_string()).await),
        }
        Ok(())
    }

    /// Gives the guest the time, fresh randomness, its name and the CA, and thaws its commands.
    /// The name is `id`, with `-` for the `_` that no host name may hold.
    pub async fn setup(&self, id: &str, ca_pem: &str, keep: Vec<String>) -> Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let setup = Setup {
            time_ns: now.as_nanos().try_into().unwrap_or(u64::MAX),
            entropy: random()?,
            hostname: id.replace('_', "-"),
            ca_pem: ca_pem.into(),
            keep,
        };
        self.demand(&Request::Setup(setup)).await
    }

    /// Runs `echo`, so that the first real command finds its path warm. An image may lack that
    /// program, or have one that never ends.
    pub async fn warm_up(&self) -> Result<()> {
        let start = Start {
            id: CommandId::random()?.into(),
            tag: 1,
            argv: vec!["echo".into()],
            timeout_ms: Some(WARM_UP_MS),
            ..Start::default()
        };
        let mut session = self.session()?;
        session.start(start).await?;
        let ended = async {
            while !matches!(session.receive_eventually().await?.0, Reply::Exited(_)) {}
            session.send(&Request::Forget, &[]).await
        };
        self.health.await_guest(ended).await?;
        self.keep(session);
        Ok(())
    }

    /// Waits until the agent answers. If it does not in time, the guest has failed.
    pub async fn await_agent(&self) -> Result<()> {
        let ping = Request::Stat { path: "/".into() };
        let answered = async {
            loop {
                let mut session = self.new_session()?;
                let sent = session.send(&ping, &[]).await;
                if sent.is_ok() && session.receive_eventually().await.is_ok() {
                    return Ok(session);
                }
                sleep(BOOT_POLL).await;
            }
        };
        match self.health.await_guest(answered).await {
            Err(error) if error.code() == Code::SandboxFailed => {
                Err(self.mark_failed(&error.to_string()).await)
            }
            session => session.map(|session| self.keep(session)),
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if self.processes.live.lock().contains(&self.id)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (processes, id) = (self.processes.clone(), self.id.clone());
            runtime.spawn(async move { processes.kill(&id).await });
        }
    }
}

impl std::fmt::Debug for Machine {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Machine").field(&self.id).finish()
    }
}
