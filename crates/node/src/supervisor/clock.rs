//! A supervisor's alarms. They run on the monotonic clock, so setting the date moves none of them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use muster_model::{Reach, StepId, TimeLimit};
use muster_proto::launch::Launch;

/// How long a step goes on without its client, which may be waiting for a daemon to restart.
const TIME_TO_RETURN: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Alarm {
    Warning(i32, Reach),
    TimeLimit,
    ClientOverdue,
    Kill,
    Unkillable,
    HelpersOverdue,
    LastWords,
    Sample,
    Watch,
}

pub(super) struct Clock {
    alarms: HashMap<Alarm, Instant>,
    /// When the step started, put off by the time for which it has been suspended.
    started: Instant,
    own_limit: Option<TimeLimit>,
    /// The job's warning, if it is for this step, and how long before the end it comes.
    warning: Option<(Alarm, Duration)>,
    suspended_since: Option<Instant>,
}

fn duration(limit: TimeLimit) -> Option<Duration> {
    limit.seconds().map(|seconds| Duration::from_secs(seconds as u64))
}

impl Clock {
    pub(super) fn new(Launch { job, step, .. }: &Launch) -> Self {
        let warning = job
            .request
            .warning
            .filter(|warning| warning.to_script == (step.id == StepId::Batch))
            .map(|warning| {
                let reach = if warning.to_script {
                    Reach::Tasks
                } else {
                    Reach::of(warning.signal)
                };
                let lead = Duration::from_secs(warning.seconds_before.into());
                // A warning that would come before the job has begun, and set its handlers, comes half way through.
                let lead = duration(job.limits.time_limit)
                    .filter(|&limit| limit <= lead)
                    .map_or(lead, |limit| limit / 2);
                let lead = lead + Duration::from_secs(job.limits.over_time_seconds().into());
                (Alarm::Warning(warning.signal, reach), lead)
            });
        Self {
            alarms: HashMap::new(),
            started: Instant::now(),
            own_limit: step.time_limit,
            warning,
            suspended_since: None,
        }
    }

    /// Takes the server's word on the job's time. Returns true if the job has just been suspended or resumed.
    pub(super) fn set(&mut self, left_ms: Option<u64>, suspended: bool, own_limit: Option<TimeLimit>) -> bool {
        let now = Instant::now();
        let changed = suspended != self.suspended_since.is_some();
        if let Some(since) = self.suspended_since.take() {
            self.started += now - since;
        }
        self.own_limit = own_limit.or(self.own_limit);
        let own_end = self.own_limit.and_then(duration).map(|limit| self.started + limit);
        self.suspended_since = suspended.then_some(now);
        let left = left_ms.map(Duration::from_millis);
        let end = left.map(|left| now + left).into_iter().chain(own_end).min();
        self.replace(Alarm::TimeLimit, end.filter(|_| !suspended));
        if let Some((alarm, lead)) = self.warning {
            // A warning whose time has passed is given late if it is still owed, and never twice.
            let is_owed = self.alarms.contains_key(&alarm);
            self.replace(
                alarm,
                left.filter(|&left| is_owed || left > lead)
                    .map(|left| now + left.saturating_sub(lead)),
            );
        }
        changed
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.suspended_since.is_some()
    }

    pub(super) fn set_client_present(&mut self, is_present: bool) {
        if is_present {
            self.replace(Alarm::ClientOverdue, None)
        } else {
            self.ring_at(Alarm::ClientOverdue, Instant::now() + TIME_TO_RETURN)
        }
    }

    /// An alarm that is already set stays as it is.
    pub(super) fn ring_at(&mut self, alarm: Alarm, at: Instant) {
        self.alarms.entry(alarm).or_insert(at);
    }

    fn replace(&mut self, alarm: Alarm, at: Option<Instant>) {
        self.alarms.remove(&alarm);
        self.alarms.extend(at.map(|at| (alarm, at)));
    }

    pub(super) fn time_to(&self, alarm: Alarm) -> Duration {
        self.alarms
            .get(&alarm)
            .map_or(Duration::ZERO, |at| at.saturating_duration_since(Instant::now()))
    }

    pub(super) fn next_alarm(&self) -> Option<Instant> {
        self.alarms.values().min().copied()
    }

    pub(super) fn next_due(&mut self) -> Option<Alarm> {
        let (&alarm, _) = self
            .alarms
            .iter()
            .filter(|&(_, &at)| at <= Instant::now())
            .min_by_key(|&(_, &at)| at)?;
        self.alarms.remove(&alarm);
        Some(alarm)
    }
}
