//! What KVM counts during a create and a command. Unlike times, emulation leaves these much as they are.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};

use super::beside::answering;
use super::{Host, await_prestart, serve, start, usual};
use crate::figures::{Comparison, Round};
use crate::rounds::{FEW_ROUNDS, compare};

/// Has a folder for each VM, with a file for each count.
const KVM: &str = "/sys/kernel/debug/kvm";

pub fn exits(host: &Host) -> io::Result<Vec<Comparison>> {
    // KVM counts an access to a device's registers only if it leaves that to the VMM.
    beside(host, &[("exits to the VMM", &["mmio_exits", "io_exits", "signal_exits"])])
}

pub fn faults(host: &Host) -> io::Result<Vec<Comparison>> {
    let kinds = [("the guest's page faults", &["pf_taken"][..]), ("all exits to KVM", &["exits"])];
    beside(host, &kinds)
}

fn beside(host: &Host, kinds: &[(&str, &[&str])]) -> io::Result<Vec<Comparison>> {
    have_run()?;
    let (peer, (world, daemon)) = (host.peer()?, serve(""));
    let measure = |&(work, names): &(&str, &[&str])| {
        let ours = || {
            let (round, sandbox) = counted(names, || start(&daemon, &usual()))?;
            sandbox.delete();
            await_prestart(&world);
            Ok(round)
        };
        let theirs = || Ok(counted(names, || answering(peer.restore("base")?))?.0);
        compare(work, "count", FEW_ROUNDS, ("caisson", &ours), ("Firecracker", &theirs))
    };
    kinds.iter().map(measure).collect()
}

/// The sum of these counts for the VM that first runs during `work`, and what that gives.
fn counted<T>(names: &[&str], work: impl FnOnce() -> io::Result<T>) -> io::Result<(Round, T)> {
    let (before, made, after) = (have_run()?, work()?, have_run()?);
    let [vm] = after.difference(&before).collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("another VM started on this host meanwhile; try again"));
    };
    let sum = names.iter().map(|name| read(vm.join(name))).sum::<io::Result<f64>>()?;
    Ok((sum.into(), made))
}

/// The folders of the VMs whose guests have run.
fn have_run() -> io::Result<BTreeSet<PathBuf>> {
    let entries = fs::read_dir(KVM).map_err(|error| {
        let advice = format!("cannot read {KVM} ({error}); mount debugfs, and run as root");
        io::Error::new(io::ErrorKind::Unsupported, advice)
    })?;
    let folders = entries.flatten().map(|entry| entry.path());
    Ok(folders.filter(|vm| read(vm.join("exits")).is_ok_and(|exits| exits > 0.0)).collect())
}

fn read(count: PathBuf) -> io::Result<f64> {
    fs::read_to_string(count)?.trim().parse().map_err(io::Error::other)
}
