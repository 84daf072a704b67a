//! The gateway's thread. As in a VMM, it runs alone on a single-threaded runtime.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;

use caisson_netstack::{EVENTS_PER_TURN, Gateway};
use caisson_policy::Record;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use super::daemon::RigDaemon;
use super::link::Tap;
use crate::TIME_LIMIT;

type Order = Box<dyn FnOnce(&Gateway) + Send>;

#[derive(Default)]
pub(super) struct Trace {
    pub(super) records: Mutex<Vec<Record>>,
    pub(super) grew: Condvar,
}

impl Trace {
    pub(super) fn add(&self, records: Vec<Record>) {
        self.records.lock().unwrap().extend(records);
        self.grew.notify_all();
    }
}

pub(super) struct Worker {
    running: Option<(mpsc::UnboundedSender<Order>, JoinHandle<()>)>,
    pub(super) trace: Arc<Trace>,
}

impl Worker {
    pub(super) fn start(daemon: RigDaemon, tap: OwnedFd) -> Self {
        let (orders, mut inbox) = mpsc::unbounded_channel::<Order>();
        let trace = Arc::new(Trace::default());
        let collected = Arc::clone(&trace);
        let serve = async move || {
            let gateway = Gateway::new(daemon, None);
            #[allow(deprecated, reason = "its successor is unsafe; an `OwnedFd` stays open")]
            let (serving, tap) = (gateway.clone(), Tap(AsyncFd::new(tap).unwrap()));
            let mut link = tokio::task::spawn_local(async move { serving.run(tap).await });
            loop {
                tokio::select! {
                    ended = &mut link => panic!("the gateway stopped: {ended:?}"),
                    records = gateway.records() => collected.add(records),
                    order = inbox.recv() => match order {
                        Some(order) => order(&gateway),
                        None => break,
                    },
                }
            }
        };
        let thread = std::thread::Builder::new().name("gateway".into()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .max_io_events_per_tick(EVENTS_PER_TURN)
                .build();
            tokio::task::LocalSet::new().block_on(&runtime.unwrap(), serve());
        });
        Self { running: Some((orders, thread.unwrap())), trace }
    }

    /// Runs `order` on the gateway's thread, and waits for it.
    pub(super) fn call<T: Send + 'static>(
        &self,
        order: impl FnOnce(&Gateway) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = std::sync::mpsc::channel();
        let order = Box::new(move |gateway: &Gateway| drop(reply.send(order(gateway))));
        let _ = self.running.as_ref().unwrap().0.send(order);
        answer.recv_timeout(TIME_LIMIT).expect("the gateway's thread has died or is stuck")
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let (orders, thread) = self.running.take().unwrap();
        drop(orders);
        if !std::thread::panicking() {
            thread.join().expect("the gateway's thread panicked");
        } else if let Ok(records) = self.trace.records.lock() {
            eprintln!("the gateway's last records:");
            for record in &records[records.len().saturating_sub(15)..] {
                eprintln!("{}", serde_json::to_string(record).unwrap());
            }
        }
    }
}
