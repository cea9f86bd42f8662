//! Containers, with the real Apptainer, crun and registry.

use crate::daemons::own_port;
use crate::site::Site;

/// Makes the directory `root`, which has BusyBox, and a way to tell that a program runs there.
const ROOT: &str = "mkdir -p root/{bin,etc,tmp}; cp /bin/busybox root/bin; echo inside >root/etc/place
    for name in $(busybox --list | grep -vx busybox); do ln -s busybox root/bin/$name; done";

/// `push` makes `root` the image `box`, and prints its digest.
const PUSH: &str = r#"
    sum() { echo sha256:$(sha256sum <$1 | cut -c-64); }
    upload() {
        curl -sfT $1 "$(curl -sfX POST -o /dev/null -w '%header{location}' $registry/v2/box/blobs/uploads/)&digest=$(sum $1)"
        echo "{\"mediaType\": \"application/vnd.oci.image.$2\", \"size\": $(stat -c %s $1), \"digest\": \"$(sum $1)\"}"
    }
    push() {
        tar -C root -cf layer.tar .; gzip <layer.tar >layer.gz
        echo '{"architecture": "'$(dpkg --print-architecture)'", "os": "linux",
            "config": {"Env": ["PATH=/bin", "WHOSE=image"], "WorkingDir": "/etc", "Entrypoint": ["env", "VIA=entry"]},
            "rootfs": {"type": "layers", "diff_ids": ["'$(sum layer.tar)'"]}}' >config
        local type=application/vnd.oci.image.manifest.v1+json
        echo "{\"schemaVersion\": 2, \"mediaType\": \"$type\", \"config\": $(upload config config.v1+json),
            \"layers\": [$(upload layer.gz layer.v1.tar+gzip)]}" >manifest
        curl -sfT manifest -H "Content-Type: $type" $registry/v2/box/manifests/latest
        sum manifest
    }"#;

fn site_with_root(config: &str) -> Site {
    let site = Site::configured(config);
    site.run(ROOT);
    site
}

