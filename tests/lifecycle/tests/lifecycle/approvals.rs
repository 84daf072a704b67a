//! Requests that wait for an approval, as the daemon holds them.

use std::net::TcpListener;
use std::sync::Arc;

use caisson_lifecycle_tests::{Api, TestFleet, TestHost, Vmm, pass};
use caisson_policy::{Question, Reason, ShownRequest, Target};
use caisson_service::ApprovalChange;
use caisson_vmm_protocol::{Answer, Ask};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{background, create, policy};

fn asking() -> Value {
    json!({ "allow": [{ "host": "*", "ask": true, "when_tainted": "keep" }], "deny": ["bad.test"] })
}

fn target(host: &str, port: u16) -> Target {
    Target { host: host.parse().unwrap(), port }
}

/// Has `vmm` ask about a request. The task gives `approved`, or why it is not.
async fn ask(vmm: &Arc<Vmm>, target: Target, uri: &str) -> JoinHandle<String> {
    let request = Some(ShownRequest {
        method: "POST".into(),
        uri: uri.into(),
        headers: vec!["accept: */*".into()],
        body: "hello".into(),
        body_truncated: false,
    });
    let (protocol, rule) = ("https".into(), "allow[0]".into());
    let question = Question { tag: 0, target, protocol, rule, seconds: 600, request };
    let vmm = vmm.clone();
    let task = tokio::spawn(async move {
        match vmm.ask(Ask::Approve(Box::new(question))).await {
            Some(Answer::Done) => "approved".into(),
            Some(Answer::NotApproved(error)) => format!("{}: {error}", error.reason),
            other => format!("{other:?}"),
        }
    });
    pass(1).await;
    task
}

async fn waiting(api: &Api) -> Vec<Value> {
    let (mut all, mut after) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("/v1/approvals?after={after}")).await.json(200);
        all.extend(page["items"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else { return all };
        after = next.into();
    }
}

async fn answer(api: &Api, approval: &Value, decision: &str, scope: &str) -> u16 {
    let route = format!("/v1/approvals/{}", approval["id"].as_str().unwrap());
    api.post(&route, json!({ "decision": decision, "scope": scope })).await.status
}

async fn key(api: &Api, body: Value) -> Api {
    let key = api.post("/v1/keys", body).await.json(201);
    api.with("authorization", format!("Bearer {}", key["token"].as_str().unwrap()))
}

async fn create_as(api: &Api, body: Value) -> String {
    api.post("/v1/sandboxes", body).await.json(201)["id"].as_str().unwrap().into()
}

#[test]
fn a_request_waits_until_it_is_answered_once_or_its_time_is_over() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let sandbox = create(&caisson, json!({ "policy": asking() })).await;
        let (api, vmm) = (Api::new(&caisson), machines.vmm_of(sandbox.id()).unwrap());
        let mut command = background("sleep 9999");
        command.tool_call_id = Some("call_1".into());
        sandbox.start(command).await.unwrap();
        let mut asked = Vec::new();
        for _ in 0..3 {
            asked.push(ask(&vmm, target("a.test", 443), "/x?to=me").await);
        }
        let listed = waiting(&api).await;
        let shown = ["host", "method", "path", "query", "body", "tool_call_id", "sandbox_id"];
        assert_eq!(
            shown.map(|field| listed[0][field].as_str().unwrap()),
            ["a.test", "POST", "/x", "to=me", "hello", "call_1", sandbox.id()]
        );
        assert_eq!(answer(&api, &listed[0], "alow", "once").await, 400);
        assert_eq!(answer(&api, &listed[0], "allow", "once").await, 204);
        assert_eq!(answer(&api, &listed[0], "deny", "once").await, 404);
        assert_eq!(answer(&api, &listed[1], "deny", "once").await, 204);
        assert_eq!(waiting(&api).await.len(), 1);
        let wanted = ["approved", "the answer was no", "nobody answered in 600 s"];
        for (task, words) in asked.into_iter().zip(wanted) {
            assert!(task.await.unwrap().contains(words), "{words}");
        }
        assert_eq!(answer(&api, &listed[2], "allow", "host").await, 404);

        let trace = sandbox.whole_trace(Default::default()).await.unwrap();
        let approved = trace.iter().find(|it| it.facts.reason.as_deref() == Some("approved"));
        let detail = approved.unwrap().facts.detail.as_deref();
        assert_eq!(detail, Some("POST https://a.test/x, by operator"));
    });
}

