function job = start(func, cases, is_sweep, varargin)
%START Save each case in a new folder, and submit an array with a task for each.
if ischar(func)
    func = str2func(func);
end
if ~isa(func, 'function_handle')
    error('muster:inputs', 'The first input is the function, such as @sin.');
end
is_octave = exist('OCTAVE_VERSION', 'builtin') > 0;
given = read_options(varargin, is_sweep);

if ~exist(given.Folder, 'dir')
    mkdir(given.Folder);
end
[~, unique_name] = fileparts(tempname());
[~, parent] = fileattrib(given.Folder);
folder = fullfile(parent.Name, unique_name);
mkdir(folder);
paths = strsplit(path(), pathsep());
paths = paths(~strncmp(paths, fullfile(matlabroot(), 'toolbox'), numel(fullfile(matlabroot(), 'toolbox'))));
muster.internal.store(fullfile(folder, 'setting.mat'), struct('paths', {paths}, 'outputs', given.Outputs));
for task = 1:numel(cases)
    muster.internal.store(fullfile(folder, sprintf('%d.in.mat', task)), struct('func', func, 'inputs', cases(task)));
end

statement = 'addpath(getenv(''MUSTER_PACKAGE'')); muster.internal.work()';
if is_octave
    program = [muster.internal.quote(fullfile(OCTAVE_HOME(), 'bin', 'octave-cli')) ' --quiet --no-history --eval '];
else
    program = [muster.internal.quote(fullfile(matlabroot(), 'bin', 'matlab')) ' -batch '];
end
package = fileparts(fileparts(fileparts(mfilename('fullpath'))));
line = ['export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK MUSTER_PACKAGE=' muster.internal.quote(package) ...
    ' MUSTER_FOLDER=' muster.internal.quote(folder) '; exec ' program muster.internal.quote(statement)];

tasks = sprintf('--array=1-%d', numel(cases));
if ~isempty(given.MaxRunning)
    tasks = sprintf('%s%%%d', tasks, given.MaxRunning);
end
words = {'--parsable', '--ntasks=1', '--export=ALL', tasks, ['--output=' fullfile(strrep(folder, '%', '%%'), '%a.log')]};
flags = {'Cpus', '--cpus-per-task='; 'Gpus', '--gres=gpu:'; 'Memory', '--mem='; 'Time', '--time='; ...
    'Partition', '--partition='; 'Account', '--account='; 'Name', '--job-name='};
for k = 1:size(flags, 1)
    if ~isempty(given.(flags{k, 1}))
        words{end + 1} = [flags{k, 2} num2str(given.(flags{k, 1}))]; %#ok<AGROW>
    end
end
if ~is_octave
    [~, listed] = muster.internal.slurm('scontrol', 'show', 'licenses');
    licence = regexpi(listed, 'LicenseName=(matlab(?:@\S+)?)\s', 'tokens', 'once');
    words = [words strcat('--licenses=', licence)];
end

[code, said] = muster.internal.slurm('sbatch', words{:}, given.Options{:}, ['--wrap=' line]);
id = regexp(said, '^\d+', 'match', 'once', 'lineanchors');
if code ~= 0 || isempty(id)
    error('muster:refused', '%s', strtrim(said));
end
if numel(strsplit(strtrim(said), char(10))) > 1
    warning('muster:submitted', '%s', strtrim(said));
end
job = struct('id', id, 'folder', folder, 'size', size(cases), 'outputs', given.Outputs, 'is_sweep', is_sweep);
end

function given = read_options(pairs, is_sweep)
given = struct('Outputs', 1, 'Cpus', 1, 'Gpus', [], 'Memory', [], 'Time', [], 'Partition', [], 'Account', [], ...
    'Name', 'matlab', 'Options', {{}}, 'Folder', 'muster-jobs', 'MaxRunning', []);
names = fieldnames(given);
if mod(numel(pairs), 2) ~= 0
    error('muster:inputs', 'Options come in pairs, such as ''Cpus'', 4.');
end
for k = 1:2:numel(pairs)
    name = names(strcmpi(names, pairs{k}));
    if isempty(name)
        error('muster:inputs', 'There is no such option. There are %s.', strjoin(names', ', '));
    end
    value = pairs{k + 1};
    if isa(value, 'string') && isscalar(value)
        value = char(value);
    end
    given.(name{1}) = value;
end
if ~is_sweep && ~isempty(given.MaxRunning)
    error('muster:inputs', 'MaxRunning is only for muster.sweep.');
end
if ~isempty(given.Options)
    given.Options = cellstr(given.Options);
end
end
