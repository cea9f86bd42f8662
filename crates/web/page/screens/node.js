// One node: its health, its jobs and its history.
import { actionButton } from '../lib/actions.js';
import { get, post } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { duration, figure, megabytes, now, time } from '../lib/format.js';
import { region } from '../lib/live.js';
import { badge, card, facts, input, labelled, meter } from '../lib/parts.js';
import { table } from '../lib/table.js';
import { jobList } from './jobs.js';

/** @typedef {{kind: string, reason: string, by: string | null, start: number, end: number | null}} Outage */

/** @type {Column<Outage>[]} */
const OUTAGE_COLUMNS = [
  { title: 'From', cell: own => time(own.start), by: own => own.start },
  {
    title: 'For',
    cell: own => [duration((own.end ?? now()) - own.start), own.end == null && ' so far'],
    by: own => (own.end ?? now()) - own.start,
  },
  { title: 'What', cell: own => own.kind.replace('PoweredDown', 'Powered down'), by: own => own.kind },
  { title: 'Reason', cell: own => own.reason, kind: 'text' },
  { title: 'By', cell: own => own.by ?? 'Muster', kind: 'minor' },
];

/** @param {ClusterNode} node @returns {import('../lib/actions.js').Action} */
export function resume({ name, reason }) {
  return {
    label: `Resume ${name}`,
    asks: h('p', {}, `${name} will take jobs again. It was taken out for: ${reason}`),
    send: key => post(`nodes/${encodeURIComponent(name)}/resume`, {}, key).then(() => `Resumed ${name}.`),
  };
}

/** @param {ClusterNode} node @returns {import('../lib/actions.js').Action} */
function drain({ name }) {
  return {
    label: `Drain ${name}`,
    asks: [h('p', {}, `${name} will take no new jobs. Those that it has go on.`), labelled('Reason', input('reason'))],
    send: (key, values) => post(`nodes/${encodeURIComponent(name)}/drain`, values, key).then(() => `Drained ${name}.`),
  };
}

/** @param {Visit} visit */
export function node({ me, subject, signal }) {
  const history = h('div', { class: 'stack' });
  const head = region(signal, ['nodes'], async () => {
    const about = await get(`nodes/${encodeURIComponent(subject)}`);
    const node = /** @type {ClusterNode} */ (about.node);
    const empty = `You can see no outage in the last ${about.history_days} days.`;
    patch(
      history,
      table(
        {
          label: 'Outages',
          prefix: 'h',
          columns: OUTAGE_COLUMNS,
          key: own => `${own.start} ${own.reason}`,
          refresh: head.refresh,
          empty,
        },
        about.outages,
      ),
      about.outage_count > about.outages.length &&
        h('p', { class: 'dim' }, `These are the latest of ${about.outage_count}.`),
    );
    return [
      h(
        'div',
        { class: 'row' },
        h('h1', {}, node.name),
        badge(node.condition),
        h('span', { class: 'grow' }),
        me.is_administrator && actionButton(node.reason == null ? drain(node) : resume(node)),
      ),
      node.reason &&
        h(
          'p',
          { class: 'box wait' },
          node.reason,
          about.awaits_recovery && ' It comes back by itself once it passes its checks.',
        ),
      card(
        'Health',
        facts([
          ['As sinfo has it', node.state],
          ['CPUs', meter(node.used_cpus, node.cpus)],
          [
            'Memory',
            meter(
              node.used_memory_mb,
              node.memory_mb,
              `${megabytes(node.used_memory_mb)} / ${megabytes(node.memory_mb)}`,
            ),
          ],
          ['GPUs', node.gpus > 0 && meter(node.used_gpus, node.gpus)],
          ['Load', about.load != null && figure(about.load)],
          ['Free memory', about.free_memory_mb != null && megabytes(about.free_memory_mb)],
          ['CPU model', about.cpu_model],
          ['Features', node.features.join(', ')],
          ['Reservation', about.reservation],
        ]),
      ),
    ];
  });
  const jobs = jobList(signal, () => ({
    path: 'live/jobs',
    query: { node: subject },
    empty: 'You can see no job on it.',
  }));
  return [head.node, card('Jobs', jobs.node), card('History', history)];
}
