//! A request that repeats an idempotency key gets the first one's answer, and does nothing.
//!
//! What a request makes is noted in the transaction that makes it. If the daemon dies before the
//! answer is stored, the next attempt finds those things in place of making them again.

use std::collections::HashMap;
use std::sync::Arc;

use caisson_catalog::records::Variables;
use caisson_catalog::replies::{self, Receipt, Reply};
use caisson_host::Lock;
use caisson_model::{Code, Error, Result};
use parking_lot::Mutex;

use crate::caisson::{Caisson, Once};

/// An answer, in the front's own words.
pub struct Remembered {
    pub status: u16,
    pub body: String,
}

pub enum Attempt {
    First(FirstAttempt),
    Repeat(Remembered),
}

/// Other attempts with the same key wait until this is dropped.
pub struct FirstAttempt {
    /// The handle with which to carry the request out.
    pub caisson: Caisson,
    _turn: Lock,
}

impl Caisson {
    /// `request` is a digest of what is asked.
    pub async fn attempt(&self, key: String, request: String) -> Result<Attempt> {
        let resources = &self.host().resources;
        let _turn = resources.lock(format!("reply/{}/{key}", self.owner())).await?;
        let receipt = Receipt { owner: self.owner().clone(), key, request };
        let (wanted, keyring) = (receipt.clone(), resources.catalog.keyring.clone());
        let made = match self.records().read(move |db| replies::get(db, &keyring, &wanted)).await? {
            None => Vec::new(),
            Some(reply) if reply.request != receipt.request => {
                let message = "this Idempotency-Key was used for another request; use a new key";
                return Err(Error::conflict(message));
            }
            Some(mut reply) if reply.made.is_empty() => {
                let (named, mut variables) = (Mutex::new(Vec::new()), HashMap::new());
                reply.set_variables(|id| {
                    named.lock().push(id.to_owned());
                    Variables::new()
                })?;
                for id in named.into_inner() {
                    let record = self.sandbox(&id).await.and_then(|sandbox| sandbox.record());
                    match record {
                        Err(error) if error.code() != Code::NotFound => return Err(error),
                        record => variables.extend(record.map(|it| (id, it.env.clone()))),
                    }
                }
                reply.set_variables(|id| variables.get(id).cloned().unwrap_or_default())?;
                return Ok(Attempt::Repeat(Remembered { status: reply.status, body: reply.body }));
            }
            Some(reply) => reply.made,
        };
        let caisson = Self { once: Some(Arc::new(Once { receipt, made })), ..self.clone() };
        Ok(Attempt::First(FirstAttempt { caisson, _turn }))
    }
}

impl FirstAttempt {
    /// The work is done, and the caller must hear so even if this cannot be stored.
    pub async fn remember(self, Remembered { status, body }: Remembered) {
        let Some(Receipt { owner, key, request }) = self.caisson.receipt() else { return };
        let reply = Reply { request, status, body, made: Vec::new() };
        let keyring = self.caisson.host().resources.catalog.keyring.clone();
        let store = move |db: &caisson_sql::Sql| replies::put(db, &keyring, &owner, &key, reply);
        if let Err(error) = self.caisson.records().write(store).await {
            tracing::warn!(%error, "cannot remember an Idempotency-Key");
        }
    }
}
