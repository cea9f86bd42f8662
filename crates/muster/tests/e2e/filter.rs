//! A site's `job_submit.lua`.

use crate::retries::lose_first_answers;
use crate::site::Site;

fn script(body: &str) -> String {
    format!("function slurm_job_submit(job, partitions, uid)\n{body}\nend\nfunction slurm_job_modify() end\n")
}

fn filtered(body: &str) -> Site {
    let site = Site::new();
    site.write("filter.lua", script(body));
    site.run(r#"echo "job_filter = '$HOME/filter.lua'" >>.config/muster/muster.toml; scontrol reconfigure"#);
    site
}

#[test]
fn what_the_filter_changes_is_shown_by_check_and_why() {
    let site = filtered("job.time_limit = 5; slurm.log_user('five minutes')");
    site.write("job.sh", "#!/bin/sh\n#SBATCH -t 60\ntrue\n");
    site.expect(
        "(muster check job.sh || true) | grep -c 'time_limit.*60.*5'
        sbatch -H job.sh 2>&1 | grep -c 'five minutes'; squeue -h -o %l; muster why 1 | grep -c 'time_limit.*60.*5'",
        &["1", "1", "5:00", "1"],
    );
}

#[test]
fn a_broken_script_is_refused_and_the_old_one_stays() {
    let site = filtered("job.comment = 'old'");
    site.write("filter.lua", script("job.comment = = 'new'"));
    assert!(site.complaint("scontrol reconfigure").contains("filter.lua:2"));
    site.expect("sbatch -QH --wrap true; squeue -h -o %k", &["old"]);
}

#[test]
fn a_script_that_runs_wild_refuses_only_its_job() {
    let site = filtered(
        "if job.name == 'loop' then while true do pcall(function() while true do end end) end end
        if job.name == 'grow' then local text = 'x' while true do text = text .. text end end
        if job.name == 'exit' then os.exit(1) end",
    );
    for (name, cause) in [("loop", "over 2 s"), ("grow", "over 256 MB"), ("exit", "os.exit")] {
        let complaint = site.complaint(&format!("sbatch -J {name} --wrap true"));
        assert!(complaint.contains(cause), "{complaint}");
    }
    site.expect("srun echo well", &["well"]);
}

#[test]
fn a_request_that_is_sent_again_is_filtered_once() {
    let site = filtered("calls = (calls or 0) + 1; job.comment = tostring(calls)");
    site.run("echo 'slurm_job_modify = slurm_job_submit' >>filter.lua; scontrol reconfigure");
    lose_first_answers(&site);
    site.expect(
        "on lossy sbatch -QH --wrap true; on lossy scontrol update JobId=1 Nice=1; sbatch -QH --wrap true
        squeue -h -S i -o %k; cat lost",
        &["2", "3", "2"],
    );
}
