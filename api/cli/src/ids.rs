//! Lets the start of an id stand for the whole.

use caisson_client::{Client, escape};
use caisson_model::{Code, Error, Result, SandboxId, SnapshotId};
use serde::Deserialize;

/// The fewest digits that are taken for the start of an id, without its `sbx_` or the like.
const LEAST_DIGITS: usize = 4;
const ALL_DIGITS: usize = 20;

#[derive(Deserialize)]
struct Listed {
    id: String,
}

/// The route of the sandbox that has this name or id, or whose id starts so.
pub(crate) async fn sandbox(client: &Client, key: &str) -> Result<String> {
    route(client, "/sandboxes", SandboxId::PREFIX, key).await
}

pub(crate) async fn snapshot(client: &Client, key: &str) -> Result<String> {
    route(client, "/snapshots", SnapshotId::PREFIX, key).await
}

/// The route of one of the things that `list` has, whose ids start with `prefix`. A name wins.
pub(crate) async fn route(client: &Client, list: &str, prefix: &str, key: &str) -> Result<String> {
    let exact = format!("{list}/{}", escape(key));
    let (digits, least) =
        key.strip_prefix(prefix).map_or((key, LEAST_DIGITS), |digits| (digits, 1));
    let may_be_start = (least..=ALL_DIGITS).contains(&digits.len())
        && key.len() < prefix.len() + ALL_DIGITS
        && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !may_be_start
        || !client.get::<Listed>(&exact).await.is_err_and(|it| it.code() == Code::NotFound)
    {
        return Ok(exact);
    }
    let start = format!("{prefix}{digits}");
    let all = client.list::<Listed>(list).await?.items.into_iter().map(|it| it.id);
    match &Vec::from_iter(all.filter(|id| id.starts_with(&start)))[..] {
        [] => Ok(exact),
        [id] => Ok(format!("{list}/{id}")),
        [one, other, ..] => {
            Err(Error::invalid(format!("{key} starts both {one} and {other}; give more of the id")))
        }
    }
}
