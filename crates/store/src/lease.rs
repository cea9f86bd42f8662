//! Which server may write. The database's own transactions decide, and no two clocks are ever compared.

use muster_model::Timestamp;

use crate::database::{Statement, sql};
use crate::{Error, Result, Store};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// Grows each time that a server takes the lead. Zero if none ever has.
    pub epoch: u64,
    /// Grows for as long as that server is well.
    pub beat: u64,
}

impl Store {
    pub fn lease(&self) -> Result<Lease> {
        self.one(sql!("SELECT epoch, beat FROM leader"), |row| {
            Ok(Lease {
                epoch: row.integer(0)?,
                beat: row.integer(1)?,
            })
        })
    }

    /// Returns the new epoch; or None if the lease is no longer as it was `seen`, since its holder has renewed it or
    /// another server was quicker. The epoch is at least the time, so that it grows even in a restored backup.
    pub fn take_lead(&mut self, seen: Lease, now: Timestamp) -> Result<Option<u64>> {
        self.db.disconnect_epoch(seen.epoch)?;
        let epoch = (seen.epoch + 1).max(now.0.try_into().unwrap_or(0));
        let take = sql!(
            "UPDATE leader SET epoch = ?1 WHERE epoch = ?2 AND beat = ?3 RETURNING epoch",
            epoch,
            seen.epoch,
            seen.beat
        );
        if self.all(take, |_| Ok(()))?.is_empty() {
            return Ok(None);
        }
        self.epoch = epoch;
        self.db.serve_epoch(epoch)?;
        Ok(Some(epoch))
    }

    pub fn renew(&self, epoch: u64) -> Result<()> {
        self.unless_deposed(&[sql!(
            "UPDATE leader SET beat = beat + 1 WHERE epoch = ?1 RETURNING epoch",
            epoch
        )])
        .map(drop)
    }

    /// Makes the changes in one transaction, if this connection took the lead and no other has since.
    pub(crate) fn write(&self, mut changes: Vec<Statement>) -> Result<()> {
        // The check comes last, so that a long transaction does not keep the lease from being renewed.
        changes.push(sql!(self.db.dialect().fence, self.epoch));
        let count = self.transaction("BEGIN", || self.unless_deposed(&changes))?;
        self.db.note_commit(count);
        Ok(())
    }

    /// Only a statement that has found the epoch returns a row.
    fn unless_deposed(&self, statements: &[Statement]) -> Result<u64> {
        let mut verdict = Err(Error::Deposed);
        self.db.run(statements, &mut |_, row| {
            verdict = row.integer(0);
            Ok(())
        })?;
        verdict
    }

    /// Adds to the servers that agents are told to try.
    pub fn announce(&self, address: &str) -> Result<()> {
        self.execute(&[sql!("INSERT INTO servers VALUES (?1) ON CONFLICT DO NOTHING", address)])
    }

    pub fn servers(&self) -> Result<Vec<String>> {
        self.all(sql!("SELECT address FROM servers ORDER BY address"), |row| row.text(0))
    }
}
