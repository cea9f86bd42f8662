//! What must hold after every move, and what must hold once the faults have stopped.

use super::*;

impl World {
    pub(super) fn check(&self) {
        let mut made = vec![None; self.submissions.len()];
        for job in self.disk.jobs.values() {
            assert_eq!(
                *made[job.key.0 as usize].get_or_insert(job.family()),
                job.family(),
                "a retry made a second job"
            );
        }
        for ((_, printed), made) in self.submissions.iter().zip(made) {
            assert!(printed.is_none() || *printed == made, "job {printed:?} is lost");
        }
        for (&(step, _), &count) in &self.starts {
            assert_eq!(count, 1, "{step} has run twice");
            assert!(step.attempt <= self.disk.jobs[&step.job].attempt, "{step} ran before it was committed");
        }
        let Some(Leader { cluster, sessions, .. }) = &self.leader else { return };
        for (&id, job) in self.disk.jobs.iter().filter(|(_, job)| !job.has_ended()) {
            assert_eq!(cluster.job(id).map(|own| &**own), Some(job), "memory and the disk differ");
        }
        for (host, session) in self.hosts.iter().zip(sessions) {
            let held = |job: &Job| job.share_of(&host.name).filter(|_| !job.has_ended()).map(|share| share.cpus.len());
            assert!(self.disk.jobs.values().filter_map(held).sum::<u32>() <= 2, "{} is overfull", host.name);
            if self.is_harsh && session.is_err_and(|since| since.plus_seconds(NODE_TIMEOUT_SECONDS) <= cluster.now()) {
                let is_kept = |job: &Job| job.is_running() && held(job).is_some();
                assert!(!self.disk.jobs.values().any(is_kept), "{} is dead, and still has a job", host.name);
            }
        }
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.submissions.iter().all(|(_, id)| id.is_some())
            && self.disk.jobs.values().all(Job::has_ended)
            && self.hosts.iter().all(|host| host.supervisors.is_empty())
    }

    pub(super) fn check_at_rest(&self) {
        for Attempt { job, .. } in self.disk.attempts() {
            let script = job.step_key(StepId::Batch);
            let runs = self.starts.keys().filter(|(step, _)| *step == script).count();
            let has_finished = job.phase == Phase::Ended(Outcome::Finished);
            assert!(runs <= 1, "{script} ran on two hosts");
            assert!(!has_finished || (runs, job.exit) == (1, exit_of(job.id)), "{script} has a false record");
            if !self.is_harsh && !self.disturbed.contains(&job.family()) {
                assert!(has_finished && job.attempt == 0, "a restart has harmed {script}: {:?}", job.phase);
            }
        }
    }
}
