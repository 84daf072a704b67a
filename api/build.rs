//! Keeps the static binary small.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // In their usual form, a static program's relocations take over 1 MB.
    if glibc_minor_version() >= Some(36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_minor_version() -> Option<u32> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    String::from_utf8(said).ok()?.trim().strip_prefix("glibc 2.")?.parse().ok()
}
