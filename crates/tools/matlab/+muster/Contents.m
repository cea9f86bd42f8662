% Runs functions as jobs on a Muster or Slurm cluster, from MATLAB or GNU Octave.
%
%   muster.submit  - Run a function with its arguments.
%   muster.sweep   - Run it once for each of many arguments.
%   muster.status  - Say whether a job is queued, running, finished or failed.
%   muster.wait    - Wait for its end.
%   muster.fetch   - Wait for it, and return its results.
%   muster.errors  - Say why it failed.
%   muster.cancel  - End it.
%
%   job = muster.sweep(@(n) max(eig(magic(n))), 3:10, 'Time', '5');
%   results = muster.fetch(job)
