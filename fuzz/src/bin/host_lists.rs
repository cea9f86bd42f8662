//! Whatever a list expands to, its short form expands to the same.
#![no_main]

use muster_model::hostlist::{compress, expand};

libfuzzer_sys::fuzz_target!(|list: &str| {
    if let Ok(names) = expand(list) {
        assert_eq!(expand(&compress(names.iter().map(String::as_str))).unwrap(), names);
    }
});
