//! An allowed request or tunnel while it is under way.
//!
//! Every way to an upstream takes an [`Exchange`], and making one takes the policy's [`Permit`].
//! It charges the budget, brings the taint, is judged again when the rules change, and ends as a
//! record.

mod approval;
mod rules;

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use caisson_policy::{
    Facts, Host, HostName, Mode, Permit, Reason, Record, Spend, Target, TokenRequest, Verdict,
};
use http::{HeaderMap, Method, Uri};
use tokio::time::Instant;

use crate::fault::Fault;
use crate::gateway::Core;
use crate::trace;
use crate::upstream::Dialled;

/// An exchange is reported before its end once it has lasted between once and twice this long.
const REPORT_AFTER: Duration = Duration::from_secs(10);

/// The exchanges that are under way, oldest first.
#[derive(Default)]
pub(crate) struct Exchanges {
    open: RefCell<BTreeMap<u64, Weak<Exchange>>>,
    next_id: Cell<u64>,
    is_watched: Cell<bool>,
}

impl Exchanges {
    pub fn count(&self) -> usize {
        self.open.borrow().len()
    }

    pub fn all(&self) -> Vec<Rc<Exchange>> {
        self.open.borrow().values().filter_map(Weak::upgrade).collect()
    }
}

/// What was permitted, kept to be judged again.
pub(crate) enum Subject {
    Tunnel(Mode),
    Request { secure: bool, method: Method, uri: Uri, headers: HeaderMap, websocket: bool },
    Token(Box<TokenRequest>),
}

pub(crate) struct Exchange {
    pub core: Rc<Core>,
    pub target: Target,
    /// Bytes of the response that were masked since the last report.
    pub masked: Rc<Cell<u64>>,
    /// The last of its request has been given to a connection.
    pub is_request_queued: Cell<bool>,
    /// Its rule says `ask`, and no approval has come. Nothing leaves, and it has no verdict yet.
    pub is_held: Cell<bool>,
    id: u64,
    began: Instant,
    subject: Subject,
    permit: RefCell<Rc<Permit>>,
    record: RefCell<Record>,
    /// The record has something that the trace has not been given.
    has_unreported: Cell<bool>,
    /// Why nothing more may go out, although the response may still come in.
    send_fault: RefCell<Option<Fault>>,
    /// Why nothing more may go either way.
    fault: RefCell<Option<Fault>>,
    waker: Cell<Option<Waker>>,
    /// Its socket, and whether other requests use that at the same time.
    socket: RefCell<Option<(Rc<Dialled>, bool)>>,
    /// Each piece of the body that is not yet written holds a clone.
    unwritten: Arc<()>,
}

struct Piece {
    bytes: Bytes,
    _unwritten: Arc<()>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Exchange {
    pub fn open(core: &Rc<Core>, permit: Permit, subject: Subject, mut record: Record) -> Rc<Self> {
        let exchanges = &core.exchanges;
        let id = exchanges.next_id.replace(exchanges.next_id.get() + 1);
        record.facts.rule = Some(permit.rule().to_owned());
        let exchange = Rc::new(Self {
            core: core.clone(),
            target: permit.target().clone(),
            masked: Rc::default(),
            is_request_queued: Cell::new(false),
            is_held: Cell::new(permit.asks().is_some()),
            id,
            began: Instant::now(),
            subject,
            permit: RefCell::new(Rc::new(permit)),
            record: RefCell::new(record),
            has_unreported: Cell::new(true),
            send_fault: RefCell::new(None),
            fault: RefCell::new(None),
            waker: Cell::new(None),
            socket: RefCell::new(None),
            unwritten: Arc::default(),
        });
        exchanges.open.borrow_mut().insert(id, Rc::downgrade(&exchange));
        if !exchanges.is_watched.replace(true) {
            tokio::task::spawn_local(report_long_running(core.clone()));
        }
        exchange
    }

    pub fn permit(&self) -> Rc<Permit> {
        self.permit.borrow().clone()
    }

    pub fn note(&self, change: impl FnOnce(&mut Facts)) {
        change(&mut self.record.borrow_mut().facts);
        self.has_unreported.set(true);
    }

    /// Notes the socket that carries it, so that a new policy can stop what is on its way there.
    pub fn set_socket(&self, dialled: &Rc<Dialled>, is_shared: bool) {
        self.note(|facts| facts.address = Some(dialled.address.clone()));
        self.socket.replace(Some((dialled.clone(), is_shared)));
    }

    /// `bytes`, which count as unwritten for as long as they are held.
    pub fn track(&self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Piece { bytes, _unwritten: self.unwritten.clone() })
    }

    /// Whether the kernel has the whole request.
    pub fn has_sent_all(&self) -> bool {
        self.is_request_queued.get() && !self.has_bytes_in_flight()
    }

    pub fn note_sent(&self, bytes: usize) {
        self.note(|facts| *facts.bytes_out.get_or_insert(0) += bytes as u64);
    }

    pub fn note_received(&self, bytes: usize) {
        self.note(|facts| *facts.bytes_in.get_or_insert(0) += bytes as u64);
    }

