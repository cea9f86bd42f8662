//! What a CPU could do at best.

use muster_host::machine::cpu_info;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Processor {
    pub model: String,
    /// The base clock, where that is known; and otherwise the present one.
    pub ghz: Option<f64>,
    /// One core's operations per cycle, in double precision.
    pub flops_per_cycle: u32,
}

impl Processor {
    pub fn of_this_host() -> Self {
        let model = cpu_info("model name").unwrap_or_else(|| std::env::consts::ARCH.into());
        let number = |text: &str| text.trim().parse::<f64>().ok().filter(|&number| number > 0.0);
        let khz = |name| number(&std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cpufreq/{name}")).ok()?);
        let named = model
            .rsplit_once('@')
            .and_then(|(_, clock)| number(clock.strip_suffix("GHz")?));
        let ghz = named
            .or_else(|| Some(khz("base_frequency").or(khz("cpuinfo_max_freq"))? / 1e6))
            .or_else(|| Some(number(&cpu_info("cpu MHz")?)? / 1e3));
        let flags = cpu_info("flags").or(cpu_info("Features")).unwrap_or_default();
        let amd = cpu_info("vendor_id").filter(|vendor| vendor == "AuthenticAMD");
        let amd = amd.and_then(|_| Some((cpu_info("cpu family")?.parse().ok()?, cpu_info("model")?.parse().ok()?)));
        Self {
            model,
            ghz,
            flops_per_cycle: flops_per_cycle(&flags, amd),
        }
    }
}

/// Two units that each multiply and add a vector are taken for granted. `amd` is the family and the model.
fn flops_per_cycle(flags: &str, amd: Option<(u32, u32)>) -> u32 {
    let has = |flag| flags.split(' ').any(|listed| listed == flag);
    match amd {
        // The first Zen and Zen 4 each take two cycles for their widest vectors.
        Some((..=22, _) | (23, ..0x30)) => 8,
        Some((25, _)) => 16,
        _ if has("avx512f") => 32,
        _ if has("avx2") && has("fma") => 16,
        _ if has("avx") || has("asimd") => 8,
        _ => 4,
    }
}
