//! What a gateway asks the daemon for, where a secret has no fixed value.

use serde::{Deserialize, Serialize};

use crate::Target;
use crate::config::Revealed;

/// Asks for a secret's present token, or for one request's signature.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CredentialRequest {
    /// The secret's name.
    pub secret: String,
    /// Where it is to go.
    pub target: Target,
    /// The request, under a rule with `sigv4`.
    pub unsigned: Option<Unsigned>,
}

/// A request as it will be sent, but for its signature.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Unsigned {
    /// Its method.
    pub method: String,
    /// Its path and query.
    pub uri: String,
    /// Whether its `Host` has the port.
    pub names_port: bool,
    /// Its other headers.
    pub headers: Vec<(String, String)>,
    /// The SHA-256 of its body. S3's bodies stream, and have none.
    pub digest: Option<[u8; 32]>,
    /// That body, if it is a short text.
    pub body: Option<String>,
}

/// The daemon's answer.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Credential {
    /// The token; or what no response may repeat of the signature's headers.
    pub secrets: Vec<Revealed>,
    /// Those headers.
    pub headers: Vec<(String, Revealed)>,
}

/// Whether `service` takes S3's kind of signature, which need not cover the body.
pub fn is_s3(service: &str) -> bool {
    matches!(service, "s3" | "s3express") || service.starts_with("s3-")
}
