use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::*;

/// Whether OpenSSL's strict verifier accepts `leaf` for `name`, on a clock that is `days` ahead.
fn openssl_accepts(ca: &str, leaf: &[u8], name: &str, days: i64) -> bool {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("ca"), ca).unwrap();
    fs::write(dir.path().join("leaf"), leaf).unwrap();
    let time = (OffsetDateTime::now_utc() + Duration::days(days)).unix_timestamp().to_string();
    let mut verify = Command::new("openssl");
    verify.args("verify -x509_strict -purpose sslserver -auth_level 2 -trusted ca".split(' '));
    verify.args(["-verify_hostname", name, "-attime", &time, "leaf"]).current_dir(&dir);
    verify.output().unwrap().status.success()
}

#[test]
fn a_strict_verifier_accepts_a_leaf_for_its_name_only_and_on_a_clock_that_is_weeks_off() {
    let dir = tempfile::tempdir().unwrap();
    let ca = Authority::open(&dir, &Keyring::default()).unwrap().pem().to_owned();
    let reopened = Authority::open(&dir, &Keyring::default()).unwrap();
    for name in ["api.example.test".to_owned(), format!("{0}.{0}.test", "long".repeat(15))] {
        let (leaf, _) = reopened.leaf(&name.parse().unwrap()).unwrap();
        for (days, valid) in [(0, true), (-29, true), (360, true), (-31, false), (366, false)] {
            assert_eq!(openssl_accepts(&ca, &leaf, &name, days), valid, "{name}, {days} days");
        }
        assert!(!openssl_accepts(&ca, &leaf, "other.example.test", 0));
    }
}

#[test]
fn those_who_open_an_empty_folder_together_get_one_private_ca() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("ca");
    let start = std::sync::Barrier::new(8);
    let open = || {
        start.wait();
        Authority::open(&dir, &Keyring::default()).unwrap().pem().to_owned()
    };
    let pems = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(open)).map(|thread| thread.join().unwrap())
    });
    assert!(pems.iter().all(|pem| *pem == pems[0] && !pem.contains("PRIVATE")));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    assert_eq!(fs::metadata(dir.join(FILE)).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_newer_or_damaged_file_is_told_apart_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let (good, other) = (generate().unwrap(), generate().unwrap());
    let key_at = |text: &str| text.find("-----BEGIN PRIVATE").unwrap();
    let open = |text: &str| {
        fs::write(dir.path().join(FILE), text).unwrap();
        let outcome = Authority::open(&dir, &Keyring::default()).map(drop);
        assert_eq!(fs::read_to_string(dir.path().join(FILE)).unwrap(), text);
        outcome
    };
    open(&good).unwrap();
    let newer = open(&good.replace("format 1", "format 3"));
    assert!(matches!(newer, Err(AuthorityError::Newer { version: 3, .. })));
    let foreign_key = [&good[..key_at(&good)], &other[key_at(&other)..]].concat();
    for text in ["", &good[..good.len() - 40], &foreign_key] {
        assert!(matches!(open(text), Err(AuthorityError::Damaged { .. })), "{text}");
    }
}

#[test]
fn leaves_are_reused_for_a_day_and_only_so_many_are_kept() {
    let authority = Authority::from_text(&generate().unwrap()).unwrap();
    let (name, now) = ("a.test".parse().unwrap(), OffsetDateTime::now_utc());
    let key_after = |hours| authority.leaf_at(&name, now + Duration::hours(hours)).unwrap().key;
    let first = key_after(0);
    assert_eq!(key_after(23), first);
    assert_ne!(key_after(25), first);
    for number in 0..MAX_CACHED_LEAVES + 10 {
        authority.leaf(&format!("n{number}.test").parse().unwrap()).unwrap();
    }
    assert_eq!(authority.leaves().len(), MAX_CACHED_LEAVES);
}

#[test]
fn a_ca_stored_in_format_1_keeps_its_name_and_key_identifier() {
    let key = KeyPair::generate().unwrap();
    let digest = ring::digest::digest(&ring::digest::SHA256, key.public_key_raw());
    let hex = hex::encode(digest);
    let identity = identity(&key);
    let name = format!("Caisson CA {}", &hex[..12]);
    let names: Vec<_> = identity.distinguished_name.iter().collect();
    assert_eq!(names, [(&DnType::CommonName, &rcgen::DnValue::Utf8String(name))]);
    assert_eq!(
        identity.key_identifier_method,
        KeyIdMethod::PreSpecified(digest.as_ref()[..20].into())
    );
}

#[test]
fn a_ca_is_sealed_in_place_and_rotated_and_a_wrong_key_file_changes_nothing() {
    let (dir, key_file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let open = |keys: &[&str]| {
        fs::write(&key_file, keys.iter().map(|key| key.repeat(64) + "\n").collect::<String>())
            .unwrap();
        let keyring = Keyring::load(key_file.path()).unwrap_or_default();
        Authority::open(&dir, &keyring).map(|authority| authority.to_text())
    };
    let stored = || fs::read_to_string(dir.path().join(FILE)).unwrap();
    let text = open(&[]).unwrap();
    assert!(stored() == text && text.contains("PRIVATE KEY"));
    assert_eq!(open(&["a"]).unwrap(), text);
    let sealed = stored();
    assert!(sealed.starts_with("caisson authority, format 2\n") && !sealed.contains("PRIVATE KEY"));
    for wrong in [&[][..], &["b"]] {
        assert!(matches!(open(wrong), Err(AuthorityError::Key(_))));
    }
    assert_eq!(stored(), sealed);
    assert_eq!([open(&["b", "a"]).unwrap(), open(&["b"]).unwrap()], [text.as_str(); 2]);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}
