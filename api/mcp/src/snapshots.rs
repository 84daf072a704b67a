//! The tools `snapshot` and `rollback`. Labels say which snapshots the agent took of its sandbox, so a
//! later session on the same sandbox finds them. No other snapshot is any of the agent's business.

use caisson_client::{Client, escape, labelled};
use caisson_model::{Code, Error, NewSnapshot, Result, SandboxInfo, SnapshotInfo, check_name};
use http::Method;
use serde_json::{Value, json};

use crate::target::Target;

/// Holds the id of the sandbox.
const SANDBOX_LABEL: &str = "mcp";
/// Holds the name that the agent gave, or nothing.
const NAME_LABEL: &str = "mcp.name";
const MAX_SNAPSHOTS: usize = 256;
/// How long one with no name is kept, if its session does not live to delete it.
const UNNAMED_SECONDS: u64 = 24 * 3600;

fn route(key: &str) -> String {
    format!("/snapshots/{}", escape(key))
}

fn given_name(snapshot: &SnapshotInfo) -> Option<&str> {
    snapshot.labels.get(NAME_LABEL).map(String::as_str).filter(|name| !name.is_empty())
}

/// Oldest first.
async fn taken(client: &Client, sandbox: &str) -> Result<Vec<SnapshotInfo>> {
    let label = (SANDBOX_LABEL.into(), sandbox.into());
    let mut all = client.list::<SnapshotInfo>(&labelled("/snapshots", &[label])).await?.items;
    all.retain(|snapshot| *snapshot.sandbox == *sandbox);
    Ok(all)
}

pub(crate) async fn snapshot(target: &Target<'_>, name: Option<String>) -> Result<Value> {
    name.iter().try_for_each(|name| check_name("a snapshot", name))?;
    let client = target.client;
    if taken(client, &target.id).await?.len() >= MAX_SNAPSHOTS {
        let message = format!("an agent takes at most {MAX_SNAPSHOTS} snapshots of one sandbox");
        return Err(Error::new(Code::LimitReached, message));
    }
    let labels = [
        (SANDBOX_LABEL.into(), target.id.clone()),
        (NAME_LABEL.into(), name.clone().unwrap_or_default()),
    ];
    let ttl_seconds = name.is_none().then_some(UNNAMED_SECONDS);
    let new = NewSnapshot { labels: labels.into(), ttl_seconds, ..NewSnapshot::default() };
    let SnapshotInfo { id, .. } = client.post(&target.route("/snapshots"), &new).await?;
    if let Some(name) = &name {
        move_name(target, name, &id).await?;
    }
    Ok(json!({ "snapshot": id, "name": name }))
}

/// Lets the user find the snapshot by the agent's name, unless one of the user's own has that.
async fn move_name(target: &Target<'_>, name: &str, id: &str) -> Result<()> {
    let rename =
        async |id: &str, change| target.client.tell(Method::PATCH, &route(id), &change).await;
    match target.client.get::<SnapshotInfo>(&route(name)).await {
        Err(error) if error.code() == Code::NotFound => {}
        Err(error) => return Err(error),
        Ok(old) if given_name(&old) != Some(name) => return Ok(()),
        Ok(old) if *old.sandbox == *target.id => {
            rename(&old.id, json!({ "name": null, "ttl_seconds": UNNAMED_SECONDS })).await?;
        }
        Ok(old) => rename(&old.id, json!({ "name": null })).await?,
    }
    rename(id, json!({ "name": name })).await
}

pub(crate) async fn rollback(target: &Target<'_>, key: &str) -> Result<Value> {
    let taken = taken(target.client, &target.id).await?;
    let Some(found) = taken.iter().rfind(|it| *it.id == *key || given_name(it) == Some(key)) else {
        let known: Vec<_> = taken.iter().map(|it| given_name(it).unwrap_or(&it.id)).collect();
        let message = format!("`snapshot` took no snapshot {key:.128?} here; there are {known:?}");
        return Err(Error::new(Code::NotFound, message));
    };
    let to = json!({ "snapshot": found.id });
    let info: SandboxInfo = target.client.post(&target.route("/rollback"), &to).await?;
    Ok(json!({ "snapshot": found.id, "tainted": info.tainted }))
}

/// At the end of a sandbox. Snapshots outlive it, and nobody could ask for these.
pub async fn delete_unnamed_snapshots(client: &Client, sandbox: &str) -> Result<()> {
    for snapshot in taken(client, sandbox).await?.iter().filter(|it| it.expires_at.is_some()) {
        client.delete(&route(&snapshot.id)).await?;
    }
    Ok(())
}
