function job = submit(func, inputs, varargin)
%SUBMIT Run a function as a job.
%   JOB = muster.submit(FUNC, {IN1, IN2, ...}) runs FUNC(IN1, IN2, ...) on a
%   compute node, in the present folder and with the present path. JOB is a
%   plain struct, which can be saved and used in a later session.
%
%   JOB = muster.submit(FUNC, INPUTS, 'Name', VALUE, ...) takes these:
%     'Outputs'     how many values FUNC returns (1)
%     'Cpus', 'Gpus', 'Memory' (such as '8G'), 'Time' (such as '2:00:00'),
%     'Partition', 'Account', 'Name'
%                   as for sbatch
%     'Options'     a cell array of other options for sbatch
%     'Folder'      where jobs' inputs, results and logs go ('muster-jobs')
%     'MaxRunning'  for a sweep: how many tasks may run at once
%
%   See also muster.fetch, muster.sweep.
if nargin < 2
    inputs = {};
end
if ~iscell(inputs)
    error('muster:inputs', 'Put the inputs in braces, as in muster.submit(@plus, {1, 2}).');
end
job = muster.internal.start(func, {inputs}, false, varargin{:});
end
