//! What each sandbox of a chain may reach and spend, by the rules of docs/snapshots.md.

use caisson_guest_tests::World;
use serde_json::{Value, json};

/// The budgets of every policy here, as indexes: the sandbox's, and one rule's.
const WHOLE: usize = 0;
const METERED: usize = 1;
const BUDGETS: [usize; 2] = [WHOLE, METERED];

/// A page of the site, named for the rule that decides about it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Page {
    /// Closed by taint.
    Open,
    Kept,
    Denied,
    /// Allowed only by the rule that a fork adds.
    Added,
    Metered,
    Tainting,
}

impl Page {
    pub fn host_and_path(self) -> (&'static str, &'static str) {
        match self {
            Self::Open => ("allowed.test", "/open"),
            Self::Kept => ("allowed.test", "/kept/page"),
            Self::Denied => ("allowed.test", "/kept/denied"),
            Self::Added => ("allowed.test", "/added"),
            Self::Metered => ("other.test", "/metered"),
            Self::Tainting => ("files.test", "/tainting"),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub opens: bool,
    pub denies: bool,
    /// Whether a fork has added a rule for all of `allowed.test`.
    pub added: bool,
    pub limits: [u64; 2],
}

impl Policy {
    pub fn json(&self, world: &World) -> Value {
        let rule = |page: Page, fields| world.rule(page.host_and_path().0, fields);
        let budget = |which: usize| json!({ "requests": self.limits[which] });
        let mut allow = vec![
            rule(Page::Kept, json!({ "paths": ["/kept/**"], "when_tainted": "keep" })),
            rule(Page::Metered, json!({ "budget": budget(METERED), "when_tainted": "keep" })),
            rule(Page::Tainting, json!({ "taints": true, "when_tainted": "keep" })),
        ];
        allow.extend(self.opens.then(|| rule(Page::Open, json!({ "paths": ["/open"] }))));
        allow.extend(self.added.then(|| json!(world.host("allowed.test"))));
        let mut policy = json!({ "allow": allow, "budget": budget(WHOLE) });
        if self.denies {
            policy["deny"] = json!([rule(Page::Denied, json!({ "paths": ["/kept/denied"] }))]);
        }
        policy
    }
}

/// A sandbox's rights, or those that a snapshot's sandbox had.
#[derive(Debug, Clone, Copy)]
pub struct Rights {
    pub policy: Policy,
    pub tainted: bool,
    /// The account of each budget.
    accounts: [usize; 2],
}

#[derive(Debug, Clone, Copy)]
pub struct Saved {
    pub rights: Rights,
    spent: [u64; 2],
}

/// What each account has spent.
#[derive(Debug, Default)]
pub struct Accounts(Vec<u64>);

impl Accounts {
    fn open(&mut self, spent: u64) -> usize {
        self.0.push(spent);
        self.0.len() - 1
    }

    pub fn first(&mut self, policy: Policy) -> Rights {
        Rights { policy, tainted: false, accounts: BUDGETS.map(|_| self.open(0)) }
    }

    pub fn save(&self, rights: Rights) -> Saved {
        Saved { rights, spent: rights.accounts.map(|account| self.0[account]) }
    }

    /// A create from a snapshot, or a fork, whose snapshot is of this moment.
    pub fn descend(&mut self, from: Saved, policy: Policy, own_budget: bool) -> Rights {
        self.reopen(from, policy, |old, new| own_budget || new != old)
    }

    pub fn set_policy(&mut self, of: Rights, policy: Policy) -> Rights {
        self.reopen(self.save(of), policy, |old, new| new > old)
    }

    /// Gives an account of its own to each budget whose old and new limit are `apart`.
    fn reopen(&mut self, from: Saved, policy: Policy, apart: impl Fn(u64, u64) -> bool) -> Rights {
        let Saved { rights, spent } = from;
        let accounts = BUDGETS.map(|which| {
            let apart = apart(rights.policy.limits[which], policy.limits[which]);
            if apart { self.open(spent[which]) } else { rights.accounts[which] }
        });
        Rights { policy, accounts, ..rights }
    }

    pub fn roll_back(&mut self, rights: &mut Rights, to: &Saved) {
        rights.tainted |= to.rights.tainted;
        for (account, spent) in rights.accounts.into_iter().zip(to.spent) {
            self.0[account] = self.0[account].max(spent);
        }
    }

    pub fn spent(&self, rights: &Rights) -> u64 {
        self.0[rights.accounts[WHOLE]]
    }

    pub fn left(&self, rights: &Rights) -> [u64; 2] {
        BUDGETS.map(|it| rights.policy.limits[it].saturating_sub(self.0[rights.accounts[it]]))
    }

    /// Whether a request arrives. One that does is paid for.
    pub fn request(&mut self, rights: &mut Rights, page: Page) -> bool {
        let Rights { policy, tainted, accounts } = *rights;
        let allowed = match page {
            Page::Open => (policy.opens || policy.added) && !tainted,
            Page::Added => policy.added && !tainted,
            Page::Denied => !policy.denies,
            Page::Kept | Page::Metered | Page::Tainting => true,
        };
        let budgets = if page == Page::Metered { &BUDGETS[..] } else { &[WHOLE] };
        let arrives = allowed && budgets.iter().all(|&which| self.left(rights)[which] > 0);
        if arrives {
            budgets.iter().for_each(|&which| self.0[accounts[which]] += 1);
            rights.tainted |= page == Page::Tainting;
        }
        arrives
    }
}
