//! One caller of a daemon, with a connection of its own.

use std::io;

use caisson_guest_tests::{DEADLINE, Daemon, text};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;

use crate::vm::{check, usual};

pub struct Client<'a> {
    daemon: &'a Daemon,
    agent: Agent,
}

impl<'a> Client<'a> {
    pub fn new(daemon: &'a Daemon) -> Self {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        // With a limit on the whole call, each would start a thread to resolve the address.
        Self { daemon, agent: config.timeout_recv_response(Some(DEADLINE)).build().into() }
    }

    /// Creates a sandbox, runs one command in it, and deletes it.
    pub fn lifecycle(&self) -> io::Result<()> {
        let sandbox = self.post("/sandboxes", &usual())?;
        let route = format!("/sandboxes/{}", text(&sandbox["id"]));
        let result = self.post(&format!("{route}/commands"), &json!({ "shell": "echo ok" }))?;
        check(text(&result["stdout"]))?;
        self.call("DELETE", &route, "").map(drop)
    }

    fn post(&self, route: &str, body: &Value) -> io::Result<Value> {
        Ok(serde_json::from_str(&self.call("POST", route, &body.to_string())?)?)
    }

    fn call(&self, method: &str, route: &str, body: &str) -> io::Result<String> {
        let Daemon { url, token, .. } = self.daemon;
        let request = Request::builder().method(method).uri(format!("{url}/v1{route}"));
        let request = request.header("authorization", format!("Bearer {token}")).body(body);
        let response = self.agent.run(request.map_err(io::Error::other)?);
        let mut response = response.map_err(io::Error::other)?;
        let answer = response.body_mut().read_to_string().map_err(io::Error::other)?;
        match response.status() {
            status if status.is_success() => Ok(answer),
            status => Err(io::Error::other(format!("{method} {route} gave {status}: {answer}"))),
        }
    }
}
