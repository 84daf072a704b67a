//! E2B's tokens that open less than a key does: a sandbox's traffic token, and a volume's.

use caisson_model::{Code, Error, Owner, Result};
use ring::hmac;

use crate::auth::Authenticator;
use crate::caisson::Caisson;
use crate::sandbox::Sandbox;
use crate::signing::is_same_secret;

fn traffic_token(seed: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, seed.as_bytes()), b"traffic"))
}

impl Sandbox {
    /// The one that goes with the access token of the API key that has this digest.
    pub async fn traffic_token(&self, key: &str) -> Result<String> {
        Ok(traffic_token(&self.token_seed(key).await?))
    }
}

impl Caisson {
    /// It opens this one volume, and ends with that or with the caller's key.
    pub async fn volume_token(&self, name: &str) -> Result<String> {
        let (owner, created_at) = (self.owner(), self.volume(name).await?.created_at);
        Ok(format!("{owner}.{}", self.sign(&("volume", owner, name, created_at)).await?))
    }
}

impl Authenticator {
    /// The handle of the key that was given this token.
    pub async fn traffic_token_holder(&self, sandbox: &str, token: &str) -> Result<Caisson> {
        let seeds = self.operator().sandbox(sandbox).await?.token_seeds().await?;
        let found = seeds.iter().find(|(_, seed)| is_same_secret(token, &traffic_token(seed)));
        let wrong = || Error::new(Code::Unauthorized, "the traffic token is not this sandbox's");
        self.open_digest(&found.ok_or_else(wrong)?.0).await
    }

    /// The same for a volume's.
    pub async fn volume_token_holder(&self, name: &str, token: &str) -> Result<Caisson> {
        let owner = Owner::from(token.split('.').next().unwrap_or_default().to_owned());
        let found = async {
            let holder = self.operator().as_owner(&owner).await?;
            Ok::<_, Error>(
                is_same_secret(token, &holder.volume_token(name).await?).then_some(holder),
            )
        };
        match found.await {
            Ok(Some(holder)) => Ok(holder),
            Err(error) if error.code() == Code::Unavailable => Err(error),
            _ => Err(Error::new(Code::Unauthorized, "the token is not this volume's")),
        }
    }
}
