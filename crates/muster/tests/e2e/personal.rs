//! Starting, resizing and stopping a personal cluster.

use std::path::Path;

use crate::site::Site;

#[test]
fn the_first_job_starts_a_cluster_unless_the_host_has_one() {
    let mut site = Site::without_cluster();
    site.socket = None;
    let signs = ["/run/muster", "/etc/muster/muster.toml"];
    if signs.iter().any(|sign| Path::new(sign).exists()) {
        return eprintln!("not tried, since a job here could reach this host's own cluster");
    }
    site.write("slurm.conf", "ClusterName=real");
    assert!(
        site.complaint("SLURM_CONF=slurm.conf srun true")
            .contains("`muster up`")
    );
    assert!(site.complaint("squeue").contains("No cluster is running"));
    if Path::new("/etc/slurm/slurm.conf").exists() {
        return eprintln!("the rest is not tried, since this host belongs to a Slurm cluster");
    }
    let race = "for n in 1 2 3; do muster srun echo ran 2>>said & done; wait; grep -c 'muster down' said";
    site.expect(race, &["ran", "ran", "ran", "1"]);
}

#[test]
fn down_spares_running_jobs_unless_told_and_keeps_waiting_ones() {
    let site = Site::new();
    site.run("sbatch -N2 --exclusive --wrap 'touch up; sleep 600'; sbatch --wrap 'echo later'; eventually test -e up");
    assert!(site.complaint("muster down").contains("1 job(s) are running"));
    assert!(site.complaint("muster up --nodes 3").contains("another size"));
    site.run("srun true 2>said & eventually grep -q queued said; muster down --yes; wait");
    site.expect(
        "muster up; finish 2; cat slurm-2.out; for job in 1 3; do record $job State | cut -c-9; done; sinfo -h -o %N",
        &["later", "CANCELLED", "CANCELLED", "node[1-2]"],
    );
}

#[test]
fn state_that_belongs_to_another_host_is_left_alone() {
    let site = Site::without_cluster();
    site.write(".local/state/muster/host", "elsewhere");
    assert!(site.complaint("muster up").contains("belongs to the host elsewhere"));
}

#[test]
fn a_mistake_in_the_configuration_is_shown_with_its_line() {
    let site = Site::without_cluster();
    site.write(".config/muster/muster.toml", "name = \"mine\"\nkill_wait = 3\n");
    let complaint = site.complaint("muster up");
    assert!(
        complaint.contains("line 2") && complaint.contains("kill_wait_seconds"),
        "{complaint}"
    );
}

#[test]
fn a_long_state_path_works_and_real_cpus_are_bound() {
    let mut site = Site::without_cluster();
    let deep = site.path(&"deep/".repeat(30));
    site.socket = Some(deep.join("muster/socket"));
    let script = r#"muster up; [[ $(srun nproc) == $(srun printenv SLURM_CPUS_ON_NODE) ]] && echo kept to its own
        srun -n $(nproc) --cpu-bind=threads grep Cpus_allowed_list /proc/self/status >cpus
        [[ $(sort -u cpus | wc -l) == $(nproc) ]] && echo one each
        srun --cpu-bind=map_cpu:1000 true 2>&1 | grep -c 'names CPUs 1000'; muster down"#;
    site.expect(
        &format!("export XDG_STATE_HOME={}; {script}", deep.display()),
        &["kept to its own", "one each", "1"],
    );
}

#[test]
fn links_replace_nothing_of_anothers() {
    let site = Site::without_cluster();
    site.write("other/sbatch", "real");
    site.expect(
        "muster links other 2>&1 | grep -c 'other/sbatch alone'; cat other/sbatch; echo; other/srun -V",
        &["1", "real", "slurm 26.05.3"],
    );
}

#[test]
fn the_log_level_can_be_turned_up_and_a_wrong_one_is_refused() {
    let site = Site::without_cluster();
    site.expect(
        "log=.local/state/muster/log; muster up; srun true; fails grep -c DEBUG $log; muster down --yes
        MUSTER_LOG=debug muster up; SECRET=hidden srun true; grep -c 'job 2 starts' $log; fails grep -c hidden $log
        muster down --yes",
        &["0", "1", "0"],
    );
    let complaint = site.complaint("MUSTER_LOG=loud muster server --state-dir state");
    assert!(
        complaint.contains("'loud'") && complaint.contains("debug"),
        "{complaint}"
    );
}
