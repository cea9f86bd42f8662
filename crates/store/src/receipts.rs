//! The answers to requests that must not be carried out twice. Each is committed with what its request did.

use muster_model::{IdempotencyKey, Timestamp};

use crate::database::{Statement, sql};

/// How long a receipt is kept, which is longer than a command in a job can be expected to wait for a server.
const KEPT_SECONDS: i64 = 7 * 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiptKey {
    pub uid: u32,
    pub key: IdempotencyKey,
    /// A request that takes several rounds has a receipt for each.
    pub round: u32,
}

pub(crate) struct Receipt {
    pub key: ReceiptKey,
    pub at: Timestamp,
    pub answer: Vec<u8>,
}

impl Receipt {
    pub(crate) fn statements(&self) -> [Statement<'_>; 2] {
        let ReceiptKey { uid, key, round } = self.key;
        [
            sql!(
                "DELETE FROM receipts WHERE at < ?1",
                self.at.plus_seconds(-KEPT_SECONDS).0
            ),
            sql!(
                "INSERT INTO receipts VALUES (?1, ?2, ?3, ?4, ?5)",
                uid,
                key.0,
                round,
                self.at.0,
                &self.answer[..]
            ),
        ]
    }
}
