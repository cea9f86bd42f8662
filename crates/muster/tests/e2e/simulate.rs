//! `muster simulate`.

use crate::site::Site;

/// On four processors, job 2 waits for job 1. Job 3 fits beside job 1 and ends in time; job 4 would not. Job 5 has no
/// size.
const TRACE: &str = "; MaxProcs: 4
1 0 -1 100 2 -1 -1 2 180 -1 1 1 -1 -1 -1 -1 -1 -1
2 1 -1 50 4 -1 -1 4 60 -1 1 2 -1 -1 -1 -1 -1 -1
3 2 -1 30 1 -1 -1 -1 120 -1 1 3 -1 -1 -1 -1 -1 -1
4 3 -1 20 1 -1 -1 1 240 -1 1 3 -1 -1 -1 -1 -1 -1
5 4 -1 20 -1 -1 -1 -1 200 -1 5 3 -1 -1 -1 -1 -1 -1
";

#[test]
fn a_trace_is_backfilled_by_requested_times_and_written_back() {
    let site = Site::without_cluster();
    for trace in [TRACE.to_owned(), format!("\u{feff}{}", TRACE.replace('\n', "\r\n"))] {
        site.write("in.swf", trace);
        site.expect(
            "muster simulate in.swf --policy easy --out out.swf | grep -E 'Skipped|Longest' | xargs
            grep -v ';' out.swf | cut -d' ' -f3 | xargs",
            &["Skipped 1 Longest wait, s 147", "0 99 0 147 -1"],
        );
    }
    site.write("in.swf", TRACE.replace("2 1 -1", "2 x -1"));
    assert!(site.complaint("muster simulate in.swf").contains("line 3"));
}

#[test]
fn a_rule_can_be_tried_on_the_clusters_own_past() {
    let site = Site::new();
    site.write("new.toml", "partition = [{ name = 'main', max_time = '10' }]");
    site.expect(
        "srun -t5 true; srun -t20 true; finish 2; muster simulate --config new.toml | grep -E 'Jobs run|Refused' | xargs",
        &["Jobs run 2 2 1 Refused 0 0 1"],
    );
}
