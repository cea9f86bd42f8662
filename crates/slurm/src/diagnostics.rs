//! What `sdiag` prints, in the lines that monitoring programs read.

use std::time::Duration;

use muster_model::Timestamp;

use crate::values::dates;

pub struct Diagnostics {
    pub since: Timestamp,
    /// Submitted, started, completed, cancelled and failed.
    pub jobs: [u64; 5],
    pub pending: u64,
    pub running: u64,
    pub cycles: u64,
    /// The last, the longest, and all together.
    pub cycle_times: [Duration; 3],
    /// Since the start, and since the reset.
    pub backfilled: [u64; 2],
    /// Each name with its count and total time.
    pub requests: Vec<(String, u64, Duration)>,
    pub users: Vec<(String, u64, Duration)>,
}

fn moment(time: Timestamp) -> String {
    format!("{} ({})", dates::format(time, "%a %b %d %H:%M:%S %Y"), time.seconds())
}

fn requests(rows: &[(String, u64, Duration)]) -> String {
    let line = |(name, count, total): &(String, u64, Duration)| {
        let total = total.as_micros();
        format!(
            "\t{name} count:{count:<6} ave_time:{:<6} total_time:{total}\n",
            total / u128::from(*count).max(1)
        )
    };
    rows.iter().map(line).collect()
}

impl Diagnostics {
    /// Muster's engine is one thread, and queues nothing for other daemons. Each of its rounds schedules and backfills.
    pub fn show(&self) -> String {
        let (now, since) = (moment(dates::now()), moment(self.since));
        let Self {
            jobs: [submitted, started, completed, cancelled, failed],
            pending,
            running,
            cycles,
            ..
        } = self;
        let [last, longest, total] = self.cycle_times.map(|time| time.as_micros());
        let mean = total / u128::from(*cycles).max(1);
        let [backfilled, lately] = self.backfilled;
        let rule = "*".repeat(55);
        format!(
            "{rule}\nsdiag output at {now}\nData since      {since}\n{rule}\n\
             Server thread count:  1\nAgent queue size:     0\nAgent count:          0\nAgent thread count:   0\n\
             DBD Agent queue size: 0\n\n\
             Jobs submitted: {submitted}\nJobs started:   {started}\nJobs completed: {completed}\n\
             Jobs canceled:  {cancelled}\nJobs failed:    {failed}\n\n\
             Job states ts:  {now}\nJobs pending:   {pending}\nJobs running:   {running}\n\n\
             Main schedule statistics (microseconds):\n\tLast cycle:   {last}\n\tMax cycle:    {longest}\n\
             \tTotal cycles: {cycles}\n\tMean cycle:   {mean}\n\tLast queue length: {pending}\n\n\
             Backfilling stats\n\tTotal backfilled jobs (since last slurm start): {backfilled}\n\
             \tTotal backfilled jobs (since last stats cycle start): {lately}\n\tTotal cycles: {cycles}\n\
             \tLast cycle: {last}\n\tMax cycle:  {longest}\n\tMean cycle: {mean}\n\tLast queue length: {pending}\n\n\
             Remote Procedure Call statistics by message type\n{}\n\
             Remote Procedure Call statistics by user\n{}",
            requests(&self.requests),
            requests(&self.users)
        )
    }
}