#[test]
fn a_vmm_gets_no_dial_that_no_approval_covers() {
    let (mut host, server) = (TestHost::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (machines, port) = (host.machines.clone(), server.local_addr().unwrap().port());
    let names = json!({ "a.test": "127.0.0.1", "b.test": "127.0.0.1" });
    host.config.upstream.hosts = serde_json::from_value(names).unwrap();
    host.run(async |caisson| {
        let sandbox = create(&caisson, json!({ "policy": asking() })).await;
        let (api, vmm) = (Api::new(&caisson), machines.vmm_of(sandbox.id()).unwrap());
        // Time is paused, so a dial that is tried may still run out of it.
        let is_tried = async |host| {
            let dialled = vmm.ask(Ask::Dial { target: target(host, port), private: false }).await;
            !matches!(dialled, Some(Answer::NotConnected(it)) if it.reason == Reason::NotApproved)
        };
        let approve = async |scope| {
            let asked = ask(&vmm, target("a.test", port), "/").await;
            assert!(!is_tried("a.test").await);
            assert_eq!(answer(&api, &waiting(&api).await[0], "allow", scope).await, 204);
            assert_eq!(asked.await.unwrap(), "approved");
        };
        approve("once").await;
        assert!(!is_tried("b.test").await);
        for _ in 0..4 {
            assert!(is_tried("a.test").await);
        }
        approve("once").await;
        pass(301).await;
        approve("host").await;
        pass(301).await;
        assert!(is_tried("a.test").await);
        sandbox.taint("a page".into()).await.unwrap();
        assert!(!is_tried("a.test").await);

        let denied = ask(&vmm, target("bad.test", port), "/").await.await.unwrap();
        assert!(denied.starts_with("host_not_allowed"), "{denied}");
    });
}

#[test]
fn an_answer_for_a_host_outlasts_the_daemon_but_not_a_fork_a_taint_or_a_new_policy() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    let id = host.run(async |caisson| {
        let id = create(&caisson, json!({ "policy": asking() })).await.id().to_string();
        let (api, vmm) = (Api::new(&caisson), machines.vmm_of(&id).unwrap());
        for (name, decision) in [("a.test", "allow"), ("b.test", "deny")] {
            let first = ask(&vmm, target(name, 443), "/1").await;
            let second = ask(&vmm, target(name, 443), "/2").await;
            assert_eq!(answer(&api, &waiting(&api).await[0], decision, "host").await, 204);
            assert_eq!(first.await.unwrap(), second.await.unwrap());
        }
        id
    });
    host.run(async |caisson| {
        let (api, sandbox) = (Api::new(&caisson), caisson.sandbox(&id).await.unwrap());
        let outcome = async |id: &str, name, port| {
            let vmm = machines.vmm_of(id).unwrap();
            let asked = ask(&vmm, target(name, port), "/").await;
            if asked.is_finished() {
                return asked.await.unwrap().split(':').next().unwrap().to_owned();
            }
            vmm.withdraw();
            pass(1).await;
            "waits".to_owned()
        };
        assert_eq!(outcome(&id, "a.test", 443).await, "approved");
        assert_eq!(outcome(&id, "b.test", 443).await, "not_approved");
        assert_eq!(outcome(&id, "a.test", 80).await, "waits");
        let forks = api.post(&format!("/v1/sandboxes/{id}/fork"), json!({})).await.json(201);
        assert_eq!(
            outcome(forks["items"][0]["id"].as_str().unwrap(), "a.test", 443).await,
            "waits"
        );

        let _before = ask(&machines.vmm_of(&id).unwrap(), target("c.test", 443), "/").await;
        sandbox.taint("a page".into()).await.unwrap();
        assert_eq!(answer(&api, &waiting(&api).await[0], "allow", "host").await, 409);
        assert_eq!(outcome(&id, "a.test", 443).await, "waits");
        assert_eq!(outcome(&id, "b.test", 443).await, "not_approved");
        sandbox.set_policy(policy(asking())).await.unwrap();
        assert_eq!(outcome(&id, "b.test", 443).await, "waits");
    });
}

#[test]
fn waiting_requests_have_limits_and_end_with_their_client_or_their_machine() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let sandbox = create(&caisson, json!({ "policy": asking() })).await;
        let (api, vmm) = (Api::new(&caisson), machines.vmm_of(sandbox.id()).unwrap());
        let long = |bytes| format!("/?{}", "x".repeat(bytes));
        let refused = ask(&vmm, target("a.test", 443), &long(16 << 10)).await.await.unwrap();
        assert!(refused.starts_with("limit") && refused.contains("16384 bytes"), "{refused}");
        for _ in 0..64 {
            ask(&vmm, target("a.test", 443), &long(16_000)).await;
        }
        vmm.withdraw();
        pass(1).await;
        assert_eq!(waiting(&api).await.len(), 63);
        ask(&vmm, target("a.test", 443), "/").await;
        let refused = ask(&vmm, target("a.test", 443), "/").await.await.unwrap();
        assert!(refused.starts_with("limit") && refused.contains("at most 64"), "{refused}");
        assert!(api.get("/v1/approvals").await.json(200)["next"].is_string());

        sandbox.suspend().await.unwrap();
        pass(1).await;
        assert!(waiting(&api).await.is_empty());
    });
}

