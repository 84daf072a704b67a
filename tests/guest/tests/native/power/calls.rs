//! The calls that change something, each on a sandbox, snapshot or key that is picked at random.

use caisson_guest_tests::{Daemon, World, items, text};
use fastrand::Rng;
use serde_json::{Value, json};

/// The most sandboxes, and the most snapshots. Each cut copies them all.
const MOST: usize = 4;

#[derive(Debug, Clone, Copy)]
pub enum Call {
    Create,
    Update,
    SetPolicy,
    Command,
    Spend,
    Snapshot,
    Taint,
    Suspend,
    Rollback,
    Fork,
    Import,
    Restore,
    DeleteSnapshot,
    Delete,
    SetSecret,
    DeleteSecret,
    CreateKey,
    RevokeKey,
    BuildImage,
    DeleteImage,
}

impl Call {
    /// In an order in which each finds something to work on. The rollback leaves a saved state
    /// behind, so that layers go.
    pub const EACH: [Self; 21] = [
        Self::Create,
        Self::Update,
        Self::SetPolicy,
        Self::Command,
        Self::Snapshot,
        Self::Spend,
        Self::Taint,
        Self::Suspend,
        Self::Rollback,
        Self::Fork,
        Self::Import,
        Self::Restore,
        Self::DeleteSnapshot,
        Self::Delete,
        Self::SetSecret,
        Self::SetSecret,
        Self::DeleteSecret,
        Self::CreateKey,
        Self::RevokeKey,
        Self::BuildImage,
        Self::DeleteImage,
    ];
}

/// What a sandbox or a snapshot must hold.
#[derive(Clone, Default)]
pub struct Held {
    /// The text of `/mark`, which is never synced in the guest.
    mark: String,
    /// How many of its own requests have arrived.
    pub requests: u64,
}

/// Makes the calls, and remembers what the daemon's lists do not show.
pub struct Caller<'a> {
    world: &'a World,
    daemon: &'a Daemon,
    random: Rng,
    count: u64,
    pub sandboxes: Vec<(String, Held)>,
    snapshots: Vec<(String, Held)>,
    /// Each key's token, and the status that it must get.
    pub tokens: Vec<(String, u16)>,
    /// What the last suspend or import stored.
    newest: Option<(String, Held)>,
}

impl<'a> Caller<'a> {
    pub fn new(world: &'a World, daemon: &'a Daemon, random: Rng) -> Self {
        let (sandboxes, snapshots, tokens) = Default::default();
        Self { world, daemon, random, count: 0, sandboxes, snapshots, tokens, newest: None }
    }

    /// Makes the call, unless there is nothing for it to change.
    pub fn make(&mut self, call: Call) -> bool {
        self.count += 1;
        let full = match call {
            Call::Create | Call::Fork | Call::Restore => self.sandboxes.len() == MOST,
            Call::Snapshot | Call::Import => self.snapshots.len() == MOST,
            _ => false,
        };
        !full && self.try_make(call).is_some()
    }

