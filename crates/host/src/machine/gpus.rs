//! Finds GPUs, and reads how busy they are: NVIDIA's through NVML, and AMD's through sysfs.

use std::path::{Path, PathBuf};

use muster_model::IndexSet;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use super::{names_in, read, read_set};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub kind: String,
    pub source: Source,
    /// The GPU's number in its maker's library, in a process that can open all the GPUs.
    pub ordinal: u32,
    pub files: Vec<PathBuf>,
    /// The kernel's numbers of the CPUs on its side of the machine.
    pub near: IndexSet,
    #[serde(default)]
    pub uuid: Option<String>,
    /// What tasks are to call it, if not its number: another scheduler's name for it, or a slice's UUID.
    #[serde(default)]
    pub given_name: Option<String>,
    /// It is a MIG slice, and its source is the GPU that it is a part of.
    #[serde(default)]
    pub is_slice: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// Only the configuration says that the GPU is there.
    #[default]
    Declared,
    Nvidia {
        index: u32,
    },
    Amd {
        device: PathBuf,
    },
}

/// The type that users would write: `a100` for "NVIDIA A100-SXM4-80GB", and `rtx_4090` for "NVIDIA GeForce RTX 4090".
fn kind(product: &str) -> String {
    const BRANDS: [&str; 8] = ["", "nvidia", "tesla", "geforce", "quadro", "amd", "instinct", "radeon"];
    let product = product.to_ascii_lowercase();
    let words: Vec<_> = product
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !BRANDS.contains(word))
        .collect();
    let model = words
        .split_inclusive(|word| word.contains(|c: char| c.is_ascii_digit()))
        .next();
    model.map_or("gpu".into(), |words| words.join("_"))
}

/// All this machine's GPUs. `complain` is told why any is left out.
pub fn find(complain: impl Fn(String)) -> Vec<Gpu> {
    let sysfs = Path::new("/sys");
    [nvidia(sysfs, complain), amd(sysfs)].concat()
}

/// NVIDIA's GPUs, in their order on the PCI bus. There are none without NVIDIA's driver.
fn nvidia(sysfs: &Path, complain: impl Fn(String)) -> Vec<Gpu> {
    let describe = |nvml: &Nvml, index| {
        let device = nvml.device_by_index(index)?;
        let pci = device.pci_info()?;
        let address = format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
        let gpu = Gpu {
            kind: kind(&device.name()?),
            source: Source::Nvidia { index },
            ordinal: 0,
            // Under WSL there are no device files.
            files: device
                .minor_number()
                .map(|minor| format!("/dev/nvidia{minor}").into())
                .into_iter()
                .collect(),
            near: read_set(sysfs.join("bus/pci/devices").join(&address).join("local_cpulist")).unwrap_or_default(),
            uuid: device.uuid().ok(),
            ..Gpu::default()
        };
        let offered = super::mig::slices(nvml, &device, &gpu, &complain).unwrap_or(vec![gpu]);
        Ok::<_, NvmlError>(Vec::from_iter(offered.into_iter().map(|gpu| (address.clone(), gpu))))
    };
    let list = || {
        let nvml = Nvml::init()?;
        let each = (0..nvml.device_count()?).map(|index| {
            describe(&nvml, index).inspect_err(|error| complain(format!("NVIDIA GPU {index} is left out: {error}")))
        });
        Ok(each.flatten().flatten().collect())
    };
    let mut found: Vec<_> = list().unwrap_or_else(|error| {
        if !matches!(error, NvmlError::LibloadingError(_)) {
            complain(format!("cannot list NVIDIA's GPUs: {error}"));
        }
        Vec::new()
    });
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found
        .into_iter()
        .zip(0..)
        .map(|((_, gpu), ordinal)| Gpu { ordinal, ..gpu })
        .collect()
}

