//! The little that a bug report needs to know about this machine.

use procfs_core::{CpuInfo, FromRead, Meminfo};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cores: usize,
    pub os: String,
    pub arch: String,
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A figure of the machine's memory, capped at the container's limit.
fn memory_figure(figure: fn(Meminfo) -> Option<u64>) -> Option<u64> {
    let bytes = figure(Meminfo::from_file("/proc/meminfo").ok()?)?;
    let container = std::fs::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
    Some(bytes.min(container.trim().parse().unwrap_or(u64::MAX)))
}

/// The bytes that the machine or the container has, where the system says.
pub fn total_memory() -> Option<u64> {
    memory_figure(|memory| Some(memory.mem_total))
}

/// The bytes that can be allocated without swapping, where the system says.
pub fn available_memory() -> Option<u64> {
    let own_limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    let available = memory_figure(|memory| memory.mem_available)?;
    Some(own_limits.into_iter().flatten().fold(available, u64::min))
}

impl Machine {
    pub fn this() -> Self {
        Self {
            cpu: cpu().unwrap_or_else(|| "unknown".into()),
            cores: cores(),
            os: std::env::consts::OS.into(),
            arch: std::env::consts::ARCH.into(),
        }
    }
}

/// The CPU's name, and the instruction sets by which libraries choose kernels. A cloud CPU's name
/// alone says little.
fn cpu() -> Option<String> {
    const DECISIVE: [&str; 9] = [
        "avx2",
        "avx512f",
        "avx512_vnni",
        "avx512_bf16",
        "avx512_fp16",
        "amx_tile",
        "asimd",
        "sve",
        "i8mm",
    ];
    if cfg!(target_os = "macos") {
        return duct::cmd!("sysctl", "-n", "machdep.cpu.brand_string")
            .stderr_null()
            .read()
            .ok();
    }
    let info = CpuInfo::from_file("/proc/cpuinfo").ok()?;
    let field = |names: [&str; 2]| names.iter().find_map(|name| info.get_field(0, name));
    let flags: Vec<&str> = field(["flags", "Features"])?
        .split(' ')
        .filter(|flag| DECISIVE.contains(flag))
        .collect();
    Some(format!(
        "{} ({})",
        field(["model name", "CPU part"])?,
        flags.join(" ")
    ))
}
