//! A daemon's sandbox outlives this process. So it has a TTL, which is renewed while this runs.

use std::time::Duration;

use caisson_client::Client;
use caisson_model::{NewSandbox, Result};
use http::Method;
use serde_json::json;

use crate::print;

/// A sandbox whose creation this process does not live to see is soon gone.
const FIRST_SECONDS: u64 = 300;
/// Long enough for a laptop to sleep through a night.
const SECONDS: u64 = 24 * 3600;
const RENEW_EVERY: Duration = Duration::from_secs(600);

pub(super) fn applied_to(new: NewSandbox) -> NewSandbox {
    let labels = [("mcp".into(), "true".into())].into();
    NewSandbox { ttl_seconds: Some(FIRST_SECONDS), labels, ..new }
}

pub(super) async fn renew(client: &Client, sandbox: &str) -> Result<()> {
    client.tell(Method::PATCH, sandbox, &json!({ "ttl_seconds": SECONDS })).await
}

pub(super) async fn keep<T>(client: &Client, sandbox: &str) -> T {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        if let Err(error) = renew(client, sandbox).await {
            print::error(&error.during("cannot renew the sandbox's TTL"));
        }
    }
}
