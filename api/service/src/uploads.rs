//! What a client sends ahead of a build, as E2B's SDKs do. It lies in its owner's build cache, under a
//! name that is only the client's word: no step is found in the cache by it.

use caisson_host::builds::Uploads;
pub use caisson_host::builds::stream_of;
pub use caisson_host::images::check_new_name;
use caisson_model::{ByteStream, Code, Error, Owner, Result, Time};
use serde::{Deserialize, Serialize};

use crate::caisson::Caisson;
use crate::signing::is_same_secret;

const TICKET_SECONDS: u64 = 3600;

/// Lets whoever holds it store one upload of one owner, for a while.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ticket {
    owner: Owner,
    name: String,
    expires: u64,
    signature: String,
}

impl Caisson {
    /// The caller's uploads.
    pub fn uploads(&self) -> Uploads {
        Uploads::of(&self.host().resources, self.owner())
    }

    pub async fn upload_ticket(&self, name: String) -> Result<Ticket> {
        let (owner, expires) =
            (self.owner().clone(), Time::after_seconds(TICKET_SECONDS).unix_ms());
        let signature = self.sign(&(&owner, &name, expires)).await?;
        Ok(Ticket { owner, name, expires, signature })
    }

    /// Stores an upload for the ticket's owner, whoever the caller is.
    pub async fn redeem(&self, ticket: Ticket, bytes: ByteStream) -> Result<()> {
        let Ticket { owner, name, expires, signature } = ticket;
        let is_signed = is_same_secret(&signature, &self.sign(&(&owner, &name, expires)).await?);
        if !is_signed || expires < Time::now().unix_ms() {
            return Err(Error::new(
                Code::Unauthorized,
                "the URL's signature is wrong, or has expired",
            ));
        }
        let key = owner.clone();
        self.records().write(move |db| caisson_catalog::keys::check_live(db, &key)).await?;
        Uploads::of(&self.host().resources, &owner).put(&name, bytes).await
    }
}
