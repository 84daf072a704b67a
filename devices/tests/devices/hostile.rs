//! Arbitrary descriptor chains, rings and register writes. No device panics or spins on them, and
//! each works again after a reset. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer run.

use std::task::{Context, Waker};

use caisson_devices::{Balloon, Block, Card, Device, Net, Rng, Transport, Vsock};
use caisson_guest_link::Link;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::driver::{Driver, MEMORY, areas};
use crate::vsock::{Packet, dial};

/// The buffers that descriptors mostly point to, and that moves fill with requests.
const BUFFERS: u64 = 1 << 20;

#[derive(Debug, Clone)]
enum Move {
    Describe(usize, u16, (u64, u32, u16, u16)),
    Offer(usize, u16),
    /// A chain that is well formed, but for what it holds.
    Request(usize, Vec<u8>, usize),
    Poke(u64, Vec<u8>),
    Register(u32, Vec<u8>),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let address = || {
        prop_oneof![
            6 => (0..8u64).prop_map(|place| BUFFERS + 64 * place),
            2 => (0..3usize, 0..3usize, 0..8u64).prop_map(|(queue, area, at)| areas(queue)[area] + 2 * at),
            1 => MEMORY - 64..MEMORY + 64,
            1 => u64::MAX - 64..,
        ]
    };
    let length =
        prop_oneof![4 => 0..128u32, 2 => (0..200u32).prop_map(|n| n * 512), 1 => any::<u32>()];
    let slot = || prop_oneof![9 => 0..6u16, 1 => any::<u16>()];
    let number =
        || prop_oneof![4 => 0..16u32, 1 => 0..4096u32, 1 => any::<u32>(), 1 => Just(u32::MAX)];
    let words = move || {
        prop::collection::vec(number().prop_map(u32::to_le_bytes), 0..9)
            .prop_map(|words| words.concat())
    };
    let packet = (1..3u32, 0..9u16, number(), number(), number(), words()).prop_map(
        |(host_port, operation, flags, window, forwarded, payload)| {
            Packet { host_port, operation, flags, window, forwarded, payload }.encode()
        },
    );
    let one = prop_oneof![
        8 => (0..3usize, 0..6u16, (address(), length, 0..8u16, slot())).prop_map(|(queue, slot, to)| Move::Describe(queue, slot, to)),
        6 => (0..3usize, slot()).prop_map(|(queue, head)| Move::Offer(queue, head)),
        8 => (0..3usize, prop_oneof![words(), packet], prop_oneof![0..50usize, Just(513), Just(4097)])
            .prop_map(|(queue, bytes, room)| Move::Request(queue, bytes, room)),
        3 => (address(), words()).prop_map(|(address, bytes)| Move::Poke(address.min(MEMORY - 64), bytes)),
        1 => (0..0x50u32, number(), 1..5usize).prop_map(|(register, value, width)| Move::Register(register * 4, value.to_le_bytes()[..width].to_vec())),
    ];
    prop::collection::vec(one, 1..80)
}

/// Makes the moves, with `work` after each, and then resets the device.
fn assault<D: Device>(guest: &mut Driver<D>, moves: &[Move], mut work: impl FnMut(&Driver<D>)) {
    let ring = |queue: &usize| queue % D::RINGS.len();
    for step in moves {
        match step {
            Move::Describe(queue, slot, descriptor) => {
                guest.describe(ring(queue), *slot, *descriptor)
            }
            Move::Offer(queue, head) => guest.make_available(ring(queue), *head),
            Move::Request(queue, bytes, room) => guest.offer(ring(queue), &[bytes], &[*room]),
            Move::Poke(address, bytes) => guest.poke(*address, bytes),
            Move::Register(offset, bytes) => {
                guest.device.write(*offset, bytes);
                guest.device.read(*offset, &mut bytes.clone());
            }
        }
        work(guest);
    }
    guest.probe();
}

fn config() -> ProptestConfig {
    let config = ProptestConfig::default();
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(1), ..config },
        RngSeed::Fixed(_) => config,
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_block_device_survives_any_guest(moves in moves()) {
        let disk = crate::block::disk(tempfile::tempfile().unwrap());
        let mut guest = Driver::new(Block::new(disk, None).unwrap());
        assault(&mut guest, &moves, Driver::run);
        guest.offer(0, &[&[0; 16]], &[513]);
        guest.run();
        prop_assert_eq!(guest.take(0).unwrap().pop(), Some(0));
    }

    #[test]
    fn the_socket_device_survives_any_guest(moves in moves()) {
        let mut guest = Driver::new(Vsock::new().unwrap());
        let mut sockets = [dial(&guest), dial(&guest)];
        (0..2).for_each(|_| guest.offer(0, &[], &[100]));
        std::io::Write::write_all(&mut sockets[0], &[1; 5000]).unwrap();
        assault(&mut guest, &moves, Driver::run);
        let _socket = dial(&guest);
        guest.offer(0, &[], &[100]);
        guest.run();
        prop_assert_eq!(guest.take(0).unwrap().len(), 44);
    }

    #[test]
    fn the_network_card_survives_any_guest(moves in moves()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let (_inside, mut guest) = (runtime.enter(), Driver::new(Net));
        let mut card = Card::new(guest.device.clone(), None).unwrap();
        let (mut cx, mut frame) = (Context::from_waker(Waker::noop()), vec![0; 65534]);
        assault(&mut guest, &moves, |_| {
            let _ = (card.poll_receive(&mut cx, &mut frame), card.poll_send(&mut cx, &frame[..600]));
            card.flush();
        });
        guest.offer(0, &[], &[100]);
        prop_assert!(card.poll_send(&mut cx, &[1; 60]).is_ready());
        prop_assert_eq!(guest.take(0).unwrap().len(), 72);
    }

    #[test]
    fn the_entropy_device_and_the_balloon_survive_any_guest(moves in moves()) {
        let mut guest = Driver::new(Rng);
        assault(&mut guest, &moves, Driver::run);
        guest.offer(0, &[], &[8]);
        guest.run();
        prop_assert_eq!(guest.take(0).unwrap().len(), 8);

        let balloon = Balloon::new(|at, length| assert!(length == 0 || at.0 + length as u64 <= MEMORY));
        assault(&mut Driver::new(balloon), &moves, Driver::run);
    }
}
