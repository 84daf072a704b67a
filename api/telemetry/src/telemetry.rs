//! The handle through which spans begin and end.

use std::sync::Arc;
use std::time::Duration;

use caisson_model::{CommandInfo, Event, EventKind, Result};
use caisson_policy::Verdict;
use opentelemetry::trace::{SpanId, SpanKind, Status, TraceContextExt};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::{Config, SamplingDecision, SpanData, SpanProcessor};
use rustls::ClientConfig;

use crate::attributes::{self, Call, Described, Subject};
use crate::collector;
use crate::context::{Span, TraceParent};
use crate::rate::RequestRate;
use crate::settings::Settings;

const NAME: &str = "caisson";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long a process that ends waits for the collector to take its last spans.
const LAST_FLUSH: Duration = Duration::from_secs(1);

/// By default it is off, and each call does nothing.
#[derive(Debug, Clone, Default)]
pub struct Telemetry(Option<Arc<Pipeline>>);

/// The SDK's tracer keeps an open span in memory. A command's must outlive the process, so this uses
/// the parts of a tracer without one.
#[derive(Debug)]
struct Pipeline {
    config: Config,
    processor: Box<dyn SpanProcessor>,
    scope: InstrumentationScope,
}

impl Telemetry {
    pub fn start(
        settings: Settings,
        tls: ClientConfig,
        host: &str,
        is_daemon: bool,
    ) -> Result<Self> {
        let mut processor = collector::connect(settings, tls, is_daemon)?;
        processor.set_resource(&resource(host));
        Ok(Self::with_processor(processor))
    }

    pub fn with_processor(processor: impl SpanProcessor + 'static) -> Self {
        let scope = InstrumentationScope::builder(NAME).with_version(VERSION).build();
        let (config, processor) = (Config::default(), Box::new(processor));
        Self(Some(Arc::new(Pipeline { config, processor, scope })))
    }

    /// With no parent, it begins a trace.
    pub fn begin(&self, parent: Option<TraceParent>) -> Option<Span> {
        let Config { sampler, id_generator, .. } = &self.0.as_ref()?.config;
        let trace = parent.map_or_else(|| id_generator.new_trace_id(), |parent| parent.trace);
        let context = parent.map(|it| Context::new().with_remote_span_context(it.context()));
        let sampled =
            sampler.should_sample(context.as_ref(), trace, "", &SpanKind::Internal, &[], &[]);
        let is_sampled = sampled.decision == SamplingDecision::RecordAndSample;
        Some(Span {
            own: TraceParent { trace, span: id_generator.new_span_id(), is_sampled },
            parent,
        })
    }

    pub fn end_call(&self, span: Span, call: &Call) {
        self.end(span, || attributes::of_call(call));
    }

    pub fn end_command(&self, span: Span, sandbox: Subject, command: &CommandInfo) {
        self.end(span, || attributes::of_command(sandbox, command));
    }

    /// A lookup that is allowed gets no span, as its connection does.
    pub fn add_request(
        &self,
        command: Option<Span>,
        sandbox: Subject,
        event: &Event,
        rate: &RequestRate,
    ) {
        if (event.kind, event.verdict) != (EventKind::Dns, Some(Verdict::Allow))
            && let Some(span) = self.begin(command.map(|it| it.own)).filter(|it| it.own.is_sampled)
            && let Some(left_out) = rate.admit()
        {
            self.end(span, || attributes::of_request(sandbox, event, command.is_some(), left_out));
        }
    }

    /// Sends the spans that wait, if the collector is quick to take them.
    pub async fn close(&self) {
        if let Some(pipeline) = self.0.clone() {
            // A failure has been logged.
            let flush = move || drop(pipeline.processor.shutdown_with_timeout(LAST_FLUSH));
            let _ = tokio::task::spawn_blocking(flush).await;
        }
    }

    fn end(&self, span: Span, describe: impl FnOnce() -> Described) {
        let Some(pipeline) = self.0.as_ref().filter(|_| span.own.is_sampled) else { return };
        let Described { name, kind, times: [start_time, end_time], mut attributes, failure } =
            describe();
        attributes.extend(failure.clone().map(|word| KeyValue::new("error.type", word)));
        pipeline.processor.on_end(SpanData {
            span_context: span.own.context(),
            parent_span_id: span.parent.map_or(SpanId::INVALID, |parent| parent.span),
            parent_span_is_remote: span.parent.is_some() && kind == SpanKind::Server,
            span_kind: kind,
            name: name.into(),
            start_time,
            // A command may end on a host whose clock is behind.
            end_time: end_time.max(start_time),
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: failure.map_or(Status::Unset, Status::error),
            instrumentation_scope: pipeline.scope.clone(),
        });
    }
}

/// Each later part wins over the earlier ones.
fn resource(host: &str) -> Resource {
    let named = std::env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.is_empty());
    Resource::builder_empty()
        .with_service_name(NAME)
        .with_attribute(KeyValue::new("service.version", VERSION))
        .with_attribute(KeyValue::new("host.name", host.to_owned()))
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(named.map(|name| KeyValue::new("service.name", name)))
        .build()
}
