//! Templates, tables, checkpoints and benchmarks, on a personal cluster.

use crate::site::Site;

#[test]
fn a_script_that_is_written_before_there_is_a_cluster_runs_on_the_first() {
    let site = Site::without_cluster();
    // A Slurm on the PATH would be taken for the cluster.
    site.expect(
        "unset MUSTER_SOCKET; echo data >in.txt; ln -s /bin/{bash,sh,cat,cp,mkdir,mv,rm} bin
        PATH=$HOME/bin muster new serial -J mine --program 'cat in.txt > in.txt'
        muster up; sbatch -QW mine.sh; sbatch -QW mine.sh; cat in.txt results/mine-{1,2}/in.txt",
        &["data", "data", "data"],
    );
    site.expect_complaint("muster new serial -J mine", "exists already");
    site.expect_complaint("muster new serial --nodes 2", "no use for --nodes");
    site.expect_complaint("muster new gpu", "no node with a GPU");
}

#[test]
fn a_table_is_read_as_spreadsheets_save_it() {
    let site = Site::new();
    for saved in [
        "a,b\n1,\"x, $y\"\n2,z",
        "\u{feff}a;b\r\n1;x, $y\r\n\r\n2;z\r\n;\r\n",
        "a\tb\t\n 1 \tx, $y\t\n2\tz\t\n\n",
    ] {
        site.write("my table", saved);
        site.expect(
            "rm -rf results; muster new array --table 'my table' -o - | sbatch -QW; cat results/*/{1,2}/output.log",
            &["a=1 b=x, $y", "a=2 b=z"],
        );
    }
    site.write("commas", "a;b\n1,5;x");
    site.expect("muster new array --table commas 2>&1 | grep -c 'has \"1,5\"'", &["1"]);
    for (saved, cause) in [
        ("a,b\n1\n", "line 2 has 1 values"),
        ("1,2\n3,4\n", "can be none"),
        ("a\0,\0b\0", "UTF-8"),
        ("PATH\n1\n", "taken"),
    ] {
        site.write("bad", saved);
        site.expect_complaint("muster new array --table bad", cause);
    }
}

#[test]
fn a_sites_template_is_listed_and_can_use_musters_parts() {
    let site = Site::new();
    site.write(
        "site/ours.sh",
        "\u{feff}<# Our solver #>\r\n{% include '_directives' %}\r\nx=abc; echo ${#x} {{ node_cpus }}\r\n",
    );
    site.write("site/bad.sh", "{{ nothing }}");
    site.expect(
        "export MUSTER_TEMPLATES=site; muster new | grep ours; muster new ours; sbatch -QW ours.sh; cat results/*/*",
        &["ours         Our solver", "3 4"],
    );
    site.expect_complaint("MUSTER_TEMPLATES=site muster new bad", "mistake in the template bad.sh");
}

#[test]
fn the_latest_checkpoint_is_the_newest_that_is_whole() {
    let site = Site::without_cluster();
    let script = "save() { mkdir -p $1/deep; echo $2 >$1/deep/state; ln -s deep $1/link; muster checkpoint publish ${@:3} $1 >/dev/null; }
        latest() { found=$(muster checkpoint latest) && cat $found/link/state || echo status $?; }
        latest; save draft 1; save draft 2; save $(mktemp -dp /dev/shm) 3; latest
        touch checkpoints/checkpoint-000003/note; latest
        echo 4 >checkpoints/checkpoint-000003/deep/state; latest
        sed -i 2d checkpoints/checkpoint-000002/.muster-checksums; latest
        mv checkpoints/checkpoint-000001/deep/state .; latest
        save draft 5 --keep 2; latest; ls -A checkpoints";
    site.expect(
        script,
        &[
            "status 1",
            "3",
            "3",
            "2",
            "1",
            "status 2",
            "5",
            "checkpoint-000003",
            "checkpoint-000004",
        ],
    );
    site.expect_complaint("muster checkpoint publish .", "the store is within it");
}

#[test]
fn scaling_gives_ranks_to_a_script_with_tasks_and_tells_of_a_size_that_fails() {
    let site = Site::new();
    site.write(
        "<b>.sh",
        "#!/bin/bash\n#SBATCH -n2\necho $SLURM_NTASKS on $SLURM_JOB_NUM_NODES >>seen; ((SLURM_NTASKS < 8))",
    );
    site.expect(
        "muster bench scaling '<b>.sh' --cpus 8,1,4 --html >page || echo $?; cat seen; grep -c 'At 8: it ended as FAILED' page; fails grep -c '<b>' page",
        &["1", "1 on 1", "4 on 1", "8 on 2", "1", "0"],
    );
}

#[test]
fn an_interrupted_benchmark_cancels_its_job() {
    let site = Site::new();
    site.write("long.sh", "#!/bin/sh\nsleep 600");
    site.expect(
        "muster bench scaling long.sh --cpus 1,2 2>said & eventually grep runs said; kill $!; wait; finish 1; sacct -nXP -o State | cut -c-9",
        &["CANCELLED"],
    );
}
