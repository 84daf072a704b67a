//! A verdict, as the gateway reports it.

use serde::{Deserialize, Serialize};

/// One verdict of the gateway, or several that were alike.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// When the verdict fell, in milliseconds since 1970 on the host's clock.
    pub time_ms: u64,
    /// The tag that the guest put on the frames, which names a command; 0 if there was none.
    pub tag: u64,
    /// What was judged.
    pub kind: Attempt,
    /// What came of it.
    pub verdict: Verdict,
    /// How many verdicts this record stands for.
    pub count: u64,
    /// The rest of what is known.
    #[serde(flatten)]
    pub facts: Facts,
}

/// What a guest tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Attempt {
    /// To look up a name.
    Dns,
    /// To open a connection, or to send any other packet.
    Connect,
    /// An HTTP request.
    Request,
}

/// What came of an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The policy allowed it. If it then failed, `reason` says how.
    Allow,
    /// It was refused.
    Deny,
}

/// The details of a verdict. Text from the guest is kept as it came. A text that was too long is
/// cut, and ends in `…`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Facts {
    /// A stable word for why it was denied or failed, such as `host_not_allowed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The same for a person, with the remedy where there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The name, or the address, that the guest asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// `http` or `https` for a request; `tls`, `tcp`, `udp` or `icmp` for a connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    /// The request's method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The request's path, without its query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// What its body names, under a rule that reads bodies: `model NAME`, `tool NAME`, or an
    /// operation such as `query NAME: FIELD FIELD`. Several are joined with semicolons.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The rule that decided, such as `allow[2]` or `grants[0]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The address and port that were dialled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The status of the response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Bytes sent to the upstream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_out: Option<u64>,
    /// Bytes received from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_in: Option<u64>,
    /// The name of the secret that was injected; several are joined with commas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Bytes of the response that held a secret, and so were masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub masked_bytes: Option<u64>,
}
