//! The spans of calls, commands and guests' requests.

use std::sync::Arc;
use std::time::Duration;

use caisson_lifecycle_tests::{Api, TestFleet, TestHost, pass};
use caisson_telemetry::Telemetry;
use opentelemetry::Context;
use opentelemetry::trace::SpanId;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};
use parking_lot::Mutex;
use serde_json::json;

use crate::HOST;
use crate::builds::key;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "00f067aa0ba902b7";
const RUN: &str = "POST /v1/sandboxes/{id}/commands";

#[derive(Debug, Clone, Default)]
struct Spans(Arc<Mutex<Vec<SpanData>>>);

impl SpanProcessor for Spans {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.lock().push(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

impl Spans {
    fn telemetry(&self) -> Option<Telemetry> {
        Some(Telemetry::with_processor(self.clone()))
    }

    fn take(&self) -> Vec<SpanData> {
        std::mem::take(&mut self.0.lock())
    }
}

fn traced(api: &Api) -> Api {
    api.with("traceparent", format!("00-{TRACE}-{CALLER}-01"))
}

fn attribute(span: &SpanData, key: &str) -> String {
    let found = span.attributes.iter().find(|it| it.key.as_str() == key);
    found.map(|it| it.value.to_string()).unwrap_or_default()
}

/// The spans of the caller's trace, from its own down. Each must have at most one child.
fn chain(mut spans: Vec<SpanData>) -> Vec<SpanData> {
    spans.retain(|span| span.span_context.trace_id().to_string() == TRACE);
    let (mut chain, mut parent) = (Vec::new(), SpanId::from_hex(CALLER).unwrap());
    while let Some(place) = spans.iter().position(|span| span.parent_span_id == parent) {
        parent = spans[place].span_context.span_id();
        chain.push(spans.remove(place));
    }
    assert_eq!(spans, []);
    chain
}

fn names(spans: &[SpanData]) -> Vec<&str> {
    spans.iter().map(|span| &*span.name).collect()
}

#[test]
fn a_command_and_its_request_stay_under_their_caller_through_a_crash_and_show_no_secret() {
    let (mut host, spans) = (TestHost::new(), Spans::default());
    host.config.telemetry = spans.telemetry();
    let machines = host.machines.clone();
    let sandbox = host.run(async |caisson| {
        let api = key(&Api::new(&caisson)).await;
        let new = json!({ "name": "job", "env": { "A": "s3cr3t" }, "policy": { "allow": [HOST] } });
        let sandbox = api.post("/v1/sandboxes", new).await.json(201);
        api.call("PUT", "/v1/sandboxes/job/files?path=/s3cr3t", "s3cr3t").await.bytes(204);
        api.get("/v1/s3cr3t").await.problem(404, "s3cr3t");
        api.with("authorization", "Bearer s3cr3t").get("/v1/sandboxes").await.bytes(401);
        let shell = "echo s3cr3t; sleep 60; exit 3";
        let new = json!({ "shell": shell, "background": true, "tool_call_id": "call_1" });
        // The SDKs send one with each POST, which is then served by a task of its own.
        let once = traced(&api).with("idempotency-key", "a");
        once.post("/v1/sandboxes/job/commands", new).await.json(202);
        sandbox
    });
    host.run(async |_| {
        assert!(machines.request(sandbox["id"].as_str().unwrap(), HOST).await);
        pass(90).await;
    });

    let all = spans.take();
    assert!(!format!("{all:?}").contains("s3cr3t"));
    let answers = all.iter().map(|span| attribute(span, "caisson.error.code"));
    assert_eq!(
        answers.filter(|it| !it.is_empty()).collect::<Vec<_>>(),
        ["not_found", "unauthorized"]
    );
    let chain = chain(all);
    assert_eq!(names(&chain), [RUN, "command sh", "HTTP allowed.test"]);
    assert_eq!(attribute(&chain[0], "caisson.sandbox.name"), "job");
    assert_eq!(
        ["process.exit.code", "error.type"].map(|it| attribute(&chain[1], it)),
        ["3", "nonzero_exit"]
    );
    assert_eq!(chain[1].end_time.duration_since(chain[1].start_time).unwrap().as_secs(), 60);
    for span in &chain[1..] {
        let ids = ["caisson.sandbox.id", "caisson.key.id", "gen_ai.tool.call.id"];
        assert_eq!(
            json!(ids.map(|it| attribute(span, it))),
            json!([sandbox["id"], sandbox["key"], "call_1"])
        );
    }
}

#[test]
fn a_bad_traceparent_starts_a_trace_and_one_that_is_not_sampled_leaves_no_span() {
    let (mut host, spans) = (TestHost::new(), Spans::default());
    host.config.telemetry = spans.telemetry();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        api.post("/v1/sandboxes", json!({ "name": "job" })).await.json(201);
        spans.take();
        let run = async |parent: String| {
            let api = api.with("traceparent", parent);
            api.post("/v1/sandboxes/job/commands", json!({ "shell": "true" })).await.json(200);
            spans.take()
        };
        assert_eq!(run(format!("00-{TRACE}-{CALLER}-00")).await, []);
        let fresh = run(format!("00-{TRACE}-1-01")).await;
        assert_eq!(names(&fresh), ["command sh", RUN]);
        assert_eq!(fresh[0].parent_span_id, fresh[1].span_context.span_id());
        assert_eq!((fresh[1].parent_span_id, chain(fresh)), (SpanId::INVALID, vec![]));
    });
}

