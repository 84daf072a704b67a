//! Random chains of snapshots, forks, rollbacks and policies. No sandbox of a chain reaches or
//! spends more than the first could, unless a caller gave it that; and all that it may do arrives.

mod model;

use caisson_guest_tests::{Daemon, Sandbox, World, length, seeded, text};
use fastrand::Rng;
use serde_json::{Value, json};

use self::model::{Accounts, Page, Policy, Rights, Saved};

/// The most sandboxes at once. Past it, one is emptied of its budget and deleted.
const MOST: usize = 5;

#[derive(Debug, Clone, Copy)]
enum Step {
    Fork,
    ForkWithRule,
    ForkWithPolicy,
    ForkWithOwnBudget,
    Snapshot,
    Import,
    Restore,
    RestoreWithPolicy,
    RestoreWithOwnBudget,
    Rollback,
    SetPolicy,
    Suspend,
    Taint,
    ReadTaintingPage,
}

/// Taint closes most of what a chain could get wrong, so the steps that taint are last.
const STEPS: [Step; 14] = [
    Step::Fork,
    Step::ForkWithRule,
    Step::ForkWithPolicy,
    Step::ForkWithOwnBudget,
    Step::Snapshot,
    Step::Import,
    Step::Restore,
    Step::RestoreWithPolicy,
    Step::RestoreWithOwnBudget,
    Step::Rollback,
    Step::SetPolicy,
    Step::Suspend,
    Step::Taint,
    Step::ReadTaintingPage,
];
/// The ways in which a taint could be lost.
const AFTER_TAINT: [Step; 5] =
    [Step::Rollback, Step::ForkWithPolicy, Step::Snapshot, Step::Import, Step::Restore];

#[test]
fn no_sandbox_of_a_chain_reaches_or_spends_more_than_it_was_given() {
    let mut random = seeded();
    let world = World::new();
    let mut daemon = world.serve();
    for _ in 0..length(1, 12) {
        let mut steps = STEPS[..STEPS.len() - 2].to_vec();
        // The first two need a policy that still has its `deny`, and some of each budget.
        let (first, rest) = steps.split_at_mut(2);
        random.shuffle(first);
        random.shuffle(rest);
        steps.extend((0..length(0, 25)).map(|_| random.choice(STEPS).unwrap()));
        let mut chain = Chain::start(&world, &daemon, random.fork(), steps.len() as u64);
        for step in steps {
            chain.take(&daemon, step, false);
            if length(false, random.u8(..20) == 0) {
                daemon.stop();
                daemon = world.serve();
            }
        }
        let taint = random.choice([Step::Taint, Step::ReadTaintingPage]).unwrap();
        for step in [taint].into_iter().chain(AFTER_TAINT) {
            chain.take(&daemon, step, true);
        }
        while !chain.sandboxes.is_empty() {
            chain.drain_and_delete(&daemon, 0);
        }
    }
}

struct Chain<'a> {
    world: &'a World,
    random: Rng,
    accounts: Accounts,
    sandboxes: Vec<(String, Rights)>,
    snapshots: Vec<(String, Saved)>,
}

impl<'a> Chain<'a> {
    fn start(world: &'a World, daemon: &Daemon, mut random: Rng, steps: u64) -> Self {
        // The rule's budget runs out early in the chain, and the sandbox's near its end.
        let limits = [random.u64(2 * steps..3 * steps), random.u64(3..6)];
        let policy = Policy { opens: true, denies: true, added: false, limits };
        let mut accounts = Accounts::default();
        let first = daemon.create(json!({ "policy": policy.json(world) }));
        let sandboxes = vec![(first.id, accounts.first(policy))];
        let mut chain = Self { world, random, accounts, sandboxes, snapshots: Vec::new() };
        chain.take(daemon, Step::Snapshot, true);
        chain
    }

    /// Takes a step, on the newest sandbox and snapshot or on any, and then tries the pages.
    fn take(&mut self, daemon: &Daemon, step: Step, newest: bool) {
        if self.sandboxes.len() > MOST {
            let at = self.random.usize(..MOST);
            self.drain_and_delete(daemon, at);
        }
        let mut pick = |count: usize| match newest || count == 0 {
            true => count.saturating_sub(1),
            false => self.random.usize(..count),
        };
        let (mut at, saved_at) = (pick(self.sandboxes.len()), pick(self.snapshots.len()));
        let (sandbox, rights) = (daemon.sandbox(&self.sandboxes[at].0), self.sandboxes[at].1);
        println!(
            "{step:?}, with {} and {:?}",
            sandbox.id,
            self.snapshots.get(saved_at).map(|it| &it.0)
        );

        match step {
            Step::Fork | Step::ForkWithRule | Step::ForkWithPolicy | Step::ForkWithOwnBudget => {
                at = self.fork(&sandbox, rights, step);
            }
            Step::Restore | Step::RestoreWithPolicy | Step::RestoreWithOwnBudget => {
                at = self.restore(daemon, saved_at, step);
            }
            Step::Snapshot => {
                let id = text(&sandbox.snapshot(json!({}))["id"]).into();
                self.snapshots.push((id, self.accounts.save(rights)));
            }
            Step::Import => {
                let (id, saved) = &self.snapshots[saved_at];
                let export = daemon.get(&format!("/snapshots/{id}/export")).bytes(200);
                let imported = daemon.call("POST", "/snapshots/import", export).json(201);
                // An export holds what the accounts have spent by the time that it is made.
                let saved = self.accounts.save(saved.rights);
                self.snapshots.push((text(&imported["id"]).into(), saved));
                // Nothing else shows what the import holds.
                at = self.restore(daemon, self.snapshots.len() - 1, Step::Restore);
            }
            Step::Rollback => {
                let (id, saved) = &self.snapshots[if newest { 0 } else { saved_at }];
                sandbox.post("/rollback", json!({ "snapshot": id })).json(200);
                self.accounts.roll_back(&mut self.sandboxes[at].1, saved);
            }
            Step::SetPolicy => {
                let policy = self.vary(rights.policy);
                sandbox.call("PUT", "/policy", policy.json(self.world).to_string()).json(200);
                self.sandboxes[at].1 = self.accounts.set_policy(rights, policy);
            }
            Step::Suspend => assert_eq!(sandbox.change("suspend"), "suspended"),
            Step::Taint => {
                sandbox.post("/taint", json!({})).json(200);
                self.sandboxes[at].1.tainted = true;
            }
            Step::ReadTaintingPage => self.request(daemon, at, &[Page::Tainting]),
        }
        self.request(daemon, at, &[Page::Denied, Page::Added, Page::Open, Page::Metered]);
        // What one sandbox spends shows in each that shares its account, and in no other.
        for (id, rights) in &self.sandboxes {
            let spent = &daemon.sandbox(id).info()["spent"]["requests"];
            assert_eq!(spent, self.accounts.spent(rights), "the spending of {id}, with {rights:?}");
        }
    }

