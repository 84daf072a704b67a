//! URLs, through which a browser reaches a server in a guest.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::UrlId;
use crate::time::Time;

/// A URL to make.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUrl {
    /// The guest's port, on which a server speaks plain HTTP.
    pub port: u16,
    /// Lets in anyone who knows the host name. By default a browser needs the ticket in `url`.
    #[serde(default)]
    pub public: bool,
    /// Ends it after this long; by default it ends with its sandbox.
    pub ttl_seconds: Option<u64>,
    /// False lets its pages load from, and send to, any site. True by default.
    pub content_security_policy: Option<bool>,
    /// Whether the server sees the URL's own host name, in place of `localhost:PORT`. By default it
    /// does under the domain `localhost`, which development servers accept.
    pub keep_host: Option<bool>,
}

/// A URL that has not ended.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct UrlInfo {
    /// Its id.
    #[schema(value_type = String)]
    pub id: UrlId,
    /// What to open. A private one's holds its ticket.
    pub url: String,
    /// The guest's port.
    pub port: u16,
    /// Whether it needs no ticket.
    pub public: bool,
    /// Whether its pages may reach only their own origin.
    pub content_security_policy: bool,
    /// When it was made.
    pub created_at: Time,
    /// When it ends.
    pub expires_at: Option<Time>,
}
