//! Steps on more nodes than hear from the server or `srun` directly, and queues longer than a round.

use nix::sys::signal::Signal;

use crate::daemons::Daemon;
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
fn a_step_can_have_more_nodes_than_srun_may_have_files_and_all_get_its_input() {
    let site = Site::without_cluster();
    site.run("muster up --nodes 100 --cpus 1; seq 20000 >input");
    site.expect(
        "ulimit -n 32; srun --propagate=NONE -N100 sh -c 'echo $(cmp - input && echo $SLURM_PROCID)' <input | sort -n | diff - <(seq 0 99)",
        &[],
    );
}

/// The first node is the parent of the last two.
fn step_on_eighteen_hosts() -> (Site, Daemon, Vec<Daemon>) {
    let site = Site::with_head("");
    let server = Daemon::server(&site, "head");
    site.run("muster token >token");
    let agents = Vec::from_iter((10..28).map(|number| Daemon::agent(&site, &format!("n{number}"))));
    site.run(
        r#"eventually prints 18 sinfo -h -t idle -o %D
        srun -N18 sh -c 'echo before; until [ -e go ]; do sleep 0.2; done; echo after' >out 2>&1 &
        eventually prints 18 grep -c before out"#,
    );
    (site, server, agents)
}

#[test]
fn output_goes_around_an_agent_that_has_died_and_none_is_lost() {
    let (site, _server, mut agents) = step_on_eighteen_hosts();
    agents.remove(0);
    site.run("touch go; eventually prints 17 grep -c after out");
    agents.push(Daemon::agent(&site, "n10"));
    site.expect(
        "finish 1; sort out | uniq -c | xargs; record 1 State",
        &["18 after 18 before", "COMPLETED"],
    );
}

#[test]
fn sattach_shows_every_node_of_a_wide_step() {
    let (site, _server, _agents) = step_on_eighteen_hosts();
    site.expect(
        "sattach 1.0 >seen </dev/null & eventually prints 18 grep -c before seen
        touch go; wait $!; finish 1; record 1 State",
        &["COMPLETED"],
    );
}

#[test]
fn a_wide_step_outlasts_a_restart_of_the_daemon_on_sruns_host() {
    let (site, server, _agents) = step_on_eighteen_hosts();
    drop(server);
    site.run("touch go");
    let _server = Daemon::server(&site, "head");
    site.expect("finish 1; sort out | uniq -c | xargs", &["18 after 18 before"]);
}

/// The parent of the last two nodes is old, and so is the daemon of one `srun`'s host.
#[test]
#[ignore = "needs an earlier build, named in MUSTER_EARLIER"]
fn a_wide_step_runs_on_a_cluster_that_is_half_upgraded() {
    let site = Site::with_head("");
    let _server = Daemon::server(&site, "head");
    let earlier = std::env::var("MUSTER_EARLIER").unwrap();
    site.run(&format!("cp {earlier} old; muster token >token"));
    let start = |number: u32| {
        let program = if number.is_multiple_of(2) { "./old" } else { "muster" };
        Daemon::agent_by(&site, &format!("n{number}"), program)
    };
    let _agents = Vec::from_iter((10..28).map(start));
    site.expect(
        "eventually prints 18 sinfo -h -t idle -o %D
        srun -N18 echo new | wc -l; on n10 srun -N18 echo new | wc -l; ./old srun -N18 echo old | wc -l",
        &["18", "18", "18"],
    );
}

#[test]
fn output_goes_around_an_agent_that_is_frozen() {
    let (site, _server, agents) = step_on_eighteen_hosts();
    agents[0].signal(Signal::SIGSTOP);
    site.run("touch go; eventually prints 17 grep -c after out");
    agents[0].signal(Signal::SIGCONT);
    site.expect("finish 1; sort out | uniq -c | xargs", &["18 after 18 before"]);
}

#[test]
fn nodes_below_others_in_the_tree_learn_that_srun_has_been_killed() {
    let site = Site::without_cluster();
    site.run("muster up --nodes 40 --cpus 1; salloc -Q --no-shell -N40");
    site.expect(
        "srun --jobid 1 -N40 sh -c 'echo started; exec sleep 1000' >out 2>&1 & eventually prints 40 grep -c started out
        disown; kill -KILL $!; eventually prints '' squeue -sh; squeue -h -o %T; scancel 1",
        &["RUNNING"],
    );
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
