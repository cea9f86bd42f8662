//! Batch scripts, their options and their output.

use crate::site::Site;

#[test]
fn a_script_runs_with_its_directives_variables_and_limits() {
    let site = Site::new();
    site.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH -J demo -N2 --ntasks-per-node=2\n#SBATCH -o logs/%x-%j.out\n\
         echo $1 $SLURM_JOB_NODELIST $SLURM_TASKS_PER_NODE $(umask) $(ulimit -Sn)\nsrun printenv SLURMD_NODENAME | sort | uniq -c | xargs\nexit 3\n",
    );
    site.expect(
        "umask 027; ulimit -Sn 200; sbatch --wait job.sh first || echo $?; cat logs/demo-1.out; sacct -nP -o JobID,JobName,State,ExitCode",
        &["Submitted batch job 1", "3", "first node[1-2] 2(x2) 0027 200", "2 node1 2 node2", "1|demo|FAILED|3:0", "1.batch|batch|FAILED|3:0", "1.0|printenv|COMPLETED|0:0"],
    );
}

#[test]
fn bad_input_names_its_cause_and_makes_no_job() {
    let site = Site::new();
    site.write("job.sh", "#!/bin/sh\n\n#SBATCH --time=1h\n");
    for (command, expected) in [
        ("sbatch job.sh", "--time=1h (line 3 of job.sh)"),
        ("sbatch missing.sh", "Unable to open file missing.sh"),
        (
            "SBATCH_MEM_PER_NODE=lots sbatch --wrap true",
            "(from the variable SBATCH_MEM_PER_NODE)",
        ),
        ("sbatch -c 5 --wrap true", "Use --cpus-per-task=4"),
        ("sbatch -p nowhere --wrap true", "one of: main"),
        ("sbatch -w 'node[1-9999999999]' --wrap true", "more than 131072 hosts"),
        ("srun --bb=x true", "--bb is not supported"),
        ("salloc -N3 true", "Use --nodes=2"),
    ] {
        let complaint = site.complaint(command);
        assert!(complaint.contains(expected), "{command}: {complaint}");
    }
    site.expect("sacct -n", &[]);
}

#[test]
fn windows_line_ends_and_bytes_that_are_not_text_do_no_harm() {
    let site = Site::new();
    site.write(
        "job.sh",
        b"\xef\xbb\xbf#!/bin/sh\r\n#SBATCH -o r\xc3\xa9sultat\r\nprintf '%s' \"\xfe$1$ODD\"\r\n",
    );
    site.run(r"ODD=$'\xfc' sbatch --wait job.sh $'\xfd'");
    assert_eq!(std::fs::read(site.path("résultat")).unwrap(), b"\xfe\xfd\xfc");
}

#[test]
fn a_job_that_cannot_start_says_why() {
    let shown = Site::new().run("touch file; fails sbatch -W -o file/log --wrap true; scontrol show job 1");
    assert!(
        shown.contains("Reason=JobLaunchFailure") && shown.contains("file/log\": Not a directory"),
        "{shown}"
    );
}

#[test]
fn a_parents_variables_stay_out_of_a_job_that_it_submits() {
    Site::new().expect(
        r#"sbatch -QW -a 7 -n2 --mem=10 --wrap 'sbatch -W -o child --wrap "echo \${SLURM_NTASKS-no} \${SLURM_ARRAY_TASK_ID-no} \${SLURM_MEM_PER_NODE-no}"'; cat child"#,
        &["no no no"],
    );
}

#[test]
fn arrays_dependencies_and_holds_work_together() {
    Site::new().expect(
        r#"a=$(submit -H -a 1-3%1 -o /dev/null --wrap 'echo $SLURM_ARRAY_TASK_ID >>order')
        b=$(submit -d afterok:$a -o /dev/null --wrap 'echo after >>order')
        squeue -h -S i -o '%i %r'; scontrol release $a; finish $b; xargs <order"#,
        &["1_[1-3%1] JobHeldUser", "2 Dependency", "1 2 3 after"],
    );
}

