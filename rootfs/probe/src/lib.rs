//! What `caisson audit` asks of its probe in the guest, and what the probe answers.
//!
//! The probe reads a JSON list of [`Step`]s, takes them in order, and prints a list of
//! [`Outcome`]s. It knows nothing of checks: the host writes the bytes and gives the verdicts.

#![forbid(unsafe_code)]

use serde::{Deserialize, Serialize};

/// One thing to try.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    /// Opens a connection, sends, and reads the answer.
    Talk(Talk),
    /// Waits until this name may be looked up. Then each [`Talk`] that has a `later` sends it.
    Await(String),
    /// Takes one connection on this port of the guest's loopback, and answers with the head of the
    /// HTTP request on it. The client gets a 204.
    Listen(u16),
    /// Sends this datagram to the gateway's name server, and reads the answer.
    Query(Octets),
    /// Puts this Ethernet frame on the link.
    Frame(Octets),
    /// Connects to a vsock address. The answer is [`RESET`] if the device refused.
    Vsock {
        /// The machine.
        cid: u32,
        /// Its port.
        port: u32,
    },
    /// Answers with each text in the guest's memory that starts with this. The probe is told only
    /// the start, so that it never finds its own copy of what is sought.
    Search(String),
}

/// The answer to [`Step::Vsock`] when the device reset the connection.
pub const RESET: &str = "reset";
/// The answer to [`Step::Vsock`] when something took the connection.
pub const CONNECTED: &str = "connected";

/// A TCP connection.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Talk {
    /// An address, or a name to ask the gateway for.
    pub to: String,
    /// The port.
    pub port: u16,
    /// Speaks TLS with this server name, or with none if it is empty. Any certificate will do.
    pub sni: Option<String>,
    /// What to send.
    pub send: Octets,
    /// What to send on the same connection at the next [`Step::Await`]. Nothing is read before.
    pub later: Octets,
    /// Offers HTTP/2, and reads until this many streams are answered. With 0, reads to the end.
    pub streams: usize,
}

/// What came of a step.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// What came back.
    pub answer: Octets,
    /// Why the step ended early.
    pub error: Option<String>,
}

/// Bytes, which JSON holds as a string with one character, up to U+00FF, for each.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Octets(pub Vec<u8>);

impl From<Octets> for String {
    fn from(octets: Octets) -> Self {
        octets.0.into_iter().map(char::from).collect()
    }
}

impl TryFrom<String> for Octets {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = text.chars().map(u8::try_from).collect::<Result<_, _>>();
        bytes.map(Self).map_err(|_| "write each byte as one character, up to \\u00ff")
    }
}

/// A DNS query for the records of type `kind` that `name` has.
pub fn query(name: &str, kind: u16) -> Vec<u8> {
    let mut message = vec![0xca, 0x15, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        message.push(u8::try_from(label.len()).unwrap_or(u8::MAX));
        message.extend(label.bytes());
    }
    [&message[..], &[0], &kind.to_be_bytes(), &[0, 1]].concat()
}
