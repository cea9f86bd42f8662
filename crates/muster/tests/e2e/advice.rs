//! `muster check`, `report` and `doctor`, and `seff`.

use serde_json::Value;

use crate::site::Site;

#[test]
fn check_holds_a_script_against_the_cluster_and_never_runs_it() {
    let site = Site::new();
    site.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH -N2 --ntasks-per-node=3\nx=$(touch ran)\nsrun hostname\n",
    );
    site.expect(
        "muster check job.sh | grep -cE '^2 nodes x 3 ranks x 1 thread|: ranks 3-5'; echo ${PIPESTATUS[0]}
        muster check -c4 job.sh --json | grep '\"id\"' | xargs; echo ${PIPESTATUS[0]}
        muster check absent.sh || echo $?; test ! -e ran; sacct -n | wc -l",
        &["2", "0", "id: over-node-size,", "1", "2", "0"],
    );
}

#[test]
fn check_mends_a_script_with_no_cluster_at_hand() {
    let site = Site::without_cluster();
    site.write("job.sh", "#!/bin/bash\r\ndate\r\n#SBATCH -n2\r\n");
    site.expect(
        "chmod 750 job.sh; ln -s job.sh link; muster check --fix link | tail -1; stat -c %a job.sh; cat -v job.sh",
        &["No findings.", "750", "#!/bin/bash", "#SBATCH -n2", "date"],
    );
}

#[test]
fn sbatch_warns_of_certain_mistakes_only_on_a_terminal() {
    let site = Site::new();
    site.write("job.sh", "#!/bin/bash\n#SBTACH -n2\ntrue\n");
    site.expect(
        "sbatch job.sh 2>&1; script -qc 'sbatch job.sh' /dev/null | grep -c 'warning: line 2'",
        &["Submitted batch job 1", "1"],
    );
}

#[test]
fn a_report_records_how_a_job_ran_and_what_differed() {
    let site = Site::new();
    site.write(
        "a.sh",
        "#!/bin/bash\nexport OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK\nsrun sleep 2 # <b>\n",
    );
    let commit = site.run(
        "git init -q; git -c user.name=a -c user.email=a@localhost commit -qm a --allow-empty; git rev-parse HEAD
        sed 's/sleep 2/true/' a.sh >b.sh; LOADEDMODULES=gcc/13 UCX_TLS=rc sbatch -Q -c2 a.sh; sbatch -Q -n2 b.sh; finish 1; finish 2
        git -c user.name=a -c user.email=a@localhost commit -qm later --allow-empty",
    );
    let record: Value = serde_json::from_str(&site.run("muster report --json 1")).unwrap();
    assert_eq!(
        [
            &record["git_commit"],
            &record["modules"][0],
            &record["settings"]["UCX_TLS"]
        ],
        [commit.trim(), "gcc/13", "rc"]
    );
    assert_eq!(record["shape"], "1 node x 1 rank x 2 threads");
    assert!(
        record["timeline"][0]["memory_mb"].as_f64() > Some(0.0) && record["file_system"].is_string(),
        "{record}"
    );
    assert!(record["next_request"].as_str().unwrap().ends_with("--cpus-per-task=1"));
    let page = site.run("muster report --html 1");
    assert!(page.contains("<svg") && page.contains("&lt;b&gt;") && !page.contains("<b>"));
    site.expect(
        "muster report 1 2 | grep -E 'UCX|Script|Partition' | tr -s ' '; seff 1 | grep -c Efficiency",
        &[
            "- UCX_TLS rc",
            "- Script srun sleep 2 # <b>",
            "+ Script srun true # <b>",
            "2",
        ],
    );
}