    /// Fails unless the rules still let bytes go out.
    pub fn may_send(&self) -> Result<(), Fault> {
        self.check_faults()?;
        if self.is_held.get() { Err(approval::unanswered()) } else { Ok(()) }
    }

    fn check_faults(&self) -> Result<(), Fault> {
        self.fault().clone().or_else(|| self.send_fault.borrow().clone()).map_or(Ok(()), Err)
    }

    /// Whether `bytes` may go out now, and are paid for. If not, [`Exchange::pay`] decides.
    pub fn try_pay(&self, bytes: usize) -> bool {
        let cost = Spend { requests: 0, bytes_out: bytes as u64 };
        self.may_send().is_ok()
            && self.core.ledger.try_charge(self.permit().accounts(), cost).is_ok()
    }

    /// Pays for the request or tunnel and its first `bytes`, if it can be traced. Call it before
    /// anything is dialled or sent.
    pub async fn begin(&self, bytes: usize) -> Result<(), Fault> {
        self.core.trace.check_room()?;
        self.charge(Spend { requests: 1, bytes_out: bytes as u64 }).await
    }

    /// Pays for `bytes`, which may then go out.
    pub async fn pay(&self, bytes: usize) -> Result<(), Fault> {
        self.charge(Spend { requests: 0, bytes_out: bytes as u64 }).await
    }

    async fn charge(&self, cost: Spend) -> Result<(), Fault> {
        let core = &self.core;
        self.check_faults()?;
        core.ledger.charge(&*core.daemon, self.permit().accounts(), cost).await?;
        self.check_faults()
    }

    pub fn will_taint(&self) -> bool {
        self.permit.borrow().taints() && !self.core.tainted.get()
    }

    /// Has the daemon store the taint that the response brings. Call it before passing on a byte.
    pub async fn taint(&self) -> Result<(), Fault> {
        if self.will_taint() {
            let source = match &self.target.host {
                Host::Name(name) => name.clone(),
                Host::Address(address) => {
                    let name = format!("{}.address.invalid", address.to_string().replace(':', "-"));
                    let unnamed =
                        |_| Fault::denied(Reason::DirectAddress, "the address has no name");
                    HostName::from_ascii(&name).map_err(unnamed)?
                }
            };
            self.core.daemon.taint(&source).await?;
            self.core.tainted.set(true);
            self.core.apply_rules();
        }
        Ok(())
    }

    /// Ends the exchange, and gives the first fault that did so.
    pub fn fail(&self, mut fault: Fault) -> Fault {
        if let Some(first) = &*self.fault() {
            return first.clone();
        }
        if self.is_held.replace(false) {
            fault.verdict = Verdict::Deny;
        }
        let mut record = self.record.borrow_mut();
        let verdict = record.verdict;
        trace::set_fault(&mut record, &fault);
        // Denying what was reported as allowed is a verdict of its own.
        record.count = record.count.max(u64::from(record.verdict != verdict));
        self.has_unreported.set(true);
        self.fault.replace(Some(fault.clone()));
        self.waker.take().into_iter().for_each(Waker::wake);
        fault
    }

    pub fn fault(&self) -> Ref<'_, Option<Fault>> {
        self.fault.borrow()
    }

    /// Is ready once the exchange has failed. For the one task that carries its response.
    pub fn poll_fault(&self, cx: &mut Context<'_>) -> Poll<Fault> {
        if let Some(fault) = &*self.fault() {
            return Poll::Ready(fault.clone());
        }
        let waker = self.waker.take().filter(|waker| waker.will_wake(cx.waker()));
        self.waker.set(waker.or_else(|| Some(cx.waker().clone())));
        Poll::Pending
    }

    /// Runs `work` unless the exchange fails first. An error of `work` fails it.
    pub async fn watch<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        tokio::select! {
            biased;
            fault = std::future::poll_fn(|cx| self.poll_fault(cx)) => Err(fault),
            result = work => result.map_err(|fault| self.fail(fault)),
        }
    }

    /// Gives the trace what it does not know yet.
    pub fn report(&self) {
        if let masked @ 1.. = self.masked.take() {
            self.note(|facts| facts.masked_bytes = Some(masked));
        }
        if !self.is_held.get() && self.has_unreported.replace(false) {
            let mut record = self.record.borrow_mut();
            self.core.trace.push(record.clone());
            record.count = 0;
            record.facts.bytes_out = None;
            record.facts.bytes_in = None;
            record.facts.masked_bytes = None;
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.is_held.get() {
            self.fail(approval::unanswered());
        }
        self.report();
        self.core.exchanges.open.borrow_mut().remove(&self.id);
    }
}

/// Keeps a connection that stays open from staying out of the trace. Ends when all are in it.
async fn report_long_running(core: Rc<Core>) {
    while core.exchanges.is_watched.get() {
        tokio::time::sleep(REPORT_AFTER).await;
        let unreported = core.exchanges.all().into_iter().filter(|it| it.record.borrow().count > 0);
        let (long, young): (Vec<_>, Vec<_>) =
            unreported.partition(|it| it.began.elapsed() >= REPORT_AFTER && !it.is_held.get());
        long.iter().for_each(|exchange| exchange.report());
        core.exchanges.is_watched.set(!young.is_empty());
    }
}
