% The MATLAB package at work, for lab-starters.
scale = 10;
sweep = muster.sweep(@(n) scale * n ^ 2, [1 2 3; 4 5 6], 'MaxRunning', 4, 'Time', 5);
assert(isequal(cell2mat(muster.fetch(sweep)), [10 40 90; 160 250 360]));

mkdir('own code');
file = fopen('own code/picky.m', 'w');
fprintf(file, 'function [y, cpus] = picky(x)\nif x == 2, error(''own:two'', ''not two''); end\n');
fprintf(file, 'y = -x; cpus = getenv(''SLURM_CPUS_PER_TASK'');\n');
fclose(file);
addpath(fullfile(pwd(), 'own code'));
[y, cpus] = muster.fetch(muster.submit(@picky, {7}, 'Outputs', 2, 'Cpus', 3, 'Folder', 'it''s 100%'));
assert(y == -7 && strcmp(cpus, '3'));

partly = muster.sweep(@picky, {{1}, {2}, 3});
assert(strcmp(muster.wait(partly), 'failed') && isequal(muster.fetch(partly, 'partial'), {-1, [], -3}));
failure = muster.errors(partly);
assert(failure.task == 2 && strcmp(failure.identifier, 'own:two') && ~isempty(strfind(failure.stack, 'picky, line 2')));
fail('muster.fetch(partly)', 'Task 2: not two');

long = muster.submit(@pause, {600}, 'Outputs', 0);
assert(any(strcmp(muster.wait(long, 0.5), {'queued', 'running'})));
muster.cancel(long);
fail('muster.fetch(long)', 'muster why');
fail('muster.submit(@sin, {1}, ''Memory'', ''900G'')', 'submission failed');
fail('muster.submit(@sin, {1}, ''Cpu'', 2)', 'no such option');
disp('all is well');
