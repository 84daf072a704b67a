//! The VMM's entry point.

// Rust's own start-up would look in /proc for the stack's bounds, and this program opens nothing.
#![no_main]

use std::ffi::{c_char, c_int};

// SAFETY: nothing else in the program is named `main`.
#[unsafe(no_mangle)]
extern "C" fn main(_: c_int, _: *const *const c_char) -> c_int {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let result = match arguments.as_slice() {
        // SAFETY: the process has one thread, and has not touched its descriptors.
        [] => unsafe { caisson_vmm::run() },
        // SAFETY: likewise.
        [flag] if flag == "--probe" => unsafe { caisson_vmm::probe() },
        _ => {
            eprintln!("caisson-vmm takes no argument but --probe; start sandboxes with caisson");
            return 2;
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("{error}");
            1
        },
        |()| 0,
    )
}
