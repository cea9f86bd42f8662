//! `srun`: tasks, their output and their exit statuses.

use crate::site::Site;

#[test]
fn input_output_and_exit_status_cross_nodes_unchanged() {
    Site::new().expect(
        r#"head -c 20000000 /dev/urandom >blob
        srun cat <blob | cmp - blob && echo same
        srun -N2 cksum <blob | uniq | cmp - <(cksum <blob) && echo same everywhere
        srun -N2 -n4 -m cyclic --ntasks-per-node=2 -l printenv SLURMD_NODENAME | sort | xargs
        srun -n3 sh -c 'exit $((SLURM_PROCID * 2))' || echo $?
        srun ./missing || echo $?"#,
        &[
            "same",
            "same everywhere",
            "0: node1 1: node2 2: node1 3: node2",
            "4",
            "2",
        ],
    );
}

#[test]
fn a_reader_that_leaves_ends_the_tasks() {
    Site::new().expect("srun yes | head -1; record 1 ExitCode", &["y", "0:13"]);
}

#[test]
fn a_killed_srun_takes_its_step_and_job_with_it() {
    Site::new().expect(
        r#"srun sh -c 'echo $$ >pid; exec sleep 600' & eventually test -s pid
        kill -9 $!; finish 1; record 1 State; test ! -e /proc/$(<pid)"#,
        &["CANCELLED"],
    );
}

#[test]
fn signals_reach_the_tasks_and_one_failure_can_end_them_all() {
    Site::new().expect(
        r#"srun -N2 bash -c "trap 'echo got it; exit' USR1; touch up.\$SLURM_PROCID; $until_go" & eventually test -e up.0 -a -e up.1
        kill -USR1 $!; wait
        srun -N2 -K sh -c '[ $SLURM_PROCID = 0 ] || exit 9; exec sleep 600' || echo $?"#,
        &["got it", "got it", "143"],
    );
}

#[test]
fn a_task_can_have_a_terminal() {
    Site::new().expect(
        "srun --pty sh -c 'test -t 0 -a -t 2 && stty size' | tr -d '\\r'",
        &["24 80"],
    );
}

#[test]
fn what_is_typed_for_a_step_beats_what_it_inherits() {
    Site::new().expect(
        r#"cat >inside <<'END'
for options in '' -N1 -n1 --ntasks-per-node=1 '-N1 -w node2,node1' '-x node1' '-n2 -c2'; do srun $options printenv SLURM_STEP_TASKS_PER_NODE | uniq; done
END
        salloc -N2 --ntasks-per-node=3 sh inside | xargs"#,
        &["3(x2) 3 1 1(x2) 3 3 1(x2)"],
    );
}

#[test]
fn ranks_exchange_keys_through_pmi_and_an_abort_ends_them_all() {
    let site = Site::new();
    site.write(
        "rank.sh",
        r#"ask() { echo "cmd=$1" >&$PMI_FD; read -r answer <&$PMI_FD; }
        ask 'init pmi_version=1 pmi_subversion=1'
        ask "put key=k$PMI_RANK value=$SLURMD_NODENAME"; ask barrier_in
        ask "get key=k$((1 - PMI_RANK))"; echo "$PMI_RANK sees ${answer##*=}"; ask barrier_in
        [ $PMI_RANK = 0 ] || ask 'abort exitcode=7'; sleep 600"#,
    );
    site.expect(
        "srun -N2 bash rank.sh | sort; echo ${PIPESTATUS[0]}",
        &["0 sees node2", "1 sees node1", "7"],
    );
}

#[test]
fn a_missing_pmix_library_fails_the_step_and_names_the_package() {
    let site = Site::without_cluster();
    site.run("MUSTER_LIBPMIX=/no/such/libpmix.so muster up");
    let complaint = site.complaint("srun bash -c 'exec 9<>/dev/tcp/127.0.0.1/${PMIX_SERVER_URI4##*:}; sleep 600'");
    assert!(complaint.contains("libpmix2"), "{complaint}");
}

#[test]
fn components_of_a_heterogeneous_job_make_one_world() {
    Site::new().expect(
        "srun -w node2 sh -c 'echo first $SLURM_PROCID $SLURM_NTASKS' : -n2 -w node1 sh -c 'echo second $SLURM_PROCID $SLURM_NTASKS' | sort",
        &["first 0 3", "second 1 3", "second 2 3"],
    );
}

#[test]
fn a_step_follows_its_jobs_arbitrary_layout_unless_it_has_a_shape_of_its_own() {
    Site::new().expect(
        r#"sbatch -QW -m arbitrary -w node2,node1,node2 --wrap 'for options in -l "-l -N2 -n2"; do
            srun $options printenv SLURMD_NODENAME | sort | xargs; done'; cat slurm-1.out"#,
        &["0: node2 1: node1 2: node2", "0: node1 1: node2"],
    );
}
