# What the checks share.

# contains WHAT PART TEXT
contains() { expect "$1" "$2" "$([[ $3 == *"$2"* ]] && echo "$2" || echo "$3")"; }

job_state() { on head "sacct -X -n -P -o State -j $1"; }
node_state() { on head 'sinfo -h -n node -o %T'; }
node_reason() { on head 'sinfo -h -n node -o %E'; }

# start_job USER OPTIONS LINE: prints the id of a job that has run the line, and stays.
start_job() {
    local id
    id=$(as "$1" "sbatch --parsable $2 --wrap $(printf %q "$3; touch began.\$SLURM_JOB_ID; sleep 9999 & wait")")
    eventually on head "test -e /srv/home/$1/began.$id"
    echo "$id"
}

end_job() {
    on head "scancel $1"
    eventually prints '' on head "squeue -h -j $1"
}

# configure LINE: adds a setting to muster.toml.
configure() { on head "echo $(printf %q "$1") >>/etc/muster/muster.toml && scontrol reconfigure"; }
