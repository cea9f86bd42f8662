//! Mail about jobs. The subject has the form of Slurm's, for the sake of people's filters.

use base64::Engine;
use muster_model::{ClockTime, IndexSet, Job, MailType};

use crate::values::{ids, states};
use crate::{file_pattern, printable, wording};

/// Plain addresses only, with commas between them: sendmail takes some others for files or programs.
pub fn is_address(text: &str) -> bool {
    let is_plain = |address: &str| {
        address.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && address
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "@._+-='".contains(c))
    };
    text.len() < 900 && text.split(',').map(|address| address.trim_matches(' ')).all(is_plain)
}

/// A whole message for `sendmail -t`. None if there is no address that is safe to send to.
pub fn compose(cluster: &str, job: &Job, mail_type: MailType, failed_tasks: Option<&IndexSet>) -> Option<String> {
    let to = job.request.mail.as_ref()?.to.as_ref().unwrap_or(&job.owner.user);
    let name: String = printable(&job.request.name).chars().take(200).collect();
    let state = states::names(job.state()).0;
    let ran = format!(
        "Run time {}",
        ClockTime(job.elapsed_seconds(crate::values::dates::now()))
    );
    let news = match (mail_type, failed_tasks.map(IndexSet::is_empty)) {
        (MailType::Begin, _) => {
            format!(
                "Began, Queued time {}",
                ClockTime(job.started()?.since(job.submitted).as_secs() as i64)
            )
        }
        (MailType::End | MailType::Fail, Some(true)) => "Ended, COMPLETED".into(),
        (MailType::End, Some(false)) => "Ended, Mixed".into(),
        (MailType::Fail, Some(false)) => "Failed, Mixed".into(),
        (MailType::End, None) => format!("Ended, {ran}, {state}, ExitCode {}", job.exit.status()),
        (MailType::Fail, None) => format!("Failed, {ran}, {state}, ExitCode {}", job.exit.status()),
        (MailType::Requeue, _) => "Requeued".into(),
        (MailType::HopelessDependency, _) => "Invalid dependency".into(),
        (MailType::TimeUsed(100), _) => format!("Reached time limit, {ran}"),
        (MailType::TimeUsed(percent), _) => format!("Reached {percent}% of time limit, {ran}"),
    };
    let id = match (failed_tasks, &job.array) {
        (Some(_), _) => format!("Array Summary Job_id={0}_* ({0})", job.family()),
        (None, Some(_)) => format!("Array Task Job_id={} ({})", ids::show(job), job.id),
        (None, None) => format!("Job_id={}", job.id),
    };
    let details = [
        Some(format!("Job {name} on {cluster}: {news}.")),
        job.stopped()
            .map(|why| format!("It was stopped because {}.", wording::cause(why))),
        job.failure
            .as_ref()
            .map(|failure| format!("It could not start on {failure}.")),
        failed_tasks
            .filter(|tasks| !tasks.is_empty())
            .map(|tasks| format!("The tasks that failed are {tasks}.")),
        job.script
            .as_ref()
            .map(|_| format!("Its output goes to {}.", file_pattern::paths_of_script(job)[1])),
    ];
    let body: String = details
        .into_iter()
        .flatten()
        .map(|line| printable(&line) + "\n")
        .collect();
    let subject = header_text(&format!("Slurm {id} Name={name} {news}"));
    let kind = "Auto-Submitted: auto-generated\n\
        MIME-Version: 1.0\n\
        Content-Type: text/plain; charset=utf-8\n\
        Content-Transfer-Encoding: 8bit";
    is_address(to).then(|| format!("To: {to}\nSubject: {subject}\n{kind}\n\n{body}"))
}

/// Text that is not ASCII goes in RFC 2047's encoded words, as does text that could be taken for one.
fn header_text(text: &str) -> String {
    if text.is_ascii() && !text.contains("=?") {
        return text.to_owned();
    }
    let word = |characters: &[char]| {
        format!(
            "=?utf-8?B?{}?=",
            base64::engine::general_purpose::STANDARD.encode(String::from_iter(characters))
        )
    };
    text.chars()
        .collect::<Vec<_>>()
        .chunks(10)
        .map(word)
        .collect::<Vec<_>>()
        .join("\n ")
}
