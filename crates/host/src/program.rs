//! Runs a site's program, such as a prolog or sendmail, within a time limit, and says why it failed.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// The time between SIGTERM and SIGKILL.
const TIME_TO_END: Duration = Duration::from_secs(2);
/// Something that the program left running may keep its pipes open for ever.
const TIME_TO_CLOSE: Duration = Duration::from_millis(250);
/// Of a longer output, only the end is kept.
const MAX_OUTPUT_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_QUOTED_CHARS: usize = 300;

pub struct Program {
    command: Command,
    limit: Duration,
    input: Option<Vec<u8>>,
    tell: SyncSender<News>,
    news: Receiver<News>,
}

/// Ends a program from another thread.
pub struct Canceller(SyncSender<News>);

#[derive(Debug, Default)]
pub struct Output {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// How a program failed. It reads as a predicate, after the program's name.
#[derive(Debug, thiserror::Error)]
#[error("{cause}{}", output.last_words())]
pub struct Failure {
    pub cause: Cause,
    pub output: Output,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("cannot be run: {0}")]
    CannotRun(#[from] io::Error),
    #[error("failed ({0})")]
    Failed(ExitStatus),
    #[error("gave no answer in {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("was cancelled")]
    Cancelled,
}

enum News {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    PipeClosed,
    Exited(io::Result<ExitStatus>),
    Cancelled,
}

impl Program {
    pub fn new(command: Command, limit: Duration) -> Self {
        let (tell, news) = mpsc::sync_channel(64);
        Self {
            command,
            limit,
            input: None,
            tell,
            news,
        }
    }

    pub fn with_input(self, input: Vec<u8>) -> Self {
        Self {
            input: Some(input),
            ..self
        }
    }

    pub fn canceller(&self) -> Canceller {
        Canceller(self.tell.clone())
    }

    /// Blocks for little more than the time limit, even if the program cannot be killed.
    pub fn run(mut self) -> Result<Output, Failure> {
        let mut output = Output::default();
        match self.see_through(&mut output) {
            Ok(()) => Ok(output),
            Err(cause) => Err(Failure { cause, output }),
        }
    }

    fn see_through(&mut self, output: &mut Output) -> Result<(), Cause> {
        let mut deadline = Instant::now() + self.limit;
        let group = self.start()?;
        let mut verdict = None;
        let mut has_exited = false;
        let mut open_pipes = 2;
        while !has_exited || open_pipes > 0 {
            let left = deadline.checked_duration_since(Instant::now());
            match left.and_then(|left| self.news.recv_timeout(left).ok()) {
                Some(News::Stdout(bytes)) => keep_end(&mut output.stdout, &bytes, MAX_OUTPUT_BYTES),
                Some(News::Stderr(bytes)) => keep_end(&mut output.stderr, &bytes, MAX_ERROR_BYTES),
                Some(News::PipeClosed) => open_pipes -= 1,
                Some(News::Exited(status)) => {
                    has_exited = true;
                    deadline = Instant::now() + TIME_TO_CLOSE;
                    let status = status?;
                    verdict.get_or_insert(if status.success() {
                        Ok(())
                    } else {
                        Err(Cause::Failed(status))
                    });
                }
                Some(News::Cancelled) if verdict.is_some() => {}
                None if verdict.is_some() => break,
                reason @ (Some(News::Cancelled) | None) => {
                    verdict = Some(Err(reason.map_or(Cause::TimedOut(self.limit), |_| Cause::Cancelled)));
                    deadline = Instant::now() + TIME_TO_END;
                    let _ = killpg(group, Signal::SIGTERM);
                }
            }
        }
        if matches!(verdict, Some(Err(Cause::TimedOut(_) | Cause::Cancelled))) {
            let _ = killpg(group, Signal::SIGKILL);
        }
        verdict.unwrap_or(Ok(()))
    }

    /// Returns the program's process group.
    fn start(&mut self) -> io::Result<Pid> {
        let mut command = std::mem::replace(&mut self.command, Command::new(""));
        let stdin = if self.input.is_some() {
            Stdio::piped()
        } else {
            Stdio::null()
        };
        command
            .process_group(0)
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());

