//! `muster rerun`, and retries that need no one's hand.

use crate::site::Site;

#[test]
fn a_job_is_run_again_as_it_was_after_it_has_left_the_queue() {
    let site = Site::configured("ended_job_seconds = 0");
    site.write(
        "work/job.sh",
        "#!/bin/sh\n#SBATCH -c2\necho \"$1 $A $B $SLURM_CPUS_PER_TASK ${PWD##*/}\" >>../seen\n",
    );
    site.expect(
        r#"(cd work; A=old B=old sbatch -QW job.sh 'two words'); echo 'exit 1' >work/job.sh
        eventually prints '' squeue -h -t all
        A=new muster rerun 1 2>said; finish 2; grep -c 'has changed since' said
        finish $(muster rerun -c3 1 --export=ALL,B=new --parsable); cat seen"#,
        &[
            "Submitted batch job 2",
            "1",
            "two words old old 2 work",
            "two words old old 2 work",
            "two words old new 3 work",
        ],
    );
    assert!(
        site.complaint("muster rerun --failed 1")
            .contains("nothing of job 1 has failed")
    );
    assert!(site.complaint("muster rerun 1 other.sh").contains("is no option"));
    assert!(
        site.complaint("muster rerun 1 --wrap true")
            .contains("--wrap cannot be given")
    );
    assert!(
        site.complaint("muster rerun $(submit -H --wrap true)")
            .contains("has not ended")
    );
    assert!(site.complaint("srun true; muster rerun 5").contains("has no script"));
}

#[test]
fn failed_tasks_are_run_again_and_the_jobs_that_wait_follow_them() {
    let site = Site::new();
    site.write(
        "task.sh",
        "#!/bin/sh\necho $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT >>seen\ncat input$SLURM_ARRAY_TASK_ID\n",
    );
    site.expect(
        r#"touch input{1,3,5}; array=$(submit -a 1-5 task.sh)
        whole=$(submit -d afterok:$array --wrap true); last=$(submit -d afterok:$whole --wrap true)
        each=$(submit -a 1-5 -d aftercorr:$array --wrap true); finish $array
        muster why $last | head -1 | grep -c "through job $whole, for job ${array}_2, which did not find input2"
        touch input{2,4}; rm seen; muster rerun --failed $array >/dev/null
        finish $last; finish $each; sort seen; record $last state; record $each state | uniq -c | xargs"#,
        &["1", "2/5", "4/5", "COMPLETED", "5 COMPLETED"],
    );
}

#[test]
fn a_job_that_waits_still_waits_for_the_tasks_that_have_not_ended() {
    Site::new().expect(
        r#"array=$(submit -a 1-2 --wrap '[ $SLURM_ARRAY_TASK_ID = 2 ] || exec test -e mended; '"$until_go")
        after=$(submit -d afterok:$array --wrap true); finish ${array}_1; touch mended
        finish $(muster rerun --parsable --failed $array); squeue -h -j $after -o %r; touch go; finish $after; record $after state"#,
        &["Dependency", "COMPLETED"],
    );
}

#[test]
fn a_fix_is_applied_and_told_or_nothing_is_submitted() {
    let site = Site::new();
    site.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH --export=NONE\nexport PATH=$PWD/own:$PATH\nsrun bash -c tool\n",
    );
    site.expect(
        "mkdir own; cp /bin/true own/tool; fails sbatch -QW job.sh; muster rerun --fix 1 2>&1; finish 2; record 2 state",
        &["muster: added --export=ALL", "Submitted batch job 2", "COMPLETED"],
    );
    let said = site.complaint("fails sbatch -QW --wrap 'cat absent'; muster rerun --fix 3");
    assert!(
        said.contains("nothing was submitted") && said.contains("absent"),
        "{said}"
    );
}

#[test]
#[ignore = "needs root"]
fn a_job_gets_more_memory_by_a_fix_or_by_itself_and_keeps_its_dependents() {
    let site = Site::real();
    site.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH --mem=30M\nhead -c 80M /dev/zero | tail >/dev/null\n",
    );
    site.write(
        "retried.sh",
        "#!/bin/sh\n#SBATCH --mem=30M\n#MUSTER --retry-mem=1G\nhead -c 80M /dev/zero | tail >/dev/null\n",
    );
    site.expect(
        r#"fails sbatch -QW job.sh; record 1 state; muster rerun --fix 1 2>&1 | grep -c 'from 30 MB to 100 MB'; finish 2
        job=$(submit retried.sh); after=$(submit -d afterok:$job --wrap true); finish $after
        sacct -nXPD -j $job -o state,reqmem; record $after state; muster why $job | grep -c 'was retried'
        job=$(submit --retry-mem=40M job.sh); finish $job; record $job state,reqmem; muster why $job | grep -c 'not retried further'"#,
        &["OUT_OF_MEMORY", "1", "OUT_OF_MEMORY|30M", "OUT_OF_MEMORY|60M", "COMPLETED|120M", "COMPLETED", "2", "OUT_OF_MEMORY|40M", "1"],
    );
}

#[test]
fn retries_that_could_not_work_are_refused() {
    let site = Site::new();
    assert!(
        site.complaint("sbatch --retry-time=5 -t 10 --wrap true")
            .contains("below the 00:10:00")
    );
    assert!(
        site.complaint("sbatch --retry-mem=1G --no-requeue --wrap true")
            .contains("drop one")
    );
}

#[test]
fn the_sites_filter_judges_a_job_at_its_ceilings_too() {
    let site = Site::without_cluster();
    site.write(
        "filter.lua",
        "function slurm_job_submit(job) return job.time_limit > 60 and slurm.ERROR or slurm.SUCCESS end
        function slurm_job_modify() return slurm.SUCCESS end",
    );
    site.write(
        ".config/muster/muster.toml",
        format!("job_filter = {:?}", site.path("filter.lua")),
    );
    site.run("muster up; sbatch -t 30 --retry-time=60 --wrap true");
    assert!(
        site.complaint("sbatch -t 30 --retry-time=90 --wrap true")
            .contains("--retry-time; lower those")
    );
}
