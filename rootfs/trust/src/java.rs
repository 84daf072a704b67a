//! Java's JKS key store, as far as it holds trusted certificates. Every JDK since 8 reads it.

const HEADER: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: u32 = 2;
/// The password of every distribution's store. It guards nothing but a checksum.
const PASSWORD: &str = "changeit";
/// The format mixes these words into its checksum.
const SALT: &[u8] = b"Mighty Aphrodite";

/// One trusted certificate.
#[derive(Debug, PartialEq)]
pub(crate) struct Entry {
    alias: Vec<u8>,
    time_ms: [u8; 8],
    pub(crate) der: Vec<u8>,
}

impl Entry {
    /// An entry under an alias that no other certificate has.
    pub(crate) fn new(der: Vec<u8>) -> Self {
        let alias = format!("caisson:{}", sha1_smol::Sha1::from(&der).digest());
        Self { alias: alias.into_bytes(), time_ms: [0; 8], der }
    }
}

/// The entries of a store. `None` if it has another format or password, or holds a private key:
/// writing such a store anew would lose something.
pub(crate) fn parse(store: &[u8]) -> Option<Vec<Entry>> {
    let (content, sum) = store.split_last_chunk::<20>()?;
    let mut rest = content.strip_prefix(&HEADER).filter(|_| checksum(content) == *sum)?;
    let count = u32::from_be_bytes(take(&mut rest)?);
    (0..count).map(|_| parse_entry(&mut rest)).collect()
}

fn parse_entry(rest: &mut &[u8]) -> Option<Entry> {
    (u32::from_be_bytes(take(rest)?) == TRUSTED_CERTIFICATE).then_some(())?;
    let alias = take_text(rest)?.to_vec();
    let time_ms = take(rest)?;
    (take_text(rest)? == b"X.509").then_some(())?;
    let length = usize::try_from(u32::from_be_bytes(take(rest)?)).ok()?;
    Some(Entry { alias, time_ms, der: rest.split_off(..length)?.to_vec() })
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn take_text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(u16::from_be_bytes(take(rest)?));
    rest.split_off(..length)
}

/// A store that holds `entries`.
#[allow(clippy::cast_possible_truncation, reason = "all comes from files of at most 16 MiB")]
pub(crate) fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut store = HEADER.to_vec();
    store.extend((entries.len() as u32).to_be_bytes());
    for entry in entries {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend((entry.alias.len() as u16).to_be_bytes());
        store.extend(&entry.alias);
        store.extend(entry.time_ms);
        store.extend(b"\0\x05X.509");
        store.extend((entry.der.len() as u32).to_be_bytes());
        store.extend(&entry.der);
    }
    store.extend(checksum(&store));
    store
}

fn checksum(content: &[u8]) -> [u8; 20] {
    let mut hash = sha1_smol::Sha1::new();
    PASSWORD.encode_utf16().for_each(|unit| hash.update(&unit.to_be_bytes()));
    hash.update(SALT);
    hash.update(content);
    hash.digest().bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_reads_back_and_one_that_is_cut_or_altered_is_not_taken() {
        let entries = [Entry::new(b"first".to_vec()), Entry::new(b"second".to_vec())];
        let store = encode(&entries);
        assert_eq!(parse(&store).unwrap(), entries);
        for at in 0..store.len() {
            assert_eq!(parse(&store[..at]), None);
            let mut altered = store.clone();
            altered[at] ^= 1;
            assert_eq!(parse(&altered), None);
        }
    }
}
