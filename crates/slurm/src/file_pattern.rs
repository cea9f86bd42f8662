//! File name patterns, such as `logs/%x-%j.out`.

use bstr::{BString, ByteSlice};
use muster_model::{Job, StepId};

/// What Slurm puts for the array index of a job that is no array.
const NO_INDEX: u32 = u32::MAX - 1;

pub struct Subject<'a> {
    pub job: &'a Job,
    pub step: StepId,
    /// None while the job has no nodes.
    pub node: Option<&'a str>,
    pub node_index: u32,
    pub rank: u32,
}

impl<'a> Subject<'a> {
    pub fn first_task(job: &'a Job, step: StepId) -> Self {
        Self {
            job,
            step,
            node: job.nodes().next(),
            node_index: 0,
            rank: 0,
        }
    }
}

/// The patterns of a script's input, output and error.
pub fn of_script(job: &Job) -> [Option<BString>; 3] {
    let request = &job.request;
    let file = |pattern: &BString| {
        if pattern.eq_ignore_ascii_case(b"none") {
            "/dev/null".into()
        } else {
            pattern.clone()
        }
    };
    let output = request.output.as_ref().map_or_else(
        || {
            if job.array.is_some() {
                "slurm-%A_%a.out"
            } else {
                "slurm-%j.out"
            }
            .into()
        },
        file,
    );
    [
        request.input.as_ref().map(file),
        Some(output.clone()),
        Some(request.error.as_ref().map_or(output, file)),
    ]
}

enum Piece<'a> {
    Text(&'a [u8]),
    /// The digits to pad to, the letter, and all of it as it was written.
    Code(usize, u8, &'a [u8]),
}

/// A backslash anywhere in a pattern turns all of it into plain text.
fn pieces(pattern: &[u8]) -> Vec<Piece<'_>> {
    if pattern.contains(&b'\\') {
        return pattern.split_str("\\").map(Piece::Text).collect();
    }
    let mut pieces = Vec::new();
    let mut rest = pattern;
    while let Some(at) = rest.find_byte(b'%') {
        let Some(digits) = rest[at + 1..].iter().position(|byte| !byte.is_ascii_digit()) else {
            break;
        };
        let written = &rest[at..at + digits + 2];
        let letter = rest[at + digits + 1];
        let width = written[1..=digits].to_str_lossy().parse().unwrap_or(0).min(10);
        pieces.extend([Piece::Text(&rest[..at]), Piece::Code(width, letter, written)]);
        rest = &rest[at + written.len()..];
    }
    pieces.push(Piece::Text(rest));
    pieces
}

/// Whether the name differs from task to task, or from node to node.
pub fn is_local(pattern: &[u8]) -> bool {
    pieces(pattern)
        .iter()
        .any(|piece| matches!(piece, Piece::Code(_, b't' | b'n' | b'N', _)))
}

pub fn expand(pattern: &[u8], subject: &Subject) -> BString {
    let Subject { job, step, node, .. } = *subject;
    let fill = |piece| match piece {
        Piece::Text(text) => text.to_vec(),
        Piece::Code(width, letter, written) => {
            let padded = |number: u32| format!("{number:0width$}");
            let text = match (letter, step, node) {
                (b'%', ..) => "%".into(),
                (b'A', ..) => padded(job.array.as_ref().map_or(job.id, |array| array.id).0),
                (b'a', ..) => padded(job.array_task().unwrap_or(NO_INDEX)),
                (b'b', ..) => padded(job.array_task().unwrap_or(NO_INDEX) % 10),
                (b'J', StepId::Numbered(number), _) => format!("{}.{number}", padded(job.id.0)),
                (b'j' | b'J', ..) => padded(job.id.0),
                (b's', StepId::Numbered(number), _) => padded(number),
                (b's', ..) => step.to_string(),
                (b'N', _, Some(node)) => node.into(),
                (b'n', ..) => padded(subject.node_index),
                (b't', ..) => padded(subject.rank),
                (b'r', ..) => padded(job.attempt),
                (b'u', ..) => job.owner.user.clone(),
                (b'x', ..) => job.request.name.clone(),
                _ => return written.to_vec(),
            };
            text.into_bytes()
        }
    };
    pieces(pattern).into_iter().flat_map(fill).collect::<Vec<_>>().into()
}

/// The whole paths of a script's input, output and error, as far as they are known yet.
pub fn paths_of_script(job: &Job) -> [String; 3] {
    of_script(job).map(|pattern| {
        let name = pattern.map_or("/dev/null".into(), |pattern| {
            expand(&pattern, &Subject::first_task(job, StepId::Batch))
        });
        if name.starts_with(b"/") {
            name.to_string()
        } else {
            format!("{}/{name}", job.request.work_dir.to_string().trim_end_matches('/'))
        }
    })
}
