//! Compares a folder's contents with a fleet's. Folders that began as copies of one have things in
//! common, and only a sandbox or a volume cannot be shared.

use caisson_keyring::Keyring;
use caisson_model::{Error, Owner, Result};
use caisson_sql::Sql;

use super::contents::{Contents, Named};
use super::receipts::has_receipt;
use crate::records::ImageRecord;
use crate::secrets::SecretRecord;
use crate::{images, sandboxes, secrets};

const NAME_TAKEN: Finding = Finding::Clash("the fleet has another of this name");

enum Finding {
    Missing,
    /// The fleet has the same, or one that serves as well.
    Present,
    Clash(&'static str),
}

impl Contents {
    /// What the fleet lacks, or an error that lists each clash.
    pub fn missing_from(self, db: &Sql, keyring: &Keyring) -> Result<Self> {
        let mut clashes = Vec::new();
        let mut sift = |kind: &str, all: Vec<Named>, find: &dyn Fn(&Named) -> Result<Finding>| {
            let mut missing = Vec::new();
            for one in all {
                match find(&one)? {
                    Finding::Missing => missing.push(one),
                    Finding::Present => {}
                    Finding::Clash(why) => clashes.push(format!("  {kind} {}: {why}", one.shown())),
                }
            }
            Ok::<_, Error>(missing)
        };
        let missing = Self {
            sandboxes: sift("sandbox", self.sandboxes, &|it| sandbox(db, it))?,
            snapshots: sift("snapshot", self.snapshots, &|it| snapshot(db, it))?,
            volumes: sift("volume", self.volumes, &|it| volume(db, it))?,
            keys: sift("key", self.keys, &|it| key(db, it))?,
            images: sift("image", self.images, &|it| image(db, it))?,
            secrets: sift("secret", self.secrets, &|it| secret(db, keyring, it))?,
        };
        if clashes.is_empty() {
            return Ok(missing);
        }
        Err(Error::conflict(format!(
            "nothing was moved, as these clash with the fleet's; delete each in the fleet, or here \
             under `caisson serve` without [fleet], and join again\n{}",
            clashes.join("\n")
        )))
    }
}

fn sandbox(db: &Sql, Named { id, owner, name, .. }: &Named) -> Result<Finding> {
    if sandboxes::row(db, &id.clone().into())?.is_some() {
        return Ok(Finding::Clash("it came with a copy of this folder; delete it here"));
    }
    let other = name.as_ref().map(|name| sandboxes::named(db, owner, name)).transpose()?;
    Ok(if other.flatten().is_some() { NAME_TAKEN } else { Finding::Missing })
}

fn snapshot(db: &Sql, Named { id, owner, name, .. }: &Named) -> Result<Finding> {
    let sql = "SELECT id FROM snapshots WHERE id = $1 OR (owner = $2 AND name = $3)";
    Ok(among(&db.rows(sql, &[id, owner, name])?, id))
}

/// Two copies of a volume may have been written apart, so neither can stand for the other.
fn volume(db: &Sql, Named { id, owner, name, .. }: &Named) -> Result<Finding> {
    let sql = "SELECT id FROM volumes WHERE id = $1 OR (owner = $2 AND name = $3)";
    Ok(match among(&db.rows(sql, &[id, owner, name])?, id) {
        Finding::Present => Finding::Clash("it came with a copy of this folder; delete it here"),
        finding => finding,
    })
}

fn key(db: &Sql, Named { id, name, record: digest, .. }: &Named) -> Result<Finding> {
    let sql = "SELECT digest FROM keys WHERE id = $1 OR name = $2";
    Ok(match among(&db.rows(sql, &[id, name])?, digest) {
        Finding::Missing if has_receipt(db, id)? => {
            Finding::Clash("the fleet has revoked it; revoke it here too")
        }
        finding => finding,
    })
}

fn among(theirs: &[String], ours: &String) -> Finding {
    match theirs {
        [] => Finding::Missing,
        _ if theirs.contains(ours) => Finding::Present,
        _ => NAME_TAKEN,
    }
}

fn image(db: &Sql, Named { owner, name, record, .. }: &Named) -> Result<Finding> {
    let Some(theirs) = images::get(db, owner, name.as_deref().unwrap_or_default())? else {
        return Ok(Finding::Missing);
    };
    let is_same = serde_json::from_str(record).is_ok_and(|ours: ImageRecord| {
        let digest = ours.info.digest.filter(|digest| !digest.is_empty());
        ours.chains == theirs.chains || (digest.is_some() && digest == theirs.info.digest)
    });
    Ok(same_or_shared(is_same, owner))
}

fn secret(db: &Sql, keyring: &Keyring, Named { id, owner, record, .. }: &Named) -> Result<Finding> {
    let Some(theirs) = secrets::get(db, keyring, owner, id)? else { return Ok(Finding::Missing) };
    let ours = serde_json::from_str::<SecretRecord>(record).ok().map(SecretRecord::lasting);
    Ok(same_or_shared(ours.is_some() && ours == theirs.ok().map(SecretRecord::lasting), owner))
}

/// No user named the image `base` or a registry's credential, and the fleet's own serve as well.
fn same_or_shared(is_same: bool, owner: &Owner) -> Finding {
    if is_same || *owner == Owner::SHARED { Finding::Present } else { NAME_TAKEN }
}
