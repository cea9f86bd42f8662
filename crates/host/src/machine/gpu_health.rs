//! Finds out whether GPUs still work.

use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;

use super::gpus::{Gpu, Source};

/// The errors after which a GPU needs a reset. Most others are a program's own doing, and must not drain its node.
const FATAL_XIDS: [(u64, &str); 9] = [
    (48, "a double-bit memory error"),
    (62, "a halted microcontroller"),
    (64, "a failure to remap bad memory"),
    (74, "an NVLink error"),
    (79, "fallen off the bus"),
    (95, "an uncontained memory error"),
    (119, "a firmware timeout"),
    (120, "a firmware error"),
    (140, "an unrecovered memory error"),
];
const WAIT_MS: u32 = 60_000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// Says what is wrong with the first GPU that has a fault. It can hang, if the driver does.
pub fn check(gpus: &[Gpu]) -> Result<(), String> {
    let mut nvml = None;
    for (number, gpu) in gpus.iter().enumerate() {
        let fault = match &gpu.source {
            Source::Declared => None,
            Source::Amd { device } => (!device.exists()).then(|| "has gone from the bus".into()),
            Source::Nvidia { index } => match nvml.get_or_insert_with(Nvml::init) {
                Ok(nvml) => nvidia_fault(nvml, *index),
                Err(error) => Some(format!("cannot be reached through NVIDIA's driver: {error}")),
            },
        };
        if let Some(fault) = fault {
            return Err(format!("Its GPU {number} ({}) {fault}", gpu.kind));
        }
    }
    Ok(())
}

fn nvidia_fault(nvml: &Nvml, index: u32) -> Option<String> {
    let device = match nvml.device_by_index(index) {
        Ok(device) => device,
        Err(error) => return Some(format!("is lost: {error}")),
    };
    let errors = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    // A GPU without ECC refuses that question before it looks at the hardware.
    match (errors, device.utilization_rates()) {
        (Ok(count @ 1..), _) => Some(format!("has {count} uncorrected ECC error(s); reset it, or reboot")),
        (Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)), _)
        | (_, Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired))) => Some(format!("is lost: {error}")),
        _ => None,
    }
}

/// The numbers of NVIDIA's GPUs that have a fault.
pub fn faulty(gpus: &[Gpu]) -> Vec<u32> {
    // A driver that this agent cannot reach, as after an upgrade of its library, may still serve the running jobs.
    let Ok(nvml) = Nvml::init() else { return Vec::new() };
    let has_fault = |gpu: &Gpu| matches!(gpu.source, Source::Nvidia { index } if nvidia_fault(&nvml, index).is_some());
    gpus.iter()
        .zip(0..)
        .filter(|(gpu, _)| has_fault(gpu))
        .map(|(_, number)| number)
        .collect()
}

/// Tells of each fatal Xid error, and of its GPU if that is known. It returns only if the driver has no events to give.
pub fn watch_xids(gpus: &[Gpu], tell: impl Fn(String, Option<Source>)) -> Result<(), NvmlError> {
    let nvml = Nvml::init()?;
    let mut events = nvml.create_event_set()?;
    let mut numbers = Vec::new();
    for (number, gpu) in gpus.iter().enumerate() {
        if let Source::Nvidia { index } = gpu.source
            && numbers.iter().all(|&(watched, _)| watched != index)
            && let Ok(device) = nvml.device_by_index(index)
        {
            events = device
                .register_events(EventTypes::CRITICAL_XID_ERROR, events)
                .map_err(|failed| failed.error)?;
            numbers.push((index, number));
        }
    }
    loop {
        let event = match events.wait(WAIT_MS) {
            Ok(event) => event,
            Err(NvmlError::Timeout) => continue,
            // The periodic check finds a GPU that is lost.
            Err(_) => {
                std::thread::sleep(PAUSE_AFTER_FAILURE);
                continue;
            }
        };
        let Some(XidError::Value(xid)) = event.event_data else {
            continue;
        };
        if let Some((_, meaning)) = FATAL_XIDS.iter().find(|(fatal, _)| *fatal == xid) {
            let known = numbers
                .iter()
                .find(|(index, _)| event.device.index().is_ok_and(|own| own == *index));
            let gpu = known.map_or("A GPU".into(), |(_, number)| format!("Its GPU {number}"));
            let error = format!("{gpu} reported Xid {xid} ({meaning}); reboot, or reset the GPU and resume the node");
            tell(error, known.map(|&(index, _)| Source::Nvidia { index }));
        }
    }
}
