//! The daemon, as the gateway and the disk see it: each call is an [`Ask`] on the link.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use caisson_netstack::{Daemon, Unavailable};
use caisson_policy::{
    Credential, CredentialRequest, DialError, HostName, Question, Reason, Spend, Target,
};
use caisson_vmm_protocol::{Answer, Ask, FromVmm};
use tokio::sync::oneshot;

use super::Outbox;

/// The most asks that wait for an answer: twice the gateway's connections.
const MAX_ASKS: usize = 4096;

/// An answer, with the body and the descriptors of its frame.
pub type Answered = (Answer, Vec<u8>, Vec<OwnedFd>);

/// The asks that are under way.
#[derive(Clone, Default)]
pub struct Asks(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    outbox: Option<Outbox>,
    last_id: u64,
    waiting: BTreeMap<u64, oneshot::Sender<Answered>>,
}

impl Asks {
    /// Sends later asks to `outbox`. Those that wait fail, and with no outbox, new ones do at once.
    pub fn set_outbox(&self, outbox: Option<Outbox>) {
        let mut state = self.0.borrow_mut();
        state.outbox = outbox;
        state.waiting.clear();
    }

    pub fn answer(&self, id: u64, answered: Answered) {
        if let Some(asker) = self.0.borrow_mut().waiting.remove(&id) {
            // The asker may have given up.
            let _ = asker.send(answered);
        }
    }

    /// The scratch file's new limit, if the daemon is there and gives one.
    pub async fn disk_space(&self, used: u64, need: u64) -> Option<u64> {
        match self.ask(Ask::DiskSpace { used, need }).await {
            Ok((Answer::DiskSpace { limit }, ..)) => Some(limit),
            _ => None,
        }
    }

    async fn ask(&self, ask: Ask) -> Result<Answered, Unavailable> {
        let gone =
            || Unavailable("the caisson daemon is not running; start it and try again".into());
        let (asker, answered) = oneshot::channel();
        let is_question = matches!(ask, Ask::Approve(_));
        let id = {
            let state = &mut *self.0.borrow_mut();
            if state.waiting.len() >= MAX_ASKS {
                return Err(Unavailable("the caisson daemon is not answering".into()));
            }
            state.last_id += 1;
            let message = FromVmm::Ask { id: state.last_id, ask };
            state.outbox.as_ref().and_then(|outbox| outbox.send(message).ok()).ok_or_else(gone)?;
            state.waiting.insert(state.last_id, asker);
            state.last_id
        };
        let _withdrawal = is_question.then(|| Withdrawal(self, id));
        match answered.await.map_err(|_| gone())? {
            (Answer::Refused(cause), ..) => Err(Unavailable(cause)),
            answered => Ok(answered),
        }
    }
}

/// Tells the daemon if the ask with this id is given up before its answer.
struct Withdrawal<'a>(&'a Asks, u64);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        let (state, id) = (self.0.0.borrow(), self.1);
        if let Some(outbox) = state.outbox.as_ref().filter(|_| state.waiting.contains_key(&id)) {
            let _ = outbox.send(FromVmm::Withdraw { id });
        }
    }
}

fn unavailable(Unavailable(message): Unavailable) -> DialError {
    DialError { reason: Reason::DaemonUnavailable, message }
}

fn wrong_answer() -> Unavailable {
    Unavailable("the caisson daemon's answer does not fit the question".into())
}

impl Daemon for Asks {
    async fn dial(&self, target: &Target, private: bool) -> Result<(OwnedFd, String), DialError> {
        let (answer, _, mut sockets) =
            self.ask(Ask::Dial { target: target.clone(), private }).await.map_err(unavailable)?;
        match (answer, sockets.pop()) {
            (Answer::Connected { address }, Some(socket)) => Ok((socket, address)),
            (Answer::NotConnected(error), _) => Err(error),
            _ => Err(unavailable(wrong_answer())),
        }
    }

    async fn approve(&self, question: Question) -> Result<(), DialError> {
        match self.ask(Ask::Approve(Box::new(question))).await.map_err(unavailable)? {
            (Answer::Done, ..) => Ok(()),
            (Answer::NotApproved(error), ..) => Err(error),
            _ => Err(unavailable(wrong_answer())),
        }
    }

    async fn certificate(&self, name: &HostName) -> Result<(Vec<u8>, Vec<u8>), Unavailable> {
        match self.ask(Ask::Certificate { name: name.clone() }).await? {
            (Answer::Certificate { certificate_len }, mut body, _)
                if certificate_len <= body.len() =>
            {
                let key = body.split_off(certificate_len);
                Ok((body, key))
            }
            _ => Err(wrong_answer()),
        }
    }

    async fn roots(&self) -> Result<Vec<Vec<u8>>, Unavailable> {
        let (Answer::Roots { lengths }, body, _) = self.ask(Ask::Roots).await? else {
            return Err(wrong_answer());
        };
        let mut rest = &body[..];
        lengths
            .into_iter()
            .map(|length| rest.split_off(..length).map(<[u8]>::to_vec).ok_or_else(wrong_answer))
            .collect()
    }

    async fn inspector(&self) -> Result<OwnedFd, Unavailable> {
        self.ask(Ask::Inspector).await?.2.pop().ok_or_else(wrong_answer)
    }

    async fn lease(&self, account: &str, need: Spend) -> Result<Spend, Unavailable> {
        match self.ask(Ask::Lease { account: account.into(), need }).await? {
            (Answer::Leased(lease), ..) => Ok(lease),
            _ => Err(wrong_answer()),
        }
    }

    async fn credential(&self, asked: CredentialRequest) -> Result<Credential, DialError> {
        let Unavailable(message) = match self.ask(Ask::Credential(asked.into())).await {
            Ok((Answer::Credential(given), ..)) => return given,
            other => other.err().unwrap_or_else(wrong_answer),
        };
        Err(DialError { reason: Reason::DaemonUnavailable, message })
    }

    async fn taint(&self, host: &HostName) -> Result<(), Unavailable> {
        match self.ask(Ask::Taint { host: host.clone() }).await? {
            (Answer::Done, ..) => Ok(()),
            _ => Err(wrong_answer()),
        }
    }
}
