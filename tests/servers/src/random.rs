//! Random ports, names and passwords.

use rustix::rand::{GetRandomFlags, getrandom};

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    assert_eq!(getrandom(&mut bytes, GetRandomFlags::empty()), Ok(N));
    bytes
}

pub fn word() -> String {
    format!("{:032x}", u128::from_ne_bytes(bytes()))
}
