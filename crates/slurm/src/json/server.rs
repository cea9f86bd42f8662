//! The server's own state, as `sdiag` and `scontrol ping` give it.

use std::time::Duration;

use muster_model::{Statistics, Timing};
use schemars::JsonSchema;
use serde::Serialize;

use super::common::Number;
use crate::values::{dates, user_name};

#[derive(Serialize, JsonSchema)]
pub struct Pings {
    pings: [Ping; 1],
}

#[derive(Serialize, JsonSchema)]
struct Ping {
    hostname: String,
    pinged: &'static str,
    responding: bool,
    latency: u64,
    mode: &'static str,
    primary: bool,
}

fn microseconds(duration: Duration) -> u64 {
    duration.as_micros() as u64
}

impl Pings {
    pub fn answered(hostname: String, latency: Duration) -> Self {
        let latency = microseconds(latency);
        Self {
            pings: [Ping {
                hostname,
                pinged: "UP",
                responding: true,
                latency,
                mode: "primary",
                primary: true,
            }],
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Diagnostics {
    statistics: ServerCounts,
}

#[derive(Default, Serialize, JsonSchema)]
struct ServerCounts {
    parts_packed: u32,
    req_time: Number,
    req_time_start: Number,
    job_states_ts: Number,
    jobs_submitted: u64,
    jobs_started: u64,
    jobs_completed: u64,
    jobs_canceled: u64,
    jobs_failed: u64,
    jobs_pending: u64,
    jobs_running: u64,
    schedule_cycle_total: u64,
    schedule_cycle_last: u64,
    schedule_cycle_max: u64,
    schedule_cycle_sum: u64,
    schedule_cycle_mean: u64,
    schedule_cycle_per_minute: u64,
    schedule_queue_length: u64,
    bf_backfilled_jobs: u64,
    bf_last_backfilled_jobs: u64,
    rpcs_by_message_type: Vec<RequestsOfKind>,
    rpcs_by_user: Vec<RequestsOfUser>,

    // Muster has none of the rest.
    server_thread_count: u32,
    agent_queue_size: u32,
    agent_count: u32,
    agent_thread_count: u32,
    dbd_agent_queue_size: u32,
    gettimeofday_latency: u32,
    schedule_cycle_mean_depth: u32,
    schedule_cycle_depth: u32,
    schedule_exit: ScheduleExits,
    bf_active: bool,
    bf_backfilled_het_jobs: u32,
    bf_cycle_counter: u32,
    bf_cycle_mean: u32,
    bf_cycle_sum: u32,
    bf_cycle_last: u32,
    bf_cycle_max: u32,
    bf_depth_mean: u32,
    bf_depth_mean_try: u32,
    bf_depth_sum: u32,
    bf_depth_try_sum: u32,
    bf_last_depth: u32,
    bf_last_depth_try: u32,
    bf_queue_len: u32,
    bf_queue_len_mean: u32,
    bf_queue_len_sum: u32,
    bf_table_size: u32,
    bf_table_size_sum: u32,
    bf_table_size_mean: u32,
    bf_when_last_cycle: Number,
    bf_exit: BackfillExits,
    pending_rpcs: Vec<String>,
    pending_rpcs_by_hostlist: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct ScheduleExits {
    end_job_queue: u32,
    default_queue_depth: u32,
    max_job_start: u32,
    max_rpc_cnt: u32,
    max_sched_time: u32,
    licenses: u32,
}

#[derive(Default, Serialize, JsonSchema)]
struct BackfillExits {
    end_job_queue: u32,
    bf_max_job_start: u32,
    bf_max_job_test: u32,
    bf_max_time: u32,
    bf_node_space_size: u32,
    state_changed: u32,
}

#[derive(Default, Serialize, JsonSchema)]
struct RequestTimes {
    count: u64,
    total_time: u64,
    average_time: Number,
}

impl From<Timing> for RequestTimes {
    fn from(timing: Timing) -> Self {
        let total_time = microseconds(timing.total);
        let average_time = total_time
            .checked_div(timing.count)
            .map(Number::amount)
            .unwrap_or_default();
        Self {
            count: timing.count,
            total_time,
            average_time,
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
struct RequestsOfKind {
    message_type: String,
    #[serde(flatten)]
    times: RequestTimes,
    type_id: u32,
    queued: u32,
    dropped: u32,
    cycle_last: u32,
    cycle_max: u32,
}

#[derive(Serialize, JsonSchema)]
struct RequestsOfUser {
    user_id: u32,
    user: String,
    #[serde(flatten)]
    times: RequestTimes,
}

impl From<Statistics> for Diagnostics {
    fn from(counts: Statistics) -> Self {
        let (now, rounds) = (dates::now(), counts.rounds);
        let kind = |(message_type, timing): (String, Timing)| RequestsOfKind {
            message_type,
            times: timing.into(),
            ..RequestsOfKind::default()
        };
        let user = |(user_id, timing): (u32, Timing)| RequestsOfUser {
            user_id,
            user: user_name(user_id),
            times: timing.into(),
        };
        let statistics = ServerCounts {
            parts_packed: 1,
            req_time: Number::time(now),
            req_time_start: Number::time(counts.since),
            job_states_ts: Number::time(now),
            jobs_submitted: counts.submitted,
            jobs_started: counts.started,
            jobs_completed: counts.completed,
            jobs_canceled: counts.cancelled,
            jobs_failed: counts.failed,
            jobs_pending: counts.pending,
            jobs_running: counts.running,
            schedule_cycle_total: rounds.count,
            schedule_cycle_last: microseconds(rounds.last),
            schedule_cycle_max: microseconds(rounds.longest),
            schedule_cycle_sum: microseconds(rounds.total),
            schedule_cycle_mean: microseconds(rounds.total) / rounds.count.max(1),
            schedule_cycle_per_minute: rounds
                .count
                .checked_div(now.since(counts.since).as_secs() / 60)
                .unwrap_or(0),
            schedule_queue_length: counts.pending,
            bf_backfilled_jobs: counts.backfilled,
            bf_last_backfilled_jobs: counts.backfilled.saturating_sub(counts.backfilled_before),
            rpcs_by_message_type: counts.requests.into_iter().map(kind).collect(),
            rpcs_by_user: counts.users.into_iter().map(user).collect(),
            ..ServerCounts::default()
        };
        Self { statistics }
    }
}
