//! The messages of the VMM's protocol and the agent's. What is read can be written and read again,
//! and the blocking reader agrees with the asynchronous one.

#![no_main]

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use caisson_agent_protocol::{Reply, Request};
use caisson_fuzz::Step;
use caisson_vmm_protocol::{FromVmm, ToVmm};
use caisson_wire::{encode, read, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut input = Step(input);
    let check = input.choose(&[
        check::<FromVmm> as fn(&[u8]),
        check::<Reply>,
        check::<ToVmm>,
        check::<Request>,
    ]);
    // Once as a whole frame, and once as the head of a sound one.
    check(input.0);
    let sizes = [input.0.len() as u32, 0, 0].map(u32::to_le_bytes);
    check(&[sizes.as_flattened(), input.0].concat());
});

fn check<T: Serialize + DeserializeOwned>(frame: &[u8]) {
    let written = |(head, body): (T, Vec<u8>)| encode(&head, &body, 0).unwrap();
    let first = read(&mut &*frame).map(written).ok();
    let mut rest = frame;
    let Poll::Ready(second) =
        pin!(stream::read(&mut rest)).poll(&mut Context::from_waker(Waker::noop()))
    else {
        panic!("a slice made its reader wait");
    };
    assert_eq!(first, second.map(written).ok());
    if let Some(frame) = first {
        assert_eq!(written(read(&mut &frame[..]).unwrap()), frame);
    }
}
