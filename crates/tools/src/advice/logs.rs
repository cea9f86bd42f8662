//! Finds and reads a job's logs, with the caller's own rights.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_advisor::check::Draft;
use muster_advisor::why::Log;
use muster_host::os;
use muster_model::{Job, StepId};
use muster_slurm::file_pattern::{self, Subject};

/// The job's output file, and then its error file if that is another.
pub fn log_files(job: &Job) -> Vec<PathBuf> {
    let [_, output, error] = file_pattern::of_script(job);
    let name = |pattern: bstr::BString| file_pattern::expand(&pattern, &Subject::first_task(job, StepId::Batch));
    let mut names: Vec<_> = [output, error].into_iter().flatten().map(name).collect();
    names.dedup();
    names
        .iter()
        .map(|name| os::path(&job.request.work_dir).join(os::path(name)))
        .collect()
}

/// Slurm's database does not have the names of a job's logs, but its script may.
pub(super) fn recall_logs(job: &mut Job, script: Option<&Draft>) {
    if job.request.output.is_some() {
        return;
    }
    let asked = script.and_then(|script| script.submission.as_ref()?.components.first());
    let request = Arc::make_mut(&mut job.request);
    (request.output, request.error) = asked
        .map(|asked| (asked.output.clone(), asked.error.clone()))
        .unwrap_or_default();
}

/// At most `most_bytes` of the end of each file, and a quarter of that of its start.
pub(super) fn read(job: &Job, most_bytes: u64) -> Log {
    let mut log = Log::default();
    if job.run.is_none() || job.script.is_none() {
        return log;
    }
    for path in log_files(job) {
        match ends_of(&path, most_bytes) {
            Ok(text) if text.is_empty() && !log.text.is_empty() => {}
            Ok(text) => {
                log.path = path.display().to_string();
                log.text += &String::from_utf8_lossy(&text);
                if !log.text.is_empty() && !log.text.ends_with('\n') {
                    log.text.push('\n');
                }
            }
            Err(error) => log.fault = Some(format!("{}: {error}", path.display())),
        }
    }
    log
}

/// None for anything but a plain file: to open a pipe would wait for ever.
pub fn open(path: &Path) -> io::Result<Option<File>> {
    path.metadata()?.is_file().then(|| File::open(path)).transpose()
}

fn ends_of(path: &Path, most_bytes: u64) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    let Some(mut file) = open(path)? else { return Ok(text) };
    let end_start = file.metadata()?.len().saturating_sub(most_bytes);
    if end_start > most_bytes / 4 {
        (&file).take(most_bytes / 4).read_to_end(&mut text)?;
        text.push(b'\n');
        file.seek(SeekFrom::Start(end_start))?;
    }
    file.take(most_bytes + most_bytes / 4).read_to_end(&mut text)?;
    Ok(text)
}
