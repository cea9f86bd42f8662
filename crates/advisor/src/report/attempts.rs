//! A job's earlier attempts: what ended each, and how long the job then stood still.

use muster_model::{Job, Lapse, Timestamp};
use muster_slurm::values::dates;
use muster_slurm::wording;
use serde::Serialize;

use crate::words::{self, duration};

const MOST_SHOWN: usize = 20;

#[derive(Serialize)]
pub(super) struct EarlierAttempt {
    number: u32,
    started: String,
    nodes: String,
    seconds: i64,
    cause: String,
    /// From when it hung, its node fell silent or else it ended, to the next start.
    lost_seconds: i64,
}

pub(super) fn before(last: &Job, earlier: &[Job], now: Timestamp) -> Vec<EarlierAttempt> {
    let next_starts = earlier
        .iter()
        .skip(1)
        .chain([last])
        .map(|next| next.started().unwrap_or(now));
    let describe = |(job, next_start): (&Job, Timestamp)| {
        let hung = match job.lapse() {
            Some(Lapse::Hung { seconds }) => seconds.into(),
            _ => 0,
        };
        Some(EarlierAttempt {
            number: job.attempt + 1,
            started: dates::iso(job.started()?),
            nodes: words::hosts(job.nodes()),
            seconds: job.elapsed_seconds(now),
            cause: wording::ending(job).unwrap_or("it had ended, and was requeued".into()),
            lost_seconds: next_start
                .since(job.run.as_ref()?.stalled_since.or(job.ended)?)
                .as_secs() as i64
                + hung,
        })
    };
    earlier.iter().zip(next_starts).filter_map(describe).collect()
}

pub(super) fn rows(attempts: &[EarlierAttempt]) -> impl Iterator<Item = (String, String)> {
    let each = attempts[attempts.len().saturating_sub(MOST_SHOWN)..]
        .iter()
        .map(|attempt| {
            let EarlierAttempt {
                started, nodes, cause, ..
            } = attempt;
            let [ran, lost] = [attempt.seconds, attempt.lost_seconds].map(duration);
            (
                format!("Attempt {}", attempt.number),
                format!("ran for {ran} on {nodes} from {started}, until {cause}; {lost} lost"),
            )
        });
    let lost = attempts.iter().map(|attempt| attempt.lost_seconds).reduce(|a, b| a + b);
    each.chain(lost.map(|lost| {
        (
            "Time lost".into(),
            format!("{}, and the work since each last checkpoint", duration(lost)),
        )
    }))
}
