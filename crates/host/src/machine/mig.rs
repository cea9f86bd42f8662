//! The slices of a GPU that its administrator has divided with MIG. Each is offered as a GPU. Nothing here changes them.

use std::path::PathBuf;

use nvml_wrapper::{Device, Nvml};

use super::gpus::Gpu;
use super::read;

/// Has a line such as `gpu0/gi1/ci0/access 13` for each slice that there could be, with the number of its device file.
const MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

/// None for a GPU that is not divided. A slice whose files cannot be told is left out, since it could not be isolated.
pub(super) fn slices(nvml: &Nvml, device: &Device, whole: &Gpu, complain: impl Fn(String)) -> Option<Vec<Gpu>> {
    device.mig_mode().ok().filter(|mode| mode.current != 0)?;
    let minors = read(MINORS.into()).unwrap_or_default();
    let describe = |slice: Device| {
        let (instance, compute) = crate::sys::mig_instances(nvml, &slice)?;
        let own_files = access_files(&minors, device.minor_number().ok()?, instance, compute)?;
        let name = slice.name().ok()?;
        Some(Gpu {
            kind: name.rsplit_once("MIG ")?.1.to_lowercase(),
            files: whole.files.iter().cloned().chain(own_files).collect(),
            // CUDA knows a slice by nothing else.
            given_name: Some(slice.uuid().ok()?),
            uuid: slice.uuid().ok(),
            is_slice: true,
            ..whole.clone()
        })
    };
    // The numbers that are in use need not follow each other.
    let found = (0..device.mig_device_count().unwrap_or(0))
        .filter_map(|index| Some((index, device.mig_device_by_index(index).ok()?)));
    let described = found.filter_map(|(index, slice)| {
        describe(slice).or_else(|| {
            complain(format!(
                "MIG slice {index} of a {} is left out, since the driver does not describe it",
                whole.kind
            ));
            None
        })
    });
    Some(described.collect())
}

fn access_files(minors: &str, gpu: u32, instance: u32, compute: u32) -> Option<[PathBuf; 2]> {
    let file = |name: String| {
        let minor = minors
            .lines()
            .find_map(|line| line.strip_prefix(&name)?.trim().parse::<u32>().ok())?;
        Some(format!("/dev/nvidia-caps/nvidia-cap{minor}").into())
    };
    Some([
        file(format!("gpu{gpu}/gi{instance}/access "))?,
        file(format!("gpu{gpu}/gi{instance}/ci{compute}/access "))?,
    ])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_slice_has_the_files_of_its_gpu_instance_and_its_compute_instance() {
        let minors =
            "config 1\ngpu0/gi1/access 12\ngpu0/gi1/ci0/access 13\ngpu0/gi11/access 102\ngpu0/gi11/ci0/access 103\n";
        let files = ["/dev/nvidia-caps/nvidia-cap102", "/dev/nvidia-caps/nvidia-cap103"].map(Into::into);
        assert_eq!(super::access_files(minors, 0, 11, 0), Some(files));
        assert_eq!(super::access_files(minors, 1, 1, 0), None);
    }
}
