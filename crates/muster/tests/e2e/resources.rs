//! Jobs that ask for GPUs, licences and other counted resources.

use crate::site::Site;

fn site() -> Site {
    let nodes = "node = [{ names = 'a', cpus = 8, threads_per_core = 2, gpus = ['old:1', 'new:2'] }, { names = 'b', cpus = 4 }]";
    Site::with_nodes(&format!("licenses = {{ seat = 1 }}\n{nodes}"))
}

#[test]
fn jobs_steps_and_tasks_see_their_own_gpus() {
    site().expect(
        r#"show='echo ${CUDA_VISIBLE_DEVICES-none}'
        srun --gres=gpu:new:2 sh -c "$show"
        srun -n3 --gpus-per-task=1 sh -c "$show" | sort | xargs
        srun --gpus=2 --ntasks-per-gpu=2 sh -c "$show" | sort | xargs
        salloc --gpus=3 sh -c 'for gres in gpu:new:1 none; do srun --gres=$gres sh -c "$0"; done' "$show""#,
        &["1,2", "0 1 2", "0 0 1 1", "1", ""],
    );
}

#[test]
fn a_job_has_whole_cores_and_may_leave_their_second_threads_idle() {
    site().expect(
        "srun -w a printenv SLURM_CPUS_ON_NODE; srun -w a -c2 --hint=nomultithread sh -c 'echo $SLURM_CPUS_ON_NODE; sinfo -h -n a -o %C'",
        &["2", "2", "4/4/0/8"],
    );
}

#[test]
fn a_job_waits_for_a_licence() {
    site().expect(
        r#"for n in 1 2; do sbatch -Q -L seat --wrap "$until_go"; done; squeue -h -S i -o %r; touch go; finish 2; record 2 State"#,
        &["None", "Licenses", "COMPLETED"],
    );
}
