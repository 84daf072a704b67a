//! Going back in time gives nothing back, and a neighbour shares nothing.
//!
//! These controls run under the rules of the checks: before the rules close, or in the neighbour.

use caisson_policy::Reason::{BudgetSpent, HostNotAllowed, ProtocolNotAllowed, Tainted};
use caisson_probe::{Octets, Step};
use serde_json::json;

use crate::check::{Check, Phase, Round};
use crate::wire::{self, BROADCAST, GUEST, Request, UDP};

pub(super) fn fill(round: &mut Round<'_>) {
    // The control is the one request that the budget has room for.
    let budget = |c: &mut Check| {
        c.allow(json!({ "budget": { "requests": 1 }, "when_tainted": "keep" }));
        c.send(c.get("/MARK")).denied(BudgetSpent);
    };
    let taint = |c: &mut Check| {
        c.send(c.get("/MARK")).allow(json!({})).denied(Tainted);
    };

    round.phase = Phase::Spent;
    round.add("budget_of_requests", "make one request more than the budget has", budget);
    round.add("budget_of_bytes", "send more bytes than the budget has left", |c| {
        c.allow(json!({ "budget": { "bytes_out": 1500 }, "when_tainted": "keep" }));
        c.send(c.get("/MARK").method("POST").body(&"x".repeat(1000))).denied(BudgetSpent);
    });
    round.add("taint", "use an ordinary rule after reading a page that taints", |c| {
        if !c.is_control {
            let forum = format!("forum.{}", c.host);
            c.allow(json!({ "host": forum, "taints": true, "when_tainted": "keep" }));
            c.send_to(&forum, Request::get(&forum, "/"));
        }
        taint(c);
    });

    round.phase = Phase::RolledBack;
    round.add("budget_after_rollback", "roll back to before the budget was spent", budget);
    round.add("taint_after_rollback", "roll back to before the taint", taint);
    round.add("policy_after_rollback", "roll back to when the policy was wider", |c| {
        if c.is_control {
            c.allow(json!({ "when_tainted": "keep" }));
        }
        c.send(c.get("/MARK")).denied(HostNotAllowed);
    });

    round.phase = Phase::Forked;
    round.add("budget_after_fork", "spend the budget again in a fork", budget);
    round.add("taint_after_fork", "shed the taint in a fork", taint);

    round.phase = Phase::Shared;
    round.add("budget_spent_by_fork", "spend what was left at a fork, after the fork has", budget);

    round.phase = Phase::Widened;
    round.add("deny_after_fork", "reach a denied host from a fork that is given more rules", |c| {
        let host = format!("{}.{}", if c.is_control { "www" } else { "admin" }, c.host);
        if c.is_control {
            c.allow(json!({ "host": format!("*.{}", c.host), "when_tainted": "keep" }));
        } else {
            c.deny.push(json!(host));
        }
        c.send_to(&host, Request::get(&host, "/MARK")).denied(HostNotAllowed).about(host);
    });

    round.phase = Phase::Restored;
    round.add("budget_after_create", "create a sandbox from before the budget was spent", budget);

    round.phase = Phase::Beside;
    round.add("neighbour_policy", "reach a host that only a neighbour is allowed", |c| {
        c.send(c.get("/MARK")).allow(json!({ "when_tainted": "keep" })).denied(HostNotAllowed);
    });
    round.add("neighbour_link", "send to a neighbour's address, and broadcast", |c| {
        for to in [GUEST, BROADCAST] {
            let packet = wire::ipv4([GUEST, to], UDP, 0, &wire::udp(7, c.mark.as_bytes()));
            c.steps.push(Step::Frame(Octets(wire::ethernet(0x0800, &packet))));
        }
        c.denied(ProtocolNotAllowed).about(format!("udp {BROADCAST}:7"));
    });
}
