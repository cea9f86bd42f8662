//! The copy itself.

use std::io;

use muster_model::ClusterView;
use muster_proto::listing::Unpacker;
use muster_proto::news::News;

use super::nodes::Nodes;
use crate::queue::Queue;
use crate::row::Row;

pub(super) struct Mirror {
    pub queue: Queue,
    pub nodes: Nodes,
    pub outline: Option<ClusterView>,
    pub outline_version: u64,
    pub ended_job_seconds: u32,
}

impl Mirror {
    /// An empty one, whose versions are all above this.
    pub(super) fn after(version: u64) -> Self {
        let mut queue = Queue::default();
        queue.version = version + 1;
        Self {
            queue,
            nodes: Nodes::at(version + 1),
            outline: None,
            outline_version: version,
            ended_job_seconds: 0,
        }
    }

    pub(super) fn latest_version(&self) -> u64 {
        self.queue.version.max(self.nodes.version).max(self.outline_version)
    }

    pub(super) fn take_in(&mut self, news: News) -> io::Result<()> {
        let mut unpacker = Unpacker::default();
        for entry in news.jobs {
            self.queue.put(Row::of(&unpacker.unpack(entry)?));
        }
        for id in news.gone_jobs {
            self.queue.remove(id);
        }
        for node in &news.nodes {
            self.nodes.put(node);
        }
        for name in &news.gone_nodes {
            self.nodes.remove(name);
        }
        self.ended_job_seconds = news.ended_job_seconds.unwrap_or(self.ended_job_seconds);
        if let Some(outline) = news.outline {
            self.outline_version += 1;
            self.outline = Some(outline);
        }
        Ok(())
    }
}
