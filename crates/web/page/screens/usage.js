// Use, waste, waits and budgets, over any period.
import { addressOf, here, param } from '../lib/address.js';
import { get, withQuery } from '../lib/api.js';
import { chart } from '../lib/chart.js';
import { h } from '../lib/dom.js';
import { counted, duration, figure, now, percent, secondsOf, tick, time } from '../lib/format.js';
import { follow, region } from '../lib/live.js';
import { card, filters, input, labelled, meter, stat } from '../lib/parts.js';
import { table } from '../lib/table.js';

/** The record is read again no more often than this, however many jobs end. */
const LASTS_MS = 20_000;

/** @param {Totals} totals in seconds */
export const meanWait = totals => (totals.starts ? (totals.wait_hours * 3600) / totals.starts : 0);

function choice() {
  const from = secondsOf(param('from')) ?? Math.floor(now() - (Number(param('days')) || 30) * 86_400);
  return { from, to: secondsOf(param('to')), user: param('user').trim(), account: param('account').trim() };
}

/** @param {Period} period */
function charts({ from, to, timeline, stretch_seconds, total }) {
  /** @param {string} name @param {string} tone @param {(totals: Totals) => number} value */
  const series = (name, tone, value) => ({ name, tone, values: timeline.map(value) });
  const common = {
    format: figure,
    tick: (/** @type {number} */ place) => tick(from + place * stretch_seconds, to - from),
    note: `in each ${duration(stretch_seconds)}`,
  };
  return h(
    'div',
    { class: 'charts' },
    chart({
      ...common,
      title: 'CPU hours',
      series: [
        series('Busy', 'busy', own => own.cpu_hours - own.idle_cpu_hours),
        series('Idle', 'wait', own => own.idle_cpu_hours),
      ],
    }),
    chart({
      ...common,
      title: 'Runs',
      series: [
        series('Others', 'good', own => own.runs - own.failed_runs),
        series('Failed', 'bad', own => own.failed_runs),
      ],
    }),
    chart({
      ...common,
      title: 'Mean wait',
      format: seconds => (seconds < 10 ? `${figure(seconds)} s` : duration(seconds)),
      series: [series('Mean wait', 'part', meanWait)],
    }),
    total.gpu_hours > 0 &&
      chart({ ...common, title: 'GPU hours', series: [series('GPU hours', 'busy', own => own.gpu_hours)] }),
  );
}

/** @param {string} title @param {'accounts' | 'users' | 'names'} kind @param {Period} period @param {() => void} refresh */
function breakdown(title, kind, period, refresh) {
  const rows = Object.entries(period[kind])
    .map(([name, totals]) => ({ name, ...totals }))
    .sort((a, b) => b.cpu_hours - a.cpu_hours);
  /** @typedef {typeof rows[0]} Row */
  /** @param {string} title @param {(row: Row) => number} part @param {(row: Row) => number} whole @returns {Column<Row>} */
  const share = (title, part, whole) => ({
    title,
    kind: 'number minor',
    cell: row => percent(part(row), whole(row)),
    by: row => part(row) / (whole(row) || 1),
  });
  /** @param {Row} row */
  const name = row => {
    if (kind === 'names' || !row.name) return row.name || '(none)';
    return h('a', { href: addressOf('usage', '', { ...here().query, [kind.slice(0, -1)]: row.name }) }, row.name);
  };
  /** @type {Column<Row>[]} */
  const columns = [
    { title, kind: 'name', cell: name, by: row => row.name },
    { title: 'Runs', kind: 'number', cell: row => figure(row.runs), by: row => row.runs },
    { title: 'CPU hours', kind: 'number', cell: row => figure(row.cpu_hours), by: row => row.cpu_hours },
    share(
      'Idle',
      row => row.idle_cpu_hours,
      row => row.cpu_hours,
    ),
    share(
      'Lost',
      row => row.lost_cpu_hours,
      row => row.cpu_hours,
    ),
    share(
      'Memory unused',
      row => row.unused_memory_gb_hours,
      row => row.memory_gb_hours,
    ),
    { title: 'GPU hours', kind: 'number minor', cell: row => figure(row.gpu_hours), by: row => row.gpu_hours },
    { title: 'Mean wait', kind: 'number', cell: row => duration(meanWait(row)), by: meanWait },
  ];
  const label = `By ${title.toLowerCase()}`;
  const href = withQuery(`api/usage/${kind}.csv`, { ...choice(), from: period.from, to: period.to });
  return card(
    '',
    h(
      'div',
      { class: 'row' },
      h('h2', { class: 'grow' }, label),
      h('a', { class: 'button', href, 'aria-label': `CSV ${label.toLowerCase()}` }, 'CSV'),
    ),
    table({ label, prefix: kind[0], columns, key: row => `:${row.name}`, refresh }, rows),
    kind === 'names' &&
      period.names_left_out > 0 &&
      h(
        'p',
        { class: 'dim' },
        `Not shown: ${counted(period.names_left_out, 'name')} that used less. The CSV has them.`,
      ),
  );
}

