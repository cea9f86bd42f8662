function [code, said] = slurm(name, varargin)
%SLURM Run one of Slurm's commands, by its own name or through muster.
words = strjoin(cellfun(@(word) muster.internal.quote(word), varargin, 'UniformOutput', false), ' ');
% MATLAB hands the line to the user's own shell, which may be of any kind.
line = sprintf('if command -v %s >/dev/null; then %s "$@"; else muster %s "$@"; fi 2>&1 </dev/null', name, name, name);
[code, said] = system(['/bin/sh -c ' muster.internal.quote(line) ' sh ' words]);
end
