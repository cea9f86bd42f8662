//! Steps on more nodes than hear from the server or `srun` directly, and queues longer than a round.

use crate::site::Site;

/// Each rank publishes a value, and after a fence prints the next rank's; three times, in PMI-1.
const RING: &str = r#"ask() { echo "$@" >&$PMI_FD; read -r answer <&$PMI_FD; }
ask cmd=init pmi_version=1
for round in a b c; do
    ask cmd=put key=$round$PMI_RANK value=$round-from-rank-$PMI_RANK
    ask cmd=barrier_in
    ask cmd=get key=$round$(((PMI_RANK + 1) % PMI_SIZE))
    [[ $answer == *=$round-from-rank-$(((PMI_RANK + 1) % PMI_SIZE))* ]] && echo $SLURMD_NODENAME
done
ask cmd=finalize"#;

#[test]
fn a_launch_and_its_fences_reach_every_node_through_the_tree() {
    let site = Site::without_cluster();
    site.write("ring", RING);
    site.run("muster up --nodes 40 --cpus 1");
    site.expect("srun -N40 bash ring | sort | uniq -c | grep -c '^ *3 node'", &["40"]);
    site.expect("cat .local/state/muster/*log | grep -c parent || true", &["0"]);
}

#[test]
fn a_listing_tells_apart_jobs_that_are_nearly_alike() {
    let site = Site::new();
    site.run("for options in -Ja -Ja -Jb '-Jb --comment=c' -Ja '-Ja -n2' -Ja; do sbatch -H $options --wrap true; done; scancel 7");
    site.expect(
        "squeue -h -t all -S i -o '%i %j %k %C %t'",
        &[
            "1 a (null) 1 PD",
            "2 a (null) 1 PD",
            "3 b (null) 1 PD",
            "4 b c 1 PD",
            "5 a (null) 1 PD",
            "6 a (null) 2 PD",
            "7 a (null) 1 CA",
        ],
    );
}

#[test]
fn each_of_a_run_of_short_jobs_has_its_own_outcome_and_output() {
    Site::new().expect(
        "fails sbatch -QW -a 0-59%2 -o %a.out --wrap 'echo $SLURM_ARRAY_TASK_ID; exit $SLURM_ARRAY_TASK_ID'
        diff <(seq 0 59) <(cat {0..59}.out) && sacct -nXP -o JobID,ExitCode | grep -cE '_([0-9]+)\\|\\1:0'",
        &["60"],
    );
}

#[test]
fn srun_raises_its_soft_limit_on_open_files_and_names_a_hard_one_that_is_too_low() {
    let site = Site::without_cluster();
    site.write("ring", RING);
    site.run("muster up --nodes 40 --cpus 1");
    site.expect("ulimit -Sn 32; srun --propagate=NONE -N40 bash ring | wc -l", &["120"]);
    site.expect_complaint("ulimit -n 32; srun --propagate=NONE -N40 bash ring", "open files");
    site.run("eventually prints '' squeue -h");
}

#[test]
fn the_largest_array_is_accepted_however_it_is_stepped_and_can_be_cut_up() {
    Site::new().expect(
        "sbatch -QH -a 0-1000000:2 -o %a.out --wrap true; scancel $(seq -f 1_%g 4 4 12000)
        scontrol release 1_1000000; eventually test -e 1000000.out
        record 1_2,1_12000 State | cut -c-9; scancel 1; finish 1",
        &["PENDING", "CANCELLED"],
    );
}

/// The rehearsals have a million tasks to play through first.
#[test]
fn a_job_is_shown_while_other_estimates_are_being_worked_out() {
    let site = Site::without_cluster();
    site.expect(
        r#"muster up --nodes 1 --cpus 1; sbatch -Q -t 100 --wrap "$until_go"; sbatch -Q -t 1 -a 1-1000000 --wrap true
        job=$(submit -t 1 --wrap true)
        for n in 1 2 3; do { sbatch --test-only -t 1 --wrap true 2>/dev/null; echo rehearsed >>order; } & done
        scontrol show job $job >/dev/null; echo shown >>order; wait; scancel -t pending --me; head -1 order"#,
        &["shown"],
    );
}