/** @param {Budget[]} budgets @param {() => void} refresh */
export function budgetTable(budgets, refresh) {
  /** @type {Column<Budget>[]} */
  const columns = [
    { title: 'Budget of', cell: own => own.holder, by: own => own.holder },
    { title: 'Hours of', cell: own => own.resource },
    {
      title: 'Used',
      cell: own => meter(own.used, own.budget, `${figure(own.used / 60)} / ${figure(own.budget / 60)}`),
      by: own => own.used / own.budget,
    },
    { title: 'Available', kind: 'number', cell: own => figure(own.available / 60), by: own => own.available },
    {
      title: 'Runs out',
      kind: 'minor',
      cell: own => own.runs_out ?? (own.resets ? `not before its reset on ${own.resets}` : 'not at this rate'),
    },
  ];
  return table(
    {
      label: 'Budgets',
      prefix: 'b',
      columns,
      key: own => own.holder + own.resource,
      refresh,
      empty: 'No budget applies.',
    },
    budgets,
  );
}

/** @param {Visit} visit */
export function usage({ signal }) {
  const report = region(signal, [], async () => {
    /** @type {[Period, {budgets: Budget[]}]} */
    const [period, { budgets }] = await Promise.all([get('usage', choice(), signal), get('budgets')]);
    const { total } = period;
    const { refresh } = report;
    return [
      h(
        'p',
        { class: 'dim' },
        `The jobs that you may see, from ${time(period.from)} to ${time(period.to)}. Every attempt counts, and waste once a run has ended.`,
      ),
      h(
        'div',
        { class: 'stats' },
        stat('CPU hours', figure(total.cpu_hours), `in ${counted(total.runs, 'run')}`),
        stat('Idle', percent(total.idle_cpu_hours, total.cpu_hours), 'CPUs held and not busy'),
        stat('Lost', percent(total.lost_cpu_hours, total.cpu_hours), 'in runs that did not complete'),
        stat('Memory unused', percent(total.unused_memory_gb_hours, total.memory_gb_hours), 'above each run’s peak'),
        stat('Mean wait', duration(meanWait(total)), `${duration(total.longest_wait_hours * 3600)} at most`),
      ),
      total.runs > 0 && card('', charts(period)),
      card('Budgets', budgetTable(budgets, refresh)),
      total.runs > 0 && [
        breakdown('Account', 'accounts', period, refresh),
        breakdown('User', 'users', period, refresh),
        breakdown('Job name', 'names', period, refresh),
      ],
    ];
  });
  // The first call is not for a change, but for the screen's opening.
  let unseenChanges = -1;
  follow(signal, ['jobs'], async () => unseenChanges++);
  const timer = setInterval(() => {
    if (unseenChanges <= 0) return;
    unseenChanges = 0;
    report.refresh();
  }, LASTS_MS);
  signal.addEventListener('abort', () => clearInterval(timer));
  const controls = filters(report.refresh, [
    [
      'Period',
      'days',
      [
        ['1', 'The last day'],
        ['7', 'The last week'],
        ['', 'The last 30 days'],
        ['90', 'The last quarter'],
        ['365', 'The last year'],
      ],
    ],
    ['Account', 'account', 'All'],
    ['User', 'user', 'All'],
  ]);
  controls.append(
    labelled('Or from', input('from', '', param('from'), 'datetime-local')),
    labelled('To', input('to', '', param('to'), 'datetime-local')),
  );
  return [h('h1', {}, 'Usage'), controls, report.node];
}
