//! Real cgroups, of whichever version the kernel has. These need root.

use crate::site::Site;

/// Makes the program `eat MEGABYTES [SECONDS]`.
const EAT: &str = r#"echo '#!/usr/bin/perl
vec($x, $ARGV[0] << 20, 8) = 1; sleep $ARGV[1]' >bin/eat; chmod +x bin/eat"#;

/// Counts the cgroups that a job is in, as it wrote them to the file `cgroups`, and that still exist.
const LEFT: &str = r#"left() { find /sys/fs/cgroup -name "$(grep -om1 'muster\.[0-9a-f]\{8\}' cgroups)*" | wc -l; }"#;

#[test]
#[ignore = "needs root"]
fn a_script_that_outgrows_its_memory_is_told_so_and_its_neighbour_is_not() {
    Site::new().expect(
        &format!(
            r#"{EAT}
            for mb in 50 300; do sbatch -Q --mem=$mb --wrap 'eat 100; echo went on'; done; finish 1,2
            sacct -nP -o JobID,State,ExitCode | xargs; grep -o 'ran out of memory.*' slurm-1.out; cat slurm-2.out"#
        ),
        &[
            "1|OUT_OF_MEMORY|0:125 1.batch|OUT_OF_MEMORY|0:125 2|COMPLETED|0:0 2.batch|COMPLETED|0:0",
            "ran out of memory, and the kernel killed a process. The job may use 50 MB on node1; ask for more, such as \
             with --mem=100M.",
            "went on",
        ],
    );
}

#[test]
#[ignore = "needs root"]
fn a_step_is_held_to_its_own_memory_and_all_steps_to_the_jobs() {
    Site::new().expect(
        &format!(
            r#"{EAT}
            salloc -Q --mem=200 -n2 -N1 bash -c '
                srun -n1 --mem=40 eat 120 2>&1 | grep -c "task 0: Out Of Memory"
                srun -n1 eat 120
                for n in 1 2; do srun -n1 --exact eat 120 1000 & done; ! wait -n'
            sacct -nP -j 1.0,1.1 -o State; sacct -nP -j 1.2,1.3 -o State | grep -m1 OUT_OF_MEMORY
            srun --mem=40 --oom-kill-step bash -c 'eat 120; sleep 1000' || echo $? $(record 2 State)"#
        ),
        &["1", "OUT_OF_MEMORY", "COMPLETED", "OUT_OF_MEMORY", "1 OUT_OF_MEMORY"],
    );
}

#[test]
#[ignore = "needs root"]
fn cached_files_count_towards_the_cgroups_peak_and_not_the_tasks() {
    let site = Site::new();
    site.run("srun --mem=500 dd if=/dev/zero of=file bs=1M count=100");
    let used = site.usage_on_first_node("1");
    assert!(
        used["cgroup_peak_kb"].as_u64() > Some(100_000) && used["max_rss_kb"].as_u64() < Some(50_000),
        "{used}"
    );
}

#[test]
#[ignore = "needs root"]
fn a_job_that_follows_another_has_its_own_limit_peak_and_fate() {
    let site = Site::new();
    site.expect(
        &format!(
            r#"{EAT}; {LEFT}
            next() {{ sbatch -Q -H -w node1 -c4 --mem=$1 --wrap "cat /proc/self/cgroup >cgroups; $2"; }}
            next 200 'eat 100'; next 200 true; next 50 'eat 100'; next 50 true; next 200 'eat 100'
            next 200 'head -c 50M /dev/zero >cached'; next 200 true
            scontrol release 1,2,3,4,5,6,7; finish 1,2,3,4,5,6,7; record 1,2,3,4,5,6,7 State | xargs
            eventually prints 0 left"#
        ),
        &["COMPLETED COMPLETED OUT_OF_MEMORY COMPLETED COMPLETED COMPLETED COMPLETED"],
    );
    for job in ["2", "7"] {
        let used = site.usage_on_first_node(job);
        assert!(used["cgroup_peak_kb"].as_u64().unwrap() < 20_000, "{used}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_task_cannot_widen_its_cpus() {
    Site::real().expect(
        r#"srun --hint=nomultithread sh -c 'taskset -pc "$0" $$ >/dev/null; nproc' $(cat /sys/devices/system/cpu/online)
        scontrol show node | grep -o 'Comment=.*'"#,
        &["1", "Comment=Jobs are held to their CPUs. Memory is enforced."],
    );
}

fn with_gpus(settings: &str) -> Site {
    let node = "names = 'a', cpus = 4, gpus = ['2'], gpu_files = ['/dev/full', '/dev/zero']";
    Site::with_nodes(&format!("{settings}\nnode = [{{ {node} }}]"))
}

const PROBE: &str =
    r#"probe='echo ${CUDA_VISIBLE_DEVICES-unset}$(for gpu in full zero; do head -c0 /dev/$gpu && printf :$gpu; done)'"#;

#[test]
#[ignore = "needs root"]
fn a_task_can_open_only_its_own_gpus() {
    with_gpus("").expect(
        &format!(
            r#"{PROBE}
            for options in -n1 --gpus=2 '-n2 --gpus-per-task=1' '-n2 --gpus-per-task=1 --gres-flags=allow-task-sharing'; do
                srun $options sh -c "$probe" | sort | xargs
            done"#
        ),
        &["unset", "0,1:full:zero", "0:full 0:zero", "0:full:zero 1:full:zero"],
    );
}

#[test]
#[ignore = "needs root"]
fn a_site_can_leave_limits_unenforced() {
    with_gpus("enforce = []").expect(
        &format!(
            r#"{PROBE}; {EAT}
            srun -n2 --gpus-per-task=1 --mem=20 bash -c "eat 50 && $probe" | sort | xargs
            scontrol show node | grep -c 'Memory is not enforced, since `enforce`'"#
        ),
        &["0:full:zero 1:full:zero", "1"],
    );
}

#[test]
#[ignore = "needs root"]
fn nothing_is_left_of_a_job_even_if_its_supervisor_is_killed() {
    Site::real().expect(
        &format!(
            r#"{LEFT}
            stray='cat /proc/self/cgroup >cgroups; setsid -f flock lock sh -c "touch locked; sleep 1000"; until [ -e locked ]; do sleep 0.02; done'
            sbatch -QW --wrap "$stray"; flock -n lock true && eventually prints 0 left && echo gone; rm locked
            fails sbatch -QW --no-requeue --wrap "$stray; kill -9 \$(supervisor)"; flock lock true; eventually prints 0 left; record 2 State"#
        ),
        &["gone", "NODE_FAIL"],
    );
}

#[test]
#[ignore = "needs root"]
fn locked_memory_is_as_high_as_the_node_allows() {
    Site::real().expect(
        r#"most=$(ulimit -l unlimited 2>/dev/null; ulimit -Hl); ulimit -Sl 64; [ $(srun sh -c 'ulimit -l') = $most ] && echo same"#,
        &["same"],
    );
}
