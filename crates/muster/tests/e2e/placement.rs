//! Real affinity on this machine, and GPUs found through a stand-in for NVIDIA's library.

use crate::site::Site;

#[test]
fn tasks_that_use_up_their_cpus_get_one_each_unless_told_otherwise() {
    Site::real().expect(
        r#"all=$(sinfo -h -o %c); allowed='grep Cpus_allowed_list /proc/self/status'
        echo $(( $(srun -n$all $allowed | sort -u | wc -l) == all ))
        srun -n$all nproc | sort -u
        echo $(( $(srun -n$all --cpu-bind=none nproc | sort -u) == all ))
        first=$(srun --cpu-bind=threads $allowed | cut -f2)
        srun -n$all --cpu-bind=verbose,map_cpu:$first $allowed 2>said | cut -f2 | sort -u | grep -cx $first
        echo $(( $(grep -c "^cpu-bind=MASK .* set (CPUs $first)" said) == all ))"#,
        &["1", "1", "1", "1", "1"],
    );
}

#[test]
fn a_binding_that_cannot_be_had_fails_the_step_with_the_cause() {
    let site = Site::real();
    for (option, expected) in [
        ("--cpu-bind=map_cpu:4000", "but the step has"),
        ("--mem-bind=map_mem:900", "NUMA node 900"),
    ] {
        let complaint = site.complaint(&format!("srun {option} echo ran"));
        assert!(complaint.contains(expected), "{option}: {complaint}");
    }
}

#[test]
fn a_counted_resource_is_waited_for_and_an_unknown_one_is_refused() {
    let site = Site::with_nodes("node = [{ names = 'a', cpus = 4, gpus = ['1'], resources = { nvme = 150 } }]");
    site.expect(
        r#"for gres in gpu:1,nvme:100 nvme:100; do sbatch -Q --gres=$gres --wrap "$until_go"; done
        squeue -h -S i -o '%t %b'; sinfo -h -o %G; touch go; finish 2; record 2 AllocTRES | grep -o 'gres/[^,]*'"#,
        &[
            "R gres/gpu:1,gres/nvme:100",
            "PD gres/nvme:100",
            "gpu:1,nvme:150",
            "gres/nvme=100",
        ],
    );
    for (options, expected) in [
        ("--gres=nvme:1k", "Use --gres=nvme:150"),
        ("--gres=fpga", "Use --gres with: gpu, nvme"),
        ("--gres=nvme:10 srun --gres=nvme:20", "more than its job has"),
        ("--gpus=3 --gpus-per-node=2", "is not the number of nodes"),
        ("--sockets-per-node=2", "has 2 socket(s)"),
    ] {
        let complaint = site.complaint(&format!("salloc -Q {options} true"));
        assert!(complaint.contains(expected), "{options}: {complaint}");
    }
}

/// Two GPUs, listed against their order on the bus. The one that is first there is half busy.
const NVML: &str = r#"#include <string.h>
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetName(long gpu, char *name) { strcpy(name, gpu == 2 ? "NVIDIA A100-SXM4-80GB" : "Tesla T4"); return 0; }
int nvmlDeviceGetPciInfo_v3(long gpu, unsigned *words) { words[5] = 9 - gpu; return 0; }
int nvmlDeviceGetUtilizationRates(long gpu, unsigned *percent) { *percent = gpu == 2 ? 50 : 0; return 0; }
int nvmlDeviceGetMemoryInfo_v2(long gpu, long long *bytes) { bytes[4] = gpu << 30; return 0; }
"#;

#[test]
fn nvidia_gpus_are_found_and_their_use_is_recorded() {
    let site = Site::without_cluster();
    site.write("nvml.c", NVML);
    site.expect(
        r#"cc -shared -fPIC nvml.c -o libnvidia-ml.so.1; LD_LIBRARY_PATH=$PWD muster up; sinfo -h -o %G | cut -d, -f1,2
        sbatch -Q --gres=gpu:a100 --wrap "echo \$CUDA_VISIBLE_DEVICES \$CUDA_DEVICE_ORDER; $until_go"
        used() { "$@" -nP -j 1.batch -o TRESUsageInMax | grep -oE 'gres/gpumem=2048M,gres/gpuutil=(49|50)'; }
        eventually used sstat; touch go; finish 1; used sacct | wc -l; cat slurm-1.out
        rm go; sbatch -Q --gres=gpu:t4 --wrap "$until_go"; eventually prints idle-allocation cause 2; muster why 2 | grep -c GPU"#,
        &["gpu:a100:1,gpu:t4:1", "1", "0 PCI_BUS_ID", "2"],
    );
}

