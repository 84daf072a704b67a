//! The operator's description of the host's world: the `[upstream]` table.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use caisson_policy::HostName;
use serde::{Deserialize, Serialize};

use crate::hosts::HostEntry;

/// How the host reaches and verifies upstreams.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct UpstreamConfig {
    /// PEM files of roots to trust, beside the system's and `SSL_CERT_FILE`.
    pub ca_files: Vec<PathBuf>,
    /// A proxy, as `http://[USER:PASSWORD@]HOST[:PORT]`. Else `HTTPS_PROXY` and `HTTP_PROXY`.
    pub proxy: Option<String>,
    /// The proxy is given names, and is trusted to keep them from private and denied addresses.
    /// Otherwise it is given only addresses that were judged here.
    pub proxy_judges_addresses: bool,
    /// Names that are resolved before DNS. They need no `private`.
    pub hosts: BTreeMap<HostName, HostEntry>,
}

impl fmt::Debug for UpstreamConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The proxy's URL may hold a password.
        f.debug_struct("UpstreamConfig")
            .field("ca_files", &self.ca_files)
            .field("proxy_judges_addresses", &self.proxy_judges_addresses)
            .field("hosts", &self.hosts)
            .finish_non_exhaustive()
    }
}

/// What is wrong with an [`UpstreamConfig`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// One of `ca_files` gives no root.
    #[error("upstream.ca_files: {}: {problem}; name a PEM file of CA certificates", path.display())]
    CaFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// `proxy` is no URL that can be used.
    #[error("upstream.proxy: {0}")]
    Proxy(String),
}
