//! The two inner loops. The one that counts flops is compiled for the widest vectors that the CPU has.
#![allow(unsafe_code)]

use std::hint::black_box;

const ROUNDS: usize = 100_000;

/// Enough separate sums to keep two units busy, and few enough to stay in the registers. Returns the flops.
#[inline(always)]
fn multiply_and_add<const SUMS: usize, const IS_FUSED: bool>() -> u64 {
    let (mut sums, [factor, term]) = black_box(([1.0f64; SUMS], [0.999_999, 1e-6]));
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = if IS_FUSED {
                sum.mul_add(factor, term)
            } else {
                *sum * factor + term
            };
        }
    }
    black_box(sums);
    (2 * SUMS * ROUNDS) as u64
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn flops() -> u64 {
    #[target_feature(enable = "avx512f")]
    fn widest() -> u64 {
        multiply_and_add::<96, true>()
    }
    #[target_feature(enable = "avx2,fma")]
    fn wide() -> u64 {
        multiply_and_add::<48, true>()
    }
    if is_x86_feature_detected!("avx512f") {
        // SAFETY: the CPU has what the function was compiled for.
        unsafe { widest() }
    } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // SAFETY: likewise.
        unsafe { wide() }
    } else {
        multiply_and_add::<24, false>()
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn flops() -> u64 {
    multiply_and_add::<32, true>()
}

/// STREAM's triad. Returns the bytes as STREAM counts them, without what the cache reads in order to write.
pub(crate) fn triad([target, first, second]: &mut [Vec<f64>; 3]) -> u64 {
    for (sum, (a, b)) in target.iter_mut().zip(first.iter().zip(&*second)) {
        *sum = a + 3.0 * b;
    }
    black_box(target).len() as u64 * 24
}
