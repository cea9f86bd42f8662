//! Changing jobs, steps and nodes with `scontrol`, and the options that few scripts use.

use crate::site::Site;

#[test]
fn a_job_that_shrinks_frees_its_node_at_once_and_for_good() {
    let site = Site::new();
    site.run(r#"sbatch -Q -N2 -n8 --wrap "$until_go"; sbatch -Q -n4 --wrap true"#);
    assert!(
        site.complaint("scontrol update JobId=1 NodeList=node2")
            .contains("must keep node1")
    );
    site.expect(
        "scontrol update JobId=1 NumNodes=1 >/dev/null; finish 2; record 2 NodeList",
        &["node2"],
    );
    site.crash();
    site.expect(
        "muster up >/dev/null; squeue -h -o '%N %C'; . ./slurm_job_1_resize.sh; echo $SLURM_NODELIST; srun --jobid=1 hostname | wc -l",
        &["node1 4", "node1", "4"],
    );
    assert!(
        site.complaint("scontrol update JobId=1 NumNodes=2")
            .contains("get no others")
    );
}

#[test]
fn a_waiting_jobs_resources_change_whole_or_not_at_all() {
    let site = Site::with_nodes(
        "licenses = { matlab = 2 }\nnode = [{ names = 'n1', cpus = 8, memory_mb = 8000, gpus = ['2'] }]",
    );
    site.expect(
        "sbatch -Q -H --extra=x --wrap true
        scontrol update JobId=1 TresPerJob=gres/gpu:2 CpusPerTres=gres/gpu:3 Licenses=matlab:2
        fails scontrol update JobId=1 Licenses= Gres=gpu:3
        squeue -h -O tres-per-job,cpus-per-tres,numcpus,licenses | xargs; record 1 Extra",
        &["gres/gpu:2 gres/gpu:3 6 matlab:2", "x"],
    );
}

#[test]
fn a_priority_that_is_set_goes_before_those_that_are_worked_out() {
    Site::new().expect(
        r#"sbatch -Q -n8 --wrap "$until_go"
        for name in first second; do sbatch -Q -n8 --wrap "echo $name >>order"; done
        scontrol update JobId=3 Priority=1000000; squeue -h -j 3 -o %Q
        touch go; finish 2; cat order"#,
        &["1000000", "second", "first"],
    );
}

#[test]
fn a_step_takes_a_new_time_limit() {
    Site::new().expect(
        r#"sbatch -Q --wrap "srun -t 5 sh -c '$until_go'"; eventually scontrol show step 1.0
        scontrol update StepId=1.0 TimeLimit=9; squeue -h -s -j 1.0 -o %l"#,
        &["9:00"],
    );
}

#[test]
fn a_nodes_new_feature_outlasts_a_restart() {
    let site = Site::new();
    site.run("scontrol update NodeName=node2 AvailableFeatures=tested Comment=fan");
    site.crash();
    site.expect(
        "muster up >/dev/null; srun -C tested printenv SLURMD_NODENAME; sinfo -hn node2 -O comment | xargs",
        &["node2", "fan"],
    );
}

#[test]
fn a_list_of_node_counts_leaves_out_those_between() {
    let site = Site::with_nodes("node = [{ names = 'n[1-3]', cpus = 1, memory_mb = 100 }]");
    site.expect(
        "for counts in 1,2,4 1-5:2 -2; do srun -N $counts true; done; sacct -nXP -o NNodes",
        &["2", "3", "2"],
    );
}

#[test]
fn a_hint_that_is_not_followed_warns_once() {
    Site::new().expect(
        "sbatch -QW -o out --cpu-freq=high --profile=task --wrap 'srun true' 2>&1 | grep -c 'not followed'; wc -c <out",
        &["2", "0"],
    );
}

#[test]
fn copying_a_file_takes_no_steps_number() {
    Site::new().expect(
        "sbatch -QW -N2 -o out --wrap 'sbcast -f /bin/true copy; srun --bcast=$PWD/program -n1 -N1 printenv SLURM_STEP_ID'
        cat out; sacct -nP -o JobID; test -x program",
        &["0", "1", "1.batch", "1.0"],
    );
}

#[test]
fn pbs_lines_give_way_to_sbatch_lines_and_can_be_ignored() {
    let site = Site::new();
    site.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH -J ours\n#PBS -N theirs\n#PBS -l nodes=2:ppn=2\ntrue\n",
    );
    site.expect(
        "sbatch -QH job.sh; sbatch -QH --ignore-pbs job.sh; squeue -h -S i -o '%j %C'",
        &["ours 4", "ours 1"],
    );
}

#[test]
fn listpids_names_a_steps_tasks_and_their_children() {
    Site::new().expect(
        r#"srun sh -c 'scontrol listpids >list; awk -v task=$$ "NR > 1 { print \$1 == task, \$3, \$4 }" list'"#,
        &["1 0 0", "0 0 -"],
    );
}

#[test]
fn what_has_no_json_form_is_refused_and_yaml_says_the_same() {
    let site = Site::new();
    assert!(site.complaint("scontrol --json show config").contains("no JSON"));
    assert!(site.complaint("squeue --json=v0.0.1").contains("v0.0.44"));
    site.expect(
        "sbatch -QH -J 'a: b' --wrap true; squeue --yaml | grep '^  name'; squeue --json=v0.0.42 | grep -o data_parser/v.*2",
        &["  name: 'a: b'", "data_parser/v0.0.42"],
    );
}
