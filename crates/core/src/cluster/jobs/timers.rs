//! What time alone does to a job: begin times, deadlines, time limits, and leaving memory.

use muster_model::{Job, JobId, MailType, Phase, StopReason, Timestamp};

use super::submit::latest_start;
use crate::cluster::Cluster;

impl Cluster {
    /// The next time at which the clock alone changes something for this job.
    pub(crate) fn alarm_for(&self, job: &Job) -> Option<Timestamp> {
        match job.phase {
            Phase::Pending => {
                let too_late =
                    latest_start(&job.request, job.limits.time_limit).map(|at| Timestamp(at.0.saturating_add(1)));
                let begin = job.request.begin.filter(|&begin| begin > self.now);
                let ahead = |at: &Timestamp| *at > self.now;
                let held_until = job.recovery().map(|recovery| recovery.until).filter(ahead);
                let patient_until = self.switch_wait_end(job).filter(ahead);
                [begin, too_late, self.dependency_alarm(job), held_until, patient_until]
                    .into_iter()
                    .flatten()
                    .min()
            }
            Phase::Running if job.is_configuring() => None,
            Phase::Running => {
                let reminders = time_reminders(job).map(|(due, _)| due);
                let ahead = reminders.chain(job.preemptible_from()).filter(|&due| due > self.now);
                let grace = job.preemption_notice().map(|notice| notice.until);
                ahead
                    .chain(grace)
                    .chain([job.cutoff().max(self.no_timeouts_before)])
                    .min()
            }
            Phase::Ending(_) => self.linger_alarm(job),
            Phase::Ended(_) => job
                .ended
                .map(|at| at.plus_seconds(self.config.ended_job_seconds.into())),
        }
    }

    pub(crate) fn alarm_rang(&mut self, id: JobId, due: Timestamp) {
        let Some(job) = self.jobs.get(&id).cloned() else { return };
        match job.phase {
            Phase::Pending => {
                self.to_review.insert(id);
                if job.recovery().is_some() {
                    self.scheduler.request_pass();
                }
            }
            Phase::Running => {
                let passed = due..=self.now;
                for (_, mail_type) in time_reminders(&job).filter(|(at, _)| passed.contains(at)) {
                    self.mail(id, mail_type);
                }
                self.alarms.set(id, self.alarm_for(&job));
                if let Some(notice) = job.preemption_notice().filter(|notice| notice.until <= self.now) {
                    self.stop(id, notice.why.clone());
                } else if job.cutoff().max(self.no_timeouts_before) <= self.now {
                    self.stop(id, StopReason::TimeLimit);
                } else if job.limits.exempt_seconds.is_some() {
                    self.scheduler.request_pass();
                }
            }
            Phase::Ending(_) => self.free_quiet_nodes(&job),
            Phase::Ended(_) => self.forget(id),
        }
    }
}

/// When a running job will have used each share of its time that its owner wants to hear of.
fn time_reminders(job: &Job) -> impl Iterator<Item = (Timestamp, MailType)> {
    job.request
        .mail
        .iter()
        .flat_map(|mail| &mail.when)
        .filter_map(|&mail_type| match mail_type {
            MailType::TimeUsed(percent) if job.expires() != Timestamp::NEVER => {
                let left = job.limits.time_limit.seconds()? * (100 - i64::from(percent)) / 100;
                Some((job.expires().plus_seconds(-left), mail_type))
            }
            _ => None,
        })
}
