//! The answers to requests that must not be carried out twice. Each is committed with what its request did.

use muster_model::{IdempotencyKey, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{Statement, decode, encode, sql};
use crate::{Commit, Result, Store};

/// Longer than a command in a job can be expected to wait for a server.
const KEPT_SECONDS: i64 = 7 * 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiptKey {
    pub uid: u32,
    pub key: IdempotencyKey,
    /// A request that takes several rounds has a receipt for each.
    pub round: u32,
}

pub(crate) struct Receipt {
    key: ReceiptKey,
    at: Timestamp,
    answer: Vec<u8>,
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

impl Commit {
    pub fn add_receipt(&mut self, key: ReceiptKey, at: Timestamp, answer: &impl Serialize) -> Result<()> {
        self.receipts.push(Receipt {
            key,
            at,
            answer: encode(answer)?,
        });
        Ok(())
    }
}

impl Store {
    /// The answer that the request has had, here or in the commit that is still to be made.
    pub fn receipt<T: DeserializeOwned>(&self, wanted: ReceiptKey, next: &Commit) -> Result<Option<T>> {
        const FIND: &str = "SELECT body FROM receipts WHERE uid = ?1 AND retry_key = ?2 AND round = ?3";
        match next.receipts.iter().find(|receipt| receipt.key == wanted) {
            Some(receipt) => decode(&receipt.answer).map(Some),
            None => Ok(self
                .all(sql!(FIND, wanted.uid, wanted.key.0, wanted.round), |row| row.body(0))?
                .pop()),
        }
    }
}
