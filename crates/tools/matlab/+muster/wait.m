function state = wait(job, seconds)
%WAIT Wait until a job has ended.
%   STATE = muster.wait(JOB) returns 'finished' or 'failed'.
%   STATE = muster.wait(JOB, SECONDS) gives up after so long, and then returns
%   'queued' or 'running'. Ctrl-C ends the wait, and leaves the job alone.
if nargin < 2
    seconds = Inf;
end
began = tic;
state = muster.status(job);
while any(strcmp(state, {'queued', 'running'})) && toc(began) < seconds
    pause(max(0, min([0.2 + toc(began) / 10, 10, seconds - toc(began)])));
    state = muster.status(job);
end
end
