//! Chooses nodes that follow each other in their partition, by name.

use super::candidates::{Candidate, NextCandidate, every_candidate};
use super::select::NodeSelector;

impl NodeSelector<'_> {
    pub(super) fn choose_contiguous(&self, next: NextCandidate) -> Option<Vec<Candidate>> {
        let position = |candidate: &Candidate| self.partition.name_order[candidate.place];
        let mut all = Vec::from_iter(every_candidate(next, 1));
        all.sort_unstable_by_key(position);
        let mut runs = Vec::from_iter(all.chunk_by(|a, b| position(a) + 1 == position(b)));
        let most = self.node_range()?.max as usize;
        if self.takes_most_nodes() {
            runs.sort_by_key(|run| std::cmp::Reverse(run.len().min(most)));
        }
        runs.into_iter().find_map(|run| self.choose_in_run(run))
    }

    /// Slides a window along the run, just long enough to hold the job.
    fn choose_in_run(&self, run: &[Candidate]) -> Option<Vec<Candidate>> {
        let range = self.node_range()?;
        let longest = run.len().min(range.max as usize);
        let shortest = match self.takes_most_nodes() {
            true => self.listed_count(longest as u32)?.max(range.min) as usize,
            false => range.min as usize,
        };
        let need = self.need();
        let (mut end, mut tasks, mut gpus) = (0, 0u64, 0u64);
        for (start, first) in run.iter().enumerate() {
            while end - start < shortest || tasks < need.tasks.into() || gpus < need.gpus.into() {
                let room = run.get(end)?.room;
                tasks += u64::from(room.tasks);
                gpus += u64::from(room.gpus);
                end += 1;
            }
            let window = &run[start..end];
            if window.len() <= longest
                && let Some(chosen) = self.choose_among(window.into())
                && chosen.len() == window.len()
            {
                return Some(chosen);
            }
            tasks -= u64::from(first.room.tasks);
            gpus -= u64::from(first.room.gpus);
        }
        None
    }
}
