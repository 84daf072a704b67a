//! The standard variables that say whether to send spans, and where. The SDK reads the others: those
//! for headers, compression, sampling, batches and the resource.

use std::path::PathBuf;
use std::time::Duration;

use caisson_model::{Error, Result};
use reqwest::Url;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const PROTOCOL: &str = "http/protobuf";

pub struct Settings {
    pub(crate) endpoint: Url,
    pub(crate) timeout: Duration,
    /// A PEM file of further roots to trust.
    pub certificate: Option<PathBuf>,
}

impl Settings {
    /// `None` if telemetry is off. An error names no value, as an endpoint may hold a password.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let read = |name: &str| {
            let value = variable(name)?.trim().to_owned();
            (!value.is_empty()).then(|| (name.to_owned(), value))
        };
        let otlp = |option: &str| {
            read(&format!("OTEL_EXPORTER_OTLP_TRACES_{option}"))
                .or_else(|| read(&format!("OTEL_EXPORTER_OTLP_{option}")))
        };
        let is = |text: &str, word: &str| text.trim().eq_ignore_ascii_case(word);
        let is_off = read("OTEL_SDK_DISABLED").is_some_and(|(_, value)| is(&value, "true"))
            || read("OTEL_TRACES_EXPORTER")
                .is_some_and(|(_, list)| !list.split(',').any(|name| is(name, "otlp")));
        let Some((name, endpoint)) = otlp("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };

        if let Some((name, _)) = otlp("PROTOCOL").filter(|(_, value)| !is(value, PROTOCOL)) {
            let message = format!("{name} must be {PROTOCOL}, which collectors take on port 4318");
            return Err(Error::invalid(message));
        }
        if let Some((name, _)) = otlp("CLIENT_CERTIFICATE") {
            let message = format!("{name} is not supported; send through a collector on this host");
            return Err(Error::invalid(message));
        }
        let endpoint =
            Url::parse(&endpoint).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        let mut endpoint = endpoint.ok_or_else(|| {
            Error::invalid(format!("{name} must be a URL, such as http://localhost:4318"))
        })?;
        if !name.contains("_TRACES_") {
            endpoint.set_path(&format!("{}/v1/traces", endpoint.path().trim_end_matches('/')));
        }
        let milliseconds = |(name, value): (String, String)| match value.parse() {
            Ok(count @ 1..) => Ok(Duration::from_millis(count)),
            _ => Err(Error::invalid(format!("{name} must be a number of milliseconds, above 0"))),
        };
        let timeout = otlp("TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT), milliseconds)?;
        let certificate = otlp("CERTIFICATE").map(|(_, path)| path.into());
        Ok(Some(Self { endpoint, timeout, certificate }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The endpoint, or the error, for variables that are written without `OTEL_` or `OTEL_EXPORTER_OTLP_`.
    fn outcome(variables: &str) -> String {
        let variable = |name: &str| {
            let short = name.trim_start_matches("OTEL_").trim_start_matches("EXPORTER_OTLP_");
            variables
                .split(';')
                .find_map(|it| Some(it.strip_prefix(short)?.strip_prefix('=')?.into()))
        };
        match Settings::read(variable) {
            Ok(settings) => settings.map_or("off".into(), |it| it.endpoint.into()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_variables_mean_what_the_specification_says() {
        for (variables, expected) in [
            ("", "off"),
            ("ENDPOINT= ", "off"),
            ("ENDPOINT=http://a:4318", "http://a:4318/v1/traces"),
            ("ENDPOINT= https://a/otlp/\r;PROTOCOL=HTTP/Protobuf", "https://a/otlp/v1/traces"),
            ("ENDPOINT=http://a;TRACES_ENDPOINT=http://b/x", "http://b/x"),
            ("ENDPOINT=http://a;SDK_DISABLED=True", "off"),
            ("ENDPOINT=http://a;TRACES_EXPORTER=none;PROTOCOL=grpc", "off"),
            ("ENDPOINT=http://a;TRACES_EXPORTER=console, otlp", "http://a/v1/traces"),
            ("ENDPOINT=http://a;PROTOCOL=grpc;TRACES_PROTOCOL=http/protobuf", "http://a/v1/traces"),
            (
                "ENDPOINT=http://a;PROTOCOL=grpc",
                "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf",
            ),
            ("ENDPOINT=user:s3cr3t@a:4318", "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL"),
            ("ENDPOINT=http://a;TIMEOUT=10s", "OTEL_EXPORTER_OTLP_TIMEOUT must be a number"),
        ] {
            let outcome = outcome(variables);
            assert!(outcome.starts_with(expected) && !outcome.contains("s3cr3t"), "{outcome}");
        }
    }
}
