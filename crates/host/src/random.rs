//! Random bytes that are fit for keys and tokens.

use anyhow::{Result, anyhow};

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::getrandom(&mut bytes).map_err(|_| anyhow!("the kernel gave no random numbers"))?;
    Ok(bytes)
}
