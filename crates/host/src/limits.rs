//! Resource limits, which a job inherits from the command that asked for it.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

const LIMITS: [(&str, Resource); 10] = [
    ("AS", Resource::RLIMIT_AS),
    ("CORE", Resource::RLIMIT_CORE),
    ("CPU", Resource::RLIMIT_CPU),
    ("DATA", Resource::RLIMIT_DATA),
    ("FSIZE", Resource::RLIMIT_FSIZE),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK),
    ("NOFILE", Resource::RLIMIT_NOFILE),
    ("NPROC", Resource::RLIMIT_NPROC),
    ("RSS", Resource::RLIMIT_RSS),
    ("STACK", Resource::RLIMIT_STACK),
];

/// This process's soft limits, by name.
pub fn current() -> impl Iterator<Item = (&'static str, u64)> {
    LIMITS
        .into_iter()
        .filter_map(|(name, resource)| Some((name, getrlimit(resource).ok()?.0)))
}

/// A daemon holds descriptors for every step and client.
pub fn allow_many_files() {
    set(Resource::RLIMIT_NOFILE, RLIM_INFINITY);
}

/// InfiniBand needs locked memory. Call this before giving up root, without which the hard limit stays as it is.
pub fn unlock_memory() {
    let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
    set(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY);
}

pub fn apply(limits: &[(String, u64)]) {
    for (name, resource) in LIMITS {
        for &(_, soft) in limits.iter().filter(|(wanted, _)| wanted == name) {
            set(resource, soft);
        }
    }
}

/// Sets a limit as near to `soft` as the node's hard limit allows.
fn set(resource: Resource, soft: u64) {
    let _ = getrlimit(resource).and_then(|(old, hard)| {
        if old == soft.min(hard) {
            Ok(())
        } else {
            setrlimit(resource, soft.min(hard), hard)
        }
    });
}