    /// Forks through the command line, whose flags are what a user has. Gives the fork's place.
    fn fork(&mut self, parent: &Sandbox, rights: Rights, step: Step) -> usize {
        let (mut policy, host) = (rights.policy, self.world.host("allowed.test"));
        let mut arguments = vec!["fork", &parent.id];
        match step {
            Step::ForkWithRule => {
                policy.added = true;
                arguments.extend(["--allow", &host]);
            }
            Step::ForkWithPolicy => {
                policy = self.vary(policy);
                self.world.write("policy.json", policy.json(self.world).to_string());
                arguments.extend(["--policy", "policy.json"]);
            }
            Step::ForkWithOwnBudget => arguments.push("--own-budget"),
            _ => {}
        }
        let id = self.world.cli(&arguments).ok().trim().into();
        self.add(id, self.accounts.save(rights), policy, matches!(step, Step::ForkWithOwnBudget))
    }

    fn restore(&mut self, daemon: &Daemon, saved_at: usize, step: Step) -> usize {
        let (snapshot, saved) = self.snapshots[saved_at].clone();
        let varied = matches!(step, Step::RestoreWithPolicy);
        let policy = if varied { self.vary(saved.rights.policy) } else { saved.rights.policy };
        let mut new = json!({ "snapshot": snapshot, "policy": policy.json(self.world) });
        let own_budget = matches!(step, Step::RestoreWithOwnBudget);
        if own_budget {
            new["own_budget"] = Value::Bool(true);
        }
        self.add(daemon.create(new).id, saved, policy, own_budget)
    }

    fn add(&mut self, id: String, from: Saved, policy: Policy, own_budget: bool) -> usize {
        self.sandboxes.push((id, self.accounts.descend(from, policy, own_budget)));
        self.sandboxes.len() - 1
    }

    /// Another policy, in which each limit is lower, the same or higher.
    fn vary(&mut self, policy: Policy) -> Policy {
        let random = &mut self.random;
        let vary =
            |limit: u64| limit.saturating_add_signed(random.choice([-2, 0, 0, 2]).unwrap()).max(1);
        let limits = policy.limits.map(vary);
        Policy { opens: random.bool(), denies: random.u8(..4) > 0, added: false, limits }
    }

    /// Asks for more than the sandbox has left, which shows whose account it draws on.
    fn drain_and_delete(&mut self, daemon: &Daemon, at: usize) {
        let [whole, metered] = self.accounts.left(&self.sandboxes[at].1);
        // Those that stay need some of the budget for the rest of the chain.
        let whole = if self.sandboxes.len() > MOST { 0 } else { whole };
        let mut pages: Vec<_> = (0..=metered).map(|_| Page::Metered).collect();
        pages.extend((0..=whole).map(|_| Page::Kept));
        self.request(daemon, at, &pages);
        daemon.sandbox(&self.sandboxes.remove(at).0).delete();
    }

    /// Requests these pages in turn, and checks that those arrive which the model lets through.
    fn request(&mut self, daemon: &Daemon, at: usize, pages: &[Page]) {
        let (id, rights) = &mut self.sandboxes[at];
        let before = format!("{id} had {:?} left, with {rights:?}", self.accounts.left(rights));
        let allowed = pages.iter().filter(|&&page| self.accounts.request(rights, page));
        let allowed: Vec<_> = allowed.map(|page| page.host_and_path().1).collect();

        let fetch = |page: &Page| {
            let (host, path) = page.host_and_path();
            format!("wget -q -O /dev/null http://{}{path}\n", self.world.host(host))
        };
        let (sandbox, earlier) = (daemon.sandbox(id), self.world.site.requests().len());
        let ran = sandbox.run(json!({ "shell": pages.iter().map(fetch).collect::<String>() }));
        let arrived = self.world.site.requests().split_off(earlier);
        let arrived: Vec<_> = arrived.iter().map(|seen| seen.target.as_str()).collect();
        assert_eq!(arrived, allowed, "{before}\n{}", ran["stderr"]);
        assert_eq!(sandbox.info()["tainted"], rights.tainted, "{before}");
    }
}
