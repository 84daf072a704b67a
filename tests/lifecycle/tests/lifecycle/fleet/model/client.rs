//! The calls, and what their answers must be.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use caisson_lifecycle_tests::{Reply, pass};
use caisson_model::Time;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::world::{BUDGET, Known, Saved, State, World};
use crate::HOST;
use crate::fleet::text;

#[derive(Debug, Clone, Copy)]
pub enum Call {
    Read,
    Write,
    Run { seconds: u64 },
    Request,
    Taint,
    Pause,
    Suspend,
    Snapshot,
    Rollback,
    Fork,
    Delete,
}

/// A sandbox's one client.
pub struct Client {
    pub world: Rc<World>,
    pub known: Rc<Known>,
}

/// Creates a sandbox, and repeats the request until it has an answer.
pub async fn create(world: &Rc<World>, from: Option<Saved>, mut body: Value) -> Option<Rc<Known>> {
    let key = world.note(format!("create from {from:?} with {body}")).to_string();
    let expires_at = body["ttl_seconds"].as_u64().map(Time::after_seconds);
    body["policy"] = json!({ "allow": [HOST], "budget": { "requests": BUDGET } });
    (body["labels"], body["snapshot"]) =
        (json!({ "key": key }), json!(from.as_ref().map(|it| &it.id)));
    loop {
        let (api, host) = world.api();
        let reply = api.with("idempotency-key", &key).post("/v1/sandboxes", body.clone()).await;
        world.note(format!("create {key} through {host}: {}", brief(&reply)));
        match reply.status {
            201 => {
                let state =
                    from.map_or(State { file: [0].into(), ..State::default() }, |it| it.state);
                let known = Known::new(text(&reply.json(201)["id"]), state, expires_at);
                world.sandboxes.borrow_mut().push(known.clone());
                return Some(known);
            }
            429 => return None,
            404 if expires_at.is_some_and(|end| end <= Time::now()) => return None,
            0 | 503 if world.may_be_unavailable.get() => pass(2).await,
            _ => panic!("nothing explains the answer to create {key}"),
        }
    }
}

