# Compares what the jobs of lab-faults say of themselves with the accounting record. Prints a line for each finding.
#
# printed   ID
# harm      HOST FROM TO
# record    ID|STATE|EXIT|START|END|NODES     a line for each attempt, in order
# runs/ID   ID ATTEMPT HOST WHAT TIME

# The lab's nodes have one digit, so node[1,3] and node[1-2] are patterns as they stand.
function was_harmed(key,    fault) {
    for (fault in host)
        if (host[fault] ~ nodes[key] && start[key] <= to[fault] + 1 && end[key] >= from[fault] - 1) return 1
    return 0
}

FILENAME ~ /printed$/ { if (printed[$1]++) print "doubled", $1, "was printed twice"; next }
FILENAME ~ /harm$/ { host[FNR] = $1; from[FNR] = $2; to[FNR] = $3; next }
FILENAME ~ /record$/ {
    key = $1 " " attempts[$1]++
    state[key] = $2; status[key] = $3; start[key] = $4; end[key] = $5; nodes[key] = $6
    next
}
{ key = $1 " " $2; last_sign[key] = $5 }
$4 == "start" { runs[key]++; began[key] = $5; ran_on[key] = $3 }
$4 ~ /^output/ { output[key] = $4 }

END {
    for (id in printed) if (!(id in attempts)) print "lost", id
    for (key in runs) if (runs[key] > 1 || !(key in state)) print "doubled", key
    for (key in state) {
        split(key, part); id = part[1]; next_key = id " " part[2] + 1
        if (!(id in printed)) print "unprinted", key
        if (state[key] != "NODE_FAIL") {
            if (next_key in state) print "doubled", key, "was requeued as", state[key]
            if (!(key in runs)) print "lost", key, state[key]
            if (status[key] != id % 4 ":0" || state[key] !~ /^(COMPLETED|FAILED)$/) print "wrong-exit", key, state[key], status[key]
            if (nodes[key] ~ /\[/ && output[key] != "output=1000") print "cut-output", key, output[key]
            continue
        }
        print (next_key in state ? "requeued" : "lost"), key
        if (!was_harmed(key)) print "killed", key, nodes[key]
        if (!(key in runs)) continue
        if (next_key in began && began[next_key] < last_sign[key]) print "overlapped", key
        for (other in began)
            if (ran_on[other] == ran_on[key] && start[other] > end[key] && began[other] < last_sign[key])
                print "stray", key, "still ran when", other, "began"
    }
}
