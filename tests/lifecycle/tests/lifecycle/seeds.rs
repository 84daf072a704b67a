//! Runs a model test on many seeds.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use caisson_model::Time;
use tracing_subscriber::fmt::format::Writer;

/// What has happened, to be printed if the seed fails.
pub type History = Rc<RefCell<Vec<String>>>;

/// `short` seeds under `make test`, 10,000 under `make test-long`, or just `CAISSON_TEST_SEED`,
/// and then with the daemons' log.
pub fn each_seed(short: u64, run: impl Fn(u64, History) + Sync) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let count = if std::env::var_os("CAISSON_TEST_LONG").is_some() { 10_000 } else { short };
    let first = number("CAISSON_TEST_FIRST_SEED").unwrap_or(0);
    let seeds = number("CAISSON_TEST_SEED").map_or(first..first + count, |seed| seed..seed + 1);
    if seeds.clone().count() == 1 {
        let now: fn(&mut Writer) -> std::fmt::Result = |out| write!(out, "{}", Time::now());
        let _ = tracing_subscriber::fmt().with_timer(now).with_test_writer().try_init();
    }
    let (threads, has_failed) =
        (std::thread::available_parallelism().unwrap().get(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for thread in 0..threads {
            let (seeds, has_failed, run) =
                (seeds.clone().skip(thread).step_by(threads), &has_failed, &run);
            scope.spawn(move || {
                for seed in seeds.take_while(|_| !has_failed.load(Relaxed)) {
                    let history = History::default();
                    if catch_unwind(AssertUnwindSafe(|| run(seed, history.clone()))).is_err() {
                        println!("{}\nCAISSON_TEST_SEED={seed}", history.borrow().join("\n"));
                        has_failed.store(true, Relaxed);
                    }
                }
            });
        }
    });
    assert!(!has_failed.into_inner(), "a seed failed");
    println!("{} seeds ran clean", seeds.count());
}
