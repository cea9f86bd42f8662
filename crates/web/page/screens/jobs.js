// The list of jobs. An array is one row.
import { addressOf, here, param } from '../lib/address.js';
import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { counted, duration, time } from '../lib/format.js';
import { region } from '../lib/live.js';
import { badge, badges, card, clock, filters, jobLink } from '../lib/parts.js';
import { PAGE, page, viewOf } from '../lib/table.js';

/** Fetching the history is too costly to do at each change. */
const HISTORY_LASTS_MS = 15_000;

/** @type {Column<Line>[]} */
const COLUMNS = [
  { title: 'Job', by: 'id', cell: job => jobLink(job.id) },
  {
    title: 'Name',
    by: 'name',
    kind: 'name',
    cell: job => [job.name, job.array_size && h('span', { class: 'dim' }, ` · ${counted(job.array_size, 'task')}`)],
  },
  { title: 'State', by: 'state', cell: job => (job.array_size ? badges(job.counts) : badge(job.state)) },
  { title: 'User', by: 'user', kind: 'minor', cell: job => job.user },
  { title: 'Partition', by: 'partition', kind: 'minor', cell: job => job.partition },
  { title: 'CPUs', by: 'cpus', kind: 'number minor', cell: job => job.cpus },
  {
    title: 'Time',
    by: 'elapsed',
    kind: 'number minor',
    cell: job => [clock(job), h('span', { class: 'dim' }, ` / ${duration(job.time_limit)}`)],
  },
  { title: 'Submitted', kind: 'minor', cell: job => time(job.submitted) },
  { title: 'Where, or why not', kind: 'name minor', cell: job => job.reason ?? (job.array_size ? '' : job.nodes) },
];

/** @param {AbortSignal} signal @param {() => {path: string, query: object, empty: string, note?: Child}} choose */
export function jobList(signal, choose) {
  let last = { request: '', until: 0, answer: { total: 0, jobs: [] } };
  const list = region(signal, ['jobs'], async () => {
    const { path, query, empty, note } = choose();
    const whole = { ...query, ...viewOf(), limit: PAGE };
    const request = JSON.stringify([path, whole]);
    if (request !== last.request || Date.now() >= last.until) {
      const answer = await get(path, whole, signal);
      last = { request, answer, until: path.startsWith('live') ? 0 : Date.now() + HISTORY_LASTS_MS };
    }
    const { total, jobs } = last.answer;
    return [
      page({ label: 'Jobs', columns: COLUMNS, key: job => job.id, refresh: list.refresh, empty }, jobs, total),
      note,
    ];
  });
  return list;
}

/** @param {Visit} visit */
export function jobs({ me, signal }) {
  const list = jobList(signal, () => {
    const days = Number(param('days'));
    const query = Object.fromEntries(['text', 'user', 'state', 'partition'].map(name => [name, param(name)]));
    const further = h(
      'a',
      { href: addressOf('jobs', '', { ...here().query, days: days < 30 ? 30 : 365, offset: '' }) },
      'Look further back',
    );
    const scope = days
      ? `This covers the last ${counted(days, 'day')}, without the jobs that still wait.`
      : `This covers the jobs that wait or run, and those that ended in the last ${duration(me.ended_job_seconds)}.`;
    const note = h(
      'p',
      { class: 'dim' },
      scope,
      !me.sees_every_job && ' Other people’s jobs are private.',
      ' ',
      days < 365 && further,
    );
    return { path: days ? `history/${days}` : 'live/jobs', query, empty: 'No job matches.', note };
  });
  return [
    h(
      'div',
      { class: 'row' },
      h('h1', { class: 'grow' }, 'Jobs'),
      h('a', { class: 'button primary', href: '#new' }, 'Write a job'),
    ),
    card(
      '',
      filters(list.refresh, [
        ['Find', 'text', 'Id or name'],
        [
          'Whose',
          'user',
          [
            ['', 'Everyone’s'],
            [me.user, 'Mine'],
          ],
        ],
        [
          'State',
          'state',
          [
            ['', 'Any'],
            ['R', 'Running'],
            ['PD', 'Waiting'],
            ['CD', 'Completed'],
            ['F,TO,OOM,NF,DL', 'Failed'],
            ['CA', 'Cancelled'],
          ],
        ],
        ['Partition', 'partition', [['', 'All'], ...me.partitions]],
        [
          'When',
          'days',
          [
            ['', 'Now'],
            ['1', 'The last day'],
            ['7', 'The last week'],
            ['30', 'The last month'],
            ['365', 'The last year'],
          ],
        ],
      ]),
      list.node,
    ),
  ];
}
