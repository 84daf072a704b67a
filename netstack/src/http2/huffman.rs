//! Reads the Huffman code of HTTP/2's heads (RFC 7541, appendix B), which `h2` keeps to itself.

/// The bytes whose codes have each length. The code is canonical, so that says it all.
#[rustfmt::skip]
const BY_LENGTH: [(u32, &[u8]); 21] = [
    (5, b"012aceiost"),
    (6, b" %-./3456789=A_bdfghlmnpru"),
    (7, b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz"),
    (8, b"&*,;XZ"),
    (10, b"!\"()?"),
    (11, b"'+|"),
    (12, b"#>"),
    (13, b"\x00$@[]~"),
    (14, b"^}"),
    (15, b"<`{"),
    (19, b"\\\xc3\xd0"),
    (20, b"\x80\x82\x83\xa2\xb8\xc2\xe0\xe2"),
    (21, b"\x99\xa1\xa7\xac\xb0\xb1\xb3\xd1\xd8\xd9\xe3\xe5\xe6"),
    (22, b"\x81\x84\x85\x86\x88\x92\x9a\x9c\xa0\xa3\xa4\xa9\xaa\xad\xb2\xb5\xb9\xba\xbb\xbd\
           \xbe\xc4\xc6\xe4\xe8\xe9"),
    (23, b"\x01\x87\x89\x8a\x8b\x8c\x8d\x8f\x93\x95\x96\x97\x98\x9b\x9d\x9e\xa5\xa6\xa8\xae\
           \xaf\xb4\xb6\xb7\xbc\xbf\xc5\xe7\xef"),
    (24, b"\x09\x8e\x90\x91\x94\x9f\xab\xce\xd7\xe1\xec\xed"),
    (25, b"\xc7\xcf\xea\xeb"),
    (26, b"\xc0\xc1\xc8\xc9\xca\xcd\xd2\xd5\xda\xdb\xee\xf0\xf2\xf3\xff"),
    (27, b"\xcb\xcc\xd3\xd4\xd6\xdd\xde\xdf\xf1\xf4\xf5\xf6\xf7\xf8\xfa\xfb\xfc\xfd\xfe"),
    (28, b"\x02\x03\x04\x05\x06\x07\x08\x0b\x0c\x0e\x0f\x10\x11\x12\x13\x14\x15\x17\x18\x19\
           \x1a\x1b\x1c\x1d\x1e\x1f\x7f\xdc\xf9"),
    (30, b"\x0a\x0d\x16"),
];

pub(super) fn decode(coded: &[u8]) -> Option<Vec<u8>> {
    let (mut plain, mut coded) = (Vec::with_capacity(2 * coded.len()), coded.iter());
    // The bits that are read and not yet decoded, from the highest down.
    let (mut bits, mut count) = (0_u64, 0);
    loop {
        while count <= 56
            && let Some(byte) = coded.next()
        {
            bits |= u64::from(*byte) << (56 - count);
            count += 8;
        }
        let Some((byte, length)) = first(bits).filter(|(_, length)| *length <= count) else {
            // It ends with up to seven ones.
            return (count < 8 && bits.leading_ones() == count).then_some(plain);
        };
        plain.push(byte);
        (bits, count) = (bits << length, count - length);
    }
}

/// The byte whose code `bits` start with, and the length of that code.
fn first(bits: u64) -> Option<(u8, u32)> {
    let (mut lowest, mut shorter) = (0, 0);
    for (length, bytes) in BY_LENGTH {
        lowest <<= length - shorter;
        if let Some(byte) = bytes.get(usize::try_from(bits >> (64 - length)).ok()? - lowest) {
            return Some((*byte, length));
        }
        (lowest, shorter) = (lowest + bytes.len(), length);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standards_examples_are_read_and_bad_padding_is_not() {
        let host = b"\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
        assert_eq!(decode(host).unwrap(), b"www.example.com");
        assert_eq!(decode(b"\xa8\xeb\x10\x64\x9c\xbf").unwrap(), b"no-cache");
        assert_eq!(decode(b"\xff\xff\xff\xf3").unwrap(), b"\n");
        for bad in [&b"\x00"[..], b"\x07\xff", b"\xff\xff\xff\xff"] {
            assert_eq!(decode(bad), None);
        }
    }

    #[test]
    fn each_byte_has_one_code_and_only_the_end_mark_is_left_over() {
        let mut bytes: Vec<u8> = BY_LENGTH.iter().flat_map(|row| row.1).copied().collect();
        bytes.sort_unstable();
        assert!(bytes.into_iter().eq(0..=255));
        let used: usize = BY_LENGTH.iter().map(|(length, it)| it.len() << (30 - length)).sum();
        assert_eq!(used, (1 << 30) - 1);
    }
}