#[test]
fn a_job_that_leaves_its_gpu_idle_is_warned_and_ended() {
    let site = Site::without_cluster();
    site.write("nvml.c", NVML);
    site.write(
        ".config/muster/muster.toml",
        "idle_gpu_seconds = 2\nhealth.check_seconds = 1",
    );
    site.expect(
        r#"cc -shared -fPIC nvml.c -o libnvidia-ml.so.1; LD_LIBRARY_PATH=$PWD muster up
        for kind in a100 t4; do sbatch -Q --gres=gpu:$kind --wrap "$until_go"; done
        finish 2; grep -c 'has not used its GPUs' slurm-2.out; muster why 2 | grep -c 'left its GPUs idle'; squeue -ho %i"#,
        &["1", "1", "1"],
    );
}

/// Divides the second GPU in two. A slice's handle is 10 more than its number, and the first number is not in use.
const MIG: &str = r#"#include <stdio.h>
int nvmlDeviceGetMigMode(long gpu, unsigned *now, unsigned *next) { *now = *next = gpu == 2; return 0; }
int nvmlDeviceGetMaxMigDeviceCount(long gpu, unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(long gpu, unsigned index, long *slice) { *slice = 10 + index; return index ? 0 : 6; }
int nvmlDeviceGetGpuInstanceId(long slice, unsigned *id) { *id = slice - 10; return 0; }
int nvmlDeviceGetComputeInstanceId(long slice, unsigned *id) { *id = 0; return 0; }
int nvmlDeviceGetMinorNumber(long gpu, unsigned *minor) { *minor = gpu - 1; return 0; }
int nvmlDeviceGetUUID(long gpu, char *uuid) { sprintf(uuid, gpu > 9 ? "MIG-%ld" : "GPU-%ld", gpu); return 0; }
"#;

#[test]
#[ignore = "needs root, to stand in for the driver's files"]
fn each_mig_slice_is_a_gpu_with_device_files_of_its_own() {
    let site = Site::without_cluster();
    let named = NVML.replace(
        "name, gpu == 2",
        r#"name, gpu > 9 ? "NVIDIA A100-SXM4-80GB MIG 3g.40gb" : gpu == 2"#,
    );
    site.write("nvml.c", named + MIG);
    site.write(
        "minors",
        "gpu1/gi1/access 1\ngpu1/gi1/ci0/access 2\ngpu1/gi2/access 3\ngpu1/gi2/ci0/access 4\n",
    );
    // Each device file is one of the kernel's harmless ones, in a /dev that only this cluster sees.
    site.write_program(
        "start",
        "set -e; mount -t tmpfs none /proc/driver; install -D minors /proc/driver/nvidia-caps/mig-minors
        mount -t tmpfs none /dev; cd /dev; mkdir nvidia-caps; mknod -m 666 null c 1 3; mknod nvidia1 c 1 9; mknod nvidia0 c 1 11
        mknod nvidia-caps/nvidia-cap1 c 1 5; mknod nvidia-caps/nvidia-cap2 c 1 5
        mknod nvidia-caps/nvidia-cap3 c 1 7; mknod nvidia-caps/nvidia-cap4 c 1 8
        cd; LD_LIBRARY_PATH=$PWD muster up",
    );
    site.write(
        "job.sh",
        "#!/bin/sh\ncd /dev; echo $CUDA_VISIBLE_DEVICES $(for file in nvidia? nvidia-caps/*; do (: <$file) 2>null && echo ${file#*/nvidia-}; done)
        cd; eval \"$until_go\"",
    );
    site.expect(
        "cc -shared -fPIC nvml.c -o libnvidia-ml.so.1; unshare --mount ./start; sinfo -h -o %G | cut -d, -f1,2
        for job in 1 2; do sbatch -Q --gres=gpu:3g.40gb:1 job.sh; eventually test -s slurm-$job.out; done; cat slurm-?.out",
        &["gpu:3g.40gb:2,gpu:t4:1", "MIG-11 nvidia1 cap1 cap2", "MIG-12 nvidia1 cap3 cap4"],
    );
}
