//! The console's sign-in codes and sessions.
//!
//! Both are signed claims, `KIND.OWNER.EXPIRY.NONCE.SIGNATURE`, so any host of a fleet can check them.
//! The catalog only notes which have been used up: a code by signing in, a session by signing out.

use caisson_catalog::{keys, replies};
use caisson_model::{Code, Error, Owner, Result, Session, SignInCode, Time, digest, random_hex};
use caisson_sql::Sql;

use crate::caisson::Caisson;
use crate::signing::is_same_secret;

/// What a signed claim is for. Each must end within the day for which `replies` keeps its use.
struct Kind {
    prefix: &'static str,
    seconds: u64,
    refusal: &'static str,
}

const CODE: Kind = Kind {
    prefix: "code.",
    seconds: 5 * 60,
    refusal: "this link has been used, has expired or is wrong; run `caisson ui` for a new one",
};
const SESSION: Kind = Kind {
    prefix: "session.",
    seconds: 12 * 3600,
    refusal: "this session has ended; run `caisson ui` to sign in again",
};

impl Kind {
    fn refuse(&self) -> Error {
        Error::new(Code::Unauthorized, self.refusal)
    }
}

pub(crate) fn is_session_token(token: &str) -> bool {
    token.starts_with(SESSION.prefix)
}

pub(crate) struct Sessions<'a> {
    pub operator: &'a Caisson,
    /// It is part of each signature, so a new operator's token ends every session.
    pub operator_digest: &'a str,
}

impl Sessions<'_> {
    pub async fn issue_code(&self, owner: &Owner) -> Result<SignInCode> {
        let (code, expires_at) = self.issue(&CODE, owner).await?;
        Ok(SignInCode { code, expires_at })
    }

    pub async fn sign_in(&self, code: &str) -> Result<Session> {
        let owner = self.use_up(&CODE, code).await?;
        let (token, expires_at) = self.issue(&SESSION, &owner).await?;
        let mut key_name = None;
        if let Some(id) = owner.key() {
            let key = self.operator.records().read(move |db| keys::get(db, &id)).await?;
            key_name = key.ok_or_else(|| CODE.refuse())?.name;
        }
        Ok(Session { token, key: owner.key(), key_name, expires_at })
    }

    pub async fn sign_out(&self, token: &str) -> Result<()> {
        self.use_up(&SESSION, token).await.map(drop)
    }

    /// The handle of whoever holds this session's token.
    pub async fn holder(&self, token: &str) -> Result<Caisson> {
        let owner = self.verify(&SESSION, token).await?;
        let (holder, name) = (self.operator.as_owner(&owner).await?, digest(token.as_bytes()));
        match self.operator.records().read(move |db| replies::is_used(db, &owner, &name)).await? {
            true => Err(SESSION.refuse()),
            false => Ok(holder),
        }
    }

    async fn issue(&self, kind: &Kind, owner: &Owner) -> Result<(String, Time)> {
        let expiry = Time::after_seconds(kind.seconds);
        let claim = format!("{}{owner}.{}.{}", kind.prefix, expiry.unix_ms(), random_hex::<16>()?);
        Ok((format!("{claim}.{}", self.signature(&claim).await?), expiry))
    }

    async fn use_up(&self, kind: &Kind, signed: &str) -> Result<Owner> {
        let (owner, name) = (self.verify(kind, signed).await?, digest(signed.as_bytes()));
        let mark = move |db: &Sql| Ok(replies::mark_used(db, &owner, &name)?.then_some(owner));
        self.operator.records().write(mark).await?.ok_or_else(|| kind.refuse())
    }

    async fn verify(&self, kind: &Kind, signed: &str) -> Result<Owner> {
        let (claim, signature) = signed.rsplit_once('.').ok_or_else(|| kind.refuse())?;
        let is_signed = is_same_secret(signature, &self.signature(claim).await?);
        let read = || {
            let mut parts = claim.strip_prefix(kind.prefix)?.split('.');
            let (owner, expiry) = (parts.next()?, parts.next()?.parse::<u64>().ok()?);
            (is_signed && Time::now().unix_ms() < expiry).then(|| Owner::from(owner.to_owned()))
        };
        read().ok_or_else(|| kind.refuse())
    }

    async fn signature(&self, claim: &str) -> Result<String> {
        self.operator.sign(&("console", self.operator_digest, claim)).await
    }
}
