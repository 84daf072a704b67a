//! The link, with the test as the daemon. Nothing serves the first thread's jobs, so an order that
//! needs the machine stays under way for ever, as a long snapshot does.

use std::os::unix::net as blocking;

use caisson_policy::GatewayConfig;
use caisson_vmm_protocol::Outcome;
use caisson_wire::stream::read;

use super::*;
use crate::control;

async fn order(daemon: &mut UnixStream, id: u64, order: Order) {
    write(daemon, &ToVmm::Order { id, order }, &[]).await.unwrap();
}

async fn next(daemon: &mut UnixStream) -> FromVmm {
    let deadline = std::time::Duration::from_secs(60);
    tokio::time::timeout(deadline, read(daemon)).await.unwrap().unwrap().0
}

async fn outcome(daemon: &mut UnixStream, expected: u64) -> Outcome {
    match next(daemon).await {
        FromVmm::Done { id, result } if id == expected => result.unwrap(),
        other => panic!("{other:?} came before the answer to order {expected}"),
    }
}

/// Runs `test` with a first daemon's socket, the listener's path, and a way to end the machine.
fn run(test: impl AsyncFnOnce(UnixStream, &std::path::Path, UnboundedSender<Ending>)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = blocking::UnixListener::bind(&path).unwrap();
        let (mut daemon, vmm) = UnixStream::pair().unwrap();
        let ((control, _jobs), (ended, endings)) = (control::channel(), unbounded_channel());
        let sandbox = Rc::new(Sandbox::new(control, ended.clone()));
        let (work_queue, queue) = unbounded_channel();
        let link = Link::new(Rc::clone(&sandbox), work_queue, endings);
        spawn_local(link.run(vmm.into_std().unwrap().into(), Some(listener.into())));
        spawn_local(run_queue(sandbox, queue));
        assert!(matches!(next(&mut daemon).await, FromVmm::Hello { .. }));
        test(daemon, &path, ended).await;
    });
}

#[test]
fn orders_for_the_gateway_pass_a_long_order_and_the_others_wait() {
    run(async |mut daemon, _, _| {
        order(&mut daemon, 1, Order::Stage).await;
        // With no machine this would be refused at once, if it had its turn.
        order(&mut daemon, 2, Order::Capture).await;
        let enforce = Order::Enforce(GatewayConfig::default());
        let deadline = Order::RunUntil(std::time::Duration::ZERO);
        for (id, immediate) in
            (3..).zip([enforce, Order::Traceable(false), deadline, Order::Settle, Order::Console])
        {
            order(&mut daemon, id, immediate).await;
            outcome(&mut daemon, id).await;
        }
    });
}

#[test]
fn a_vmm_whose_guest_has_ended_stays_and_tells_each_daemon_the_first_cause_once() {
    run(async |mut daemon, path, ended| {
        for reason in ["the guest rebooted", "another vCPU stopped"] {
            assert!(ended.send(Ending { reason: reason.into(), console: String::new() }).is_ok());
        }
        for id in 0..3 {
            let told = next(&mut daemon).await;
            assert!(
                matches!(told, FromVmm::Ended { reason, .. } if reason == "the guest rebooted")
            );
            order(&mut daemon, id, Order::Console).await;
            outcome(&mut daemon, id).await;

            daemon = UnixStream::connect(path).await.unwrap();
            assert!(matches!(next(&mut daemon).await, FromVmm::Hello { .. }));
        }
    });
}
