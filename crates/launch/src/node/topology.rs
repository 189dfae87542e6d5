//! The CPUs that this process may use, grouped as sysfs describes them.
//!
//! A file is read for each part, not for each CPU, and only for the levels that are asked for.

use std::fs;
use std::path::PathBuf;

use crate::Level;

/// CPU numbers, in rising order.
pub(crate) type Cpus = Vec<usize>;

pub(crate) struct Topology {
    /// What stands for `/sys/devices/system/cpu`.
    pub(crate) root: PathBuf,
    pub(crate) allowed: Cpus,
}

impl Topology {
    pub(crate) fn here() -> Self {
        Self { root: "/sys/devices/system/cpu".into(), allowed: weft_pmi::cpus::allowed() }
    }

    /// The allowed CPUs of each part at this level, with neighbours next to each other.
    pub(crate) fn parts(&self, level: Level) -> Vec<Cpus> {
        let levels = [Level::Package, Level::Numa, Level::Cache, Level::Core, Level::Thread];
        levels.into_iter().filter(|&outer| outer >= level).fold(vec![self.allowed.clone()], |parts, level| {
            parts.into_iter().flat_map(|cpus| self.split(cpus, level)).collect()
        })
    }

    fn split(&self, mut cpus: Cpus, level: Level) -> Vec<Cpus> {
        let mut parts = Vec::new();
        while let Some(&first) = cpus.first() {
            // Where sysfs is silent, each CPU is a core and all else is shared.
            let unknown = || if level <= Level::Core { vec![first] } else { cpus.clone() };
            let siblings = self.siblings(first, level).unwrap_or_else(unknown);
            let (part, rest) = cpus.iter().partition(|&cpu| *cpu == first || siblings.contains(cpu));
            parts.push(part);
            cpus = rest;
        }
        parts
    }

    fn siblings(&self, cpu: usize, level: Level) -> Option<Cpus> {
        let folder = self.root.join(format!("cpu{cpu}"));
        let file = match level {
            Level::Thread => return None,
            Level::Core => folder.join("topology/thread_siblings_list"),
            Level::Cache => folder.join("cache/index3/shared_cpu_list"),
            Level::Package => folder.join("topology/core_siblings_list"),
            Level::Numa => {
                let mut entries = fs::read_dir(folder).ok()?.flatten();
                entries
                    .find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"node"))?
                    .path()
                    .join("cpulist")
            }
        };
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let ranges =
            fs::read_to_string(file).ok()?.trim().split(',').map(range).collect::<Option<Vec<_>>>()?;
        Some(ranges.into_iter().flatten().collect())
    }
}
