//! Random calls, timers, failures and restarts, checked against a model of what was acknowledged.
//!
//! A seed fixes the calls and their times. The order in which the daemon's threads run may still
//! vary, so a run that fails prints all that happened.

mod calls;
mod ending;
mod register;
mod script;
mod state;

use std::cell::RefCell;
use std::panic::resume_unwind;
use std::rc::Rc;

use caisson_lifecycle_tests::{Conditions, TestHost, pass};
use caisson_model::Code;
use tokio::task::{JoinError, JoinSet, LocalSet};

use self::calls::Client;
use self::script::{PLENTY_MIB, Script};
use self::state::Model;
use crate::seeds::each_seed;

const STEPS_PER_DAEMON: std::ops::Range<usize> = 5..30;

#[test]
fn each_acknowledged_call_holds_and_nothing_leaks() {
    each_seed(200, |seed, history| {
        run(seed, &Rc::new(Model { history, ..Model::default() }.into()))
    });
}

fn run(seed: u64, model: &Rc<RefCell<Model>>) {
    let mut host = TestHost::new();
    let (machines, disk, layers) = (host.machines.clone(), host.disk.clone(), host.disk.layers());
    let mut script = Script::new(seed, disk.clone());
    for restarts_left in (0..script.random.u8(1..4)).rev() {
        let mut life = async |client: Client| {
            let mut calls = JoinSet::new();
            model.borrow_mut().after_restart();
            for creation in model.borrow().unanswered.clone() {
                let client = client.clone();
                calls.spawn_local(async move { client.create(creation).await });
            }
            for _ in 0..script.random.usize(STEPS_PER_DAEMON) {
                script.step(&client, &mut calls).await;
                std::iter::from_fn(|| calls.try_join_next()).for_each(rethrow);
            }
            if restarts_left == 0 {
                client.note("the failures are over");
                *machines.conditions() = Conditions::default();
                disk.leave_free(PLENTY_MIB);
                while let Some(call) = calls.join_next().await {
                    rethrow(call);
                }
                pass(ending::SETTLING_SECONDS).await;
                ending::check_sandboxes(&client).await;
                ending::delete_everything(&client).await;
                assert_eq!(disk.layers(), layers);
            } else if script.random.u8(..3) == 0 {
                stop(&client).await;
                std::iter::from_fn(|| calls.try_join_next()).for_each(rethrow);
            } else {
                kill(&client);
            }
        };
        host.run(async |caisson| {
            let client = Client { caisson, machines: machines.clone(), model: model.clone() };
            LocalSet::new().run_until(life(client)).await;
        });
    }
}

/// As at SIGTERM.
async fn stop(client: &Client) {
    client.note("the daemon stops");
    client.model.borrow_mut().excuse(Code::Unavailable);
    client.caisson.clone().close().await;
    let model = &mut *client.model.borrow_mut();
    model.excused.retain(|&code| code != Code::Unavailable);
    if model.excused.contains(&Code::DiskFull) {
        // What the disk had no room for was only in the daemon's memory.
        model.sandboxes.iter_mut().for_each(|known| known.traced = 0);
    } else if !model.sandboxes.iter().any(|known| known.may_fail) && !model.may_any_fail {
        assert_eq!(client.machines.vmms().len(), 0, "a VMM is left");
    }
}

fn kill(client: &Client) {
    client.note("the daemon is killed");
    let model = &mut *client.model.borrow_mut();
    model.may_any_fail |= model.excused.contains(&Code::SandboxFailed);
    // Verdicts on their way to the database are lost.
    model.sandboxes.iter_mut().for_each(|known| known.traced = 0);
}

fn rethrow(call: Result<(), JoinError>) {
    call.unwrap_or_else(|error| resume_unwind(error.into_panic()));
}
