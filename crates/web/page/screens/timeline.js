// A bar for each of the largest jobs that run, and of the first that are planned.
import { addressOf } from '../lib/address.js';
import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { counted, tick, time } from '../lib/format.js';
import { region } from '../lib/live.js';
import { toneOf } from '../lib/parts.js';

/** @param {Job} job */
const endOf = job => (job.time_limit == null ? Infinity : Number(job.started) + job.time_limit);

/** It takes in most ends, so that one far job does not squeeze the rest. @param {Job[]} jobs @param {number} now */
function spanOf(jobs, now) {
  const ends = jobs
    .map(endOf)
    .filter(Number.isFinite)
    .sort((a, b) => a - b);
  const usualEnd = ends[Math.floor((ends.length - 1) * 0.8)] ?? now;
  return Math.max((usualEnd - now) * 1.1, 600);
}

/** @param {Job} job @param {number} now @param {number} span */
function bar(job, now, span) {
  const [start, end] = [Number(job.started), endOf(job)];
  const [left, right] = [start, end].map(at => 100 * Math.min(Math.max((at - now) / span, 0), 1));
  const isFar = left > 97;
  const until = end < Infinity ? `until ${time(end)} at most` : 'with no time limit';
  const tip = `${job.name} of ${job.user}: ${counted(job.cpus, 'CPU')}\n${job.state === 'PENDING' ? 'Expected' : 'Since'} ${time(start)}, ${until}`;
  return h(
    'a',
    { key: job.id, href: addressOf('job', job.state === 'PENDING' && job.array_size ? job.family : job.id) },
    h('span', {}, `${job.id} ${job.name}`),
    h(
      'span',
      { class: 'track' },
      isFar && h('span', { class: 'dim' }, time(start)),
      h('i', {
        class: `${toneOf(job.state)} ${end > now + span ? 'goes-on' : ''}`,
        style: isFar ? 'right: 0; width: 16px' : `left: ${left}%; width: ${right - left}%`,
        role: 'img',
        'aria-label': tip,
        'data-tip': tip,
      }),
    ),
  );
}

/** @param {AbortSignal} signal @param {(counts: Counts) => void} oncounts */
export function timeline(signal, oncounts) {
  return region(signal, ['jobs', 'plan'], async () => {
    /** @type {{now: number, jobs: Job[], running: number, planned: number, counts: Counts}} */
    const { now, jobs, running, planned, counts } = await get('live/timeline');
    oncounts(counts);
    const shownPlanned = jobs.filter(job => job.state === 'PENDING').length;
    const unplanned = (counts.PENDING ?? 0) - planned;
    const note = [
      running > jobs.length - shownPlanned &&
        `Shown are the ${jobs.length - shownPlanned} largest of ${running.toLocaleString()} that run.`,
      planned > shownPlanned && `Shown are the first ${shownPlanned} of ${planned.toLocaleString()} that are planned.`,
      unplanned > 0 &&
        `${counted(unplanned, 'waiting job')} with no expected start yet: held, awaiting something, or too far back.`,
    ]
      .filter(Boolean)
      .join(' ');
    if (!jobs.length) return h('p', { class: 'dim' }, note || 'Nothing runs or waits.');
    const span = spanOf(jobs, now);
    return [
      h(
        'div',
        { class: 'timeline' },
        jobs.map(job => bar(job, now, span)),
        h(
          'div',
          { class: 'x', 'aria-hidden': 'true' },
          ['Now', tick(now + span / 2, span), tick(now + span, span)].map(words => h('span', {}, words)),
        ),
      ),
      h(
        'div',
        { class: 'row' },
        h('span', { class: 'legend busy' }, 'Running'),
        h('span', { class: 'legend wait' }, 'Planned'),
        h('span', { class: 'dim' }, note),
      ),
    ];
  }).node;
}
