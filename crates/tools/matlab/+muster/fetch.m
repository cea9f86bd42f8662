function varargout = fetch(job, mode)
%FETCH Wait for a job, and return its results.
%   [OUT1, OUT2, ...] = muster.fetch(JOB) returns what the function returned.
%   For a sweep each is a cell array, of the size that the cases had. If the
%   job has failed, this raises its error.
%   muster.fetch(JOB, 'partial') instead leaves failed tasks' results empty.
if nargin > 1 && ~strcmp(mode, 'partial')
    error('muster:inputs', 'The second input can only be ''partial''.');
end
if nargout > job.outputs
    error('muster:inputs', 'The job kept %d value(s); submit it with ''Outputs'', %d.', job.outputs, nargout);
end
muster.wait(job);
[~, finished] = muster.status(job);
if nargin < 2 && ~all(finished(:))
    failures = muster.errors(job);
    error('muster:failed', 'In job %s, %d of %d task(s) failed. Task %d: %s', ...
        job.id, numel(failures), numel(finished), failures(1).task, failures(1).message);
end
varargout = repmat({cell(job.size)}, 1, job.outputs);
for task = find(finished(:))'
    saved = load(fullfile(job.folder, sprintf('%d.out.mat', task)));
    for k = 1:job.outputs
        varargout{k}{task} = saved.values{k};
    end
end
if ~job.is_sweep
    varargout = cellfun(@(own) own{1}, varargout, 'UniformOutput', false);
end
end
