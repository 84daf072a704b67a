//! What a seed does: calls through any host, with failures between them.

use std::rc::Rc;
use std::time::Duration;

use caisson_lifecycle_tests::{Faults, LEASE_SECONDS, Member, pass};
use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use super::client::{Call, Client, create};
use super::world::World;

/// A seed has only some kinds of failure, so that the others cannot excuse a wrong answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Failure {
    /// A host dies with its folder, and a new one takes its place.
    Kill,
    Stop,
    Drain,
    /// A host is cut off from everything, and comes back.
    Partition,
    NoDatabase,
    NoPeers,
    DatabaseRestart,
    UnheardCommits,
    SlowBucket,
    NoBucket,
}

pub struct Script {
    random: Rng,
    failures: Vec<Failure>,
}

impl Script {
    pub fn new(mut random: Rng) -> Self {
        use Failure::*;
        let all = [
            Kill,
            Stop,
            Drain,
            Partition,
            NoDatabase,
            NoPeers,
            DatabaseRestart,
            UnheardCommits,
            SlowBucket,
            NoBucket,
        ];
        let mut failures: Vec<_> = all.into_iter().filter(|_| random.u8(..6) == 0).collect();
        failures.extend(random.choice(all));
        Self { random, failures }
    }

    /// Starts some calls or causes a failure, and lets some time pass.
    pub async fn step(&mut self, world: &Rc<World>) {
        let mut free = world.sandboxes.borrow().clone();
        free.retain(|known| !known.may_be_gone());
        let (any, world) = (world.choose(&free), world.clone());
        free.retain(|known| !known.is_busy.get());
        match (self.random.u8(..100), world.choose(&free), any) {
            (..10, ..) | (.., None) => self.create(&world),
            (10..35, ..) => self.fail(&world),
            (35..45, _, Some(known)) | (_, None, Some(known)) => {
                // It takes the sandbox to some host, and does not wake it.
                let client = Client { world: world.clone(), known };
                world.spawn(async move { drop(client.send("GET", "/trace", String::new()).await) });
            }
            (_, Some(known), _) => {
                let calls: Vec<_> = (0..self.random.u8(1..5)).map(|_| self.call()).collect();
                known.is_busy.set(true);
                let client = Client { world: world.clone(), known };
                world.spawn(async move {
                    for call in calls {
                        client.call(call).await;
                    }
                    client.known.is_busy.set(false);
                });
            }
        }
        let longest = match self.random.u8(..20) {
            _ if free.is_empty() => 300,
            ..10 => 60,
            10..16 => 500,
            16..19 => 4_000,
            _ => 20_000,
        };
        sleep(Duration::from_millis(self.random.u64(..longest))).await;
        world.join(false).await;
        world.check_quota();
    }

    fn create(&mut self, world: &Rc<World>) {
        let ttl = (self.random.u8(..6) == 0).then(|| self.random.u64(1..20));
        let checkpoint = self.random.bool().then(|| self.random.u64(2..10));
        let body = json!({ "ttl_seconds": ttl, "checkpoint_seconds": checkpoint });
        let (from, owned) = (world.choose(&world.snapshots.borrow()), world.clone());
        world.spawn(async move { drop(create(&owned, from, body).await) });
    }

    fn call(&mut self) -> Call {
        let weighted = [
            (6, Call::Read),
            (8, Call::Write),
            (3, Call::Run { seconds: self.random.u64(..8) }),
            (6, Call::Request),
            (1, Call::Taint),
            (1, Call::Pause),
            (6, Call::Suspend),
            (4, Call::Snapshot),
            (2, Call::Rollback),
            (2, Call::Fork),
            (1, Call::Delete),
        ];
        let calls = weighted.into_iter().flat_map(|(weight, call)| [call].repeat(weight));
        self.random.choice(calls.collect::<Vec<_>>()).unwrap()
    }

