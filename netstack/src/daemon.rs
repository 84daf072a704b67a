//! What the gateway cannot do by itself. It opens no file or socket, and holds no authority's key.

use std::os::fd::OwnedFd;
use std::pin::Pin;

use caisson_policy::{Credential, CredentialRequest, DialError, HostName, Question, Spend, Target};

/// The daemon is not there, or will not do what was asked. The text gives the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// The gateway's way out. Whoever implements it checks each call against the policy again.
#[allow(async_fn_in_trait, reason = "the gateway has one thread, so no future need be `Send`")]
pub trait Daemon: 'static {
    /// A stream socket (TCP or Unix) that is connected to `target`, and the address dialled.
    async fn dial(&self, target: &Target, private: bool) -> Result<(OwnedFd, String), DialError>;

    /// A leaf certificate for `name` in DER, and its key in PKCS #8.
    async fn certificate(&self, name: &HostName) -> Result<(Vec<u8>, Vec<u8>), Unavailable>;

    /// The certificates that upstreams are verified against, in DER.
    async fn roots(&self) -> Result<Vec<Vec<u8>>, Unavailable>;

    /// A stream socket on which the daemon judges one request's body.
    async fn inspector(&self) -> Result<OwnedFd, Unavailable>;

    /// A slice of the budget that `account` names: at least `need`, or else all that is left.
    async fn lease(&self, account: &str, need: Spend) -> Result<Spend, Unavailable>;

    /// A token or a signature, for a secret that came without a value.
    async fn credential(&self, asked: CredentialRequest) -> Result<Credential, DialError>;

    /// Stores the taint that a response from `host` brings.
    async fn taint(&self, host: &HostName) -> Result<(), Unavailable>;

    /// Waits until `question` is approved. Dropping the future withdraws it.
    async fn approve(&self, question: Question) -> Result<(), DialError>;
}

type Answer<'a, T, E = Unavailable> = Pin<Box<dyn Future<Output = Result<T, E>> + 'a>>;

/// [`Daemon`] as a trait object, so that nothing else in the gateway is generic over it.
pub(crate) trait AnyDaemon {
    fn dial<'a>(
        &'a self,
        to: &'a Target,
        private: bool,
    ) -> Answer<'a, (OwnedFd, String), DialError>;
    fn certificate<'a>(&'a self, name: &'a HostName) -> Answer<'a, (Vec<u8>, Vec<u8>)>;
    fn roots(&self) -> Answer<'_, Vec<Vec<u8>>>;
    fn inspector(&self) -> Answer<'_, OwnedFd>;
    fn lease<'a>(&'a self, account: &'a str, need: Spend) -> Answer<'a, Spend>;
    fn credential(&self, asked: CredentialRequest) -> Answer<'_, Credential, DialError>;
    fn taint<'a>(&'a self, host: &'a HostName) -> Answer<'a, ()>;
    fn approve(&self, question: Question) -> Answer<'_, (), DialError>;
}

impl<D: Daemon> AnyDaemon for D {
    fn dial<'a>(
        &'a self,
        to: &'a Target,
        private: bool,
    ) -> Answer<'a, (OwnedFd, String), DialError> {
        Box::pin(Daemon::dial(self, to, private))
    }

    fn certificate<'a>(&'a self, name: &'a HostName) -> Answer<'a, (Vec<u8>, Vec<u8>)> {
        Box::pin(Daemon::certificate(self, name))
    }

    fn roots(&self) -> Answer<'_, Vec<Vec<u8>>> {
        Box::pin(Daemon::roots(self))
    }

    fn inspector(&self) -> Answer<'_, OwnedFd> {
        Box::pin(Daemon::inspector(self))
    }

    fn lease<'a>(&'a self, account: &'a str, need: Spend) -> Answer<'a, Spend> {
        Box::pin(Daemon::lease(self, account, need))
    }

    fn credential(&self, asked: CredentialRequest) -> Answer<'_, Credential, DialError> {
        Box::pin(Daemon::credential(self, asked))
    }

    fn taint<'a>(&'a self, host: &'a HostName) -> Answer<'a, ()> {
        Box::pin(Daemon::taint(self, host))
    }

    fn approve(&self, question: Question) -> Answer<'_, (), DialError> {
        Box::pin(Daemon::approve(self, question))
    }
}
