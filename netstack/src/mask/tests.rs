//! However a response is split, the guest gets what masking the whole of it would give.

use std::io::Write;

use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::range::{self, Trim};
use super::*;

/// Three letters make secrets that overlap, repeat and nearly match all the time.
fn text(length: Range<usize>) -> impl Strategy<Value = Vec<u8>> {
    vec(b'a'..=b'c', length)
}

fn masks(secrets: &[impl AsRef<[u8]>]) -> Masks {
    let forms = secrets.iter().map(|secret| Rc::new(Form::new(secret.as_ref(), 0, Content::File)));
    Masks { forms: Rc::new(RefCell::new(forms.collect())), ..Masks::default() }
}

fn masked_plainly(secrets: &[Vec<u8>], text: &[u8]) -> Vec<u8> {
    let mut masked = text.to_vec();
    for (secret, start) in secrets.iter().flat_map(|it| (0..text.len()).map(move |at| (it, at))) {
        if text[start..].starts_with(secret) {
            masked[start..start + secret.len()].fill(MASK);
        }
    }
    masked
}

fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    let length = match u8::try_from(payload.len()) {
        Ok(short @ ..126) => vec![short],
        _ => [&[127][..], &(payload.len() as u64).to_be_bytes()].concat(),
    };
    [&[first_byte][..], &length, payload].concat()
}

/// The payloads of the data frames, joined, and those of the control frames.
fn unframe(mut bytes: &[u8]) -> (Vec<u8>, Vec<Vec<u8>>) {
    let (mut message, mut controls, mut is_complete) = (Vec::new(), Vec::new(), false);
    while let [first, length, rest @ ..] = bytes {
        let (extended, rest) = rest.split_at(match length {
            126 => 2,
            127 => 8,
            _ => 0,
        });
        let extended =
            extended.iter().map(|byte| usize::from(*byte)).reduce(|sum, byte| sum << 8 | byte);
        let (payload, rest) = rest.split_at(extended.unwrap_or(usize::from(*length)));
        if first & 8 == 0 {
            assert!(!is_complete);
            is_complete = first & 0x80 != 0;
            message.extend(payload);
        } else {
            controls.push(payload.to_vec());
        }
        bytes = rest;
    }
    assert!(is_complete);
    (message, controls)
}