#[test]
fn the_other_fronts_have_spans_too() {
    let (mut host, spans) = (TestHost::new(), Spans::default());
    host.config.telemetry = spans.telemetry();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        api.post("/v1/sandboxes", json!({ "name": "job" })).await.json(201);
        traced(&api.e2b()).get("/v2/sandboxes").await.json(200);
        assert_eq!(names(&chain(spans.take())), ["GET /v2/sandboxes"]);

        let params = json!({ "name": "run", "arguments": { "command": "sleep 1" } });
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let mcp = traced(&api).with("accept", "application/json, text/event-stream");
        let mcp = mcp.with("content-type", "application/json").with("host", "localhost");
        mcp.post("/v1/sandboxes/job/mcp", call).await.bytes(200);
        assert_eq!(names(&chain(spans.take()))[..], ["POST /v1/sandboxes/{id}/mcp", "command sh"]);
    });
}

#[test]
fn a_flood_of_requests_gets_a_bounded_number_of_spans_and_the_next_says_how_many_went() {
    let (mut host, spans) = (TestHost::new(), Spans::default());
    host.config.telemetry = spans.telemetry();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let sandbox = crate::create_online(&caisson, "job").await;
        let flood = (0..600).map(|_| machines.request(sandbox.id(), HOST));
        futures_util::future::join_all(flood).await;
        pass(2).await;
        assert_eq!(spans.take().len(), 500);
        machines.request(sandbox.id(), HOST).await;
        pass(1).await;
        assert_eq!(attribute(&spans.take()[0], "caisson.spans_dropped"), "100");
    });
}

#[test]
fn one_trace_follows_a_call_to_another_host_and_its_command_to_a_third() {
    let spans = Spans::default();
    TestFleet::new().run(async |fleet| {
        fleet.config.borrow_mut().telemetry = spans.telemetry();
        let [a, _] = [fleet.start("a").await, fleet.start("b").await];
        let new = json!({ "name": "job", "host": "b", "policy": { "allow": [HOST] } });
        let id = a.api().post("/v1/sandboxes", new).await.json(201)["id"].clone();
        let new = json!({ "shell": "sleep 60", "background": true });
        traced(&a.api()).post("/v1/sandboxes/job/commands", new).await.json(202);

        let c = fleet.start("c").await;
        for host in ["a", "b"] {
            c.api().post(&format!("/v1/hosts/{host}/drain"), json!({})).await.json(200);
        }
        assert!(c.machines.request(id.as_str().unwrap(), HOST).await);
        pass(90).await;
    });
    assert_eq!(names(&chain(spans.take())), [RUN, RUN, "command sh", "HTTP allowed.test"]);
}
