//! A daemon that dials nothing: each connection is a socket pair, whose other end the test gets.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use caisson_netstack::{Daemon, Unavailable};
use caisson_policy::{
    Credential, CredentialRequest, DialError, HostName, Question, Reason, Spend, Target,
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, Notify, oneshot};

/// What a lease gives when less is needed.
pub const SLICE: Spend = Spend { requests: 2, bytes_out: 1000 };

/// The default curve is slow.
fn key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

pub struct DaemonState {
    authority: CertifiedIssuer<'static, KeyPair>,
    pub dials: RefCell<Vec<String>>,
    upstreams: RefCell<VecDeque<UnixStream>>,
    dialled: Notify,
    pub refusal: Cell<Option<Reason>>,
    pub is_away: Cell<bool>,
    pub certificates: Cell<u32>,
    inspector: caisson_content::Inspector,
    /// Hold it to keep a body from being judged.
    pub inspecting: Mutex<()>,
    /// One budget serves every account.
    pub left: Cell<Spend>,
    pub taints: RefCell<Vec<String>>,
    /// What each request for a token or a signature gets, and those requests.
    pub credential: RefCell<Result<Credential, DialError>>,
    pub credentials_asked: RefCell<Vec<CredentialRequest>>,
    /// Hold it to keep a taint from being stored.
    pub storing: Mutex<()>,
    /// Hold it to keep a dial under way.
    pub dialling: Mutex<()>,
    /// Makes each pair on loopback, so that the kernel holds what the upstream has no room for.
    pub uses_tcp: Cell<bool>,
    pub questions: RefCell<VecDeque<(Question, oneshot::Sender<bool>)>>,
    asked: Notify,
}

impl DaemonState {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        Self {
            authority: CertifiedIssuer::self_signed(params, key()).unwrap(),
            dials: RefCell::default(),
            upstreams: RefCell::default(),
            dialled: Notify::new(),
            refusal: Cell::new(None),
            is_away: Cell::new(false),
            certificates: Cell::new(0),
            inspector: caisson_content::Inspector::default(),
            inspecting: Mutex::new(()),
            left: Cell::default(),
            taints: RefCell::default(),
            credential: Ok(Credential::default()).into(),
            credentials_asked: RefCell::default(),
            storing: Mutex::new(()),
            dialling: Mutex::new(()),
            uses_tcp: Cell::new(false),
            questions: RefCell::default(),
            asked: Notify::new(),
        }
    }

    /// The far end of the next connection that the gateway asks for.
    pub async fn upstream(&self) -> UnixStream {
        loop {
            let next = self.upstreams.borrow_mut().pop_front();
            match next {
                Some(upstream) => return upstream,
                None => self.dialled.notified().await,
            }
        }
    }

    /// The next question of the gateway, and what says whether it is approved.
    pub async fn question(&self) -> (Question, oneshot::Sender<bool>) {
        loop {
            let next = self.questions.borrow_mut().pop_front();
            match next {
                Some(question) => return question,
                None => self.asked.notified().await,
            }
        }
    }

    fn leaf(&self, name: &str) -> (Vec<u8>, Vec<u8>) {
        let key = key();
        let leaf =
            CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.authority);
        (leaf.unwrap().der().to_vec(), key.serialize_der())
    }

    pub fn server(&self, name: &str) -> tokio_rustls::TlsAcceptor {
        let (leaf, key) = self.leaf(name);
        let config = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![leaf.into()], PrivatePkcs8KeyDer::from(key).into());
        Arc::new(config.unwrap()).into()
    }

    pub fn client(&self) -> tokio_rustls::TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add(self.authority.der().clone()).unwrap();
        Arc::new(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()).into()
    }

    fn present(&self) -> Result<(), Unavailable> {
        if self.is_away.get() { Err(Unavailable("it is away".into())) } else { Ok(()) }
    }
}

fn tcp_pair() -> (UnixStream, UnixStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let wrap = |stream: TcpStream| {
        stream.set_nonblocking(true).unwrap();
        UnixStream::from_std(OwnedFd::from(stream).into()).unwrap()
    };
    (wrap(ours), wrap(listener.accept().unwrap().0))
}

pub struct Scripted(pub Rc<DaemonState>);

impl Daemon for Scripted {
    async fn dial(&self, target: &Target, _: bool) -> Result<(OwnedFd, String), DialError> {
        self.0.dials.borrow_mut().push(target.to_string());
        let away = self.0.is_away.get().then_some(Reason::DaemonUnavailable);
        if let Some(reason) = away.or(self.0.refusal.get()) {
            return Err(DialError { reason, message: format!("no way to {target}") });
        }
        let (ours, theirs) =
            if self.0.uses_tcp.get() { tcp_pair() } else { UnixStream::pair().unwrap() };
        self.0.upstreams.borrow_mut().push_back(theirs);
        self.0.dialled.notify_waiters();
        drop(self.0.dialling.lock().await);
        Ok((ours.into_std().unwrap().into(), "192.0.2.1:1".into()))
    }

    async fn approve(&self, question: Question) -> Result<(), DialError> {
        let (sender, answer) = oneshot::channel();
        self.0.questions.borrow_mut().push_back((question, sender));
        self.0.asked.notify_waiters();
        let reason = match answer.await {
            Ok(true) => return Ok(()),
            Ok(false) => Reason::NotApproved,
            Err(_) => Reason::DaemonUnavailable,
        };
        Err(DialError { reason, message: "no".into() })
    }

    async fn certificate(&self, name: &HostName) -> Result<(Vec<u8>, Vec<u8>), Unavailable> {
        self.0.certificates.update(|count| count + 1);
        self.0.present().map(|()| self.0.leaf(name.as_str()))
    }

    async fn roots(&self) -> Result<Vec<Vec<u8>>, Unavailable> {
        self.0.present().map(|()| vec![self.0.authority.der().to_vec()])
    }

    async fn inspector(&self) -> Result<OwnedFd, Unavailable> {
        self.0.present()?;
        drop(self.0.inspecting.lock().await);
        Ok(self.0.inspector.open().await.unwrap())
    }

    async fn lease(&self, _: &str, need: Spend) -> Result<Spend, Unavailable> {
        self.0.present()?;
        let left = self.0.left.get();
        let give = |need: u64, slice, left| if need == 0 { 0 } else { need.max(slice).min(left) };
        let requests = give(need.requests, SLICE.requests, left.requests);
        let bytes_out = give(need.bytes_out, SLICE.bytes_out, left.bytes_out);
        self.0.left.set(Spend {
            requests: left.requests - requests,
            bytes_out: left.bytes_out - bytes_out,
        });
        Ok(Spend { requests, bytes_out })
    }

    async fn credential(&self, asked: CredentialRequest) -> Result<Credential, DialError> {
        self.0.credentials_asked.borrow_mut().push(asked);
        self.0.credential.borrow().clone()
    }

    async fn taint(&self, host: &HostName) -> Result<(), Unavailable> {
        self.0.present()?;
        self.0.taints.borrow_mut().push(host.to_string());
        drop(self.0.storing.lock().await);
        Ok(())
    }
}
