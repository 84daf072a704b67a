//! Descriptors, rings and register writes. No device panics or spins, and a reset revives each.

#![no_main]

#[allow(dead_code, reason = "the devices' tests use the rest")]
#[path = "../../../../devices/tests/devices/driver.rs"]
mod driver;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::task::{Context, Waker};

use caisson_devices::{Balloon, Block, Card, Device, Disk, Net, Rng, Transport, Vsock};
use caisson_fuzz::{Step, file, steps};
use caisson_guest_link::Link;
use caisson_layer::{Chain, Kind, Layer};
use caisson_layer_tools::from_raw;
use driver::{Driver, MEMORY, areas};

const BUFFERS: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut input = Step(input);
    input.choose(&[block as fn(&[u8]), vsock, net, rng, balloon])(input.0);
});

fn block(input: &[u8]) {
    let layer = file(b"");
    from_raw(Kind::Disk, &[7; 8192], &layer).unwrap();
    let disk = Disk::new(Chain::new(vec![Layer::open(layer).unwrap()]).unwrap(), file(b""), 16);
    let mut guest = Driver::new(Block::new(disk, None).unwrap());
    drive(&mut guest, input, Driver::run);
    guest.offer(0, &[&[0; 16]], &[513]);
    guest.run();
    assert_eq!(guest.take(0).unwrap().pop(), Some(0));
}

fn vsock(input: &[u8]) {
    let mut guest = Driver::new(Vsock::new().unwrap());
    let dial = |guest: &Driver<Vsock>| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        guest.device.connect(theirs.into(), 1024);
        ours
    };
    let mut sockets = [dial(&guest), dial(&guest)];
    (0..2).for_each(|_| guest.offer(0, &[], &[100]));
    sockets[0].write_all(&[1; 5000]).unwrap();
    drive(&mut guest, input, Driver::run);
    let _socket = dial(&guest);
    guest.offer(0, &[], &[100]);
    guest.run();
    assert_eq!(guest.take(0).unwrap().len(), 44);
}

fn net(input: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let (_inside, mut guest) = (runtime.enter(), Driver::new(Net));
    let mut card = Card::new(guest.device.clone(), None).unwrap();
    let (mut cx, mut frame) = (Context::from_waker(Waker::noop()), vec![0; 65534]);
    drive(&mut guest, input, |_| {
        let _ = (card.poll_receive(&mut cx, &mut frame), card.poll_send(&mut cx, &frame[..600]));
        card.flush();
    });
    guest.offer(0, &[], &[100]);
    assert!(card.poll_send(&mut cx, &[1; 60]).is_ready());
}

fn rng(input: &[u8]) {
    drive(&mut Driver::new(Rng), input, Driver::run);
}

fn balloon(input: &[u8]) {
    let balloon = Balloon::new(|at, length| assert!(length == 0 || at.0 + length as u64 <= MEMORY));
    drive(&mut Driver::new(balloon), input, Driver::run);
}

/// Takes the steps, with `work` after each, and then resets the device.
fn drive<D: Device>(guest: &mut Driver<D>, input: &[u8], mut work: impl FnMut(&Driver<D>)) {
    for mut step in steps(input) {
        let (action, queue) = (step.choose(&[0, 1, 2, 3, 4]), step.choose(&[0, 1, 2]));
        let queue = queue % D::RINGS.len();
        match action {
            0 => {
                let room = step.u16().into();
                guest.offer(queue, &[step.0], &[room]);
            }
            1 => {
                let (slot, address) = (step.u8().into(), address(queue, &mut step));
                guest.describe(queue, slot, (address, step.u32(), step.u16(), step.u16()));
            }
            2 => guest.make_available(queue, step.u16()),
            3 => guest.poke(address(queue, &mut step).min(MEMORY - step.0.len() as u64), step.0),
            _ => {
                let register = step.u16().into();
                guest.device.write(register, step.0);
                guest.device.read(register, &mut step.0.to_vec());
            }
        }
        work(guest);
    }
    guest.probe();
}

/// An address near a buffer, a ring, the end of memory or the end of all addresses.
fn address(queue: usize, step: &mut Step) -> u64 {
    let [descriptors, available, used] = areas(queue);
    let near = [BUFFERS, descriptors, available, used, MEMORY - 128, u64::MAX - 255];
    step.choose(&near) + u64::from(step.u8())
}