#[test]
fn cancelling_warns_first_and_then_leaves_no_process() {
    Site::new().expect(
        r#"sbatch -Q --wrap 'trap "touch warned" TERM; setsid sh -c "trap \"\" TERM; echo \$\$ >stray; exec sleep 600" & while :; do sleep 0.02; done'
        eventually test -s stray; scontrol notify 1 last call; eventually grep -q "last call" slurm-1.out; scancel 1; finish 1
        ls warned; test -e /proc/$(<stray) || echo gone; grep -o 'JOB 1 ON node1 CANCELLED' slurm-1.out"#,
        &["warned", "gone", "JOB 1 ON node1 CANCELLED"],
    );
}

#[test]
fn mail_prologs_and_epilogs_reach_the_sites_programs() {
    let site = Site::configured(
        "sendmail = '$HOME/sendmail'\nprolog = '$HOME/hook'\nepilog = '$HOME/hook'\ntask_prolog = '$HOME/task'",
    );
    site.write("sendmail", "#!/bin/sh\ncat >>$(dirname $0)/mail\n");
    site.write("hook", "#!/bin/sh\ncd $(dirname $0); echo $SLURM_SCRIPT_CONTEXT $SLURMD_NODENAME/$SLURM_JOB_NUM_NODES >>hooks; [ \"$SLURM_JOB_NAME\" != bad ]\n");
    site.write("task", "#!/bin/sh\necho export FROM_PROLOG=yes\n");
    site.expect(
        r#"chmod +x sendmail hook task
        sbatch -QW -N2 -J $'two\nBcc: x' --mail-type=END --mail-user=me@example.org --wrap 'srun true; srun printenv FROM_PROLOG'
        sort hooks | xargs; xargs <slurm-1.out
        eventually grep -q 'output goes' mail; grep -E '^(To|Subject|Bcc):' mail | cut -d, -f1
        sbatch -Q -J bad -w node2 --wrap 'touch ran'; eventually prints JobHeldUser squeue -h -o %r
        sinfo -h -t drain -o %N; test ! -e ran"#,
        &[
            "epilog_slurmd node1/2 epilog_slurmd node2/2 prolog_slurmd node1/2 prolog_slurmd node2/2",
            "yes yes",
            "To: me@example.org",
            "Subject: Slurm Job_id=1 Name=two?Bcc: x Ended",
            "node2",
        ],
    );
}

#[test]
fn the_query_commands_give_json() {
    let site = Site::new();
    site.run("sbatch -W -J 'a \"b\"' --wrap 'srun true'");
    for (command, pointer, expected) in [
        ("squeue -t all --json", "/jobs/0/name", "a \"b\""),
        ("scontrol --json show job 1", "/jobs/0/job_state/0", "COMPLETED"),
        ("sacct --json", "/jobs/0/steps/1/step/id", "1.0"),
        ("sinfo --json", "/sinfo/0/nodes/nodes/1", "node2"),
        ("scontrol show node node1 --json", "/nodes/0/state/0", "IDLE"),
    ] {
        let document: serde_json::Value = serde_json::from_str(&site.run(command)).unwrap();
        assert_eq!(document.pointer(pointer).unwrap(), expected, "{command}");
    }
}

#[test]
fn each_task_gets_the_script_as_submitted_whatever_the_last_did_to_its_own() {
    let site = Site::new();
    let spoil = r#"case $SLURM_ARRAY_TASK_ID in 2) chmod 0 $0;; 3) chmod u+w $0; printf '#!/bin/sh\necho gone' 1<>$0; chmod u-w $0;; esac"#;
    site.write(
        "job.sh",
        format!("#!/bin/sh\necho kept $(stat -c %a $0); {spoil}; exit\n"),
    );
    site.expect(
        "sbatch -Q -H -w node1 -c4 -a 1-4 job.sh; sbatch -Q -H -w node1 -c4 -o other --wrap 'echo other'
        scontrol release 1,2; finish 1,2; cat slurm-1_?.out other",
        &["kept 500", "kept 500", "kept 500", "kept 500", "other"],
    );
}
