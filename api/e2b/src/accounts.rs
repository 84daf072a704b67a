//! A guest's users and groups, which E2B's API knows by name. The guest wrote these files.

use std::collections::HashMap;

use caisson_model::{Code, Result};
use caisson_service::Sandbox;
use futures_util::TryStreamExt;

/// How much of a file is read.
const MAX_BYTES: usize = 1 << 20;
const MAX_NAME: usize = 256;

/// The text of `/etc/passwd` or `/etc/group`.
pub(crate) struct Accounts(String);

impl Accounts {
    pub async fn users(sandbox: &Sandbox) -> Result<Self> {
        Self::read(sandbox, "/etc/passwd").await
    }

    pub async fn groups(sandbox: &Sandbox) -> Result<Self> {
        Self::read(sandbox, "/etc/group").await
    }

    async fn read(sandbox: &Sandbox, path: &str) -> Result<Self> {
        let mut pieces = match sandbox.files(None).download(path).await {
            Err(error) if matches!(error.code(), Code::NotFound | Code::InvalidRequest) => {
                return Ok(Self(String::new()));
            }
            pieces => pieces?,
        };
        let mut bytes = Vec::new();
        while bytes.len() < MAX_BYTES
            && let Some(piece) = pieces.try_next().await?
        {
            bytes.extend_from_slice(&piece);
        }
        Ok(Self(String::from_utf8_lossy(&bytes).into()))
    }

    fn rows(&self) -> impl DoubleEndedIterator<Item = Vec<&str>> {
        let rows = self.0.lines().map(|line| line.splitn(7, ':').collect::<Vec<_>>());
        rows.filter(|row| row.len() > 2 && row[0].len() <= MAX_NAME)
    }

    /// The home of the user with this name or number.
    pub fn home(&self, user: &str) -> Option<&str> {
        self.rows().find(|row| row[0] == user || row[2] == user)?.get(5).copied()
    }

    /// The first name of each number.
    pub fn names(&self) -> HashMap<u32, String> {
        self.rows().rev().filter_map(|row| Some((row[2].parse().ok()?, row[0].into()))).collect()
    }
}
