function work()
%WORK Run one task, on its node. The .done file comes last, so a result is never read half written.
folder = getenv('MUSTER_FOLDER');
stem = fullfile(folder, getenv('SLURM_ARRAY_TASK_ID'));
try
    setting = load(fullfile(folder, 'setting.mat'));
    % A function's handle can be loaded only once its file is on the path.
    missing = setdiff(setting.paths, strsplit(path(), pathsep()), 'stable');
    if ~isempty(missing)
        addpath(missing{:});
    end
    call = load([stem '.in.mat']);
    values = cell(1, setting.outputs);
    if isempty(values)
        call.func(call.inputs{:});
    else
        [values{:}] = call.func(call.inputs{:});
    end
    muster.internal.store([stem '.out.mat'], struct('values', {values}));
    fclose(fopen([stem '.done'], 'w'));
catch failure
    stack = '';
    for frame = failure.stack(1:end - 1)'
        stack = sprintf('%s  in %s, line %d\n', stack, frame.name, frame.line);
    end
    muster.internal.store([stem '.error.mat'], struct('identifier', failure.identifier, 'message', failure.message, 'stack', stack));
    rethrow(failure);
end
end
