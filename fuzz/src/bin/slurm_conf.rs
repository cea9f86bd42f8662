//! Whatever `muster import` accepts, it prints as a configuration that the server can read.
#![no_main]

use muster_model::Config;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    // An include would read a file of the fuzzer's choosing.
    if text.windows(7).any(|word| word.eq_ignore_ascii_case(b"include")) {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in ["slurm.conf", "gres.conf", "cgroup.conf"]
        .into_iter()
        .zip(text.split(|&byte| byte == 0))
    {
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    if let Ok(import) = muster_slurm::import::read(&dir.path().join("slurm.conf")) {
        Config::parse(&import.config.to_toml().unwrap()).unwrap();
    }
});
