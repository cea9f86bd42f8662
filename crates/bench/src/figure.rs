//! Numbers, rounded for a reader.

/// Rounds to three digits, or to the unit with commas between the thousands.
pub(crate) fn figure(value: f64) -> String {
    if value < 999.5 {
        return format!(
            "{value:.*}",
            if value > 0.0 {
                (2.0 - value.log10().floor()).max(0.0) as usize
            } else {
                0
            }
        );
    }
    let digits = format!("{value:.0}").into_bytes();
    Vec::from_iter(digits.rchunks(3).rev().map(String::from_utf8_lossy)).join(",")
}
