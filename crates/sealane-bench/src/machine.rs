//! What the figures were measured on.

use std::fs;
use std::process::Command;

use serde::Serialize;

use crate::units::MB;

#[derive(Serialize)]
pub struct Machine {
    pub processor: String,
    pub cores: usize,
    pub memory_mb: Option<usize>,
    pub system: String,
    pub crypto_instructions: Vec<&'static str>,
    /// Over the minute before the run.
    pub load_average: Option<f64>,
    pub is_optimised: bool,
}

fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix([':', '=']))?;
    Some(value.trim().trim_matches('"').into())
}

/// Where there is no `/proc`.
fn sysctl(name: &str) -> Option<String> {
    let output = Command::new("sysctl").args(["-n", name]).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn meminfo(name: &str) -> Option<usize> {
    field("/proc/meminfo", name)?.split(' ').next()?.parse::<usize>().ok()?.checked_mul(1024)
}

/// The bytes that this process may still take, where the system says.
pub fn free_memory() -> Option<usize> {
    let container = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    meminfo("MemAvailable").into_iter().chain(container).min()
}

fn crypto_instructions() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    let known = [
        ("AES-NI", is_x86_feature_detected!("aes")),
        ("VAES", is_x86_feature_detected!("vaes")),
        ("CLMUL", is_x86_feature_detected!("pclmulqdq")),
        ("SHA", is_x86_feature_detected!("sha")),
        ("AVX2", is_x86_feature_detected!("avx2")),
        ("AVX-512", is_x86_feature_detected!("avx512f")),
    ];
    #[cfg(target_arch = "aarch64")]
    let known = [
        ("AES", std::arch::is_aarch64_feature_detected!("aes")),
        ("SHA-2", std::arch::is_aarch64_feature_detected!("sha2")),
    ];
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let known: [(&str, bool); 0] = [];
    known.into_iter().filter_map(|(name, is_there)| is_there.then_some(name)).collect()
}

impl Machine {
    pub fn describe() -> Self {
        use std::env::consts::{ARCH, OS};
        let processor = field("/proc/cpuinfo", "model name").or_else(|| sysctl("machdep.cpu.brand_string"));
        let load = fs::read_to_string("/proc/loadavg").ok();
        Self {
            processor: processor.unwrap_or_else(|| format!("An {ARCH} processor")),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_mb: meminfo("MemTotal").or_else(|| sysctl("hw.memsize")?.parse().ok()).map(|bytes| bytes / MB),
            system: format!("{}, {ARCH}", field("/etc/os-release", "PRETTY_NAME").unwrap_or(OS.into())),
            crypto_instructions: crypto_instructions(),
            load_average: load.and_then(|text| text.split(' ').next()?.parse().ok()),
            is_optimised: !cfg!(debug_assertions),
        }
    }

    /// Why the times may not be this machine's best.
    pub fn warnings(&self) -> Vec<String> {
        let busy = self.load_average.filter(|load| *load > self.cores as f64 / 2.0).map(|load| {
            format!(
                "The machine was busy (load {load:.1} on {} cores), so times are longer and less steady.",
                self.cores
            )
        });
        let debug = "This is a debug build, so its times say nothing of a release build's.";
        busy.into_iter().chain((!self.is_optimised).then(|| debug.into())).collect()
    }
}
