//! The layers of the jail, by the names that users see and require.

use serde::{Deserialize, Serialize};

/// One layer of the jail, and whether this host gives it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JailLayer {
    /// One of [`JailLayer::NAMES`].
    pub name: String,
    /// Every process in this jail gets the layer.
    pub active: bool,
    /// What the layer does, or why it is missing and how to get it.
    pub detail: String,
}

impl JailLayer {
    /// The layer that enforces [`Limits::cpu_percent`](crate::Limits::cpu_percent).
    pub const CPU_LIMIT: &str = "cpu limit";

    /// Every layer, in the order in which they are reported.
    pub const NAMES: [&str; 13] = [
        "seccomp",
        "no capabilities",
        "no new privileges",
        "resource limits",
        "unprivileged user",
        "mount namespace",
        "network namespace",
        "pid namespace",
        "ipc namespace",
        "uts namespace",
        "landlock",
        "cgroup",
        Self::CPU_LIMIT,
    ];

    pub(crate) fn new(name: &str, outcome: Result<&str, String>) -> Self {
        let active = outcome.is_ok();
        Self { name: name.into(), active, detail: outcome.map_or_else(|cause| cause, Into::into) }
    }
}
