//! How many workers this host has room for.

use std::fs;
use std::path::Path;

/// QEMU's own memory, with its translated code, and the reader's caches.
const WORKER_OVERHEAD_BYTES: u64 = 512 << 20;

/// The processors that this process may use.
pub fn processors() -> u32 {
    std::thread::available_parallelism().map_or(1, |count| u32::try_from(count.get()).unwrap_or(u32::MAX))
}

/// The memory that a worker may come to need, for a guest with so much RAM.
pub fn worker_bytes(guest_bytes: u64) -> u64 {
    guest_bytes.saturating_add(WORKER_OVERHEAD_BYTES)
}

/// One worker for each processor, as far as they fit in the memory limit of this process's control group.
pub fn default_workers(guest_bytes: u64) -> u32 {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = memory_limit(&groups, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX);
    let fitting = u32::try_from(limit / worker_bytes(guest_bytes)).unwrap_or(u32::MAX);
    fitting.clamp(1, processors())
}

/// The lowest limit of a process's groups and their ancestors. Slurm, for one, sets it on a job and not on its tasks.
fn memory_limit(groups: &str, mount: &Path) -> Option<u64> {
    let limit_of_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit_of = |group: &Path| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit_of).min()
    };
    groups.lines().filter_map(limit_of_hierarchy).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_process_counts_in_both_versions_of_control_groups() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("slurm/memory.max", "9000\n"),
            ("slurm/job/memory.max", "4000\n"),
            ("slurm/job/task/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(memory_limit("0::/slurm/job/task\n", mount.path()), Some(4000));
        // A container sees its own group at the root, under the name that the host has for it.
        assert_eq!(memory_limit("5:cpu:/slurm\n4:memory:/docker/a1\n0::/\n", mount.path()), Some(7000));
        assert_eq!(memory_limit("0::/user\n", mount.path()), None);
    }
}
