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
        "sbatch -QW -a 0-59%2 -o %a.out --wrap 'echo $SLURM_ARRAY_TASK_ID; exit $SLURM_ARRAY_TASK_ID'
        diff <(seq 0 59) <(cat {0..59}.out) && sacct -nXP -o JobID,ExitCode | grep -cE '_([0-9]+)\\|\\1:0'",
        &["60"],
    );
}
