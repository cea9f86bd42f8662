// What waits for someone who manages the cluster: jobs to approve, and nodes that are out of service.
import { actionButton } from '../lib/actions.js';
import { here } from '../lib/address.js';
import { get, jobPath } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { counted, duration, figure, now, percent } from '../lib/format.js';
import { region } from '../lib/live.js';
import { card, facts, input, jobLink, labelled } from '../lib/parts.js';
import { PAGE, page, table, viewOf } from '../lib/table.js';
import { NODE_COLUMNS, nodeSource } from './cluster.js';
import { sender } from './job-actions.js';
import { resume } from './node.js';
import { budgetTable } from './usage.js';

export function tabs() {
  const links = [
    ['admin', 'Needs attention'],
    ['accounts', 'Accounts and limits'],
    ['reservations', 'Reservations'],
  ];
  return [
    h('h1', {}, 'Manage'),
    h(
      'nav',
      { class: 'row', 'aria-label': 'Manage' },
      links.map(([name, words]) => {
        return h('a', { class: 'chip', href: `#${name}`, 'aria-current': here().screen === name && 'page' }, words);
      }),
    ),
  ];
}

/** @param {Line} job */
function size(job) {
  const each = [counted(job.node_count, 'node'), counted(job.cpus, 'CPU'), job.gpus && counted(job.gpus, 'GPU')]
    .filter(Boolean)
    .join(', ');
  return job.array_size ? `${counted(job.counts.PENDING, 'task')} of ${each}` : each;
}

/** @param {Line} job */
const mostCpuHours = job =>
  job.time_limit == null ? 'no limit' : figure((job.cpus * job.counts.PENDING * job.time_limit) / 3600);

/** @param {Line} job */
async function factsFor(job) {
  /** @type {{comment: string | null, days: number, recent: Totals, budgets: Budget[]}} */
  const { comment, days, recent, budgets } = await get(`${jobPath(job.id)}/approval`);
  const waste = `${percent(recent.idle_cpu_hours, recent.cpu_hours)} idle and ${percent(recent.lost_cpu_hours, recent.cpu_hours)} lost`;
  return [
    facts([
      ['Job', job.name],
      ['Owner', [job.user, job.account && ` in ${job.account}`]],
      ['Asks for', `${size(job)} in ${job.partition}, for ${duration(job.time_limit)}`],
      ['CPU hours at most', mostCpuHours(job)],
      ['Their comment', comment],
      [
        `Their last ${days} days`,
        recent.runs ? `${counted(recent.runs, 'run')}, ${figure(recent.cpu_hours)} CPU hours, ${waste}` : 'No jobs',
      ],
    ]),
    budgets.length > 0 && budgetTable(budgets, () => {}),
  ];
}

/** @param {Line} job */
function decisions(job) {
  const what = `job ${job.id}`;
  const refusal = async () => [
    await factsFor(job),
    h('p', {}, 'The job will be cancelled.'),
    labelled('The reason, for its owner', input('reason')),
  ];
  return h(
    'span',
    { class: 'row' },
    actionButton(
      {
        label: `Approve ${what}`,
        asks: () => factsFor(job),
        send: sender(job.id, 'approve', 'PD', `Approved ${what}.`),
      },
      'Approve',
    ),
    actionButton(
      {
        label: `Refuse ${what}`,
        asks: refusal,
        destroys: true,
        send: sender(job.id, 'refuse', 'PD', `Refused ${what}.`),
      },
      'Refuse',
    ),
  );
}

/** @param {Visit} visit */
export function admin({ me, signal }) {
  /** @type {Column<Line>[]} */
  const columns = [
    { title: 'Job', by: 'id', cell: job => jobLink(job.id) },
    { title: 'Name', by: 'name', kind: 'name minor', cell: job => job.name },
    { title: 'User', by: 'user', cell: job => job.user },
    { title: 'Size', by: 'cpus', kind: 'minor', cell: size },
    { title: 'Time limit', cell: job => duration(job.time_limit) },
    { title: 'CPU hours', kind: 'number minor', cell: mostCpuHours },
    { title: 'Waited', kind: 'number minor', cell: job => duration(now() - job.submitted) },
    { title: 'Decision', cell: job => me.is_operator && decisions(job) },
  ];
  const approvals = region(signal, ['jobs'], async () => {
    const { jobs, total } = await get('live/jobs', { awaits_approval: true, limit: PAGE, ...viewOf() });
    return page(
      {
        label: 'Jobs to approve',
        columns,
        key: job => job.id,
        refresh: approvals.refresh,
        empty: 'No job waits for approval.',
      },
      jobs,
      total,
    );
  });
  const fetchNodes = nodeSource();
  /** @type {Column<ClusterNode>[]} */
  const nodeColumns = [
    ...NODE_COLUMNS,
    {
      title: 'Action',
      cell: node => me.is_administrator && node.reason != null && actionButton(resume(node), 'Resume'),
    },
  ];
  const nodes = region(signal, ['nodes'], async () => {
    const out = (await fetchNodes()).filter(node => ['drained', 'down', 'silent'].includes(node.condition));
    return table(
      {
        label: 'Nodes out of service',
        prefix: 'n',
        columns: nodeColumns,
        key: node => node.name,
        refresh: nodes.refresh,
        empty: 'Every node is in service.',
      },
      out,
    );
  });
  return [tabs(), card('Jobs to approve', approvals.node), card('Nodes out of service', nodes.node)];
}
