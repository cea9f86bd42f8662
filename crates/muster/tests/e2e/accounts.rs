//! Accounts, users and limits, through `sacctmgr`.

use crate::site::Site;

fn site() -> Site {
    let site = Site::new();
    site.run(
        "set -e; sacctmgr -i add qos short MaxWall=5 MaxSubmitJobsPerUser=2 Priority=10; sacctmgr -i add account lab
        sacctmgr -i add user $(id -un) Account=lab QOS=normal,short DefaultQOS=short
        sacctmgr -i modify user $(id -un) set DefaultAccount=lab",
    );
    site
}

#[test]
fn accounts_give_defaults_and_limits_and_outlast_a_crash() {
    let site = site();
    site.crash();
    site.expect(
        "muster up; sacctmgr -nP show association where account=lab user=$(id -un) format=account,qos
        sbatch -t 6 --wrap true 2>&1 | grep -c 'allows 00:05:00'; sbatch -QH --wrap true; squeue -h -S i -o '%a %q %l %r'",
        &["lab|normal,short", "1", "lab short 6:00 QOSMaxWallDurationPerJobLimit", "lab short 5:00 JobHeldUser"],
    );
    for (command, expected) in [
        ("sbatch --wrap true", "QOSMaxSubmitJobPerUserLimit"),
        (
            "sacctmgr -i modify qos short set UsageThreshold=1",
            "Unknown option: UsageThreshold",
        ),
        (
            "sacctmgr -Qi modify user $(id -un) set QOS=normal DefaultQOS=normal; sacctmgr -Qi delete qos short",
            "Job 1 still uses",
        ),
    ] {
        let complaint = site.complaint(command);
        assert!(complaint.contains(expected), "{command}: {complaint}");
    }
}

#[test]
fn a_dump_loads_on_another_cluster_however_it_was_saved() {
    let dump = site().run("sacctmgr -Q dump File=out; cat out");
    let other = Site::new();
    other.write("in", format!("\u{feff}{}", dump.replace('\n', "\r\n")));
    assert_eq!(
        other.run("sacctmgr -Qi load in; sacctmgr -Q dump File=out; cat out"),
        dump
    );
}

#[test]
fn use_is_charged_to_the_account_and_waiting_jobs_have_priorities_and_start_times() {
    site().expect(
        r#"sbatch -Q -N2 --exclusive --wrap "$until_go"; sbatch -Q -q normal --wrap true; sbatch -Q -N2 --exclusive --wrap true
        sprio -h -S i -o '%i %Q' | xargs
        [ "$(squeue -h -j3 -o %S)" = "$(squeue -h -j1 -o %e)" ] && [[ $(squeue -h -j2 -o %S) > $(squeue -h -j3 -o %S) ]] && echo in turn
        above_zero() { (($("$@" | tail -1) > 0)); }
        eventually above_zero sshare -nP -A lab -o RawUsage
        eventually above_zero sreport -nP -t seconds user top start=now-60 end=now format=used"#,
        &["2 0 3 10000", "in turn"],
    );
}

#[test]
fn a_change_to_a_users_association_in_one_partition_is_shown_and_audited() {
    site().expect(
        "sacctmgr -i add user $(id -un) Account=lab Partition=main MaxJobs=1 | grep -c 'in lab, partition main.*MaxJobs=1'
        sacctmgr -nP show transactions | grep -c 'in lab, partition main'",
        &["1", "1"],
    );
}
