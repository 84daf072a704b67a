//! The user's folder, as the tools `diff` and `apply` reach it.

use caisson_client::Client;
use caisson_model::Result;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use crate::workspace::open;

pub(super) struct Folder {
    pub client: Client,
    pub may_apply: bool,
    pub trust_tools: bool,
}

impl caisson_mcp::Workspace for Folder {
    fn diff<'a>(&'a self, sandbox: &'a str) -> BoxFuture<'a, Result<Vec<u8>>> {
        async move { open(&self.client, sandbox).await?.diff_as_copied(self.trust_tools).await }
            .boxed()
    }

    fn may_apply(&self) -> bool {
        self.may_apply
    }

    fn apply<'a>(&'a self, sandbox: &'a str) -> BoxFuture<'a, Result<Value>> {
        async move { Ok(json!(open(&self.client, sandbox).await?.apply(self.trust_tools).await?)) }
            .boxed()
    }
}
