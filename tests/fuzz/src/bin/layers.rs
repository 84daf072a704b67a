//! Layer files. Any is opened or refused, and a merged chain reads as the chain did.

#![no_main]

use caisson_fuzz::{Step, file, steps};
use caisson_layer::{Chain, Layer, PAGE_SIZE};
use caisson_layer_tools::{merge, verify};

const PAGE: usize = PAGE_SIZE as usize;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(layer) = Layer::open(file(input)) {
        let _ = verify(&layer);
    }
    let open = || {
        let layers = steps(input).take(6).enumerate();
        layers.filter_map(|(fill, step)| Layer::open(file(&forge(step, fill as u8 + 1))).ok())
    };
    let Ok(chain) = Chain::new(open().collect()) else { return };
    let merged = file(b"");
    if merge(chain.layers(), &merged).is_ok() {
        let merged = Layer::open(merged).unwrap();
        verify(&merged).unwrap();
        assert_eq!(start(&Chain::new(vec![merged]).unwrap()), start(&chain));
    }
});

fn start(chain: &Chain) -> Vec<u8> {
    let mut bytes = vec![0; (chain.size() as usize).min(64 * PAGE)];
    chain.read_at(&mut bytes, 0).unwrap();
    bytes
}

/// A file with the fields that `step` gives, and the checksums that a fuzzer would never guess.
fn forge(mut step: Step, fill: u8) -> Vec<u8> {
    let (kind, runs) = (step.choose(&[1, 2, 3]), step.choose(&[0, 1, 2, 3, 4, 5]));
    let number = |step: &mut Step| {
        let small = u64::from(step.u8());
        step.choose(&[small, small << 12, small << 36, u64::MAX - small])
    };
    let size = number(&mut step);
    let (mut index, mut stored) = (Vec::new(), 0);
    for _ in 0..runs {
        let (first, pages, flags) = (number(&mut step), number(&mut step) as u32, step.u8());
        index.extend(first.to_le_bytes());
        index.extend([pages, flags.into()].map(u32::to_le_bytes).as_flattened());
        stored += if flags == 0 { pages.min(32) as usize } else { 0 };
    }
    index.extend(step.0);
    let [low, high] = [size as u32, (size >> 32) as u32];
    let fields = [1, kind, low, high, runs, step.0.len() as u32, crc32fast::hash(&index)];
    let mut bytes = [b"CAISLAYR", fields.map(u32::to_le_bytes).as_flattened()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.append(&mut index);
    bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
    bytes.resize(bytes.len() + stored * PAGE, fill);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}
