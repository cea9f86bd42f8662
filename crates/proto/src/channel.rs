//! The step channel: delivers messages between `srun` and a supervisor once and in order, across broken connections.
//!
//! Each direction numbers its messages from zero, and works in the same way:
//!
//! 1. The sender keeps every message in its [`Outbox`] until the receiver acknowledges it.
//! 2. The receiver acknowledges a message only after it has dealt with it, such as by writing it to the terminal.
//! 3. On a new connection, each end first says how many messages it has received. The other resends from there.
//!
//! So no message is lost, since none is dropped before it is acknowledged; and none arrives twice, since resending
//! starts at the receiver's own count. The sender stops reading its source while [`WINDOW_BYTES`] are unacknowledged.
//! That is how a slow reader slows the tasks, while urgent messages, such as signals, still get through.

use std::collections::VecDeque;
use std::io;

use serde::{Deserialize, Serialize};

use crate::frame;

/// Bulk data waits while this much is unacknowledged.
const WINDOW_BYTES: usize = 2 << 20;
/// A reader may let this much come before it acknowledges any.
pub const ACKNOWLEDGED_BYTES: usize = WINDOW_BYTES / 4;

#[derive(Debug, Serialize, Deserialize)]
pub enum Packet<T> {
    Resume { received: u64 },
    Message(T),
    Handled { count: u64 },
}

/// The sending half of one end.
#[derive(Debug, Default)]
pub struct Outbox {
    kept: VecDeque<Vec<u8>>,
    kept_bytes: usize,
    /// The number of the first message in `kept`.
    first: u64,
    /// The number of the next to write, once the other end has said where to resume.
    next: Option<u64>,
}

impl Outbox {
    pub fn push(&mut self, message: &impl Serialize) -> io::Result<()> {
        let frame = frame::encode(&Packet::Message(message))?;
        self.kept_bytes += frame.len();
        self.kept.push_back(frame);
        Ok(())
    }

    pub fn has_room(&self) -> bool {
        self.kept_bytes < WINDOW_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn disconnected(&mut self) {
        self.next = None;
    }

    pub fn resume(&mut self, received: u64) {
        self.next = Some(received);
    }

    pub fn handled(&mut self, count: u64) {
        while self.first < count
            && let Some(frame) = self.kept.pop_front()
        {
            self.kept_bytes -= frame.len();
            self.first += 1;
        }
    }

    /// The next frame to write on the present connection.
    pub fn next_frame(&mut self) -> Option<&[u8]> {
        let next = self.next?.max(self.first);
        let frame = self.kept.get((next - self.first) as usize)?;
        self.next = Some(next + 1);
        Some(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(outbox: &mut Outbox) -> Vec<u8> {
        let next = || match frame::read(&mut outbox.next_frame()?).unwrap() {
            Packet::Message(number) => Some(number),
            other => panic!("{other:?}"),
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn goes_on_from_what_the_other_end_has_received() {
        let mut outbox = Outbox::default();
        for number in 0..5u8 {
            outbox.push(&number).unwrap();
        }
        assert_eq!(written(&mut outbox), [], "nothing goes before the other end has spoken");
        outbox.resume(0);
        assert_eq!(written(&mut outbox), [0, 1, 2, 3, 4]);
        outbox.handled(2);
        outbox.disconnected();
        outbox.resume(3);
        assert_eq!(written(&mut outbox), [3, 4]);
        outbox.handled(5);
        assert!(outbox.is_empty());
    }
}
