//! The limits of the control groups that a process is in, under cgroup v1 and v2.

use super::Process;
use super::procfs::{self, Status};
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, statfs};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// cgroup v1 writes "no limit" as a number near the largest.
const UNLIMITED: u64 = 1 << 62;

/// What the kernel allows a process and its neighbours, and how much of it they use.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// The tightest memory limit of the group and its ancestors, in bytes.
    pub memory_limit: Option<u64>,
    /// The memory charged to the group with that limit, without the file cache that the kernel can drop.
    pub memory_used: Option<u64>,
    /// The tightest CPU quota, in cores.
    pub cpu_quota: Option<f64>,
    /// Scheduling periods so far in the group with that quota.
    pub periods: u64,
    /// Those in which the quota ran out.
    pub throttled_periods: u64,
    /// Whether the group is frozen.
    pub frozen: bool,
}

impl Limits {
    /// The limits of `process`, as far as its groups are visible from here.
    pub fn of(process: &Process) -> Self {
        let mut limits = Self::default();
        for group in groups(process, &memberships(process)) {
            let text = |name: &str| procfs::text(group.join(name)).unwrap_or_default();
            let number = |name: &str| text(name).trim().parse::<u64>().ok();
            let entry = |name: &str, key: &str| Status::read(group.join(name)).ok()?.value::<u64>(key, 0);

            let memory_limit = number("memory.max").or_else(|| number("memory.limit_in_bytes"));
            if memory_limit.is_some_and(|limit| limit < limits.memory_limit.unwrap_or(UNLIMITED)) {
                let cache = |list: &str| {
                    entry("memory.stat", &format!("total_{list}")).or_else(|| entry("memory.stat", list)).unwrap_or(0)
                };
                let charged = number("memory.current").or_else(|| number("memory.usage_in_bytes"));
                limits.memory_limit = memory_limit;
                limits.memory_used =
                    charged.map(|used| used.saturating_sub(cache("inactive_file") + cache("active_file")));
            }

            let v2_quota = text("cpu.max")
                .split_once(' ')
                .and_then(|(quota, period)| quota.parse().ok().zip(period.trim().parse().ok()));
            let quota = v2_quota.or_else(|| number("cpu.cfs_quota_us").zip(number("cpu.cfs_period_us")));
            let cores = quota.map(|(quota, period)| quota as f64 / period as f64);
            if cores.is_some_and(|cores| cores < limits.cpu_quota.unwrap_or(f64::INFINITY)) {
                limits.cpu_quota = cores;
                limits.periods = entry("cpu.stat", "nr_periods").unwrap_or(0);
                limits.throttled_periods = entry("cpu.stat", "nr_throttled").unwrap_or(0);
            }

            limits.frozen |= is_frozen_group(&group);
        }
        limits
    }
}

fn is_frozen_group(group: &Path) -> bool {
    procfs::text(group.join("freezer.state")).is_ok_and(|state| state.starts_with("FR"))
        || Status::read(group.join("cgroup.events")).is_ok_and(|events| events.value("frozen", 0) == Some(1))
}

/// As [`Limits::frozen`], for a fraction of the work.
pub fn is_frozen(process: &Process) -> bool {
    // The topmost group that rsa sees cannot be frozen while rsa runs.
    let may_freeze = |line: &&str| (line.starts_with("0::") || line.contains("freezer")) && !line.ends_with(":/");
    let memberships = memberships(process).lines().filter(may_freeze).collect::<Vec<_>>().join("\n");
    !memberships.is_empty() && groups(process, &memberships).iter().any(|group| is_frozen_group(group))
}

fn memberships(process: &Process) -> String {
    procfs::text(process.proc_path("cgroup")).unwrap_or_default()
}

/// The folders of the process's groups and their ancestors, in each hierarchy that is mounted here.
fn groups(process: &Process, memberships: &str) -> Vec<PathBuf> {
    let mounts = String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").unwrap_or_default()).into_owned();
    let folders_in = |mount: &str| {
        let (place, kind) = mount.split_once(" - ")?;
        let (place, kind): (Vec<&str>, Vec<&str>) = (place.split(' ').collect(), kind.split(' ').collect());
        let (mount_root, mount_point, options) = (*place.get(3)?, Path::new(place.get(4)?), *kind.get(2)?);
        let group = memberships.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let is_here = match kind[0] {
                "cgroup2" => controllers.is_empty(),
                "cgroup" => controllers.split(',').any(|name| {
                    ["memory", "cpu", "freezer"].contains(&name) && options.split(',').any(|option| option == name)
                }),
                _ => false,
            };
            is_here.then_some(Path::new(group))
        })?;
        let inside = group.strip_prefix(mount_root).ok().filter(|inside| !inside.starts_with(".."))?;
        Some(inside.ancestors().map(|ancestor| mount_point.join(ancestor)).collect::<Vec<_>>())
    };
    let visible: Vec<PathBuf> = mounts.lines().filter_map(folders_in).flatten().collect();
    if !memberships.contains(":/..") {
        return visible;
    }
    // The process is outside this cgroup namespace, as it is for a sidecar. Its container mounts its own groups.
    let is_group = |folder: &PathBuf| {
        statfs(folder).is_ok_and(|system| [CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC].contains(&system.filesystem_type()))
    };
    ["", "memory", "cpu", "freezer"]
        .map(|name| process.proc_path("root/sys/fs/cgroup").join(name))
        .into_iter()
        .filter(is_group)
        .collect()
}