#[test]
fn the_doctor_passes_a_sound_cluster_and_names_what_is_wrong() {
    for config in ["", "batch_only = true"] {
        Site::configured(config).expect(
            "muster doctor | grep -cE '^ok +(submit|folder|network)'; echo ${PIPESTATUS[0]}
            LM_LICENSE_FILE=1@localhost muster doctor --program absent | awk '/^FAILED/ { print $2 }'; echo ${PIPESTATUS[0]}
            ls -A | fails grep -c doctor",
            &["3", "0", "programs", "licences", "1", "0"],
        );
    }
}

#[test]
fn check_finds_what_would_stop_the_script_itself() {
    let site = Site::new();
    site.write("plain", "echo");
    for (body, id) in [
        ("if true; then\n  date", "script-syntax"),
        ("echo \"open\ndate", "script-syntax"),
        ("./absent", "missing-program"),
        ("hostnmae", "missing-program"),
        ("./plain", "not-executable"),
        ("srun --tasks-per-nod 2 --bogus true", "srun-option"),
        ("f() { date; }\nf\nexit\n((( a payload", ""),
    ] {
        site.write("job.sh", format!("#!/bin/bash\n{body}\n"));
        let found = site.run(r#"muster check --json job.sh | sed -n 's/^ *"id": "\(.*\)",/\1/p'"#);
        assert_eq!(found.trim(), id, "{body}");
    }
}

#[test]
fn a_request_far_above_past_runs_is_told_with_how_much_sooner_a_fitting_one_starts() {
    let site = Site::with_nodes("node = [{ names = 'n1', cpus = 4, memory_mb = 8000 }]");
    site.write("job.sh", "#!/bin/sh\n#SBATCH --mem=6G -t 600\ntrue\n");
    site.expect(
        r#"muster check job.sh | tail -1; sbatch -QW job.sh; sbatch -Q --mem=4G -t 180 --wrap "$until_go"
        muster check job.sh | grep -c 'ask for --mem=100M --time=00:05:00; it would then start about 3.0 h sooner'
        script -qc 'sbatch job.sh' /dev/null | grep -c 'far too large'; sbatch job.sh 2>&1 | wc -l
        echo date >>job.sh; muster check job.sh | tail -1"#,
        &["No findings.", "1", "1", "1", "No findings."],
    );
}

#[test]
fn a_periods_report_counts_every_attempt_as_sreport_does() {
    let site = Site::new();
    site.run("sbatch -QW -c4 -J '<b>' --wrap 'sleep 2; exit 1' || scontrol requeue 1; finish 1");
    let period: Value = serde_json::from_str(&site.run("muster report --user --json")).unwrap();
    let seconds = site.run("sreport -nP -t seconds cluster utilization start=now-1hour end=now format=used");
    assert_eq!(
        (&period["total"]["runs"], &period["total"]["failed_runs"]),
        (&2.into(), &2.into())
    );
    assert_eq!(
        (period["total"]["cpu_hours"].as_f64().unwrap() * 3600.0)
            .round()
            .to_string(),
        seconds.trim()
    );
    site.expect(
        "muster report --user --html | grep -o '<svg\\|&lt;b&gt;' | sort -u; muster report --user | grep -c '^All  *2  *2 '
        muster report --account nobody | grep -c 'No job'",
        &["&lt;b&gt;", "<svg", "1", "1"],
    );
}

#[test]
fn a_log_is_found_followed_and_kept_as_text() {
    let site = Site::new();
    site.expect(
        r#"sbatch -QH -o 'logs/%x-%j' -e errors --wrap "printf 'a\033[31mb\033]0;c\007\n'; echo oops >&2; $until_go; echo last"
        fails muster log 1; muster log -f 1 >followed & scontrol release 1; eventually grep -q oops followed
        touch go; wait; sort followed; muster log -n1; muster log --errors; muster log --raw | grep -c $'\033'
        sbatch -QW -a 1-3 --wrap 'echo task $SLURM_ARRAY_TASK_ID'; muster log 2_3"#,
        &["ab?]0;c?", "last", "oops", "last", "oops", "oops", "1", "task 3"],
    );
}
