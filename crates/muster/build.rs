//! Links the program so that it starts quickly, since every command and every step pays for that.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|env| env == "gnu") {
        // The unwinder is all that it would load libgcc_s for.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
        if can_pack_relocations() {
            // Or the loader reads a megabyte of them at each start.
            println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        }
    }
}

/// The loader of glibc can read them from version 2.36.
fn can_pack_relocations() -> bool {
    let Ok(output) = std::process::Command::new("getconf").arg("GNU_LIBC_VERSION").output() else {
        return false;
    };
    let version = String::from_utf8_lossy(&output.stdout);
    let minor = version
        .trim()
        .strip_prefix("glibc 2.")
        .and_then(|minor| minor.parse::<u32>().ok());
    std::env::var("HOST") == std::env::var("TARGET") && minor.is_some_and(|minor| minor >= 36)
}
