//! Who gives the options, and where.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::{BString, ByteSlice};
use jiff::tz::TimeZone;
use muster_model::{Environment, Timestamp};

use crate::values::dates::{self, Looking};
use crate::values::{self, Parsed};

/// All that options may depend on besides their words. The parser reads nothing of its own process, so a service can
/// parse options on a user's behalf.
#[derive(Clone, Debug, Default)]
pub struct ParseContext {
    pub uid: u32,
    pub environment: Environment,
    /// Relative paths start here.
    pub work_dir: BString,
    /// None for this host's zone, which is then looked up only if an option has a date.
    pub time_zone: Option<TimeZone>,
}

impl ParseContext {
    /// The context for reading the script of a job that has been submitted.
    pub fn of_job(job: &muster_model::Job) -> std::sync::Arc<Self> {
        Self {
            uid: job.owner.uid,
            work_dir: job.request.submit_dir.clone(),
            ..Self::default()
        }
        .into()
    }
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name.as_bytes())?.to_str().ok()
    }

    pub(crate) fn date(&self, text: &str, looking: Looking) -> Parsed<Timestamp> {
        let zone = self.time_zone.clone().unwrap_or_else(TimeZone::system);
        dates::parse_in(zone, text, looking)
    }

    /// A host list; or, if it has a slash, a file of them.
    pub(crate) fn hosts(&self, text: &str) -> Parsed<Vec<String>> {
        values::hosts_from(self.directory(), text)
    }

    pub(crate) fn hosts_in_file(&self, path: &str) -> Parsed<Vec<String>> {
        values::hosts_in_file(self.directory(), path)
    }

    fn directory(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.work_dir))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::sync::Arc;

    use jiff::tz::offset;

    use super::*;
    use crate::Command;
    use crate::options::{JobOptions, QueryOptions};

    #[test]
    fn options_mean_what_they_would_to_the_user_who_gave_them() {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("hosts"), "n[1-2]\n").unwrap();
        let context = Arc::new(ParseContext {
            uid: 4242,
            environment: [("SBATCH_JOB_NAME".into(), "theirs".into())].into(),
            work_dir: home.path().as_os_str().as_bytes().into(),
            time_zone: Some(TimeZone::fixed(offset(8))),
        });

        let words = ["--begin=2100-01-01T08:00", "--nodelist=./hosts"].map(OsString::from);
        let (typed, _) = JobOptions::read_components(Command::Sbatch, &words).unwrap().remove(0);
        let options = JobOptions::gather(Command::Sbatch, &context, &[], &[typed])
            .unwrap()
            .remove(0);
        let request = options.job_request("job", &mut Vec::new()).unwrap();
        assert_eq!(request.name, "theirs");
        assert_eq!(request.begin, Some(Timestamp::from_seconds(4_102_444_800)));
        assert_eq!(request.shape.required_nodes, ["n1", "n2"]);
        assert_eq!(request.work_dir, context.work_dir);

        let (query, _) = QueryOptions::gather(Command::Squeue, &context, &["--me".into()]).unwrap();
        assert_eq!(query.filter.uids, [4242]);
    }
}
