function failures = errors(job)
%ERRORS Say why a job, or some of a sweep's tasks, failed.
%   muster.errors(JOB) prints the reasons. FAILURES = muster.errors(JOB) returns
%   them, with the fields task, identifier, message, stack and log.
%   A task that was killed, as for its time or memory, is seen once the job ends.
[state, finished] = muster.status(job);
found = struct('task', {}, 'identifier', {}, 'message', {}, 'stack', {}, 'log', {});
for task = find(~finished(:))'
    stem = fullfile(job.folder, sprintf('%d', task));
    if exist([stem '.error.mat'], 'file')
        failure = load([stem '.error.mat']);
    elseif strcmp(state, 'failed')
        failure = struct('identifier', 'muster:killed', 'message', fate(job, task, [stem '.log']), 'stack', '');
    else
        continue
    end
    found(end + 1) = struct('task', task, 'identifier', failure.identifier, ...
        'message', failure.message, 'stack', failure.stack, 'log', [stem '.log']); %#ok<AGROW>
end
if nargout > 0
    failures = found;
    return
end
for failure = found
    fprintf('Task %d: %s\n%s  Its log is %s\n', failure.task, failure.message, failure.stack, failure.log);
end
end

function message = fate(job, task, log)
id = sprintf('%s_%d', job.id, task);
[code, state] = muster.internal.slurm('sacct', '-nXP', '--format=State', ['--jobs=' id]);
message = sprintf('It ended with no result. "muster why %s" says more.', id);
if code == 0 && ~isempty(strtrim(state))
    message = sprintf('It ended as %s. "muster why %s" says more.', strtrim(state), id);
end
if exist(log, 'file')
    text = strtrim(fileread(log));
    message = strtrim(sprintf('%s\n%s', message, text(max(1, end - 500):end)));
end
end