#[test]
#[ignore = "needs Apptainer, BusyBox and docker-registry"]
fn an_image_is_pulled_once_and_runs_as_its_makers_meant() {
    let site = site_with_root("image_cache_gb = 0");
    let port = own_port();
    let storage = site.path("storage");
    site.write(
        "registry.yml",
        format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {storage:?}}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}"
        ),
    );
    site.expect(
        &format!(
            r#"registry=127.0.0.1:{port}; {PUSH}
            docker-registry serve registry.yml >requests 2>/dev/null & server=$!; trap "kill $server 2>/dev/null || :" EXIT
            eventually curl -sf $registry/v2/; digest=$(push); export WHOSE=job
            box="srun --container-image=$registry#box"
            $box -N2 -n4 sh -c 'echo $(cat place) $WHOSE ${{VIA-direct}}' 2>said | uniq -c | xargs
            grep -c pulling said; grep -c "GET /v2/box/blobs/$(sum layer.gz)" requests
            eventually prints $registry/box@$digest record 1 Container
            $box --container-env=WHOSE --container-entrypoint --container-workdir=/bin sh -c 'echo $WHOSE $VIA $PWD'

            fails srun --container-image=$registry#none true 2>said; grep -c 'cannot pull the image' said
            ls .cache/muster/images | grep -vc '\.lock$'
            age() {{ echo 0 | tee .cache/muster/images/*=/asked-for >/dev/null; }}
            echo newer >root/etc/place; push >/dev/null; age; $box cat place
            ls .cache/muster/images/*=/cache/blob/blobs/sha256 | wc -l
            srun --container-image=$registry#box@$digest cat place 2>/dev/null; ls .cache/muster/images | grep -vc '\.lock$'
            kill $server; wait $server || :; age
            srun --container-image=$registry#box@$digest cat place 2>said; grep -c 'pulled before' said"#
        ),
        &["4 inside image direct", "1", "1", "job entry /bin", "1", "1", "newer", "3", "inside", "1", "inside", "1"],
    );
}

#[test]
#[ignore = "needs Apptainer"]
fn a_cancelled_pull_leaves_nothing() {
    let site = Site::new();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let registry = silent.local_addr().unwrap();
    site.run(&format!(
        "sbatch -Q --container-image={registry}#box --wrap 'touch /ran'"
    ));
    let _asked = silent.accept().unwrap();
    site.expect(
        r"scancel 1; finish 1; ls .cache/muster/images | grep -v '\.lock$' | wc -l",
        &["0"],
    );
}

#[test]
#[ignore = "needs Apptainer and BusyBox"]
fn a_container_is_kept_changed_and_saved_as_asked() {
    let site = site_with_root("");
    site.write(
        "job.sh",
        "#!/bin/bash -e
        srun --container-image=./root --container-name=box --container-remap-root sh -c 'id -u >/etc/made'
        srun --container-name=box --container-save=saved.sqsh cat /etc/made
        srun --container-name=other true 2>&1 | grep -c 'no container named other'",
    );
    site.expect(
        r#"sbatch -QW -o log job.sh; cat log; test ! -e root/etc/made
        unsquashfs -q -n saved.sqsh; apptainer -s build saved.sif squashfs-root
        for image in saved.sqsh saved.sif; do srun --container-image=$image cat /etc/made; done
        box="srun --container-image=saved.sqsh"
        $box sh -c 'touch /x 2>/dev/null || echo read-only'; $box --container-writable sh -c 'touch /x && echo writable'
        $box --container-mounts=./root/etc:/a/b:ro,./log:/log sh -c 'cat /a/b/place; touch /a/b/x 2>/dev/null || echo kept >/log'; cat log
        sbatch -QW -o log --container-image=./root --wrap 'cat /etc/place'; cat log
        $box --container-mount-home sh -c 'cat ~/log'
        $box sh -c 'exit 7' 2>/dev/null || echo $?
        fails $box --container-save=/proc/none.sqsh true 2>said; grep -c 'cannot save the container' said

        $box --container-mounts=$PWD:/here sh -c 'trap "echo told; exit 0" USR1; touch /here/up; sleep 100 & wait' & eventually test -e up
        scancel -s USR1 $(squeue -ho %i); wait $!"#,
        &["0", "1", "0", "0", "read-only", "writable", "inside", "kept", "inside", "inside", "7", "1", "told"],
    );
    for (options, complaint) in [
        ("--container-image=gone.sqsh", "cannot read the image"),
        (
            "--container-image=./root --container-mounts=/gone:/x",
            "cannot mount /gone",
        ),
        ("--container-writable", "need --container-image"),
    ] {
        assert!(site.complaint(&format!("srun {options} echo ran")).contains(complaint));
    }
}

#[test]
#[ignore = "needs Apptainer and BusyBox"]
fn an_image_that_enroot_made_keeps_its_settings() {
    let site = site_with_root("");
    site.write("root/etc/environment", "PATH=/bin\nWHOSE=an image's\n");
    site.write(
        "root/etc/rc",
        "cd \"/etc\" && unset OLDPWD || exit 1\nexec env VIA=entry \"$@\"\n",
    );
    site.expect(
        r#"mksquashfs root box.sqsh >/dev/null
        for option in no-container container; do
            WHOSE=job srun --container-image=box.sqsh --$option-entrypoint sh -c 'echo $WHOSE $PWD ${VIA-direct}'
        done"#,
        &["an image's /etc direct", "an image's /etc entry"],
    );
}

#[test]
#[ignore = "needs crun and BusyBox"]
fn a_bundle_runs_with_the_jobs_variables() {
    let site = site_with_root("");
    // crun refuses a machine that has controllers in both versions of cgroups, though it is to use none.
    site.write_program(
        "bin/crun",
        r#"PATH=${PATH##*"$HOME"/bin:} second=/sys/fs/cgroup/unified
        grep -qs . $second/cgroup.controllers || exec crun "$@"
        exec unshare --mount sh -c "umount $second"' && exec crun "$@"' crun "$@""#,
    );
    site.expect(
        r#"mkdir bundle; mv root bundle/rootfs; (cd bundle; crun spec)
        srun -N2 --container=bundle sh -c 'echo $SLURM_PROCID $(cat /etc/place)' | sort
        salloc -Q --container=$PWD/bundle srun sh -c 'exit 3' 2>/dev/null || echo $?"#,
        &["0 inside", "1 inside", "3"],
    );
    assert!(site.complaint("srun --container=gone true").contains("config.json"));
}

#[test]
fn a_job_never_runs_without_the_container_that_it_asked_for() {
    let site = Site::without_cluster();
    site.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH --container-image=./gone.sqsh\nsrun --container-mounts=a:b true\n",
    );
    site.expect(
        r#"export PATH=$PWD/bin:/usr/bin:/bin; muster up
        fails srun --container-image=/ touch ran 2>said; grep -c 'needs apptainer' said; test ! -e ran
        muster check job.sh | grep -o '\[container.*\]' | sort"#,
        &["1", "[container-runtime]", "[container]", "[container]"],
    );
}
