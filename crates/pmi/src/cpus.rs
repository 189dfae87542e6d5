//! How much processor this process may use: its affinity mask and its cgroup's quota.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, getppid};
use rustix::thread::{CpuSet, sched_getaffinity};

/// The CPUs on which this process may run, in rising order. Empty if the kernel does not say.
pub fn allowed() -> Vec<usize> {
    allowed_to(None)
}

fn allowed_to(process: Option<Pid>) -> Vec<usize> {
    let members = |set: CpuSet| (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect();
    sched_getaffinity(process).map(members).unwrap_or_default()
}

/// How many of `cpus` CPUs this process's cgroup can keep busy at once. At least 1.
pub fn within_quota(cpus: usize) -> usize {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    quota(Path::new("/sys/fs/cgroup"), &groups).map_or(cpus, |quota| quota.min(cpus)).max(1)
}

/// Guesses the CPUs that `ranks` ranks of this host have in all, when the launcher does not say.
///
/// Ranks may share one mask or each have their own. Either way they have no more than a mask's
/// worth each, and no more than their launcher had to hand out.
pub(crate) fn estimate(ranks: usize) -> usize {
    let own = allowed().len();
    let granted = std::env::var("SLURM_CPUS_ON_NODE").ok().and_then(|cpus| cpus.parse().ok());
    let pool = allowed_to(getppid()).len().min(granted.unwrap_or(usize::MAX));
    within_quota(pool.clamp(own, own * ranks.max(1)))
}

/// The tightest quota, in whole CPUs, on the groups of a `/proc/self/cgroup` and their ancestors.
fn quota(mount: &Path, groups: &str) -> Option<usize> {
    let of_group = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, files): (_, &[&str]) = match controllers {
            "" => (mount.to_owned(), &["cpu.max"]),
            _ if controllers.split(',').any(|name| name == "cpu") => {
                (mount.join("cpu"), &["cpu.cfs_quota_us", "cpu.cfs_period_us"])
            }
            _ => return None,
        };
        let of_directory = |directory: &Path| {
            let read = |file: &&str| fs::read_to_string(mount.join(directory).join(file)).ok();
            let text = files.iter().map(read).collect::<Option<String>>()?;
            // "max" and -1, which mean no limit, do not parse.
            let mut numbers = text.split_whitespace().map(|number| number.parse::<usize>().ok());
            numbers.next()??.checked_div(numbers.next()??)
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(of_directory).min()
    };
    groups.lines().filter_map(of_group).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota_with(files: &[(&str, &str)], groups: &str) -> Option<usize> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        quota(mount.path(), groups)
    }

    #[test]
    fn the_tightest_ancestor_sets_the_quota() {
        let files = [("a/b/cpu.max", "max 100000\n"), ("a/cpu.max", "250000 100000\n"), ("cpu.max", "8 1\n")];
        assert_eq!(quota_with(&files, "0::/a/b\n"), Some(2));
        assert_eq!(quota_with(&files[..1], "0::/a/b\n"), None);
    }

    #[test]
    fn version_one_in_a_container_has_its_quota_at_the_root() {
        let files = [("cpu/cpu.cfs_quota_us", "300000\n"), ("cpu/cpu.cfs_period_us", "100000\n")];
        assert_eq!(quota_with(&files, "3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n"), Some(3));
    }
}
