//! Reads how much memory is left: on the host, and under each cgroup's limit, as in a container.

use std::fs::{File, read_to_string};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::platform::Memory;

/// The files of a cgroup's limit and its use, and the prefix of the lines in `memory.stat`.
type Names = [&'static str; 3];
const V2: Names = ["memory.max", "memory.current", ""];
const V1: Names = ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"];

#[derive(Debug)]
pub struct MemoryGauge {
    meminfo: PathBuf,
    /// This process's cgroup and those above it.
    cgroups: Vec<(PathBuf, Names)>,
}

impl MemoryGauge {
    /// `root` is `/`, except in a test.
    pub fn new(root: &Path) -> Self {
        let mut cgroups = Vec::new();
        for line in read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
            let (mount, names, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", path] => ("sys/fs/cgroup", V2, path),
                [_, "memory", path] => ("sys/fs/cgroup/memory", V1, path),
                _ => continue,
            };
            // A container may see its own cgroup at the mount's root, whatever the path says.
            let above = Path::new(path.trim_start_matches('/')).ancestors();
            cgroups.extend(above.map(|part| (root.join(mount).join(part), names)));
        }
        cgroups.retain(|(folder, [limit, ..])| folder.join(limit).exists());
        Self { meminfo: root.join("proc/meminfo"), cgroups }
    }

    pub fn read(&self) -> Memory {
        // Its length is unknown, and this room saves six reads on each create.
        let mut text = String::with_capacity(4096);
        let _ = File::open(&self.meminfo).and_then(|mut file| file.read_to_string(&mut text));
        let [mut total_mib, mut available_mib] = ["MemTotal:", "MemAvailable:"]
            .map(|key| field(&text, key).map_or(u32::MAX.into(), |kib| kib >> 10));
        for (folder, [limit, usage, prefix]) in &self.cgroups {
            let read = |name: &str| read_to_string(folder.join(name)).unwrap_or_default();
            let mib = |name: &str| read(name).trim().parse::<u64>().ok().map(|bytes| bytes >> 20);
            let Some(limit) = mib(limit).filter(|&limit| limit <= total_mib) else { continue };
            let stat = read("memory.stat");
            let cached = ["active_file", "inactive_file"]
                .map(|key| field(&stat, &format!("{prefix}{key} ")).unwrap_or(0) >> 20);
            let used = mib(usage).unwrap_or(0).saturating_sub(cached[0] + cached[1]);
            (total_mib, available_mib) = (limit, available_mib.min(limit.saturating_sub(used)));
        }
        Memory { total_mib, available_mib }
    }
}

/// The memory of a process that no file backs.
pub fn resident_mib(pid: i32) -> Option<u64> {
    let text = read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some((field(&text, "RssAnon:")? + field(&text, "RssShmem:")?) >> 10)
}

fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cgroup: &str, files: &[(&str, String)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        let meminfo = "MemTotal: 8388608 kB\nMemAvailable: 4194304 kB\n";
        let own = [("proc/self/cgroup", cgroup.into()), ("proc/meminfo", meminfo.into())];
        for (path, text) in own.iter().chain(files) {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let memory = MemoryGauge::new(root.path()).read();
        (memory.total_mib, memory.available_mib)
    }

    #[test]
    fn the_tightest_limit_counts_and_cached_files_do_not() {
        let mib = |mib: u64| (mib << 20).to_string();
        assert_eq!(read("0::/\n", &[]), (8192, 4096));
        let v2 = [
            ("sys/fs/cgroup/a/b/memory.max", "max\n".into()),
            ("sys/fs/cgroup/a/memory.max", mib(1024)),
            ("sys/fs/cgroup/a/memory.current", mib(900)),
            ("sys/fs/cgroup/a/memory.stat", format!("inactive_file {}\nactive_file 0", mib(100))),
        ];
        assert_eq!(read("0::/a/b\n", &v2), (1024, 224));
        let v1 = [
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", mib(512)),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", mib(12)),
        ];
        assert_eq!(read("4:cpu:/x\n3:memory:/docker/1\n", &v1), (512, 500));
    }
}
