//! What a site sets in muster.toml.

use crate::site::Site;

const CONFIG: &str = ".config/muster/muster.toml";

#[test]
fn batch_only_offers_a_line_that_does_the_same() {
    Site::configured("batch_only = true").expect(
        r#"line=$(srun -n2 -o out echo "it's" '$HOME' 2>&1 | tail -1); eval "$line" >/dev/null; finish 1; cat out
        salloc true 2>&1 | grep -c batch_only"#,
        &["it's $HOME", "it's $HOME", "1"],
    );
}

#[test]
fn a_long_job_waits_for_approval_through_a_crash() {
    let site = Site::configured("approval_above = '60'");
    site.expect(
        "sbatch -t 61 --wrap true 2>&1 | grep -c 'muster approve 1'; sbatch -Q -t 60 --wait --wrap true",
        &["1"],
    );
    site.crash();
    site.expect(
        "muster up; squeue -h -o '%i %r'; muster approve | awk 'NR > 1 { print $1 }'
        muster approve 1; finish 1; record 1 State; sacctmgr -nP show transactions format=where,info | tail -1",
        &["1 AwaitingApproval", "1", "COMPLETED", "1|Approve"],
    );
}

#[test]
fn a_partition_gives_whole_nodes_and_bounds_memory() {
    let site = Site::configured(
        "max_memory_per_cpu_mb = 20\ndefault_memory_per_cpu_mb = 10\npartition = [{ name = 'p', whole_nodes = true }]",
    );
    site.expect(
        "srun printenv SLURM_CPUS_ON_NODE; srun --oversubscribe printenv SLURM_CPUS_ON_NODE",
        &["4", "1"],
    );
    assert!(
        site.complaint("srun --oversubscribe --mem=21 true")
            .contains("max_memory_per_cpu_mb")
    );
}

#[test]
fn reconfigure_applies_a_good_file_and_keeps_the_old_one_for_a_bad() {
    let site = Site::new();
    site.run(r#"sbatch --wrap "$until_go""#);
    site.write(CONFIG, "licenses = { seat = 2 }\n");
    site.expect("scontrol reconfigure; srun -N2 -L seat:2 echo", &["", ""]);
    site.write(CONFIG, "licenses = { seat = 1 }\nbatch_olny = true\n");
    assert!(site.complaint("scontrol reconfigure").contains("line 2"));
    site.expect(
        "srun -L seat:2 true; squeue -h -j1 -o %T; sacctmgr -nP show transactions format=info | grep seat",
        &["RUNNING", "+ licenses: seat = 2"],
    );
}

#[test]
fn seats_taken_outside_count_and_stand_while_the_command_fails_or_hangs() {
    let site =
        Site::configured("licenses = { matlab = 4 }\nlicense_poll_seconds = 1\nlicense_command = '. $HOME/lmstat'");
    site.expect(
        r#"becomes() { echo "$1" >new; mv new lmstat; eventually sh -c "scontrol show licenses | grep '$2'"; }
        taken() { becomes "echo 'Users of MATLAB:  (Total of 4 licenses issued;  Total of $1 licenses in use)'" "Free=$((4 - $1))"; }
        taken 3; sbatch -Q -L matlab:2 --wrap true
        becomes 'echo no route; exit 3' 'Fault=.*no route'; squeue -h -o %r
        becomes 'sleep 100' 'Fault=.*no answer'; squeue -h -o %r
        taken 2; finish 1; record 1 State"#,
        &["Licenses", "Licenses", "COMPLETED"],
    );
}

#[test]
fn the_example_sites_keep_their_rules() {
    let example = |name: &str| {
        let directory = format!("{}/../../examples/{name}", env!("CARGO_MANIFEST_DIR"));
        let site = Site::with_nodes(&std::fs::read_to_string(format!("{directory}/muster.toml")).unwrap());
        site.run(&format!("sacctmgr -i load {directory}/accounts.cfg"));
        site
    };
    example("research-group").expect(
        "sacctmgr -Qi add user $(id -un) Account=staff
        for options in '' '-t 5:00:00' '-p debug -L matlab:4'; do sbatch -Q -A staff $options --wrap \"$until_go\"; done
        squeue -h -S i -o '%l %r'",
        &["1:00:00 None", "5:00:00 AwaitingApproval", "10:00 None"],
    );
    let department = example("department");
    department.expect(
        "sacctmgr -Qi add user $(id -un) Account=physics
        for options in -n1 '-p gpu -G1' -pdebug -pdebug -pdebug; do sbatch -Q -A physics $options --wrap \"$until_go\"; done
        squeue -h -S i -o '%N %C %r'; record 2 AllocTRES | grep -o 'billing=[0-9]*'",
        &["node01 1 None", "gpu1 8 None", "node01 1 None", "node01 1 None", " 1 QOSMaxJobsPerUserLimit", "billing=24"],
    );
    department.expect(
        "scontrol show partition chem | grep -o 'AllowAccounts=[a-z]*'",
        &["AllowAccounts=chemistry"],
    );
    let class = example("class");
    class.run("sacctmgr -i add user $(id -un) Account=students");
    assert!(class.complaint("srun -A students true").contains("batch_only"));
    assert!(
        class
            .complaint("sbatch -A students --gpus=2 --wrap true")
            .contains("allows 1 GPU")
    );
    class.run(r#"sbatch -A students --gpus=1 --wrap "$until_go""#);
    assert!(
        class
            .complaint("sbatch -A students --wrap true")
            .contains("QOSMaxSubmitJobPerUserLimit")
    );
}

#[test]
fn salloc_can_open_its_shell_on_the_node() {
    Site::configured("salloc_on_node = true").expect(
        "echo 'echo $SLURMD_NODENAME; srun -N2 -n8 true && echo steps fit' | salloc -Q -N2 -n8",
        &["node1", "steps fit"],
    );
}

#[test]
fn a_crontab_is_replaced_whole_or_not_at_all_and_outlives_a_crash() {
    let site = Site::new();
    site.run(r"printf '#SCRON -J yearly\r\n@yearly true\r\n' | scrontab");
    let refused = site.complaint(r"printf '@daily true\n#SCRON -N9\n@daily true\n' | scrontab");
    assert!(refused.contains("line 3"), "{refused}");
    site.crash();
    site.expect(
        "muster up; squeue -h -o '%j %r'; scrontab -l | grep -c yearly
        scontrol update JobId=1 StartTime=now; finish 1; record 1 State; eventually prints 'yearly BeginTime' squeue -h -o '%j %r'
        scrontab -r; squeue -h",
        &["yearly BeginTime", "2", "COMPLETED"],
    );
}
