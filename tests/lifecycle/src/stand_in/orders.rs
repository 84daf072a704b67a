//! The VMM's end of the link. Like a real one, it carries out some orders at once and the others in
//! turn.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use caisson_layer::{Chain, Kind, Layer, Writer};
use caisson_policy::PolicySpec;
use caisson_vmm_protocol::{FromVmm, Order, Outcome, Refusal, ToVmm, VERSION};
use caisson_wire::stream::{self, Receiver};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::agent;
use super::disk::Disk;
use super::guest::Guest;
use super::vmm::{LATENCY, Power, State, Vmm};
use super::volumes::Slot;

/// Gives the daemon's end of a new link.
pub fn link(vmm: &Arc<Vmm>) -> std::os::unix::net::UnixStream {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let (link, outbox) = mpsc::unbounded_channel();
    vmm.change(|state| {
        state.link = Some(link);
        state.send(FromVmm::Hello { version: VERSION });
        if state.power == Power::Ended {
            state.report_end();
        }
    });
    tokio::spawn(vmm.exited.clone().run_until_cancelled_owned(serve(vmm.clone(), ours, outbox)));
    theirs.into_std().unwrap()
}

async fn serve(vmm: Arc<Vmm>, socket: UnixStream, mut outbox: mpsc::UnboundedReceiver<FromVmm>) {
    let (reader, mut writer) = socket.into_split();
    let done = |id, result| vmm.read(|state| state.send(FromVmm::Done { id, result }));
    let (queue, mut waiting) = mpsc::unbounded_channel();
    let read = async {
        let mut reader = Receiver::new(reader);
        while let Ok((message, _, mut descriptors)) = reader.receive().await {
            sleep(LATENCY).await;
            match message {
                ToVmm::Order { id, order } => match vmm.change(|state| at_once(state, &order)) {
                    Some(result) => done(id, result),
                    None => queue.send((id, order, descriptors)).unwrap(),
                },
                ToVmm::Answer { id, answer } => {
                    vmm.change(|state| state.asks.remove(&id).map(|asker| asker.send(answer)));
                }
                ToVmm::Connect { .. } => agent::accept(&vmm, stream_of(descriptors.remove(0))),
            }
        }
    };
    let work = async {
        while let Some((id, order, descriptors)) = waiting.recv().await {
            done(id, in_turn(&vmm, order, descriptors).await);
        }
    };
    let write = async {
        while let Some(message) = outbox.recv().await
            && stream::write(&mut writer, &message, &[]).await.is_ok()
        {}
    };
    tokio::select! { biased; () = read => {}, () = work => {}, () = write => {} }
    vmm.change(|state| state.asks.clear());
}

fn at_once(state: &mut State, order: &Order) -> Option<Result<Outcome, Refusal>> {
    match order {
        Order::Enforce(config) if state.is_old && config.policy != PolicySpec::default() => {
            return Some(Err(refusal("unknown field")));
        }
        Order::Enforce(config) => state.gateway.enforce(config.clone()),
        Order::Traceable(is_traceable) => state.gateway.is_untraceable = !is_traceable,
        Order::RunUntil(deadline) => state.deadline = Some(*deadline),
        Order::Settle => return Some(Ok(Outcome::Settled { unused: state.gateway.settle() })),
        Order::Console => return Some(Ok(Outcome::Console(String::new()))),
        _ => return None,
    }
    Some(Ok(Outcome::Done))
}

