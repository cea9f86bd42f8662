//! Keeps a cgroup's processes from opening some devices.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, minor};

use crate::sys::{self, Instruction};

/// A file that is missing, or is no character device, has nothing behind it to keep anyone from.
pub(super) fn forbid<'a>(group: &Path, is_unified: bool, files: impl Iterator<Item = &'a PathBuf>) -> io::Result<()> {
    let devices = files
        .flat_map(fs::metadata)
        .filter(|file| file.file_type().is_char_device());
    let mut numbers = devices.map(|device| (major(device.rdev()) as i32, minor(device.rdev()) as i32));
    if is_unified {
        sys::filter_devices(File::open(group)?, &program(numbers))
    } else {
        numbers
            .try_for_each(|(major, minor)| super::write(&group.join("devices.deny"), &format!("c {major}:{minor} rwm")))
    }
}

/// Version 2 asks a BPF program, which gets a `bpf_cgroup_dev_ctx` in register 1 and answers 1 to allow.
fn program(forbidden: impl Iterator<Item = (i32, i32)>) -> Vec<Instruction> {
    const CHARACTER_DEVICE: i32 = 2;
    let context = 1;
    let kind = 2;
    let major = 3;
    let minor = 4;
    let load = |register, offset| Instruction::new(0x61, register, context, offset, 0);
    let keep_bits = |register, mask| Instruction::new(0x57, register, 0, 0, mask);
    let skip_unless = |register, value, count| Instruction::new(0x55, register, 0, count, value);
    let answer = |value| {
        [
            Instruction::new(0xb7, 0, 0, 0, value),
            Instruction::new(0x95, 0, 0, 0, 0),
        ]
    };

    let mut program = vec![load(kind, 0), keep_bits(kind, 0xffff), load(major, 4), load(minor, 8)];
    for device in forbidden {
        program.extend([
            skip_unless(kind, CHARACTER_DEVICE, 4),
            skip_unless(major, device.0, 3),
            skip_unless(minor, device.1, 2),
        ]);
        program.extend(answer(0));
    }
    program.extend(answer(1));
    program
}
