//! Random bytes that are fit for keys and tokens.

use anyhow::{Result, anyhow};

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::getrandom(&mut bytes).map_err(|_| anyhow!("the kernel gave no random numbers"))?;
    Ok(bytes)
}

/// Text that no one can guess, and that needs no quoting anywhere.
pub fn secret() -> anyhow::Result<String> {
    Ok(format!("{:032x}", u128::from_ne_bytes(random()?)))
}
