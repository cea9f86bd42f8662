//! Real MPI libraries and Lmod, under the names that Debian gives them.

use crate::site::Site;

const HELLO: &str = include_str!("../../../../examples/hello.c");

const ABORT: &str = r#"#include <mpi.h>
int main(void) {
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1) MPI_Abort(MPI_COMM_WORLD, 7);
    return MPI_Barrier(MPI_COMM_WORLD);
}"#;

const PMI2: &str = r#"#include <slurm/pmi2.h>
#include <stdio.h>
int main(void) {
    int spawned, size, rank, application, length;
    char key[16], value[PMI2_MAX_VALLEN];
    if (PMI2_Init(&spawned, &size, &rank, &application)) return 1;
    sprintf(key, "key%d", rank);
    sprintf(value, "from-%d", rank);
    if (PMI2_KVS_Put(key, value) || PMI2_KVS_Fence()) return 2;
    sprintf(key, "key%d", (rank + 1) % size);
    if (PMI2_KVS_Get(0, PMI2_ID_NULL, key, value, sizeof value, &length)) return 3;
    printf("%d %s\n", rank, value);
    return PMI2_Finalize();
}"#;

fn site_with(source: &str, compile: &str) -> Site {
    let site = Site::new();
    site.write("program.c", source);
    site.run(compile);
    site
}

const FOUR_RANKS: [&str; 4] = [
    "rank 0 of 4: the ranks add up to 6",
    "rank 1 of 4: the ranks add up to 6",
    "rank 2 of 4: the ranks add up to 6",
    "rank 3 of 4: the ranks add up to 6",
];

#[test]
#[ignore = "needs HPC software"]
fn open_mpi_spans_virtual_nodes_by_fence_and_by_direct_fetch() {
    let site = site_with(HELLO, "mpicc.openmpi program.c");
    site.expect("srun -N2 --ntasks-per-node=2 ./a.out | sort", &FOUR_RANKS);
    site.expect(
        "OMPI_MCA_pmix_base_async_modex=1 OMPI_MCA_pmix_base_collect_data=0 srun -N2 -n4 ./a.out | sort",
        &FOUR_RANKS,
    );
    site.expect("srun -w node1 ./a.out : -w node1 -n3 ./a.out | sort", &FOUR_RANKS);
}

#[test]
#[ignore = "needs HPC software"]
fn both_launchers_work_inside_an_allocation() {
    let site = site_with(HELLO, "mpicc.openmpi program.c -o open; mpicc.mpich program.c -o mpich");
    site.expect(
        "salloc -N2 --ntasks-per-node=2 mpirun.openmpi --allow-run-as-root ./open | sort",
        &FOUR_RANKS,
    );
    site.expect("salloc -n4 mpirun.mpich ./mpich | sort", &FOUR_RANKS);
    site.expect("srun -n4 ./mpich | sort", &FOUR_RANKS);
}

#[test]
#[ignore = "needs HPC software"]
fn an_abort_ends_the_step_with_its_code() {
    let site = site_with(ABORT, "mpicc.openmpi program.c -o open; mpicc.mpich program.c -o mpich");
    site.expect(
        "srun -N2 ./open || echo $?; srun -n2 ./mpich || echo $?; sacct -nP -j 1.0,2.0 -o ExitCode",
        &["7", "7", "7:0", "7:0"],
    );
}

#[test]
#[ignore = "needs HPC software"]
fn a_rank_that_dies_before_start_up_does_not_leave_the_others_waiting() {
    let site = site_with(HELLO, "mpicc.openmpi program.c");
    site.expect(
        "srun -N2 sh -c '[ $SLURM_PROCID = 0 ] || exit 3; exec ./a.out' || echo $?",
        &["3"],
    );
}

#[test]
#[ignore = "needs HPC software"]
fn libpmi2_exchanges_keys_across_nodes() {
    site_with(PMI2, "cc program.c -lpmi2").expect("srun -N2 -n3 ./a.out | sort", &["0 from-1", "1 from-2", "2 from-0"]);
}

#[test]
#[ignore = "needs HPC software"]
fn lmod_works_with_the_callers_environment_and_with_a_fresh_login() {
    let site = Site::new();
    site.write("modules/tool/1.lua", "setenv('TOOL', 'loaded')");
    site.write(
        "job.sh",
        "#!/bin/bash\nmodule use $SLURM_SUBMIT_DIR/modules\nmodule load tool\nsrun --export=ALL printenv TOOL\n",
    );
    site.expect(
        "sbatch -QW --export=NONE job.sh; . /usr/share/lmod/lmod/init/bash; sbatch -QW job.sh; tail -qn1 slurm-[12].out",
        &["loaded", "loaded"],
    );
}

#[test]
#[ignore = "needs HPC software"]
fn without_libpmix_a_step_fails_and_names_the_package() {
    let site = Site::without_cluster();
    site.write("program.c", HELLO);
    site.run("mpicc.openmpi program.c; MUSTER_LIBPMIX=/nowhere/libpmix.so muster up --nodes 2");
    let complaint = site.complaint("srun -N2 ./a.out");
    assert!(complaint.contains("libpmix2"), "{complaint}");
}

const SPAWN: &str = r#"#include <mpi.h>
#include <stdio.h>
int main(int count, char **words) {
    MPI_Comm other, all;
    int rank, size, sum;
    MPI_Init(0, 0);
    MPI_Comm_get_parent(&other);
    int is_child = other != MPI_COMM_NULL;
    if (!is_child) MPI_Comm_spawn(words[1], MPI_ARGV_NULL, 3, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(other, is_child, &all);
    MPI_Comm_rank(all, &rank);
    MPI_Comm_size(all, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, all);
    printf("%s %d of %d: %d\n", is_child ? "child" : "parent", rank, size, sum);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}"#;

#[test]
#[ignore = "needs HPC software"]
fn spawned_ranks_join_their_parents_and_a_failed_spawn_ends_them() {
    let site = site_with(SPAWN, "mpicc.openmpi program.c");
    site.expect(
        "srun -N2 ./a.out ./a.out | sort",
        &[
            "child 2 of 5: 10",
            "child 3 of 5: 10",
            "child 4 of 5: 10",
            "parent 0 of 5: 10",
            "parent 1 of 5: 10",
        ],
    );
    assert!(
        site.complaint("srun -N2 ./a.out ./missing")
            .contains("cannot run ./missing")
    );
}

#[test]
#[ignore = "needs HPC software"]
fn a_worlds_components_may_share_a_node_or_be_in_an_ordinary_job() {
    let site = site_with(HELLO, "mpicc.openmpi program.c");
    site.expect("srun -N2 -n2 ./a.out : -N1 -n2 ./a.out | sort", &FOUR_RANKS);
    site.expect("salloc -Q -N2 -n8 srun -n3 ./a.out : ./a.out | sort", &FOUR_RANKS);
}
