//! Keeps the static binary small.

use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // In their usual form, a static program's relocations take over 1 MB.
    if glibc_minor_version() >= Some(36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // Folds identical functions, and strings that end alike. Each saves some of a megabyte.
    if links_with_lld() {
        println!("cargo::rustc-link-arg-bins=-Wl,--icf=all,-O2");
    }
}

/// A toolchain that comes with lld uses it for this target. GNU's linker does not know `--icf`.
fn links_with_lld() -> bool {
    let rustc = std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    Command::new(rustc).args(["--print", "target-libdir"]).output().is_ok_and(|said| {
        Path::new(String::from_utf8_lossy(&said.stdout).trim()).join("../bin/gcc-ld").exists()
    })
}

fn glibc_minor_version() -> Option<u32> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    String::from_utf8(said).ok()?.trim().strip_prefix("glibc 2.")?.parse().ok()
}
