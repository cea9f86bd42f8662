//! The command lines of clients that cannot be installed for a test. Each `.out` is what Slurm 22.05 printed for its
//! script.

use crate::site::Site;

fn replay(script: &str, expected: &str) {
    assert_eq!(Site::new().run(script), expected);
}

#[test]
fn matlab() {
    replay(include_str!("clients/matlab.sh"), include_str!("clients/matlab.out"));
}

#[test]
fn nextflow() {
    replay(
        include_str!("clients/nextflow.sh"),
        include_str!("clients/nextflow.out"),
    );
}

#[test]
fn open_ondemand() {
    replay(
        include_str!("clients/ondemand.sh"),
        include_str!("clients/ondemand.out"),
    );
}

#[test]
fn batchspawner() {
    replay(
        include_str!("clients/batchspawner.sh"),
        include_str!("clients/batchspawner.out"),
    );
}

#[test]
fn an_outage_is_reported_in_the_words_that_keep_a_session() {
    let complaint = Site::without_cluster().complaint("squeue -h -j 1");
    assert!(
        complaint.starts_with("slurm_load_jobs error: Unable to contact slurm controller"),
        "{complaint}"
    );
}
