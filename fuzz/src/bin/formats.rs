//! The formats of `squeue`, `sinfo` and `sacct`, sort keys, and the patterns of file names.
#![no_main]

use muster_fuzz::{cluster, finish_round, user};
use muster_model::{JobRequest, StoredScript, Submission};
use muster_slurm::fields::Format;
use muster_slurm::fields::jobs::{Row, TABLE};
use muster_slurm::fields::{self, Layout, Style, nodes};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let request = JobRequest {
        name: "né".into(),
        output: Some(text.into()),
        ..JobRequest::default()
    };
    let (mut cluster, submission) = (
        cluster(),
        Submission {
            components: vec![request],
            ..Submission::default()
        },
    );
    let id = cluster
        .submit(&user(), submission, Some(StoredScript::default()))
        .unwrap();
    finish_round(&mut cluster);
    let row = Row {
        job: cluster.job(id).unwrap(),
        step: None,
        now: cluster.now(),
        cluster: "c",
        accounting: false,
    };

    let formats = [Format::Letters(text.into()), Format::Names(text.into())];
    formats
        .iter()
        .for_each(|format| drop(Layout::listing(nodes::TABLE, format)));
    let listings = formats.iter().map(|format| Layout::listing(TABLE, format));
    for layout in listings.chain([Layout::accounting(TABLE, text, None)]).flatten() {
        layout.header(&mut String::new());
        layout.line(&mut String::new(), &Style::default(), |value| value(&row));
    }
    let _ = fields::sort(TABLE, text, &mut vec![&row, &row], |value, row| value(row));
});
