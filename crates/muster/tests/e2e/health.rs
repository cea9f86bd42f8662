//! Nodes that check themselves, leave service when they are sick, and return when they are well.

use crate::daemons::{Daemon, cluster};
use crate::site::Site;

/// Two GPUs. The second has whatever fault a file in the directory `$FAULTS` names.
const NVML: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static char *file(char *name) { static __thread char path[999]; sprintf(path, "%s/%s", getenv("FAULTS"), name); return path; }
static int has(long gpu, char *fault) { return gpu == 2 && !access(file(fault), F_OK); }
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { *gpu = index + 1; return has(*gpu, "lost") ? 15 : 0; }
int nvmlDeviceGetIndex(long gpu, unsigned *index) { *index = gpu - 1; return 0; }
int nvmlDeviceGetName(long gpu, char *name) { strcpy(name, gpu == 1 ? "Tesla T4" : "NVIDIA L4"); return 0; }
int nvmlDeviceGetUUID(long gpu, char *uuid) { sprintf(uuid, "GPU-%ld0ab-cdef", gpu); return 0; }
int nvmlDeviceGetPciInfo_v3(long gpu, unsigned *words) { words[5] = gpu; return 0; }
int nvmlDeviceGetTotalEccErrors(long gpu, int kind, int counter, long long *count) { *count = has(gpu, "ecc"); return 0; }
int nvmlEventSetCreate(long *set) { *set = 1; return 0; }
int nvmlEventSetFree(long set) { return 0; }
int nvmlDeviceRegisterEvents(long gpu, long long kinds, long set) { return 0; }
int nvmlEventSetWait_v2(long set, long long *event, unsigned ms) {
    FILE *xid = fopen(file("xid"), "r");
    if (!xid) return usleep(20000), 10;
    event[0] = 2, event[1] = 8;
    fscanf(xid, "%lld", &event[2]), fclose(xid), unlink(file("xid"));
    return 0;
}
"#;

const WITH_GPUS: &str = "env FAULTS=$PWD LD_LIBRARY_PATH=$PWD";

fn head_for_gpus(config: &str) -> (Site, Daemon) {
    let site = Site::with_head(config);
    site.write("nvml.c", NVML);
    let server = Daemon::server(&site, "head");
    site.run("cc -w -shared -fPIC nvml.c -o libnvidia-ml.so.1; muster token >token");
    (site, server)
}

#[test]
fn a_gpus_fault_drains_its_node_until_it_is_mended() {
    let (site, _server) = head_for_gpus("health.check_seconds = 1");
    let agent = Daemon::agent_by(&site, "a", &format!("{WITH_GPUS} muster"));
    site.expect(
        r#"is() { eventually prints "$1" sinfo -h -o %T; }
        is idle
        for fault in lost ecc; do touch $fault; is drained; sinfo -h -o %E | cut -c1-38; rm $fault; is idle; done
        signal() { echo $1 >new; mv new xid; eventually test ! -e xid; }
        signal 31; signal 79; is drained; sinfo -h -o %E | cut -d';' -f1
        scontrol update NodeName=a State=RESUME; is idle; touch lost"#,
        &[
            "Its GPU 1 (l4) is lost: device fell of",
            "Its GPU 1 (l4) has 1 uncorrected ECC e",
            "Its GPU 1 reported Xid 79 (fallen off the bus)",
        ],
    );
    drop(agent);

    let _agent = Daemon::agent_by(&site, "a", &format!("{WITH_GPUS} muster"));
    site.expect(
        r#"eventually prints drained sinfo -h -o %T; rm lost; eventually prints idle sinfo -h -o %T
        srun --gpus 2 printenv CUDA_VISIBLE_DEVICES"#,
        &["0,1"],
    );
}

#[test]
fn a_node_with_fewer_gpus_than_are_declared_takes_no_job() {
    let (site, _server) = head_for_gpus("node = [{ names = 'a', gpus = ['4'] }]");
    let _agent = Daemon::agent_by(&site, "a", &format!("{WITH_GPUS} muster"));
    site.expect(
        "eventually prints drained sinfo -h -o %T; sinfo -h -o %E | cut -d';' -f1",
        &["It has 2 of the 4 GPU(s) that muster.toml declares"],
    );
}

#[test]
fn a_missing_mount_drains_every_node_and_the_history_has_it() {
    let (site, _server, _agents) = cluster("");
    site.expect(
        r#"mkdir data; echo "health.mounts = ['/proc', '$PWD/data']" >>head.toml; scontrol reconfigure
        eventually prints 2 sinfo -h -t drained -o %D; sinfo -h -o %E | grep -c "^Nothing is mounted on $PWD/data"
        scontrol update NodeName=b State=DRAIN Reason=repair
        sed -i "s|, '$PWD/data'||" head.toml; scontrol reconfigure
        eventually prints idle sinfo -h -n a -o %T; sinfo -h -n b -o %E
        sacctmgr -nP show event format=NodeName,Reason | grep -E 'Nothing|repair' | cut -c1-9 | sort
        scontrol show node a | grep -cE 'CPULoad=[0-9]|FreeMem=[0-9]'"#,
        &["1", "repair", "a|Nothing", "b|Nothing", "b|repair", "2"],
    );
}

#[test]
fn hooks_may_be_patterns_and_are_told_the_gpus_and_the_exit() {
    let site = Site::without_cluster();
    let log = site.path("log");
    site.run(
        r#"mkdir -p prolog.d .config/muster; cat >.config/muster/muster.toml <<END
prolog = '$PWD/prolog.d/*'
epilog = '$PWD/epilog'
node = [{ names = 'n', gpus = ['2'] }]
END"#,
    );
    for name in ["1", "2"] {
        let line = format!("echo {name} $SLURM_JOB_GPUS $CUDA_VISIBLE_DEVICES >>{}", log.display());
        site.write_program(&format!("prolog.d/{name}"), &line);
    }
    let line = format!("echo $SLURM_JOB_EXIT_CODE $SLURM_JOB_EXIT_CODE2 >>{}", log.display());
    site.write_program("epilog", &line);
    site.expect(
        "muster up; sbatch -Q --gpus 2 --wrap 'exit 3'; finish 1; cat log",
        &["2 0,1 0,1", "1 0,1 0,1", "768 3:0"],
    );
}

#[test]
fn a_pilot_keeps_to_the_gpu_and_the_memory_that_it_was_given() {
    let (site, _server) = head_for_gpus("node = [{ names = 'slurm1-1', gpus = ['2'] }]");
    let given = "SLURM_CPUS_ON_NODE=1 SLURM_GPUS_ON_NODE=1 SLURM_MEM_PER_GPU=300 CUDA_VISIBLE_DEVICES=GPU-20ab";
    site.expect(
        &format!(
            r#"{WITH_GPUS} {given} muster pilot 1 $(<address) token 60 $PWD/pilot 2>pilot.log &
            trap "kill $!" EXIT; eventually prints idle sinfo -h -o %T
            sinfo -h -o '%m %G'; srun -t 5 --gpus 1 printenv CUDA_VISIBLE_DEVICES"#
        ),
        &["300 gpu:1", "GPU-20ab"],
    );
}
