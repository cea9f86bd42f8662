function job = sweep(func, cases, varargin)
%SWEEP Run a function once for each of many inputs, as one job array.
%   JOB = muster.sweep(FUNC, VALUES) runs FUNC(VALUES(K)) for each K.
%   JOB = muster.sweep(FUNC, {{A1, B1}, {A2, B2}, ...}) runs FUNC(A1, B1),
%   FUNC(A2, B2) and so on. A case that is not a cell array is one input.
%
%   It takes the options of muster.submit, which hold for each task.
%
%   See also muster.fetch, muster.submit.
if ~iscell(cases)
    cases = num2cell(cases);
end
if isempty(cases)
    error('muster:inputs', 'A sweep needs at least one case.');
end
for k = 1:numel(cases)
    if ~iscell(cases{k})
        cases{k} = cases(k);
    end
end
job = muster.internal.start(func, cases, true, varargin{:});
end
