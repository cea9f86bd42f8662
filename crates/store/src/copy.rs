//! Copies the whole state: into a backup, out of one, or from SQLite to PostgreSQL.

use muster_model::{Backup, Fact, JobId};

use crate::commit::set_fact;
use crate::database::{Row, Statement, Value, sql};
use crate::format::{FORMAT, TABLES};
use crate::{Error, Result, Store};

const ROWS_AT_ONCE: usize = 256;

impl Store {
    /// Makes `target`, which no server may have used, what this is at one moment. Returns how many jobs it has.
    pub fn copy_to(&self, target: &Self) -> Result<u64> {
        let format = self.known_format()?;
        if format != FORMAT {
            return Err(Error::Refused(format!(
                "it has format {format}; restart the server, to bring it up to date"
            )));
        }
        let copy = || {
            let clear = sql!("DELETE FROM leader WHERE epoch = 0 RETURNING epoch");
            if target.all(clear, |_| Ok(()))?.is_empty() {
                return Err(Error::Refused(
                    "it already holds a cluster's state; name a new, empty database".into(),
                ));
            }
            TABLES
                .into_iter()
                .try_for_each(|table| self.copy_table(table, target))?;
            target.one(sql!("SELECT count(*) FROM jobs"), |row| row.integer(0))
        };
        self.transaction(self.db.dialect().begin_reading, || target.transaction("BEGIN", copy))
    }

    /// The server that is started on a copy with this mark knows that jobs may have run since.
    pub fn mark_as_backup(&self, mark: Backup) -> Result<()> {
        self.execute(&[set_fact(&Fact::Backup(mark))?])
    }

    /// The mark that a backup carries, if no server has been started on it since.
    pub fn backup_mark(&self) -> Result<Option<Backup>> {
        Ok(match self.fact("backup")? {
            Some(Fact::Backup(
                mark @ Backup {
                    restored_up_to: None, ..
                },
            )) => Some(mark),
            _ => None,
        })
    }

    /// The highest id that this state has given out, or that one did which it replaced.
    pub fn last_id_in_use(&self) -> Result<JobId> {
        let mark = if let Some(Fact::Backup(mark)) = self.fact("backup")? {
            mark
        } else {
            Backup::default()
        };
        Ok(self
            .last_job()?
            .max(mark.last_replaced)
            .max(mark.restored_up_to.unwrap_or_default()))
    }

    /// Leaves nothing of an SQLite database outside its one file.
    pub fn make_self_contained(&self) -> Result<()> {
        self.execute(&[sql!("PRAGMA journal_mode = DELETE")])
    }

    fn copy_table(&self, table: &str, target: &Self) -> Result<()> {
        let mut rows: Vec<Vec<Value>> = Vec::new();
        let insert = |rows: &mut Vec<Vec<Value>>| {
            let places: Vec<_> = (1..=rows.first().map_or(0, Vec::len))
                .map(|place| format!("?{place}"))
                .collect();
            let sql = format!("INSERT INTO {table} VALUES ({})", places.join(", "));
            target.execute(&Vec::from_iter(
                rows.drain(..).map(|values| Statement { sql: &sql, values }),
            ))
        };
        self.db
            .run(&[sql!(&format!("SELECT * FROM {table}"))], &mut |_, Row(values)| {
                rows.push(values.into_iter().map(Value::into_owned).collect());
                if rows.len() == ROWS_AT_ONCE {
                    insert(&mut rows)
                } else {
                    Ok(())
                }
            })?;
        insert(&mut rows)
    }
}