/// The GPUs that ROCm can use, in its order.
pub fn amd(sysfs: &Path) -> Vec<Gpu> {
    let nodes = sysfs.join("class/kfd/kfd/topology/nodes");
    let describe = |node: String| {
        let properties = read(nodes.join(node).join("properties"))?;
        let property = |name: &str| {
            properties
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u32>().ok())
        };
        // The list has the CPUs too.
        property("simd_count").filter(|&count| count > 0)?;
        let render = format!("renderD{}", property("drm_render_minor")?);
        let device = sysfs.join("class/drm").join(&render).join("device");
        let target = property("gfx_target_version").unwrap_or(0);
        let architecture = || format!("gfx{}{}{:x}", target / 10_000, target / 100 % 100, target % 100);
        Some(Gpu {
            kind: read(device.join("product_name"))
                .filter(|name| !name.is_empty())
                .map_or_else(architecture, |name| kind(&name)),
            files: vec![Path::new("/dev/dri").join(render)],
            near: read_set(device.join("local_cpulist")).unwrap_or_default(),
            source: Source::Amd { device },
            ..Gpu::default()
        })
    };
    names_in(&nodes)
        .into_iter()
        .filter_map(describe)
        .zip(0..)
        .map(|(gpu, ordinal)| Gpu { ordinal, ..gpu })
        .collect()
}

/// The node's GPUs as the server numbers them, given how many it takes there to be and any files that are declared;
/// and after those, the ones that no job is ever given.
pub fn as_numbered(found: &[Gpu], count: u32, files: &[PathBuf]) -> Vec<Gpu> {
    if files.is_empty() && found.len() >= count as usize {
        return found.into();
    }
    let declared = |ordinal: u32| {
        let file = files.get(ordinal as usize);
        let known = found
            .iter()
            .find(|gpu| file.is_some_and(|file| gpu.files.contains(file)));
        known.cloned().unwrap_or(Gpu {
            ordinal,
            files: file.into_iter().cloned().collect(),
            ..Gpu::default()
        })
    };
    let unlisted = found
        .iter()
        .filter(|gpu| !gpu.files.iter().any(|file| files.contains(file)));
    (0..count).map(declared).chain(unlisted.cloned()).collect()
}

/// The files that must be closed to whoever may use only some of these GPUs. Slices have their GPU's file in common.
pub fn closed_files(all: &[Gpu], may_use: impl Fn(u32) -> bool) -> impl Iterator<Item = &PathBuf> {
    let own =
        Vec::from_iter((all.iter().zip(0..).filter(|&(_, number)| may_use(number))).flat_map(|(gpu, _)| &gpu.files));
    all.iter()
        .flat_map(|gpu| &gpu.files)
        .filter(move |file| !own.contains(file))
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub busy_percent: u32,
    pub memory_mb: u64,
}

/// Keeps NVML open from one reading to the next.
#[derive(Default)]
pub struct GpuMonitor(Option<Nvml>);

impl GpuMonitor {
    pub fn read(&mut self, gpu: &Gpu) -> Option<Reading> {
        let (busy_percent, bytes): (_, u64) = match &gpu.source {
            Source::Declared => return None,
            // The driver does not say how busy one slice is.
            _ if gpu.is_slice => return None,
            Source::Nvidia { index } => {
                self.0 = self.0.take().or_else(|| Nvml::init().ok());
                let device = self.0.as_ref()?.device_by_index(*index).ok()?;
                // A GPU that shares the host's memory does not say how much it uses.
                (
                    device.utilization_rates().ok()?.gpu,
                    device.memory_info().map_or(0, |memory| memory.used),
                )
            }
            Source::Amd { device } => (
                read(device.join("gpu_busy_percent"))?.parse().ok()?,
                read(device.join("mem_info_vram_used"))?.parse().ok()?,
            ),
        };
        Some(Reading {
            busy_percent,
            memory_mb: bytes >> 20,
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_type_is_the_model_without_its_brand_and_variant() {
        let products = [
            "NVIDIA A100-SXM4-80GB",
            "Tesla V100-PCIE-16GB",
            "NVIDIA RTX A6000",
            "AMD Instinct MI250X OAM",
        ];
        assert_eq!(products.map(super::kind), ["a100", "v100", "rtx_a6000", "mi250x"]);
    }
}
