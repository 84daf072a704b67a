//! Turns OpenTelemetry on, if the environment asks for that.

use caisson_egress::UpstreamConfig;
use caisson_model::Result;
use caisson_telemetry::{Settings, Telemetry};

use crate::tls::client_config_with;

/// The variables are often another program's too, so one that does not fit stops nothing.
pub fn from_environment(upstream: &UpstreamConfig, host: &str, is_daemon: bool) -> Telemetry {
    let start = || -> Result<_> {
        let Some(settings) = Settings::read(|name| std::env::var(name).ok())? else {
            return Ok(Telemetry::default());
        };
        let roots = upstream.ca_files.iter().chain(&settings.certificate).cloned().collect();
        Telemetry::start(settings, (*client_config_with(roots)?).clone(), host, is_daemon)
    };
    let warn = |error: &_| tracing::warn!("OpenTelemetry is off: {error}");
    start().inspect_err(warn).unwrap_or_default()
}
