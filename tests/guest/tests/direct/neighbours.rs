//! One guest's floods are its own problem.

use caisson_guest_tests::{World, memory_kib, text, until};
use serde_json::json;

const GUEST_MIB: u64 = 128;
/// What docs/jail.md allows a VMM beside its guest's memory, and a margin for the daemon.
const VMM_MIB: u64 = 512;
const DAEMON_MIB: u64 = 64;

#[test]
fn a_neighbour_works_while_a_guest_floods_cpu_disk_output_packets_and_connections() {
    let world = World::new();
    world.configure("[limits]\noutput_mib = 2\nguest_timeout_seconds = 500\n");
    let daemon = world.serve();
    let host = world.host("allowed.test");
    let policy = json!({ "allow": [host] });
    let flooder = daemon.create(json!({ "memory_mib": GUEST_MIB, "policy": policy }));
    let (vmm, serving) = (world.vmms()[0], daemon.pid().as_raw_pid());
    let neighbour = daemon.create(json!({ "policy": policy }));
    let before = memory_kib(serving, "RssAnon:");

    let connect = host.replace(':', " ");
    let floods = [
        "while :; do n=0; while [ $((n += 1)) -lt 999 ]; do :; done; echo spun; done".into(),
        "while dd if=/bin/busybox of=/flood bs=1M conv=fsync 2>&-; do echo written; done".into(),
        "yes output".into(),
        "while :; do ping -q -c 200 -i 0.001 -W 1 -s 9000 192.0.2.1; done".into(),
        format!("while :; do for n in $(seq 20); do nc {connect} -e sleep 20 & done; echo held; wait; done"),
        "while :; do nslookup -type=a $((n += 1)).flood.test; done".to_owned(),
    ]
    .map(|line| flooder.start(&line));
    let printed = |flood: &String| flooder.get(flood).json(200)["stdout_bytes"].as_u64().unwrap();

    let (mut vmm_kib, mut daemon_kib) = (0, 0);
    until("every flood to have shown its effect", || {
        let said = neighbour.sh(&format!("wget -q -O- http://{host}/"));
        assert_eq!(said.trim(), "hello from allowed.test");
        vmm_kib = vmm_kib.max(memory_kib(vmm, "RssAnon:"));
        daemon_kib = daemon_kib.max(memory_kib(serving, "RssAnon:").saturating_sub(before));
        floods.iter().all(|flood| printed(flood) > 0) && printed(&floods[2]) > 16 << 20
    });
    println!("the flooding VMM held {vmm_kib} KiB, and the daemon grew by {daemon_kib} KiB");
    assert!(vmm_kib < (GUEST_MIB + VMM_MIB) << 10 && daemon_kib < DAEMON_MIB << 10);
    assert!(floods.iter().all(|flood| text(&flooder.get(flood).json(200)["state"]) == "running"));
    let stored = world.data().join("output").join(&flooder.id).read_dir().unwrap();
    let stored: u64 = stored.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(stored < 8 << 20, "{stored} bytes of output are stored");
    assert!(
        !flooder.trace("verdict=deny").is_empty() && neighbour.trace("verdict=deny").is_empty()
    );
    flooder.delete();
}