    fn fail(&mut self, world: &Rc<World>) {
        use Failure::*;
        let (failure, hosts) =
            (*self.random.choice(&self.failures).unwrap(), world.hosts.borrow().clone());
        // Mostly a host that has something to lose.
        let busy: Vec<_> =
            hosts.iter().filter(|it| !it.machines.vmms().is_empty()).cloned().collect();
        let host = world
            .choose(if self.random.u8(..4) > 0 && !busy.is_empty() { &busy } else { &hosts })
            .unwrap();
        let lasts = Duration::from_millis(self.random.u64(..LEASE_SECONDS * 2500));
        if matches!(failure, Kill | Stop) {
            if hosts.len() < 3 {
                return;
            }
            world.hosts.borrow_mut().retain(|other| !Rc::ptr_eq(other, &host));
        }
        world.note(format!("{failure:?} of {} for {lasts:?}", host.name));
        world.may_be_unavailable.update(|may| may || failure != SlowBucket);
        world.may_be_unanswered.update(|may| may || !matches!(failure, SlowBucket | Drain));
        // A host that cannot drain is stopped all the same.
        let is_stuck = failure == Stop && self.failures.len() > 1;
        let loses = matches!(failure, Kill | Partition | NoDatabase) || is_stuck;
        world.may_lose_host.update(|may| may || loses);
        let (owned, number) = (world.clone(), self.random.u64(..));
        world.spawn(async move {
            match failure {
                Kill | Stop => {
                    return replace(&owned, &host, failure == Kill, number % 2 == 0).await;
                }
                Drain => return drain(&owned, &host).await,
                Partition => host.isolate(),
                NoDatabase => host.set(|faults| faults.database = true),
                NoPeers => host.set(|faults| faults.peers = true),
                DatabaseRestart => {
                    let all = owned.hosts.borrow().clone();
                    all.iter().for_each(|host| host.set(|faults| faults.database = true));
                    sleep(lasts).await;
                    let is_alive = |host: &&Rc<Member>| {
                        owned.hosts.borrow().iter().any(|it| Rc::ptr_eq(it, host))
                    };
                    return all
                        .iter()
                        .filter(is_alive)
                        .for_each(|it| it.set(|faults| faults.database = false));
                }
                // A fourth of them, so that renewals get through too.
                UnheardCommits => host.set(|faults| faults.unheard_commits = number & number >> 32),
                SlowBucket => {
                    host.set(|faults| faults.bucket_delay = Duration::from_millis(number % 3000))
                }
                NoBucket => host.set(|faults| faults.bucket_delay = Duration::from_secs(15)),
            }
            sleep(lasts).await;
            if owned.hosts.borrow().iter().any(|it| Rc::ptr_eq(it, &host)) {
                owned.note(format!("{failure:?} of {} has ended", host.name));
                // To mend one host's database alone would turn its restart into a partition.
                let database = !matches!(failure, Partition | NoDatabase);
                host.set(|it| {
                    *it = Faults { database: database && it.database, ..Faults::default() }
                });
            }
        });
    }
}

async fn drain(world: &World, host: &Member) {
    for verb in ["drain", "undrain"] {
        let reply = host.api().post(&format!("/v1/hosts/{}/{verb}", host.name), json!({})).await;
        world.note(format!("{verb} of {}: {}", host.name, String::from_utf8_lossy(&reply.body)));
        assert!([0, 200, 404, 409, 503].contains(&reply.status));
    }
}

async fn replace(world: &World, old: &Rc<Member>, is_killed: bool, keeps_name: bool) {
    match is_killed {
        true => old.kill(),
        false => world.fleet.stop(old).await,
    }
    let line = world.note(format!("{} has gone", old.name));
    let new = world.fleet.add(&if keeps_name { old.name.clone() } else { format!("n{line}") });
    while let Err(error) = world.fleet.open(&new).await {
        world.note(format!("{} does not start: {error}", new.name));
        pass(1).await;
    }
    new.caisson().prepare().await.unwrap();
    world.note(format!("{} has started", new.name));
    world.hosts.borrow_mut().push(new);
}
