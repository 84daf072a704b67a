//! The processor that a guest gets, and a host whose processor changes.

use std::fs::{self, File};
use std::io::Write;

use caisson_guest_tests::{World, text, until};
use caisson_layer::{Kind, Layer, PAGE_SIZE, Writer};
use serde_json::{Value, json};

/// AVX-512's prefetches, in EBX of CPUID's leaf 7. Only the Xeon Phi had them.
const GONE: u64 = 1 << 26;

/// Gives every saved guest a feature that this processor lacks, as if the host had lost it.
fn lose_a_feature(world: &World) {
    for path in world.files("layers").iter().map(|name| world.data().join("layers").join(name)) {
        let layer = Layer::open(File::open(&path).unwrap()).unwrap();
        if layer.kind() != Kind::Memory {
            continue;
        }
        let mut state: Value = serde_json::from_slice(layer.attachment()).unwrap();
        let leaves = state["model"]["cpuid"].as_array_mut().unwrap();
        let ebx = &mut leaves.iter_mut().find(|leaf| leaf[0] == 7).unwrap()[2][1];
        *ebx = json!(ebx.as_u64().unwrap() | GONE);

        let stored: u64 = layer.runs().iter().filter(|run| !run.zero).map(|run| run.pages).sum();
        let bytes = fs::read(&path).unwrap();
        let end = bytes.len() - size_of::<u32>();
        let pages = &bytes[end - usize::try_from(stored * PAGE_SIZE).unwrap()..end];
        fs::remove_file(&path).unwrap();
        let (file, state) = (File::create(&path).unwrap(), state.to_string());
        let mut writer =
            Writer::new(file, Kind::Memory, layer.size(), layer.runs(), state.as_bytes()).unwrap();
        writer.write_all(pages).unwrap();
        writer.finish().unwrap();
    }
}

#[test]
fn a_host_that_loses_a_feature_strands_no_pool_and_no_sandbox() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({ "name": "job" }));
    sandbox.sh("echo on-disk >/file; echo in-memory >/dev/shm/file");
    let sleeping = sandbox.start("sleep 9999");
    sandbox.post("/resume", json!({ "disk_only": true })).problem(409, "conflict", &["suspend"]);
    daemon.stop();

    lose_a_feature(&world);
    world.configure("[[pools]]\nsize = 1\n");
    let daemon = world.serve();
    let bearer = format!("Bearer {}", daemon.token);
    until("the pool to be full", || {
        let metrics = daemon.try_send("GET", "/metrics", &[("authorization", &bearer)], b"");
        String::from_utf8(metrics.unwrap().bytes(200)).unwrap().contains("caisson_pool_ready 1")
    });

    let (sandbox, words) = (daemon.sandbox("job"), ["EBX[26]", "disk_only"]);
    let before = (sandbox.info(), sandbox.trace(""), sandbox.get(&sleeping).json(200));
    for (route, body) in [
        ("/resume", json!({})),
        ("/commands", json!({ "shell": "true" })),
        ("/fork", json!({})),
        ("/rollback", json!({ "snapshot": "curl" })),
    ] {
        sandbox.post(route, body).problem(409, "incompatible", &words);
    }
    daemon.post("/sandboxes", json!({ "snapshot": "curl" })).problem(409, "incompatible", &words);
    assert_eq!((sandbox.info(), sandbox.trace(""), sandbox.get(&sleeping).json(200)), before);

    world.cli(&["resume", "job", "--disk-only"]).ok();
    let lost = sandbox.wait(&sleeping);
    assert!(lost["state"] == "lost" && text(&lost["error"]).contains("memory"), "{lost}");
    assert_eq!(sandbox.sh("cat /file; ls /dev/shm; echo again >/dev/shm/file"), "on-disk\n");
    sandbox.change("suspend");
    assert_eq!(sandbox.sh("cat /dev/shm/file"), "again\n");
}

#[test]
fn a_new_guest_gets_the_cpu_model_and_a_saved_one_keeps_its_own() {
    let world = World::new();
    world.set_cpu_model("x86-64-v5");
    world.cli(&["run", "--", "true"]).refused(125, &["config.toml:1", "x86-64-v5", "x86-64-v"]);
    if !fs::read_to_string("/proc/cpuinfo").unwrap().contains(" avx512f ") {
        world.set_cpu_model("x86-64-v4");
        world.cli(&["run", "--", "true"]).refused(125, &["cpu_model", "avx512f, avx512dq"]);
    }

    world.set_cpu_model("x86-64-v2");
    let daemon = world.serve();
    let [new, saved] = [json!({}), json!({ "snapshot": "curl" })].map(|from| daemon.create(from));
    new.change("suspend");
    // Not AVX2, which a guest on the emulated host turns off along with XSAVE.
    let has = |flags: Vec<String>| ["sse4_2", "aes", "bmi2"].map(|it| flags.contains(&it.into()));
    assert_eq!((has(new.cpu_flags()), has(saved.cpu_flags())), ([true, true, false], [true; 3]));
}
