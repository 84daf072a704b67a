//! The queries of secrets, variables, seeds, replies and shared values.

use caisson_catalog::records::Variables;
use caisson_catalog::replies::{self, Receipt, Reply};
use caisson_catalog::secrets::{self, SecretRecord, Source};
use caisson_catalog::{Catalog, keys, sandboxes, variables};
use caisson_model::{Owner, Quota, Time};

use crate::fixture::{RUNTIME, at_once, keyring, on_both, on_both_with, sandbox};

fn put_secret(catalog: &Catalog, owner: &Owner, name: &str) {
    let source = Source::Value("value".into());
    let secret = SecretRecord::new(name, Vec::new(), source);
    let put =
        catalog.secrets.blocking().write(|db| secrets::put(db, &catalog.keyring, owner, &secret));
    put.unwrap();
}

fn secret_names(catalog: &Catalog, owner: &Owner) -> Vec<String> {
    let listed = catalog.secrets.blocking().read(|db| secrets::list(db, &catalog.keyring, owner));
    listed.unwrap().into_iter().map(|secret| secret.name).collect()
}

#[test]
fn secrets_go_when_they_are_removed_or_their_key_is() {
    on_both(|hosts| {
        let ([a, b, _], (key, owner)) = (&hosts.0, hosts.add_key(Quota::default()));
        let version = || b.secrets.blocking().read(secrets::version).unwrap();
        let before = version();
        at_once(3, |n| put_secret(&hosts.0[n], &owner, &n.to_string()));
        assert_eq!(version(), before + 3);
        assert!(a.secrets.blocking().write(|db| secrets::remove(db, &owner, "1")).unwrap());
        RUNTIME.block_on(a.wipe_leftovers()).unwrap();
        assert_eq!(secret_names(b, &owner), ["0", "2"]);
        hosts.write(|db| keys::remove(db, &key));
        RUNTIME.block_on(a.wipe_leftovers()).unwrap();
        let found = b.secrets.blocking().read(|db| secrets::get(db, &b.keyring, &owner, "0"));
        assert!(found.unwrap().is_none());
    });
}

#[test]
fn variables_and_seeds_are_wiped_with_their_sandbox() {
    on_both(|hosts| {
        let ([a, b, _], env) = (&hosts.0, Variables::from([("A".into(), "b".into())]));
        let mut record = sandbox(&Owner::operator(), None);
        record.variables = variables::name(&env).unwrap();
        let (id, name) = (&record.info.id, &record.variables);
        hosts.write(|db| sandboxes::add(db, "", &record).and(a.store_variables(db, name, &env)));
        RUNTIME.block_on(async {
            let seed = a.token_seed(id, "digest").await.unwrap();
            b.wipe_leftovers().await.unwrap();
            assert_eq!(b.variables(id, name).await.unwrap(), env);
            assert_eq!(b.all_token_seeds().await.unwrap(), [(id.clone(), "digest".into(), seed)]);
            hosts.write(|db| sandboxes::mark_deleted(db, id));
            b.wipe_after(Some(id), name).await.unwrap();
            assert!(a.variables(id, name).await.is_err());
            assert_eq!(a.token_seeds(id).await.unwrap(), []);
            a.checkpoint().await.unwrap();
        });
    });
}

#[test]
fn a_reply_is_remembered_until_it_is_old() {
    on_both(|hosts| {
        let (keyring, owner) = (&hosts.0[0].keyring, Owner::operator());
        let receipt = Receipt { owner: owner.clone(), key: "k".into(), request: "r".into() };
        let stored = || hosts.read(|db| replies::get(db, keyring, &receipt));
        hosts.write(|db| replies::put_made(db, &Some(receipt.clone()), &["made"]));
        assert_eq!(stored().unwrap().made, ["made"]);
        hosts.write(|db| replies::remove(db, &receipt));
        assert!(stored().is_none());
        let reply = Reply { request: "r".into(), status: 201, body: "\0".into(), made: Vec::new() };
        hosts.write(|db| replies::put(db, keyring, &owner, "k", reply));
        assert_eq!(stored().unwrap().body, "\0");
        assert!(!hosts.write(|db| replies::is_used(db, &owner, "k")));
        let mark = || hosts.write(|db| replies::mark_used(db, &owner, "k"));
        assert!(mark() && !mark() && hosts.write(|db| replies::is_used(db, &owner, "k")));
        hosts.write(|db| replies::remove_before(db, Time::after_seconds(1)));
        assert!(stored().is_none());
    });
}

#[test]
fn hosts_agree_on_a_shared_value_and_keep_it_through_a_rotation() {
    on_both_with(|open| {
        let (hosts, owner) = ([(); 3].map(|()| open(keyring(&['1'])).unwrap()), Owner::operator());
        let values = at_once(3, |n| hosts[n].shared_value("x", || Ok(n.to_string())).unwrap());
        assert!(values.iter().all(|value| *value == values[0]));
        put_secret(&hosts[0], &owner, "kept");

        assert!(open(keyring(&['2'])).is_err());
        open(keyring(&['2', '1'])).unwrap();
        let rotated = open(keyring(&['2'])).unwrap();
        assert_eq!(rotated.shared_value("x", || Ok("new".into())).unwrap(), values[0]);
        assert_eq!(secret_names(&rotated, &owner), ["kept"]);
    });
}