async fn in_turn(vmm: &Vmm, order: Order, descriptors: Vec<OwnedFd>) -> Result<Outcome, Refusal> {
    let conditions = vmm.conditions.lock().clone();
    match order {
        Order::DescribeProcessor(_) => return Ok(Outcome::Processor("stand-in".into())),
        Order::Start { machine, disk_layers, memory_layers, volumes, learn: _ } => {
            sleep(conditions.start).await;
            let hangs = std::mem::take(&mut vmm.conditions.lock().next_guest_hangs);
            let mut layers = descriptors.into_iter().map(|it| Layer::open(File::from(it)).unwrap());
            let mut open =
                |count| Disk::open(&Chain::new(layers.by_ref().take(count).collect()).unwrap());
            let slots = Vec::from_iter(volumes.iter().map(|volume| Slot {
                disk: open(volume.layers),
                size_mib: volume.size_mib,
                needs_reset: !volume.is_cached,
            }));
            let disk = open(disk_layers);
            let guest: Guest = match memory_layers.checked_sub(1).and_then(|last| layers.nth(last))
            {
                Some(memory) => serde_json::from_slice(memory.attachment()).unwrap(),
                None => Guest { files: disk.files().clone(), ..Guest::default() },
            };
            if guest.lacks_slots && !slots.is_empty() {
                return Err(Refusal { incompatible: true, ..refusal("it has no slot") });
            }
            vmm.change(|state| {
                (state.memory_mib, state.disk_mib) = (machine.memory_mib, machine.disk_mib);
                (state.disk, state.guest, state.hangs) = (disk, guest, hangs);
                (state.power, state.slots) = (Power::Running, slots);
                if hangs {
                    state.disk.write(&state.guest.files);
                }
            });
            return Ok(Outcome::Started { in_use: Vec::new() });
        }
        Order::Snapshot { memory, whole, resume, whole_volumes } => {
            sleep(conditions.snapshot).await;
            let mut layers = vmm.change(|state| snapshot(state, memory, whole, resume))?;
            if descriptors.len() > layers.len() {
                layers.extend(vmm.change(|state| volume_layers(state, whole_volumes)));
            }
            send_layers(layers, descriptors).await?;
        }
        Order::SnapshotVolumes { whole } => {
            vmm.change(|state| set_power(state, Power::Paused));
            sleep(conditions.snapshot).await;
            send_layers(vmm.change(|state| volume_layers(state, whole)), descriptors).await?;
        }
        Order::Pause => vmm.change(|state| set_power(state, Power::Paused)),
        Order::Resume => vmm.change(|state| set_power(state, Power::Running)),
        Order::Commit => vmm.change(|state| {
            state.disk.commit();
            state.slots.iter_mut().for_each(|slot| slot.disk.commit());
        }),
        Order::Exit => {
            vmm.kill();
            std::future::pending().await
        }
        _ => {}
    }
    Ok(Outcome::Done)
}

fn snapshot(
    state: &mut State,
    memory: bool,
    whole: bool,
    resume: bool,
) -> Result<Vec<Vec<u8>>, Refusal> {
    if memory && state.power == Power::Ended {
        return Err(refusal("the machine has stopped"));
    }
    set_power(state, if resume { Power::Running } else { Power::Paused });
    let mut layers = vec![state.disk.layer(state.disk_mib, whole)];
    if memory {
        let (size, guest) = (u64::from(state.memory_mib) << 20, serde_json::to_vec(&state.guest));
        let writer = Writer::new(Vec::new(), Kind::Memory, size, &[], &guest.unwrap());
        layers.push(writer.unwrap().finish().unwrap());
    }
    Ok(layers)
}

fn volume_layers(state: &mut State, whole: bool) -> Vec<Vec<u8>> {
    state.slots.iter_mut().map(|slot| slot.disk.layer(slot.size_mib, whole)).collect()
}

async fn send_layers(layers: Vec<Vec<u8>>, sockets: Vec<OwnedFd>) -> Result<(), Refusal> {
    for (layer, socket) in layers.into_iter().zip(sockets) {
        stream_of(socket).write_all(&layer).await.map_err(refusal)?;
    }
    Ok(())
}

fn set_power(state: &mut State, power: Power) {
    if state.power != Power::Ended {
        state.power = power;
    }
}

fn stream_of(descriptor: OwnedFd) -> UnixStream {
    let stream = std::os::unix::net::UnixStream::from(descriptor);
    stream.set_nonblocking(true).unwrap();
    UnixStream::from_std(stream).unwrap()
}

fn refusal(message: impl ToString) -> Refusal {
    Refusal { incompatible: false, message: message.to_string() }
}
