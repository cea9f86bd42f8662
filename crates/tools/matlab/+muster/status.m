function [state, finished] = status(job)
%STATUS Say how a job stands.
%   STATE = muster.status(JOB) is 'queued', 'running', 'finished' or 'failed'.
%   A job that was cancelled has failed, and so has a sweep if any task has.
%   [STATE, FINISHED] = muster.status(JOB) also says which tasks have results.
[code, live] = muster.internal.slurm('squeue', '--noheader', '--format=%T', ['--jobs=' job.id]);
if code ~= 0
    if isempty(strfind(live, 'Invalid job id'))
        error('muster:cluster', '%s', live);
    end
    live = '';
end
finished = false(job.size);
% A listing is fresher than a question about one file, on a network file system.
files = dir(fullfile(job.folder, '*.done'));
finished(str2double(strrep({files.name}, '.done', ''))) = true;
if ~isempty(strtrim(strrep(live, 'PENDING', '')))
    state = 'running';
elseif ~isempty(strtrim(live))
    state = 'queued';
elseif all(finished(:))
    state = 'finished';
else
    state = 'failed';
end
end