        // Starting it can hang too, on a file server that has gone.
        let (report, started) = mpsc::channel();
        let input = self.input.take();
        let tell = self.tell.clone();
        thread::Builder::new().spawn(move || match command.spawn() {
            Ok(mut child) => {
                if report.send(Ok(Pid::from_raw(child.id() as i32))).is_err() {
                    let _ = child.kill();
                }
                let _ = tell.send(News::Exited(tend(child, input, &tell)));
            }
            Err(error) => drop(report.send(Err(error))),
        })?;
        started.recv_timeout(self.limit).map_err(|_| io::ErrorKind::TimedOut)?
    }
}

fn tend(mut child: Child, input: Option<Vec<u8>>, tell: &SyncSender<News>) -> io::Result<ExitStatus> {
    if let Some((stdout, stderr)) = child.stdout.take().zip(child.stderr.take()) {
        forward(stdout, News::Stdout, tell.clone())?;
        forward(stderr, News::Stderr, tell.clone())?;
    }
    let written = child
        .stdin
        .take()
        .zip(input)
        .map_or(Ok(()), |(mut stdin, input)| stdin.write_all(&input));
    let status = child.wait()?;
    if status.success() {
        written.map(|()| status)
    } else {
        Ok(status)
    }
}

/// Reads to the end even when no one listens any more, so that a daemon that the program started gets no SIGPIPE.
fn forward(mut pipe: impl Read + Send + 'static, wrap: fn(Vec<u8>) -> News, tell: SyncSender<News>) -> io::Result<()> {
    let read = move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = pipe.read(&mut buffer) {
            let _ = tell.send(wrap(buffer[..count].into()));
        }
        let _ = tell.send(News::PipeClosed);
    };
    thread::Builder::new().spawn(read).map(drop)
}

fn keep_end(kept: &mut Vec<u8>, more: &[u8], most: usize) {
    if kept.len() + more.len() > most {
        kept.drain(..kept.len().saturating_sub(most / 2));
    }
    kept.extend_from_slice(more);
}

impl Canceller {
    pub fn cancel(self) {
        // On a thread, since the channel may be full of output.
        let _ = thread::Builder::new().spawn(move || self.0.send(News::Cancelled));
    }
}

impl Output {
    /// The last lines of its errors, or else of its output, as one printable line after a colon.
    fn last_words(&self) -> String {
        let stream = if self.stderr.trim_ascii().is_empty() {
            &self.stdout
        } else {
            &self.stderr
        };
        let end = stream[stream.len().saturating_sub(4 * MAX_QUOTED_CHARS)..].to_str_lossy();
        let lines = Vec::from_iter(end.lines().map(str::trim).filter(|line| !line.is_empty()));
        let text = lines[lines.len().saturating_sub(3)..]
            .join("; ")
            .replace(char::is_control, " ");
        let skipped = text.chars().count().saturating_sub(MAX_QUOTED_CHARS);
        if text.is_empty() {
            text
        } else {
            format!(": {}", String::from_iter(text.chars().skip(skipped)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, seconds: u64) -> Program {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Program::new(command, Duration::from_secs(seconds))
    }

    fn complaint(program: Program) -> String {
        program.run().unwrap_err().to_string()
    }

    #[test]
    fn a_failure_quotes_the_end_of_stderr_as_one_line() {
        let script = r"echo fine; printf 'a\nb\n\n\033[2Jc\r\nd\n' >&2; exit 3";
        assert_eq!(complaint(shell(script, 100)), "failed (exit status: 3): b;  [2Jc; d");
    }

    #[test]
    fn one_that_ignores_sigterm_and_never_stops_talking_is_still_ended() {
        assert!(complaint(shell("trap '' TERM; yes busy >&2", 1)).starts_with("gave no answer in 1 s: busy"));
    }

    #[test]
    fn what_it_leaves_running_is_not_awaited() {
        let output = shell("sleep 1000 & cat; echo $!", 2000)
            .with_input("pid ".into())
            .run()
            .unwrap();
        let pid = output
            .stdout
            .to_str_lossy()
            .trim()
            .strip_prefix("pid ")
            .unwrap()
            .parse()
            .unwrap();
        assert_eq!(nix::sys::signal::kill(Pid::from_raw(pid), Signal::SIGKILL), Ok(()));
    }

    #[test]
    fn it_can_be_cancelled() {
        let program = shell("sleep 1000", 2000);
        program.canceller().cancel();
        assert_eq!(complaint(program), "was cancelled");
    }
}
