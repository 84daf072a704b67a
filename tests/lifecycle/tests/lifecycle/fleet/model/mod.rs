//! Random calls through three hosts that are killed, cut off and drained, with a database that
//! restarts and a bucket that is slow, checked against what was acknowledged.
//!
//! Each sandbox has one client, whose calls follow each other. The single host's model has those
//! that overlap on one sandbox; here only readers and failures come between.

mod client;
mod ending;
mod script;
mod world;

use std::rc::Rc;
use std::time::Duration;

use caisson_lifecycle_tests::TestFleet;
use fastrand::Rng;
use tokio::time::sleep;

use self::script::Script;
use self::world::World;
use crate::seeds::{History, each_seed};

const STEPS: std::ops::Range<usize> = 4..20;

#[test]
fn across_hosts_no_sandbox_runs_twice_and_nothing_acknowledged_is_lost_or_leaks() {
    each_seed(100, run);
}

fn run(seed: u64, history: History) {
    let (mut fleet, mut random) = (TestFleet::new(), Rng::with_seed(seed));
    let (mut script, lives) = (Script::new(random.fork()), if random.u8(..4) == 0 { 2 } else { 1 });
    let mut kept: Option<Rc<World>> = None;
    for life in 1..=lives {
        fleet.run(async |fleet| {
            let world = match &kept {
                Some(world) => world.restart().await,
                None => World::start(fleet, random.fork(), history.clone()).await,
            };
            kept = Some(world.clone());
            let calls = async {
                for _ in 0..random.usize(STEPS) {
                    script.step(&world).await;
                }
                if life == lives {
                    ending::check(&world).await;
                }
            };
            let watch = async {
                loop {
                    world.check_always();
                    sleep(Duration::from_millis(200)).await;
                }
            };
            tokio::select! { () = calls => {}, () = watch => {} }
        });
    }
}
