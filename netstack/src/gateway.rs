//! The gateway's handle, and the state that all its tasks share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use caisson_guest_link::Link;
use caisson_policy::{GatewayConfig, Policy, PolicyError, Record, Redirects, Spend};
use tokio::sync::{Notify, Semaphore};

use crate::budget::Ledger;
use crate::capture::Capture;
use crate::daemon::{AnyDaemon, Daemon};
use crate::dns::Resolver;
use crate::driver::{Driver, FlowTable};
use crate::exchange::Exchanges;
use crate::limits;
use crate::logins::Logins;
use crate::mask::Secrets;
use crate::saved::{Format, Saved};
use crate::tls::Certificates;
use crate::trace::Trace;
use crate::upstream::Upstreams;

/// One sandbox's whole network. Clones are handles to the same gateway.
///
/// Use it on one thread, inside a tokio [`LocalSet`](tokio::task::LocalSet).
#[derive(Clone)]
pub struct Gateway(Rc<Core>);

pub(crate) struct Core {
    pub daemon: Box<dyn AnyDaemon>,
    pub policy: RefCell<Policy>,
    pub tainted: Cell<bool>,
    /// Notified when `policy` or `tainted` has changed.
    pub rules_changed: Notify,
    pub redirects: RefCell<Redirects>,
    pub secrets: RefCell<Secrets>,
    pub logins: RefCell<Rc<Logins>>,
    pub ledger: Ledger,
    pub flow_table: RefCell<FlowTable>,
    pub resolver: RefCell<Resolver>,
    pub certificates: Certificates,
    pub exchanges: Exchanges,
    /// What is left of [`limits::ALL_HELD_BYTES`].
    pub held_bytes: Arc<Semaphore>,
    pub upstreams: Upstreams,
    pub trace: Trace,
    pub capture: Capture,
}

impl Gateway {
    /// A gateway that denies everything. With `saved`, it keeps the addresses that the guest was
    /// given, and its first frames reset the guest's old connections.
    pub fn new(daemon: impl Daemon, saved: Option<Saved>) -> Self {
        let Format::V1 { names, resets } = saved.unwrap_or_default().0;
        Self(Rc::new(Core {
            daemon: Box::new(daemon),
            policy: RefCell::default(),
            tainted: Cell::new(false),
            rules_changed: Notify::new(),
            redirects: RefCell::default(),
            secrets: RefCell::default(),
            logins: RefCell::default(),
            ledger: Ledger::default(),
            flow_table: RefCell::new(FlowTable::resetting(&resets)),
            resolver: RefCell::new(Resolver::new(names)),
            certificates: Certificates::default(),
            exchanges: Exchanges::default(),
            held_bytes: Arc::new(Semaphore::new(limits::ALL_HELD_BYTES)),
            upstreams: Upstreams::default(),
            trace: Trace::default(),
            capture: Capture::default(),
        }))
    }

    /// Serves the guest on `link`. Returns only with the error of a link that has failed.
    pub async fn run(&self, link: impl Link) -> io::Result<()> {
        let mut driver = Driver::new(self.0.clone(), link);
        std::future::poll_fn(|cx| driver.poll(cx)).await
    }

    /// Replaces what is enforced, and ends what is under way and no longer allowed. A taint stays
    /// whatever `config` says. After an error nothing has changed.
    pub fn enforce(&self, config: GatewayConfig) -> Result<(), PolicyError> {
        let core = &self.0;
        let policy = Policy::compile(&config.policy)?;
        core.secrets.borrow_mut().replace(&policy, config.secrets, config.shared);
        core.logins.take();
        core.ledger.set_limits(policy.budgets());
        core.policy.replace(policy);
        core.tainted.set(core.tainted.get() || config.tainted);
        core.apply_rules();
        Ok(())
    }

    /// Says whether the daemon can store records. While it cannot, no new request or tunnel leaves.
    pub fn set_traceable(&self, traceable: bool) {
        self.0.trace.is_store_failing.set(!traceable);
    }

    /// Once `clock` shows `deadline`, each write to an upstream waits for a later one.
    pub fn set_deadline(&self, deadline: Duration, clock: fn() -> Duration) {
        self.0.upstreams.set_deadline(deadline, clock);
    }

    /// What a snapshot must keep. Call it while the link is paused. It stays right until the link
    /// is resumed, whatever is enforced meanwhile, since the guest hears nothing.
    pub fn save(&self) -> Saved {
        let names = self.0.resolver.borrow().names.in_order().to_vec();
        Saved(Format::V1 { names, resets: self.0.flow_table.borrow().resets() })
    }

    /// Waits for the next records, oldest first. Cancelling it loses none. While nobody calls it,
    /// records are folded into counts, and once the queue is full no new request or tunnel leaves.
    pub async fn records(&self) -> Vec<Record> {
        self.0.trace.batch().await
    }

    /// Reports every verdict so far.
    ///
    /// What is still under way is reported as it stands. Its remaining bytes and its outcome
    /// follow in a record whose `count` is 0.
    pub fn flush_records(&self) -> Vec<Record> {
        self.0.exchanges.all().iter().for_each(|exchange| exchange.report());
        self.0.trace.take_all()
    }

    /// Like [`Gateway::flush_records`], and gives up the budget that was leased and not used.
    pub fn settle(&self) -> (Vec<Record>, BTreeMap<String, Spend>) {
        (self.flush_records(), self.0.ledger.take_unused())
    }

    /// Copies every frame to `sink`, a socket or a pipe, as pcapng, until it is closed or another
    /// capture starts.
    pub fn capture(&self, sink: OwnedFd) {
        self.0.capture.start(sink);
    }
}

impl Core {
    /// Judges again all that is under way.
    pub fn apply_rules(&self) {
        let exchanges = self.exchanges.all();
        exchanges.iter().for_each(|exchange| exchange.judge_again());
        let spared: Vec<_> = exchanges.iter().filter_map(|it| it.only_receives_on()).collect();
        self.upstreams.close_forbidden(&self.policy.borrow(), self.tainted.get(), &spared);
        self.rules_changed.notify_waiters();
    }
}
