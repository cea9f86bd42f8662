//! Decides when the owner of a job gets mail.

use muster_model::{JobId, MailType};

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;

impl Cluster {
    /// An array gets one message, when `speaks_for_array`, unless its owner wants one for each task.
    pub(crate) fn mail_about_task(&mut self, id: JobId, mail_type: MailType, speaks_for_array: bool) {
        if speaks_for_array || self.jobs[&id].request.mail.as_ref().is_some_and(|mail| mail.each_task) {
            self.mail(id, mail_type);
        }
    }

    pub(crate) fn mail(&mut self, id: JobId, mail_type: MailType) {
        let job = &self.jobs[&id];
        if let Some(mail) = job.request.mail.as_ref().filter(|mail| mail.when.contains(&mail_type)) {
            let whole = !mail.each_task && matches!(mail_type, MailType::Begin | MailType::End | MailType::Fail);
            let failed_tasks = self
                .arrays
                .get(&job.family())
                .filter(|_| whole)
                .map(|array| array.failed.clone());
            self.effects.push(Effect::Mail {
                job: job.clone(),
                mail_type,
                failed_tasks,
            });
        }
    }
}
