//! Key files as people write them, and values as they are stored.

#![allow(clippy::unwrap_used)]

use caisson_keyring::{Keyring, LABEL_LENGTH};
use caisson_model::{Code, Result};

/// `hello` in `seeds/a/b`, under a key of 32 bytes 0x11. This never changes.
const VERSION_1: &str =
    "sealed:1:b362f8175f60ff31:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXDVee4Yq95KdCKx/+auA3Lur70REG";

fn load(content: impl AsRef<[u8]>) -> Result<Keyring> {
    let file = tempfile::NamedTempFile::with_suffix("fleet.key").unwrap();
    std::fs::write(&file, content).unwrap();
    Keyring::load(file.path())
}

fn keyring(bytes: &[&str]) -> Keyring {
    load(bytes.iter().map(|byte| byte.repeat(32) + "\n").collect::<String>()).unwrap()
}

#[test]
fn a_value_of_version_1_opens_and_a_newer_one_is_refused() {
    assert_eq!(keyring(&["11"]).open("seeds/a/b", VERSION_1).unwrap(), "hello");
    let newer = keyring(&["11"]).open("seeds/a/b", &VERSION_1.replace(":1:", ":2:"));
    assert!(newer.unwrap_err().to_string().contains("upgrade caisson"));
    assert_eq!(LABEL_LENGTH, 26, "the fleet's database has indexes on this length");
}

#[test]
fn a_value_opens_only_whole_and_in_its_own_context() {
    let keyring = keyring(&["ab"]);
    let sealed = keyring.seal("here", "välue").unwrap();
    assert_eq!(keyring.open("here", &sealed).unwrap(), "välue");
    assert_ne!(keyring.seal("here", "välue").unwrap(), sealed);
    assert_eq!(keyring.open("there", &sealed).unwrap_err().code(), Code::Corrupt);
    for at in 0..sealed.len() {
        let other = if &sealed[at..=at] == "A" { "B" } else { "A" };
        for damaged in [&sealed[..at], &[&sealed[..at], other, &sealed[at + 1..]].concat()] {
            assert_eq!(keyring.open("here", damaged).unwrap_err().code(), Code::Corrupt);
        }
    }
}

#[test]
fn the_first_key_seals_and_all_open() {
    let (old, both, new) = (keyring(&["aa"]), keyring(&["bb", "aa"]), keyring(&["bb"]));
    let (before, after) = (old.seal("c", "v").unwrap(), both.seal("c", "v").unwrap());
    assert_eq!(both.open("c", &before).unwrap(), new.open("c", &after).unwrap());
    assert!(both.is_current(&after) && !both.is_current(&before));
    assert!(new.open("c", &before).unwrap_err().to_string().contains("fleet.key"));
}

#[test]
fn only_a_keyring_without_keys_passes_an_unsealed_value() {
    let none = Keyring::default();
    assert_eq!(none.open("c", &none.seal("c", "v").unwrap()).unwrap(), "v");
    assert!(keyring(&["aa"]).open("c", "v").is_err());
    assert!(none.open("c", VERSION_1).unwrap_err().to_string().contains("`key_file`"));
}

#[test]
fn an_untidy_key_file_reads_like_a_clean_one() {
    let (key, sealed) = ("ab".repeat(32), keyring(&["ab"]).seal("c", "v").unwrap());
    let utf16 = format!("\u{feff}{key}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        key.clone(),
        format!("\u{feff}\r\n  {}\t\r\n\r\n", key.to_uppercase()),
        format!("{}\n\u{feff}{key}\n", "cd".repeat(32)),
        "ab ".repeat(32),
    ];
    for content in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(load(content).unwrap().open("c", &sealed).unwrap(), "v");
    }
}

#[test]
fn a_bad_key_file_is_named_and_no_key_is_shown() {
    let key = "ab".repeat(32);
    for (content, said) in [
        (b"\n".to_vec(), "empty"),
        (format!("{key}\n{key}a").into(), "line 2"),
        (format!("{}g", &key[1..]).into(), "line 1"),
        (vec![0x80; 32], "not text"),
        (format!("{key}\n").repeat(2000).into(), "too large"),
    ] {
        let error = load(content).unwrap_err();
        let message = format!("{error} {error:?}");
        assert!(message.contains("fleet.key") && message.contains(said), "{message}");
        assert!(!message.contains("ababab"));
    }
    let missing = Keyring::load(&tempfile::tempdir().unwrap().path().join("absent.key"));
    assert!(missing.unwrap_err().to_string().contains("absent.key"));
    assert_eq!(format!("{:?}", keyring(&["ab"])), "Keyring(1 keys)");
}
