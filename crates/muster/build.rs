//! Links the program so that it starts quickly, since every command and every step pays for that.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|env| env == "gnu") {
        // The unwinder is all that it would load libgcc_s for.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
