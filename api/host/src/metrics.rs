//! What this process has counted, for Prometheus. No label holds anything that a guest or a caller
//! chose freely, so the number of series is bounded.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use caisson_launch::EmulatedStatus;
use caisson_model::text::word;
use caisson_model::{Error, Event, Result, SandboxState};
use caisson_policy::Verdict;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::admission::Room;

type Labelled<M, const N: usize = 1> = Family<[(&'static str, String); N], M>;

#[derive(Debug)]
pub struct Metrics {
    /// Locked for a scrape, which sets the gauges.
    registry: Mutex<Registry>,
    sandboxes: Labelled<Gauge>,
    pool_ready: Gauge,
    pool_size: Gauge,
    layer_bytes: Gauge,
    fetched_bytes: Counter,
    free_memory: Gauge,
    memory_used: Gauge<f64, AtomicU64>,
    draining: Gauge,
    leased: Gauge,
    emulated: Gauge,
    emulated_restarts: Counter,
    creates: Labelled<Counter>,
    create_seconds: Histogram,
    commands: Labelled<Counter>,
    verdicts: Labelled<Counter, 2>,
    responses: Labelled<Counter>,
}

/// What is measured for each scrape.
pub struct Gauges {
    pub states: Vec<SandboxState>,
    pub pool_ready: usize,
    pub pool_size: usize,
    pub layer_bytes: u64,
    pub fetched_bytes: u64,
    pub room: Room,
    pub is_draining: bool,
    pub has_lease: bool,
    pub emulated: Option<EmulatedStatus>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("caisson");
        let all = &mut registry;
        let create_seconds = Histogram::new(exponential_buckets(0.001, 2.0, 18));
        all.register("create_seconds", "How long a create took to succeed", create_seconds.clone());
        let metrics = Self {
            sandboxes: add(all, "sandboxes", "Sandboxes, by state"),
            pool_ready: add(all, "pool_ready", "Unclaimed sandboxes in the pools"),
            pool_size: add(all, "pool_size", "How many the pools are to hold"),
            layer_bytes: add(all, "layer_bytes", "The size of the layers in the data folder"),
            fetched_bytes: add(
                all,
                "fetched_bytes",
                "The size of the layers fetched from the bucket",
            ),
            free_memory: add(all, "free_memory_bytes", "The memory that guests can still get"),
            memory_used: add(all, "memory_used_ratio", "How full this host is, from 0 to 1"),
            draining: add(all, "draining", "1 while this host takes no work"),
            leased: add(all, "leased", "0 while guests stand still for want of a lease"),
            emulated: add(all, "emulated", "1 if VMMs run on an emulated host, and not on KVM"),
            emulated_restarts: add(all, "emulated_restarts", "Emulated hosts that were replaced"),
            creates: add(all, "creates", "Creates, by outcome: ok, or the error's code"),
            create_seconds,
            commands: add(all, "commands", "Commands that have ended, by how"),
            verdicts: add(all, "verdicts", "The gateways' verdicts"),
            responses: add(all, "http_responses", "The API's answers, by status"),
            registry: Mutex::new(registry),
        };
        // A series that starts at 1 hides its first event from `rate`.
        drop(metrics.creates.get_or_create(&[("outcome", "ok".into())]));
        for how in ["exited", "timed_out", "lost"] {
            drop(metrics.commands.get_or_create(&[("outcome", how.into())]));
        }
        for kind in ["dns", "connect", "request"] {
            metrics.add_verdicts(kind, Verdict::Allow, 0);
            metrics.add_verdicts(kind, Verdict::Deny, 0);
        }
        metrics
    }

    pub fn created<T>(&self, outcome: &Result<T>, took: Duration) {
        if outcome.is_ok() {
            self.create_seconds.observe(took.as_secs_f64());
        }
        let outcome = outcome.as_ref().map_or_else(|error| word(&error.code()), |_| "ok".into());
        self.creates.get_or_create(&[("outcome", outcome)]).inc();
    }

    /// Counts a command, by the event that traces its end.
    pub fn ended(&self, event: &Event) {
        let how = event.facts.reason.clone().unwrap_or_default();
        self.commands.get_or_create(&[("outcome", how)]).inc();
    }

    pub fn judged(&self, event: &Event) {
        if let Some(verdict) = event.verdict {
            self.add_verdicts(&word(&event.kind), verdict, event.count);
        }
    }

    pub fn answered(&self, status: u16) {
        self.responses.get_or_create(&[("status", status.to_string())]).inc();
    }

    fn add_verdicts(&self, kind: &str, verdict: Verdict, count: u64) {
        let labels = [("kind", kind.into()), ("verdict", word(&verdict))];
        self.verdicts.get_or_create(&labels).inc_by(count);
    }

    /// Everything, in Prometheus's text format.
    pub(crate) fn render(&self, now: Gauges) -> Result<String> {
        use SandboxState::{Failed, Paused, Running, Suspended};
        let set = |gauge: &Gauge, value: usize| gauge.set(value.try_into().unwrap_or(i64::MAX));
        let registry = self.registry.lock();
        for state in [Running, Paused, Suspended, Failed] {
            let count = now.states.iter().filter(|&&found| found == state).count();
            set(&self.sandboxes.get_or_create(&[("state", word(&state))]), count);
        }
        set(&self.pool_ready, now.pool_ready);
        set(&self.pool_size, now.pool_size);
        self.layer_bytes.set(now.layer_bytes.cast_signed());
        self.fetched_bytes.inc_by(now.fetched_bytes.saturating_sub(self.fetched_bytes.get()));
        self.free_memory.set((now.room.free_mib << 20).cast_signed());
        self.memory_used.set(now.room.used_ratio);
        self.draining.set(now.is_draining.into());
        self.leased.set(now.has_lease.into());
        let emulated = now.emulated;
        self.emulated.set(emulated.is_some().into());
        let restarts = emulated.map_or(0, |status| status.restarts);
        self.emulated_restarts.inc_by(restarts.saturating_sub(self.emulated_restarts.get()));

        let mut text = String::new();
        encode_registry(&mut text, &registry).map_err(Error::internal)?;
        Ok(name_counters_in_full(text))
    }
}

/// The library writes OpenMetrics, which describes the samples `x_total` under the name `x`.
/// Prometheus's own format, which every scraper and promtool read, differs in only that.
fn name_counters_in_full(text: String) -> String {
    let counters =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(text.clone(), |text, name| {
        text.replace(&format!(" {name} "), &format!(" {name}_total "))
    })
}
