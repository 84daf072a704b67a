//! Why a request failed, in the form that the daemon is told.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};

use caisson_agent_protocol::Failure;

/// The result of carrying out a request.
pub type Result<T = ()> = std::result::Result<T, Fault>;

/// A failure, and a message that names its cause.
#[derive(Debug)]
pub struct Fault {
    pub kind: Failure,
    pub message: String,
}

impl Fault {
    pub fn new(kind: Failure, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Failure::Invalid, message)
    }
}

impl Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        use libc::{EAGAIN, EDQUOT, EFBIG, EMFILE, ENFILE, ENOMEM, ENOSPC};
        let kind = match (error.raw_os_error(), error.kind()) {
            (Some(EAGAIN | EDQUOT | EFBIG | EMFILE | ENFILE | ENOMEM | ENOSPC), _) => {
                Failure::Exhausted
            }
            (_, ErrorKind::FileTooLarge) => Failure::Exhausted,
            (_, ErrorKind::PermissionDenied) => Failure::Forbidden,
            // A file changed while it was read.
            (None, ErrorKind::ResourceBusy) => Failure::Refused,
            (_, ErrorKind::NotFound) => Failure::NotFound,
            (_, ErrorKind::BrokenPipe | ErrorKind::ConnectionRefused) => Failure::Refused,
            (Some(libc::EIO | libc::EUCLEAN | libc::EBADMSG), _) => Failure::Other,
            // What is left comes from what was asked: a folder for a file, a corrupt archive.
            _ => Failure::Invalid,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<rustix::io::Errno> for Fault {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

/// Names what a failure is about.
pub trait About<T> {
    fn about(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<Fault>> About<T> for std::result::Result<T, E> {
    fn about(self, subject: impl Display) -> Result<T> {
        self.map_err(|error| {
            let Fault { kind, message } = error.into();
            Fault { kind, message: format!("{subject}: {message}") }
        })
    }
}

/// Writes to the console a failure that the guest can live with.
pub fn log_failure<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|fault| log(fault)).ok()
}

/// Writes a line to the console. Unlike `eprintln!`, it cannot panic.
pub fn log(message: impl Display) {
    let line = format!("caisson-agent: {message}\n");
    let _ = rustix::io::write(io::stderr(), line.as_bytes());
}
