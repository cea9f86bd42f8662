//! The user's terminal, under `--pty`.

use std::io;

use muster_model::WindowSize;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

pub fn window_size() -> WindowSize {
    muster_host::terminal_size(io::stdin()).unwrap_or(WindowSize { rows: 24, columns: 80 })
}

/// While it lasts, every key goes to the task, whose own terminal gives it its meaning.
pub(super) struct RawMode(Termios);

impl RawMode {
    /// None if the input is not a terminal.
    pub(super) fn enter() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)
            .ok()
            .map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}
