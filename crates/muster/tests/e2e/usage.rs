//! What is recorded of the CPU time, memory and I/O that jobs use.

use crate::site::Site;

#[test]
fn each_tasks_reads_and_writes_are_counted_exactly_enough_to_name_the_busiest() {
    let site = Site::new();
    site.expect(
        r#"srun -N2 sh -c 'dd if=/dev/zero of=/dev/null bs=1k count=$((SLURM_PROCID * 20480))'
        sacct -nP -j 1.0 -o MaxDiskWrite,MaxDiskWriteNode,MaxDiskReadTask,AveDiskWrite"#,
        &["20.00M|node2|1|10.00M"],
    );
    assert!(site.usage_on_first_node("1")["writes"].as_u64() < Some(20));
}

#[test]
fn a_series_follows_a_running_step_and_ends_at_its_totals() {
    let site = Site::new();
    site.run(
        r#"srun perl -e 'vec($x, 60 << 20, 8) = 1; syswrite STDOUT, "x" for 1..500; 1 until (times)[0] > 2.5' >/dev/null"#,
    );
    let used = site.usage_on_first_node("1");
    let samples = used["samples"].as_array().unwrap();
    let last = &samples[samples.len() - 1];
    assert!(
        samples.iter().any(|sample| sample["rss_kb"].as_u64() > Some(60_000)),
        "{used}"
    );
    assert!(samples[0]["cpu_ms"].as_u64() < last["cpu_ms"].as_u64(), "{used}");
    assert_eq!([&last["cpu_ms"], &last["writes"]], [&used["cpu_ms"], &used["writes"]]);
    assert!((500..510).contains(&used["writes"].as_u64().unwrap()), "{used}");
}
