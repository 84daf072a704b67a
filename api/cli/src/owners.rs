//! Says whose each item of a list is. Only the operator sees more than its own.

use std::collections::HashMap;

use caisson_client::Client;
use caisson_model::{Code, KeyId, KeyInfo, Page, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::Host;
use crate::print;

/// The names of the keys. Absent for a key, and for a list in which no key has anything.
pub(crate) struct Owners(Option<HashMap<KeyId, Option<String>>>);

/// An item of a list.
pub(crate) trait Owned {
    fn key(&self) -> Option<&KeyId>;
}

macro_rules! owned {
    ($($name:ident),*) => {$(
        impl Owned for caisson_model::$name {
            fn key(&self) -> Option<&KeyId> {
                self.key.as_ref()
            }
        }
    )*};
}

owned!(SandboxInfo, SnapshotInfo, ImageInfo, VolumeInfo, BuildInfo, PrunedItem);

impl Owners {
    pub async fn of(client: &Client, items: &[impl Owned]) -> Result<Self> {
        if items.iter().all(|item| item.key().is_none()) {
            return Ok(Self(None));
        }
        match client.list::<KeyInfo>("/keys").await {
            Ok(keys) => Ok(Self(Some(keys.items.into_iter().map(|it| (it.id, it.name)).collect()))),
            Err(error) if error.code() == Code::Forbidden => Ok(Self(None)),
            Err(error) => Err(error),
        }
    }

    /// Whether the list has what is not the caller's.
    pub fn has_others(&self) -> bool {
        self.0.is_some()
    }

    /// Writes a table, which ends in a column of owners if the list has others'.
    pub fn table<T: Owned, const N: usize>(
        &self,
        headings: [&str; N],
        items: &[T],
        row: impl Fn(&T) -> [String; N],
    ) {
        let Some(names) = &self.0 else { return print::table(headings, items.iter().map(row)) };
        let owner = |item: &T| match item.key() {
            None => "operator".into(),
            Some(id) => match names.get(id) {
                Some(name) => key_name(id, name.as_deref()),
                None => format!("{id} (revoked)"),
            },
        };
        let rows = items.iter().map(|item| row(item).into_iter().chain([owner(item)]).collect());
        print::columns(&[&headings[..], &["OWNER"]].concat(), rows);
    }
}

/// A key that is named like the operator must not pass for it.
pub(crate) fn key_name(id: &KeyId, name: Option<&str>) -> String {
    name.filter(|name| !name.eq_ignore_ascii_case("operator")).unwrap_or(id).into()
}

/// Shows a list, as JSON or as a table.
pub(crate) async fn show<T: Owned + Serialize>(
    host: &Host,
    client: &Client,
    page: &Page<T>,
    table: fn(&Owners, &[T]),
) -> Result<()> {
    let owners = Owners::of(client, &page.items).await?;
    host.show(page, |page| table(&owners, &page.items))
}

/// Shows a list whose names are each owner's own. Without `all`, those of others are only counted.
/// `route` ends in `?` or `&`.
pub(crate) async fn show_named<T: Owned + Serialize + DeserializeOwned>(
    host: &Host,
    (route, all): (&str, bool),
    table: fn(&Owners, &[T]),
) -> Result<()> {
    let client = host.any().await?;
    let mut page = client.list::<T>(&format!("{route}all=true")).await?;
    let mut owners = Owners::of(&client, &page.items).await?;
    let mut hidden = 0;
    if owners.has_others() && !all {
        hidden = page.items.extract_if(.., |item| item.key().is_some()).count();
        owners = Owners(None);
    }
    host.show(&page, |page| {
        table(&owners, &page.items);
        if hidden > 0 {
            print::aside(&format!("keys have {hidden} more; --all lists them"));
        }
    })
}
