function cancel(job)
%CANCEL End a job, or all that is left of a sweep. Results so far are kept.
[code, said] = muster.internal.slurm('scancel', job.id);
if code ~= 0
    error('muster:cluster', '%s', said);
end
end
