//! The cluster in a browser: `muster web` for one person, and `muster portal` for everyone. Both serve the same page.
//!
//! Its API has two halves. The [`live`] routes show a copy of the queue and the nodes, which the server keeps current.
//! The [`own`] routes do everything else, in a process that runs as the user and so has only their rights.
//!
//! This crate is internal to Muster and has no stable interface.

mod apps;
mod assets;
mod live;
mod own;
mod personal;
mod portal;
mod queue;
mod reply;
mod row;
mod timeline;

pub use apps::command::Arguments as AppArguments;
pub use apps::relay::{COMMAND as RELAY_COMMAND, run as relay};
pub use own::form::{COMMAND as FORM_COMMAND, serve as serve_form};
pub use personal::Arguments;
pub use portal::Command as PortalCommand;
