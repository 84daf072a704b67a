//! What a new user waits for between copying the binary and the first result. It has no peer.

use std::io;

use caisson_guest_tests::{Ran, World, debian_tar};

use super::{COMMAND, Host, check};
use crate::figures::{Comparison, Figures};
use crate::rounds::timed;

pub fn first_start(_: &Host) -> io::Result<Vec<Comparison>> {
    // Its packages are downloaded already, since a mirror's speed is not ours.
    let packages = debian_tar("base");
    let mut found = Vec::new();
    for image in ["busybox", "base"] {
        let world = World::empty();
        for run in ["the first run", "the second run"] {
            let mut command = world.command(&["run", "--image", image, "--"]);
            command.args(COMMAND).env("CAISSON_BASE_TAR", &packages);
            let (round, ()) = timed(|| check(&Ran::of(&mut command, b"").ok()))?;
            found.push(Comparison::new(image, "ms", Figures::of(run, vec![round]), None));
        }
    }
    Ok(found)
}