fn packed(text: &[u8]) -> [(&'static str, Vec<u8>); 3] {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut raw = DeflateEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(text).and(zlib.write_all(text)).and(raw.write_all(text)).unwrap();
    [("gzip", gzip.finish()), ("deflate", zlib.finish()), ("deflate", raw.finish())]
        .map(|(name, it)| (name, it.unwrap()))
}

fn unpack(coding: &str, packed: &[u8], piece: usize) -> std::io::Result<Vec<Bytes>> {
    let (mut decoder, mut pieces) = (Decoder::new(coding.as_bytes()).unwrap(), Vec::new());
    for piece in packed.chunks(piece) {
        decoder.feed(Bytes::copy_from_slice(piece));
        while let Some(piece) = decoder.next()? {
            pieces.push(piece);
        }
    }
    decoder.finish().map(|()| pieces)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_body_is_masked_alike_at_every_split(secrets in vec(text(1..6), 1..4), body in text(0..24)) {
        let expected = masked_plainly(&secrets, &body);
        for (first, second) in (0..=body.len()).flat_map(|to| (0..=to).map(move |from| (from, to))) {
            let masks = masks(&secrets);
            let mut stream = MaskedStream::new(masks.clone());
            let pieces = [&body[..first], &body[first..second], &body[second..]];
            let shown = pieces.map(|piece| stream.push(Bytes::copy_from_slice(piece))).concat();
            prop_assert_eq!(&[&shown[..], &stream.finish()].concat(), &expected);
            prop_assert_eq!(masks.masked.get(), memchr::memchr_iter(MASK, &expected).count() as u64);
        }
    }

    #[test]
    fn only_the_start_of_a_secret_is_held_back_at_first(secrets in vec(text(1..6), 1..4), body in text(0..24)) {
        let shown = MaskedStream::new(masks(&secrets)).push(body.clone().into());
        let held = &body[shown.len()..];
        prop_assert!(secrets.iter().any(|secret| secret.starts_with(held) && secret != held));
    }

    #[test]
    fn a_websocket_message_is_masked_however_it_is_framed_and_read(
        secrets in vec(text(1..6), 1..3),
        fragments in vec(text(0..8), 1..6),
        ping in text(0..8),
        piece in 1..20usize,
    ) {
        let mut wire = Vec::new();
        for (index, fragment) in fragments.iter().enumerate() {
            let last = if index + 1 == fragments.len() { 0x80 } else { 0 };
            wire.extend([frame(0x89, &ping), frame(last | u8::from(index == 0), fragment)].concat());
        }
        let (mut frames, mut shown) = (MaskedFrames::new(masks(&secrets)), Vec::new());
        wire.chunks(piece).try_for_each(|piece| frames.push(piece, &mut shown)).unwrap();
        let pings = vec![masked_plainly(&secrets, &ping); fragments.len()];
        prop_assert_eq!(unframe(&shown), (masked_plainly(&secrets, &fragments.concat()), pings));
    }

    #[test]
    fn a_compressed_body_is_decoded_at_every_split_and_a_cut_one_is_an_error(body in text(0..200), piece in 1..40usize) {
        for (coding, packed) in packed(&body) {
            prop_assert_eq!(&unpack(coding, &packed, piece).unwrap().concat(), &body);
            prop_assert!(unpack(coding, &packed[..packed.len() - 1], piece).is_err());
        }
    }
}

#[test]
fn a_long_secret_that_repeats_itself_is_masked_in_a_long_run() {
    let masked = masks(&["x".repeat(8192)]).mask(vec![b'x'; 1 << 20].into());
    assert!(masked.iter().all(|byte| *byte == MASK));
}

#[test]
fn a_long_websocket_frame_is_passed_on_in_masked_parts() {
    let message = b"a secret ".repeat(30_000);
    let (mut frames, mut shown) = (MaskedFrames::new(masks(&["secret"])), Vec::new());
    let wire = frame(0x82, &message);
    wire[..200_000].chunks(9000).try_for_each(|piece| frames.push(piece, &mut shown)).unwrap();
    assert!(shown.len() > 100_000, "it is not held whole");
    frames.push(&wire[200_000..], &mut shown).unwrap();
    assert!(unframe(&shown).0 == b"a ****** ".repeat(30_000));
}

#[test]
fn websocket_frames_that_could_hide_a_secret_are_refused() {
    for wire in [frame(0xc1, b"compressed"), vec![0x81, 0x81, 1, 2, 3, 4, 5]] {
        assert!(MaskedFrames::new(masks(&["secret"])).push(&wire, &mut Vec::new()).is_err());
    }
}

#[test]
fn a_compression_bomb_comes_out_in_small_pieces() {
    for (coding, packed) in packed(&vec![0; 2 << 20]) {
        let pieces = unpack(coding, &packed, packed.len()).unwrap();
        assert_eq!(pieces.iter().map(Bytes::len).sum::<usize>(), 2 << 20);
        assert!(pieces.iter().all(|piece| piece.len() <= 128 << 10));
    }
}

#[test]
fn a_header_with_a_secret_in_its_name_is_removed() {
    let mut headers: HeaderMap = [("x-secret-1", "a"), ("x-kept", "a Secret")]
        .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
        .into_iter()
        .collect();
    masks(&["Secret"]).mask_headers(&mut headers);
    assert_eq!((headers.len(), headers["x-kept"].as_bytes()), (1, &b"a ******"[..]));
}

#[test]
fn ranges_are_widened_and_then_trimmed_to_what_was_asked() {
    let cases = [
        ("bytes=50-59", "bytes=40-69", "40-69/100", Some(("bytes 50-59/100", 10, 10))),
        ("bytes=3-", "bytes=0-", "0-99/100", Some(("bytes 3-99/100", 3, 97))),
        ("bytes=-5", "bytes=-15", "85-99/100", Some(("bytes 95-99/100", 10, 5))),
        ("bytes=100-", "bytes=90-", "90-99/100", Some(("bytes */100", 0, 0))),
        ("bytes=50-", "bytes=40-", "40-79/100", Some(("bytes 50-69/100", 10, 20))),
        ("bytes=50-59", "bytes=40-69", "50-69/100", None),
    ];
    let request =
        |range| http::Request::builder().header("range", range).body(()).unwrap().into_parts().0;
    for (asked, widened, answered, expected) in cases {
        let mut request = request(asked);
        let wanted = range::widen(&mut request, 10).unwrap();
        assert_eq!(request.headers["range"], widened);
        let response =
            http::Response::builder().header("content-range", format!("bytes {answered}"));
        let mut response = response.body(()).unwrap().into_parts().0;
        let trim = range::narrow(&mut response, wanted, 10);
        let shown = response.headers["content-range"].to_str().unwrap();
        assert_eq!(trim.map(|Trim { skip, keep }| (shown, skip, keep)), expected);
    }
    let mut several = request("bytes=0-1,5-6");
    assert_eq!((range::widen(&mut several, 10), several.headers.len()), (None, 0));
}
