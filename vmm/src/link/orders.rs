//! Carries out the daemon's orders: those for the gateway at once, and the rest one at a time.

use std::cell::{Cell, OnceCell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use caisson_devices::{Card, Transport};
use caisson_netstack::{Gateway, Saved};
use caisson_policy::{GatewayConfig, Policy};
use caisson_vmm_protocol::{Order, Outcome};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

use super::asks::Asks;
use super::deadline::{Deadline, boot_time};
use super::{Outbox, traces};
use crate::bus::Bus;
use crate::control::Control;
use crate::cpu::Ending;
use crate::error::{Context, Result};
use crate::machine::{Machine, Start, Started};
use crate::snapshot::{Snapshot, Volumes};

/// The sandbox, as the network's thread sees it.
pub struct Sandbox {
    pub control: Control,
    pub asks: Asks,
    ended: UnboundedSender<Ending>,
    running: OnceCell<Running>,
    has_started: Notify,
    /// What was to be enforced before there was a gateway.
    first_config: RefCell<Option<GatewayConfig>>,
    is_traceable: Cell<bool>,
    deadline: Rc<Deadline>,
}

pub struct Running {
    pub bus: Arc<Bus>,
    pub gateway: Gateway,
}

/// Whether `order` is carried out as it arrives, even while an earlier one is under way. A
/// narrower policy must not wait for a snapshot. None of these awaits anything.
pub fn is_immediate(order: &Order) -> bool {
    matches!(
        order,
        Order::Enforce(_)
            | Order::Traceable(_)
            | Order::RunUntil(_)
            | Order::RunFor(_)
            | Order::Settle
            | Order::Console
    )
}

impl Sandbox {
    pub fn new(control: Control, ended: UnboundedSender<Ending>) -> Self {
        let (asks, running, has_started, first_config) = Default::default();
        Self {
            control,
            asks,
            ended,
            running,
            has_started,
            first_config,
            is_traceable: Cell::new(true),
            deadline: Rc::default(),
        }
    }

    pub fn running(&self) -> Result<&Running> {
        self.running.get().ok_or("it has not started").to("act on the machine")
    }

    /// Waits for the machine to start. Cancel-safe.
    pub async fn started(&self) -> &Running {
        loop {
            match self.running.get() {
                Some(running) => return running,
                None => self.has_started.notified().await,
            }
        }
    }

    /// Gives nothing for [`Order::Exit`].
    pub async fn execute(
        &self,
        order: Order,
        descriptors: Vec<OwnedFd>,
        outbox: &Outbox,
    ) -> Result<Option<Outcome>> {
        match order {
            Order::DescribeProcessor(model) => {
                return Ok(Some(Outcome::Processor(self.control.describe_processor(model).await?)));
            }
            Order::ReserveMemory { memory_mib } => self.control.reserve_memory(memory_mib),
            Order::Start { machine: size, disk_layers, memory_layers, volumes, learn } => {
                let has_deadline = self.deadline.is_set();
                let start = Start {
                    size,
                    disk_layers,
                    memory_layers,
                    volumes,
                    descriptors,
                    has_deadline,
                    learn,
                };
                let Started { bus, vcpus, gateway, in_use } = self.control.start(start).await?;
                self.serve_network(bus, gateway, size.network_bytes_per_second)?;
                let gateway = self.running()?.gateway.clone();
                tokio::task::spawn_local(Rc::clone(&self.deadline).enforce(vcpus, gateway));
                if size.disk_lease_bytes.is_some() {
                    self.renew_disk_lease()?;
                }
                return Ok(Some(Outcome::Started { in_use }));
            }
            Order::Enforce(config) => match self.running.get() {
                Some(running) => running.gateway.enforce(config).to("enforce the policy")?,
                None => {
                    Policy::compile(&config.policy).to("enforce the policy")?;
                    self.first_config.replace(Some(config));
                }
            },
            Order::Traceable(traceable) => {
                self.is_traceable.set(traceable);
                if let Some(running) = self.running.get() {
                    running.gateway.set_traceable(traceable);
                }
            }
            Order::RunUntil(deadline) => self.deadline.set(deadline),
            Order::RunFor(time) => self.deadline.set(boot_time().saturating_add(time)),
            Order::Pause => self.control.call(|machine| machine.pause()).await?,
            Order::Resume => self.control.call(|machine| machine.resume()).await?,
            Order::Stage => self.control.call(Machine::stage).await?,
            Order::Snapshot { memory, whole, resume, whole_volumes } => {
                self.snapshot(descriptors, memory, [whole, whole_volumes], resume).await?;
            }
            Order::SnapshotVolumes { whole } => {
                let volumes = Volumes { sockets: descriptors, whole };
                self.control.call(|machine| machine.snapshot_volumes(volumes)).await??;
            }
            Order::Commit => self.control.call(Machine::commit).await??,
            Order::Settle => {
                let (records, unused) =
                    self.running.get().map(|running| running.gateway.settle()).unwrap_or_default();
                traces(records).for_each(|trace| drop(outbox.send(trace)));
                return Ok(Some(Outcome::Settled { unused }));
            }
            Order::Console => {
                let console = self.running.get().map(|running| running.bus.console());
                return Ok(Some(Outcome::Console(console.unwrap_or_default())));
            }
            Order::Capture => {
                let sink = descriptors
                    .into_iter()
                    .next()
                    .ok_or("no socket came with the order")
                    .to("capture")?;
                self.running()?.gateway.capture(sink);
            }
            Order::Exit => return Ok(None),
        }
        Ok(Some(Outcome::Done))
    }

    fn serve_network(
        &self,
        bus: Arc<Bus>,
        gateway: Option<Saved>,
        rate: Option<u64>,
    ) -> Result<()> {
        let card = Card::new(Arc::clone(&bus.net), rate).to("watch the network card")?;
        let gateway = Gateway::new(self.asks.clone(), gateway);
        gateway.set_traceable(self.is_traceable.get());
        self.first_config
            .take()
            .map(|config| gateway.enforce(config))
            .transpose()
            .to("enforce the policy")?;
        let running = self.running.get_or_init(|| Running { bus, gateway });
        self.has_started.notify_waiters();

        let (bus, gateway, ended) =
            (Arc::clone(&running.bus), running.gateway.clone(), self.ended.clone());
        tokio::task::spawn_local(async move {
            if let Err(error) = gateway.run(card).await {
                let reason = format!("the network card failed: {error}");
                let _ = ended.send(Ending { reason, console: bus.console() });
            }
        });
        Ok(())
    }

    fn renew_disk_lease(&self) -> Result<()> {
        let (bus, asks) = (Arc::clone(&self.running()?.bus), self.asks.clone());
        tokio::task::spawn_local(async move {
            let ask = async |used, need| asks.disk_space(used, need).await;
            bus.block.renew_lease(&bus.volumes, ask).await;
        });
        Ok(())
    }

    async fn snapshot(
        &self,
        sockets: Vec<OwnedFd>,
        memory: bool,
        [whole, whole_volumes]: [bool; 2],
        resume: bool,
    ) -> Result<()> {
        let Running { bus, gateway } = self.running()?;
        let mut sockets = sockets.into_iter();
        let mut next_socket =
            || sockets.next().ok_or("too few sockets came with the order").to("take a snapshot");
        let (disk, memory) = (next_socket()?, memory.then(next_socket).transpose()?);
        // With the card still, the gateway's state is that of the instant which is saved. The
        // guest sees nothing of a policy that comes later until the card is resumed.
        bus.net.pause();
        let memory = memory.map(|socket| (socket, gateway.save()));
        let volumes = Volumes { sockets: sockets.collect(), whole: whole_volumes };
        let order = Snapshot { disk, memory, volumes, whole, resume };
        self.control.call(|machine| machine.snapshot(order)).await?
    }
}
