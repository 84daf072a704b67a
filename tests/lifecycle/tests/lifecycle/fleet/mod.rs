//! Several hosts, with one catalog and one bucket.

mod disk;
mod model;
mod moves;
mod outages;
mod sharing;
mod volumes;

use std::rc::Rc;

use caisson_lifecycle_tests::{Api, Fleet, Member};
use serde_json::{Value, json};

async fn three(fleet: &Fleet) -> [Rc<Member>; 3] {
    [fleet.start("a").await, fleet.start("b").await, fleet.start("c").await]
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).into()
}

/// A sandbox's routes, through one host.
#[derive(Clone)]
struct Through {
    api: Api,
    id: String,
}

async fn create(host: &Member, body: Value) -> Through {
    let id = text(&host.api().post("/v1/sandboxes", body).await.json(201)["id"]);
    Through { api: host.api(), id }
}

impl Through {
    fn via(&self, host: &Member) -> Self {
        Self { api: host.api(), id: self.id.clone() }
    }

    fn route(&self, rest: &str) -> String {
        format!("/v1/sandboxes/{}{rest}", self.id)
    }

    async fn get(&self, rest: &str) -> Value {
        self.api.get(&self.route(rest)).await.json(200)
    }

    async fn post(&self, rest: &str, body: Value) -> caisson_lifecycle_tests::Reply {
        self.api.post(&self.route(rest), body).await
    }

    async fn change(&self, verb: &str) -> Value {
        self.post(&format!("/{verb}"), json!({})).await.json(200)
    }

    async fn write(&self, content: &'static str) {
        self.api.call("PUT", &self.route("/files?path=/file"), content).await.bytes(204);
    }

    async fn read(&self) -> String {
        String::from_utf8(self.api.get(&self.route("/files?path=/file")).await.bytes(200)).unwrap()
    }

    /// Gives the command's route.
    async fn start(&self, line: &str) -> String {
        let started = self.post("/commands", json!({ "shell": line, "background": true })).await;
        format!("/commands/{}", text(&started.json(202)["id"]))
    }

    async fn reasons(&self) -> Vec<String> {
        let trace = self.get("/trace").await;
        let events = trace["items"].as_array().unwrap().iter();
        events.filter_map(|event| Some(event["reason"].as_str()?.into())).collect()
    }
}
