//! An event of the trace, in words.

use caisson_policy::Facts;

use crate::event::{Event, EventKind};
use crate::text::printable;

impl Event {
    /// What the guest tried, such as `GET https://example.com/x`.
    pub fn attempt(&self) -> String {
        let Facts { host, port, protocol, method, path, .. } = &self.facts;
        let (host, protocol) =
            (host.as_deref().unwrap_or("…"), protocol.as_deref().unwrap_or("tcp"));
        let usual = matches!((protocol, port), ("https", Some(443)) | ("http", Some(80)));
        let port = port.filter(|_| !usual).map(|port| format!(":{port}")).unwrap_or_default();
        match (self.kind, method) {
            (EventKind::Dns, _) => format!("lookup of {host}"),
            (_, Some(method)) => {
                format!("{method} {protocol}://{host}{port}{}", path.as_deref().unwrap_or(""))
            }
            _ => format!("{protocol} to {host}{port}"),
        }
    }

    /// A denial as one line, with the gateway's own advice.
    pub fn denial(&self) -> String {
        let Facts { reason, detail, host, .. } = &self.facts;
        self.denial_with(&match (reason.as_deref(), host) {
            (Some("host_not_allowed"), Some(host))
                if self.kind == EventKind::Dns && self.facts.rule.is_none() =>
            {
                format!("allow it with --allow {host}")
            }
            _ => detail.clone().unwrap_or_else(|| "a rule in --policy FILE can allow it".into()),
        })
    }

    /// The same, with other advice.
    pub fn denial_with(&self, advice: &str) -> String {
        let reason = self.facts.reason.as_deref().unwrap_or("denied");
        printable(&format!("denied: {} ({reason}); {advice}", self.attempt()))
    }
}
