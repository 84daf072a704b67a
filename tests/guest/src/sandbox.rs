//! The routes of one sandbox.

use std::process::Command;

use serde_json::{Value, json};

use crate::{Daemon, Ran, Reply, items, text};

/// A sandbox of a daemon.
pub struct Sandbox<'a> {
    pub(crate) daemon: &'a Daemon,
    /// Its id.
    pub id: String,
}

impl Sandbox<'_> {
    /// Calls one of its routes, such as `/pause`.
    #[track_caller]
    pub fn call(&self, method: &str, route: &str, body: impl AsRef<[u8]>) -> Reply {
        self.daemon.call(method, &format!("/sandboxes/{}{route}", self.id), body)
    }

    /// `GET`s one of its routes.
    #[track_caller]
    pub fn get(&self, route: &str) -> Reply {
        self.call("GET", route, "")
    }

    /// `POST`s to one of its routes.
    #[track_caller]
    pub fn post(&self, route: &str, body: Value) -> Reply {
        self.call("POST", route, body.to_string())
    }

    /// Its guest's host name.
    pub fn hostname(&self) -> String {
        self.id.replace('_', "-")
    }

    /// Its description.
    #[track_caller]
    pub fn info(&self) -> Value {
        self.get("").json(200)
    }

    /// Runs a command to its end.
    #[track_caller]
    pub fn run(&self, command: Value) -> Value {
        self.post("/commands", command).json(200)
    }

    /// The stdout of a line that must succeed.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        let result = self.run(json!({ "shell": line }));
        assert_eq!(result["exit_code"], 0, "{result:#}");
        text(&result["stdout"]).into()
    }

    /// Starts a line in the background, and gives its route, `/commands/ID`.
    #[track_caller]
    pub fn start(&self, line: &str) -> String {
        let started =
            self.post("/commands", json!({ "shell": line, "background": true })).json(202);
        format!("/commands/{}", text(&started["id"]))
    }

    /// Waits for a command that was started.
    #[track_caller]
    pub fn wait(&self, command: &str) -> Value {
        self.get(&format!("{command}?wait=500")).json(200)
    }

    /// Waits until a command that was started has printed this.
    #[track_caller]
    pub fn await_output(&self, command: &str, wanted: &str) {
        crate::until(wanted, || {
            let now = self.get(command).json(200);
            let found = text(&now["stdout"]).contains(wanted);
            assert!(found || now["state"] == "running", "{wanted:?} in {now:#}");
            found
        });
    }

    /// Calls `pause`, `suspend` or `resume`, and gives the new state.
    #[track_caller]
    pub fn change(&self, verb: &str) -> String {
        text(&self.post(&format!("/{verb}"), json!({})).json(200)["state"]).into()
    }

    /// Takes a snapshot.
    #[track_caller]
    pub fn snapshot(&self, body: Value) -> Value {
        self.post("/snapshots", body).json(201)
    }

    /// Makes forks.
    #[track_caller]
    pub fn fork(&self, body: Value) -> Vec<Self> {
        let forks = items(&self.post("/fork", body).json(201));
        forks.iter().map(|fork| self.daemon.sandbox(text(&fork["id"]))).collect()
    }

    /// Deletes it.
    #[track_caller]
    pub fn delete(&self) {
        self.call("DELETE", "", "").bytes(204);
    }

    /// Its whole trace, narrowed by a query.
    #[track_caller]
    pub fn trace(&self, query: &str) -> Vec<Value> {
        let (mut all, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("/trace?after={after}&{query}")).json(200);
            all.extend(items(&page));
            let Some(next) = page["next"].as_str() else { return all };
            after = next.into();
        }
    }

    /// How many events of its trace have this reason.
    #[track_caller]
    pub fn count_events(&self, reason: &str) -> usize {
        self.trace("").iter().filter(|event| event["reason"] == reason).count()
    }

    /// The features of its processor, as Linux names them.
    #[track_caller]
    pub fn cpu_flags(&self) -> Vec<String> {
        self.sh("grep -m 1 ^flags /proc/cpuinfo").split_whitespace().map(Into::into).collect()
    }

    /// Copies one of this machine's programs in, with its libraries.
    pub fn install(&self, program: &str) {
        self.call("PUT", "/archive?path=/", program_tar(program)).bytes(204);
    }
}

/// A tar of one of this machine's programs, with its libraries.
pub fn program_tar(program: &str) -> Vec<u8> {
    let libraries = Ran::of(Command::new("ldd").arg(program), b"").ok();
    let mut tar = tar::Builder::new(Vec::new());
    for path in libraries.split_whitespace().chain([program]).filter(|word| word.starts_with('/')) {
        tar.append_path_with_name(path, &path[1..]).unwrap();
    }
    tar.into_inner().unwrap()
}
