//! An ordinary user on a host that forbids user namespaces and delegates no cgroup.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};

use caisson_guest_tests::{Ran, World, binary, text};
use serde_json::Value;

/// A user namespace with this machine's users, in which no further one can be made.
struct Host {
    world: World,
    holder: Child,
}

impl Host {
    fn new() -> Self {
        let world = World::empty();
        fs::set_permissions(world.path("."), fs::Permissions::from_mode(0o777)).unwrap();
        fs::copy(binary(), world.path("caisson")).unwrap();
        world.write("config.toml", "");

        let mut holder = Command::new("unshare");
        holder.args(["--user", "cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = holder.spawn().unwrap();
        holder.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{}/{map}", holder.id()), "0 0 65536").unwrap();
        }
        let host = Self { world, holder };
        let nest = || host.as_user(true, &["unshare", "--user", "true"]).status;
        assert_eq!(nest(), 0);
        host.as_root(&["sh", "-c", "echo 0 >/proc/sys/user/max_user_namespaces"]).ok();
        assert_ne!(nest(), 0);
        host
    }

    fn as_root(&self, command: &[&str]) -> Ran {
        let mut enter = self.world.program("nsenter");
        enter.args(["--user", "--target", &self.holder.id().to_string()]);
        Ran::of(enter.args(command), b"")
    }

    fn as_user(&self, in_kvm_group: bool, command: &[&str]) -> Ran {
        let groups = match in_kvm_group {
            true => format!("--groups={}", fs::metadata("/dev/kvm").unwrap().gid()),
            false => "--clear-groups".into(),
        };
        self.as_root(&[&["setpriv", "--reuid=65534", "--regid=65534", &groups], command].concat())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // This closes its input.
        self.holder.wait().unwrap();
    }
}

fn check<'a>(report: &'a Value, name: &str) -> (bool, &'a str) {
    let checks = report["checks"].as_array().unwrap();
    let check = checks.iter().find(|check| check["name"] == name);
    let check = check.unwrap_or_else(|| panic!("{name} in {report}"));
    (check["ok"] == true, text(&check["detail"]))
}

#[test]
fn a_member_of_kvm_runs_a_task_with_no_user_namespace_or_cgroup_and_doctor_says_what_is_missing() {
    let host = Host::new();
    let run = ["./caisson", "run", "--accel", "kvm", "--", "sh", "-c", "id -u; exit 3"];
    let ran = host.as_user(true, &run);
    assert_eq!((ran.status, &*ran.stdout), (3, "0\n"), "{ran:?}");

    let doctor = |in_kvm_group, status| -> Value {
        let ran = host.as_user(in_kvm_group, &["./caisson", "doctor", "--accel", "kvm", "--json"]);
        assert_eq!(ran.status, status, "{ran:?}");
        serde_json::from_str(&ran.stdout).unwrap()
    };
    host.world.write("config.toml", "jail.require = ['seccomp', 'landlock']");
    let report = doctor(true, 0);
    for (name, ok, words) in [
        ("guest", true, "Linux 6.12."),
        ("jail: landlock", true, "denies every file"),
        ("jail: mount namespace", false, "user.max_user_namespaces"),
        ("jail: cgroup", false, "Delegate=yes"),
    ] {
        let found = check(&report, name);
        assert!(found.0 == ok && found.1.contains(words), "{name}: {found:?}");
    }
    let spectre = fs::read_to_string("/sys/devices/system/cpu/vulnerabilities/spectre_v2").unwrap();
    assert_eq!(report["vulnerabilities"]["spectre_v2"], spectre.trim());
    assert!(report["smt"].is_boolean(), "{report}");

    // KVM's probe passes here, and only a real start finds the fault.
    host.world.write("config.toml", "limits.memory_mib = 1");
    let report = doctor(true, 1);
    assert!(check(&report, "kvm").0 && check(&report, "guest").1.contains("limits.memory_mib"));

    // Some hosts open it to all.
    if fs::metadata("/dev/kvm").unwrap().mode() & 0o006 == 0 {
        let report = doctor(false, 1);
        assert!(check(&report, "kvm").1.contains("usermod -aG kvm"), "{report}");
        assert!(!check(&report, "guest").0);
    }
}

#[test]
fn a_daemon_does_not_start_without_a_layer_that_its_configuration_needs() {
    let host = Host::new();
    // A daemon that starts is stopped, with status 124.
    let serve = ["timeout", "120", "./caisson", "serve", "--listen", "127.0.0.1:0", "--log", "off"];
    for (configuration, words) in [
        ("limits.cpu_percent = 50", &["limits.cpu_percent", "Delegate=yes"][..]),
        ("jail.require = ['landlock', 'cgroup']", &["not give: cgroup (", "Delegate=yes"]),
        ("jail.require = 'all'", &["pid namespace (", "user.max_user_namespaces", "cpu limit ("]),
        ("jail.require = ['selinux']", &["config.toml:1", "\"selinux\"", "landlock"]),
    ] {
        host.world.write("config.toml", configuration);
        host.as_user(true, &serve).refused(1, words);
    }
}
