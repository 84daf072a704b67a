//! The code interpreter, a browser on a URL, and a large repository. `make test-work` runs these.

#![allow(clippy::unwrap_used, clippy::panic)]

mod code;
mod urls;
mod workspaces;

use caisson_guest_tests::{Ran, World, debian_tar};

/// With the `code` image.
fn world() -> World {
    World::prepared("code", || {
        let world = World::empty();
        let mut run = world.command(&["run", "--image", "code", "--", "true"]);
        Ran::of(run.env("CAISSON_CODE_TAR", debian_tar("code")), b"").ok();
        world
    })
}
