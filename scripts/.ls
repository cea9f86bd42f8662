#!/usr/bin/env bash
# Runs every template of `muster new`, the MATLAB package, a checkpointed job and each benchmark.
#
# usage: scripts/lab-starters SHARED     as root, with the lab up (Muster or Slurm) and MUSTER_BIN naming the program
#
# It needs octave and hpcc. Octave stands in for MATLAB, and two small functions for its pool.
set -euo pipefail
. "$(dirname "$0")/lab.sh"

[[ -e $files/bin/muster ]] || install "$MUSTER_BIN" "$files/bin/muster"
mkdir -p "$files/pool"
echo 'function c = parcluster(~) c = struct(); end' >"$files/pool/parcluster.m"
echo 'function parpool(c, n) printf("pool of %d in %d\n", n, isfolder(c.JobStorageLocation)); end' >"$files/pool/parpool.m"
install /dev/stdin "$files/bin/matlab" <<'END'
#!/bin/bash
echo "on $(hostname) with $LAB_MATLAB_LOADED and $(squeue -h -j "$SLURM_JOB_ID" -o %W)"
exec octave-cli --quiet --no-history --path /lab/pool --eval "${@: -1}"
END
chmod -R a+rX "$files/pool"

as_user mkdir "$$ starters"
# template KIND [OPTIONS]: prints the logs of its job.
template() { user "muster new $* 2>said || cat said; sbatch -QW $1.sh; logs $1"; }
user() { as_user bash -c "cd '$$ starters'; logs() { cat \$(find . -path \"*/\$1-[0-9]*.log\" | sort -V); }; $1"; }

echo '# Templates'
expect serial 'Hello from node' "$(template serial | cut -c-15)"
expect 'a second run keeps the first' 2 "$(user 'sbatch -QW serial.sh; ls results/serial-*/hello.txt | wc -l')"
expect openmp 'pi is 3.141593, from 1 rank(s) of 3 thread(s)' "$(template openmp -c3)"
expect mpi 'pi is 3.141593, from 4 rank(s) of 1 thread(s)' "$(template mpi | grep -v '^$')"
expect hybrid 'pi is 3.141593, from 3 rank(s) of 2 thread(s)' "$(template hybrid -N3 --ntasks-per-node=1)"
expect gpu 'node7 gives this job GPU 0,1' "$(template gpu -G a100:2)"
user "printf 'a;b\r\n2;\"x; \$y\"\r\n3;z\r\n' >table.csv; echo 'echo \"\$((a * a)) \$b\"' >square; chmod +x square"
expect array $'4 x; $y\n9 z' "$(template array --table table.csv --program ./square)"
expect matlab 'with 1 and matlab pool of 4 in 1 5050' "$(template matlab | sed 's/^on node. //; s/:1$//' | xargs)"

echo '# A checkpointed job that is requeued, killed in mid-write, and loses its newest checkpoint'
id=$(user 'muster new checkpoint 2>/dev/null; sbatch --parsable checkpoint.sh')
run="$(lab dir)/home/usera/$$ starters/results/checkpoint-$id"
# On Slurm, this takes two minutes to come true.
again() { prints "$1" as_user squeue -h -j "$id" -t running -O RestartCnt:1; }
eventually test -d "$run/checkpoints/checkpoint-000001"
as_user scancel --batch --signal=USR1 "$id"
eventually again 1
eventually test -s "$run/draft/count"
as_user scancel --full --signal=STOP "$id"
newest=$(ls -d "$run"/checkpoints/checkpoint-* | tail -1)
echo 0 >"$newest/sum"
as_user scontrol requeue "$id"
eventually again 2
eventually prints '' as_user squeue -h -j "$id"
expect 'it comes to the right sum' 'the sum is 20100' "$(user 'logs checkpoint' | tail -1)"
expect 'and passes over the damage' 1 "$(user 'logs checkpoint' | grep -c "${newest##*/}: sum is missing or has changed")"

echo '# MATLAB'
expect 'a session is on a node, with its pool' 'on node with 1 and matlab pool of 2 in 1' \
    "$(user 'muster matlab open -c2 2>/dev/null' | sed 's/node./node/; s/:1$//' | xargs)"
expect 'the profile has what MATLAB requires' 4 \
    "$(user 'muster matlab profile -o - 2>/dev/null' | grep -cE '^(Name = lab|NumWorkers = 192|(JobStorage|PluginScripts)Location = /home/usera/.*)$')"
user 'muster matlab install package 2>/dev/null'
cp "$(dirname "$0")/lab_starters.m" "$files/pool/"
expect 'Octave submits, waits, fetches and cancels' 'all is well' \
    "$(user 'octave-cli --quiet --no-history --path package --eval "source /lab/pool/lab_starters.m" 2>&1')"

echo '# Benchmarks'
# bench CLAIM ARGUMENTS...: the claim is in Python, about the JSON in `it`.
bench() { expect "bench ${*:2}" True "$(user "muster bench --json ${*:2} 2>said || cat said >&2" | python3 -c "import json; it = json.load(open(0)); print($1 or it)")"; }
bench 'it["peak_gflops"] == 6656' hpl --plan --cores 104 --ghz 2 --flops-per-cycle 32
bench 'it["result"]["passed"] and it["result"]["q"] == 2 and len(it["sweep"]) == 24' hpl -N2 --cores 1 --size 600 --sweep
bench '[pair["uses_tcp"] for pair in it["pairs"]] == [False, False, True]' network -N2
bench 'it["roofs"][-1]["gb_per_second"] > 0 and it["program"]["flops_per_byte"] == 0.125' node --flops 1e9 --bytes 8e9
bench 'it["file_system"]["kind"] == "tmpfs" and [own["ranks"] for own in it["rates"]] == [1, 8]' io /tmp --size 8M
user 'printf "#!/bin/bash\nsleep \$((SLURM_CPUS_PER_TASK == 1 ? 6 : 3))\n" >halves.sh'
bench 'it["recommended"] == 2' scaling halves.sh --cpus 1,2,8
((failures == 0))