fn brief(reply: &Reply) -> String {
    let body = serde_json::from_slice::<Value>(&reply.body).unwrap_or_default();
    let shown = ["id", "state", "host", "rolled_back_to", "detail", "error"]
        .map(|field| body[field].as_str());
    format!("{} {}", reply.status, shown.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

impl Client {
    /// Gives the answer if the call has succeeded. Any other needs a cause.
    pub async fn send(&self, method: &str, rest: &str, body: String) -> Option<Reply> {
        let (world, known, (api, host)) = (&self.world, &self.known, self.world.api());
        let began = world.note(format!("{method} {}{rest} {body} through {host}", known.id));
        let reply = api.call(method, &format!("/v1/sandboxes/{}{rest}", known.id), body).await;
        world.note(format!("{began}: {}", brief(&reply)));
        let has = |words: &str| String::from_utf8_lossy(&reply.body).contains(words);
        let is_explained = match reply.status {
            200..300 => return Some(reply),
            404 if has("the guest has no /file") => return Some(reply),
            404 if has("command") => world.may_lose_host.get(),
            404 => known.may_be_gone(),
            409 if has("sandbox_failed") => world.may_lose_host.get(),
            409 if has("no suspend or checkpoint") => known.may_be_unsaved.get(),
            409 => has("try again"),
            429 => has("quota"),
            0 | 503 => world.may_be_unavailable.get(),
            _ => false,
        };
        assert!(is_explained, "nothing explains the answer to call {began}");
        None
    }

    async fn post(&self, rest: &str, body: Value) -> Option<Value> {
        let reply = self.send("POST", rest, body.to_string()).await?;
        Some(serde_json::from_slice(&reply.body).unwrap())
    }

    /// Describes the sandbox, and notes a rollback that it tells of.
    pub async fn look(&self) -> Option<Value> {
        let (world, known) = (&self.world, &self.known);
        let was_tainted = known.state.borrow().is_tainted;
        let info = self.send("GET", "", String::new()).await?.json(200);
        assert!(info["tainted"] == true || !was_tainted, "{} has lost its taint", known.id);
        let has_gone_back =
            known.rolled_back_to.replace(info["rolled_back_to"].clone()) != info["rolled_back_to"];
        if has_gone_back || info["state"] == "failed" {
            assert!(world.may_lose_host.get(), "{} is harmed for no cause", known.id);
            assert!(!known.is_asleep.get(), "{} is harmed though it was suspended", known.id);
        }
        Some(info)
    }

    /// Whether it worked.
    pub async fn call(&self, call: Call) -> bool {
        let (world, known) = (&self.world, &self.known);
        if self.look().await.is_some_and(|info| info["state"] == "failed") {
            let values = known.since_saved.borrow().clone();
            known.state.borrow_mut().file.extend(values);
            let is_back = self.post("/rollback", json!({})).await.is_some();
            if !is_back && known.may_be_unsaved.get() {
                self.delete().await;
            }
            return is_back;
        }
        known.is_asleep.set(known.is_asleep.get() && matches!(call, Call::Taint | Call::Request));
        match call {
            Call::Read => self.read().await,
            Call::Write => self.write().await,
            Call::Run { seconds } => self.run(seconds).await,
            Call::Request => {
                for host in world.fleet.members() {
                    let state = known.state.borrow().clone();
                    // It waits for its budget while its daemon is dead.
                    let request = host.machines.request(&known.id, HOST);
                    if timeout(Duration::from_secs(1), request).await == Ok(true) {
                        world.note(format!("{} sends from {}", known.id, host.name));
                        state.sent.set(state.sent.get() + 1);
                        assert!(!state.is_tainted, "a request has passed a taint");
                        assert!(state.sent.get() <= BUDGET, "the budget is overrun");
                    }
                }
                Some(())
            }
            Call::Taint => self
                .post("/taint", json!({}))
                .await
                .map(|_| known.state.borrow_mut().is_tainted = true),
            Call::Pause => self.post("/pause", json!({})).await.map(drop),
            Call::Suspend => self.post("/suspend", json!({})).await.map(drop),
            Call::Snapshot => self.snapshot().await,
            Call::Rollback => self.rollback().await,
            Call::Fork => self.fork().await,
            Call::Delete => self.delete().await,
        }
        .is_some()
            && (!matches!(call, Call::Suspend) || self.after_suspend().await)
    }

    async fn delete(&self) -> Option<()> {
        self.known.may_be_deleted.set(true);
        self.send("DELETE", "", String::new()).await.map(drop)
    }

    /// What it may hold. Only one that says that it has gone back may hold anything older.
    async fn possible(&self) -> State {
        let info = self.look().await;
        self.known.possible(info.is_none_or(|info| !info["rolled_back_to"].is_null()))
    }

    async fn after_suspend(&self) -> bool {
        self.known.since_saved.replace(self.possible().await.file);
        self.known.may_be_unsaved.set(false);
        self.known.is_asleep.set(!self.world.may_be_unanswered.get());
        true
    }

    async fn read(&self) -> Option<()> {
        let reply = self.send("GET", "/files?path=/file", String::new()).await?;
        let value = String::from_utf8(reply.body).unwrap().parse().unwrap_or(0);
        let possible = self.possible().await.file;
        assert!(
            possible.contains(&value),
            "{} holds {value}, not one of {possible:?}",
            self.known.id
        );
        self.known.state.borrow_mut().file = [value].into();
        Some(())
    }

    async fn write(&self) -> Option<()> {
        let value = self.world.note("a value");
        self.known.may_write(&[value].into());
        self.send("PUT", "/files?path=/file", value.to_string()).await?;
        self.known.unsure.borrow_mut().remove(&value);
        self.known.state.borrow_mut().file = [value].into();
        Some(())
    }

    async fn run(&self, seconds: u64) -> Option<()> {
        let (world, value) = (&self.world, self.world.note("a value"));
        let line = format!("echo {value}; sleep {seconds}; exit 7");
        let result = self.post("/commands", json!({ "shell": line })).await?;
        let has_exited = result["exit_code"] == 7 && result["stdout"] == format!("{value}\n");
        let may_be_lost = world.may_lose_host.get()
            || self.known.may_lose_commands.get()
            || self.known.may_be_gone();
        assert!(has_exited || (may_be_lost && result["state"] == "lost"), "{result}");
        Some(())
    }

    async fn snapshot(&self) -> Option<()> {
        let id = text(&self.post("/snapshots", json!({})).await?["id"]);
        let state = self.possible().await;
        self.world.snapshots.borrow_mut().push(Saved { id, state });
        Some(())
    }

    async fn rollback(&self) -> Option<()> {
        let (known, saved) = (&self.known, self.world.choose(&self.world.snapshots.borrow())?);
        let unsure = known.unsure.borrow().clone();
        known.may_write(&saved.state.file);
        let had_failed = known.may_lose_commands.replace(true);
        self.post("/rollback", json!({ "snapshot": saved.id })).await?;
        known.may_lose_commands.set(had_failed);
        known.since_saved.replace(BTreeSet::from_iter(saved.state.file.union(&unsure).copied()));
        known.unsure.replace(unsure);
        let mut state = known.state.borrow_mut();
        (state.file, state.is_tainted) =
            (saved.state.file, state.is_tainted || saved.state.is_tainted);
        Some(())
    }

    async fn fork(&self) -> Option<()> {
        let began = Time::after_seconds(1000);
        let body = json!({ "labels": { "key": self.world.note("a fork").to_string() }, "ttl_seconds": 1000 });
        let id = text(&self.post("/fork", body).await?["items"][0]["id"]);
        let fork = Known::new(id, self.possible().await, Some(began));
        fork.may_be_unsaved.set(true);
        self.world.sandboxes.borrow_mut().push(fork);
        Some(())
    }
}