#[test]
fn only_the_operator_or_a_key_with_the_right_answers_and_no_key_for_itself() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        let ceiling = json!({ "hosts": ["free.test"], "ask": ["*.test"] });
        let agent =
            key(&api, json!({ "name": "agent", "ceiling": ceiling, "approves": ["*"] })).await;
        let stranger = key(&api, json!({ "name": "stranger" })).await;
        let others = key(&api, json!({ "approves": ["stranger"] })).await;
        let person = key(&api, json!({ "approves": ["agent"] })).await;
        api.post("/v1/keys", json!({ "approves": ["agnet"] })).await.problem(400, "agnet");

        let with = |rule: Value| json!({ "policy": { "allow": [rule] } });
        agent.post("/v1/sandboxes", with(json!("a.test"))).await.problem(403, "ask = true");
        let everything = with(json!({ "host": "*", "ask": true }));
        agent.post("/v1/sandboxes", everything).await.problem(403, "ceiling");
        let id = create_as(&agent, with(json!({ "host": "*.test", "ask": true }))).await;
        let asked = ask(&machines.vmm_of(&id).unwrap(), target("a.test", 443), "/").await;

        let approval = waiting(&api).await.remove(0);
        for (caller, sees, status) in
            [(&stranger, 0, 404), (&others, 0, 404), (&agent, 1, 403), (&person, 1, 204)]
        {
            assert!(!asked.is_finished());
            assert_eq!(waiting(caller).await.len(), sees);
            assert_eq!(answer(caller, &approval, "allow", "once").await, status);
        }
        assert_eq!(asked.await.unwrap(), "approved");
        person.get(&format!("/v1/sandboxes/{id}")).await.problem(404, &id);
    });
}

#[test]
fn any_host_of_a_fleet_lists_follows_and_answers_and_a_hosts_answer_moves_with_its_sandbox() {
    TestFleet::new().run(async |fleet| {
        let [a, b, c] = [fleet.start("a").await, fleet.start("b").await, fleet.start("c").await];
        let mut changes = a.caisson().follow_approvals(None);
        let (mut ids, mut asked) = (Vec::new(), Vec::new());
        for host in [&b, &c] {
            let id = create_as(&a.api(), json!({ "host": host.name, "policy": asking() })).await;
            asked.push(ask(&host.machines.vmm_of(&id).unwrap(), target("a.test", 443), "/").await);
            let change = changes.next().await.unwrap().unwrap();
            assert!(matches!(change, ApprovalChange::Waiting(it) if *it.sandbox_id == id));
            ids.push(id);
        }
        let listed = waiting(&a.api()).await;
        assert_eq!(listed.iter().map(|it| it["sandbox_id"].clone()).collect::<Vec<_>>(), ids);
        let first = a.api().get("/v1/approvals?limit=1").await.json(200);
        let next = format!("/v1/approvals?after={}", first["next"].as_str().unwrap());
        assert_eq!(a.api().get(&next).await.json(200)["items"], json!([listed[1]]));
        let stranger = key(&a.api(), json!({})).await;
        assert!(waiting(&stranger).await.is_empty());
        assert_eq!(answer(&stranger, &listed[0], "allow", "once").await, 404);

        // A host that is cut off holds up nothing but its own.
        c.set(|faults| faults.peers = true);
        assert_eq!(answer(&a.api(), &listed[0], "allow", "host").await, 204);
        assert_eq!(answer(&a.api(), &listed[1], "allow", "once").await, 503);
        c.mend();
        assert_eq!(asked.remove(0).await.unwrap(), "approved");
        let change = changes.next().await.unwrap().unwrap();
        assert!(matches!(change, ApprovalChange::Ended(id) if listed[0]["id"] == *id));

        a.api().post("/v1/hosts/b/drain", json!({})).await.json(200);
        let moved = fleet.running(&ids[0])[0].machines.vmm_of(&ids[0]).unwrap();
        assert_eq!(ask(&moved, target("a.test", 443), "/").await.await.unwrap(), "approved");
    });
}