    fn try_make(&mut self, call: Call) -> Option<()> {
        let (daemon, name) = (self.daemon, format!("n{}", self.count));
        let host = self.world.host("allowed.test");
        // No two policies are alike.
        let rule = self.world.rule("allowed.test", json!({ "when_tainted": "keep" }));
        let policy = json!({ "allow": [rule], "budget": { "requests": 10_000 - self.count } });
        let at = self.random.choice(0..self.sandboxes.len());
        let sandbox = at.map(|at| daemon.sandbox(&self.sandboxes[at].0));
        let saved_at = self.random.choice(0..self.snapshots.len());
        let saved = saved_at.map(|at| self.snapshots[at].clone());
        let id_of = |made: Value| text(&made["id"]).to_owned();
        let copy_of = |held: &Held| Held { mark: held.mark.clone(), requests: 0 };

        match call {
            Call::Create => {
                let new = json!({ "name": name, "env": { "NAME": name }, "policy": policy });
                self.sandboxes.push((daemon.create(new).id, Held::default()));
            }
            Call::Update => {
                let update =
                    json!({ "name": name, "labels": { "at": name }, "ttl_seconds": 86_400 });
                sandbox?.call("PATCH", "", update.to_string()).json(200);
            }
            Call::SetPolicy => drop(sandbox?.call("PUT", "/policy", policy.to_string()).json(200)),
            Call::Command => {
                assert_eq!(sandbox?.sh(&format!("printf {name} | tee /mark")), name);
                self.sandboxes[at?].1.mark = name;
            }
            Call::Spend => {
                sandbox?.sh(&format!("wget -q -O- http://{host}/{name}"));
                self.sandboxes[at?].1.requests += 1;
            }
            Call::Snapshot => {
                let id = id_of(sandbox?.snapshot(json!({ "labels": { "at": name } })));
                self.snapshots.push((id, copy_of(&self.sandboxes[at?].1)));
            }
            Call::Taint => {
                let sandbox = sandbox.filter(|it| it.info()["tainted"] == false)?;
                sandbox.post("/taint", json!({ "reason": name })).json(200);
            }
            Call::Suspend => {
                sandbox.filter(|it| it.info()["state"] == "running")?.change("suspend");
                self.newest = Some(self.sandboxes[at?].clone());
            }
            Call::Rollback => {
                let (sandbox, (id, held)) = (sandbox?, saved?);
                let info = sandbox.info();
                // Otherwise no record would show it.
                (info["snapshot"] != id || info["state"] == "suspended").then_some(())?;
                sandbox.post("/rollback", json!({ "snapshot": id })).json(200);
                self.sandboxes[at?].1.mark = held.mark;
            }
            Call::Fork => {
                let id = sandbox?.fork(json!({})).remove(0).id;
                self.sandboxes.push((id, copy_of(&self.sandboxes[at?].1)));
            }
            Call::Import => {
                let (id, held) = saved?;
                let export = daemon.get(&format!("/snapshots/{id}/export")).bytes(200);
                let id = id_of(daemon.call("POST", "/snapshots/import", export).json(201));
                self.snapshots.push((id, held));
                self.newest = self.snapshots.last().cloned();
            }
            Call::Restore => {
                let (id, held) = saved?;
                let new = json!({ "snapshot": id, "policy": policy });
                self.sandboxes.push((daemon.create(new).id, held));
            }
            Call::DeleteSnapshot => {
                let (id, _) = self.snapshots.remove(saved_at?);
                daemon.call("DELETE", &format!("/snapshots/{id}"), "").bytes(204);
            }
            Call::Delete => {
                sandbox?.delete();
                self.sandboxes.remove(at?);
            }
            Call::SetSecret => {
                let secret = json!({ "value": format!("value-of-{name}"), "hosts": [format!("{name}.test")] });
                daemon.call("PUT", "/secrets/secret", secret.to_string()).bytes(204);
            }
            Call::DeleteSecret => {
                self.listed("/secrets").pop()?;
                daemon.call("DELETE", "/secrets/secret", "").bytes(204);
            }
            Call::CreateKey => {
                let name = format!("key{}", self.tokens.len());
                let key = daemon.post("/keys", json!({ "name": name })).json(201);
                self.tokens.push((text(&key["token"]).into(), 200));
            }
            Call::RevokeKey => {
                let at = self.tokens.iter().position(|(_, status)| *status == 200)?;
                daemon.call("DELETE", &format!("/keys/key{at}"), "").bytes(204);
                self.tokens[at].1 = 401;
            }
            Call::BuildImage => {
                (!self.has_image()).then_some(())?;
                let new = json!({ "name": "small", "from": self.world.small_image() });
                daemon.post("/images", new).json(201);
            }
            Call::DeleteImage => {
                self.has_image().then_some(())?;
                daemon.call("DELETE", "/images/small", "").bytes(204);
            }
        }
        Some(())
    }

    fn listed(&self, route: &str) -> Vec<Value> {
        items(&self.daemon.get(route).json(200))
    }

    fn has_image(&self) -> bool {
        self.listed("/images").iter().any(|image| image["name"] == "small")
    }

    /// Checks that what the last suspend or import stored runs under another daemon, with its file.
    pub fn wake_newest(&self, daemon: &Daemon) {
        let (id, held) = self.newest.as_ref().unwrap();
        let sandbox = match self.snapshots.iter().any(|(snapshot, _)| snapshot == id) {
            true => daemon.create(json!({ "snapshot": id })),
            false => daemon.sandbox(id),
        };
        assert_eq!(sandbox.sh("touch /mark && cat /mark"), held.mark, "in {id}");
    }
}
