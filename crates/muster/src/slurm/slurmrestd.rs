//! `slurmrestd`.

use std::ffi::OsString;

use anyhow::{Result, bail};
use muster_client::console;
use muster_rest::Settings;
use muster_slurm::options::QueryOptions;
use muster_slurm::values::list;

const USUAL_MAX_CONNECTIONS: u32 = 256;

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    if options.prints_openapi {
        return Ok(console::print(format!("{:#}\n", muster_rest::description())).map(|()| 0)?);
    }
    let mut addresses = super::texts(&others);
    addresses.extend(list(&std::env::var("SLURMRESTD_LISTEN").unwrap_or_default()));
    if addresses.is_empty() {
        bail!("say where to listen, such as: slurmrestd 127.0.0.1:6820");
    }
    let tls = match options.tls {
        [Some(certificates), Some(key)] => Some([certificates, key]),
        [None, None] => None,
        _ => bail!("--tls-cert and --tls-key go together"),
    };
    muster_rest::serve(Settings {
        addresses,
        tls,
        run_as: options.run_as,
        max_connections: options.max_connections.unwrap_or(USUAL_MAX_CONNECTIONS),
        logs_requests: options.verbose,
    })
    .map(|()| 0)
}
