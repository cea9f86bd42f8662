// Nodes that are set aside for a time.
import { actionButton } from '../lib/actions.js';
import { get, post } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { localInput, now, secondsOf, time } from '../lib/format.js';
import { region } from '../lib/live.js';
import { card, input, labelled, select } from '../lib/parts.js';
import { table } from '../lib/table.js';
import { tabs } from './admin.js';

/** @typedef {{name: string, start: number, end: number | null, nodes: string, users: string[], accounts: string[], is_maintenance: boolean}} Reservation */
/** @typedef {import('../lib/actions.js').Action} Action */

/** Makes one, or changes the one that is given. @param {Reservation} [old] @returns {Action} */
function edit(old) {
  /** @type {Record<string, string>} */
  const before = {
    start: localInput(old?.start ?? now() + 3600),
    end: old && old.end == null ? '' : localInput(old?.end ?? now() + 7200),
    Nodes: old?.nodes ?? '',
    Users: old?.users.join(',') ?? '',
    Accounts: old?.accounts.join(',') ?? '',
  };
  const fields = [
    !old && labelled('Name', input('name')),
    !old &&
      labelled(
        'Purpose',
        select('Flags', [
          ['', 'For users’ jobs'],
          ['MAINT', 'Maintenance'],
        ]),
      ),
    labelled('From', input('start', '', before.start, 'datetime-local')),
    labelled('To', input('end', '', before.end, 'datetime-local')),
    labelled('Nodes', input('Nodes', 'such as node[1-4], or ALL', before.Nodes)),
    !old && labelled('Or how many', input('NodeCnt')),
    labelled('Users', input('Users', 'with commas', before.Users)),
    labelled('Accounts', input('Accounts', 'with commas', before.Accounts)),
  ];
  return {
    label: old ? `Change reservation ${old.name}` : 'Make a reservation',
    asks: [
      h('div', { class: 'fields' }, fields),
      h('p', { class: 'dim' }, 'Other jobs that would run into it will wait.'),
    ],
    async send(key, values) {
      const changed = Object.entries(values).filter(([name, value]) => value !== (old ? before[name] : ''));
      const { name = old?.name, start, end, ...settings } = Object.fromEntries(changed);
      await post(
        `admin/${old ? 'modify' : 'add'}/reservation`,
        { name, start: secondsOf(start), end: secondsOf(end), settings },
        key,
      );
      return `${old ? 'Changed' : 'Made'} reservation ${name}.`;
    },
  };
}

/** @param {Reservation} reservation @returns {Action} */
function remove({ name, nodes }) {
  return {
    label: `Delete reservation ${name}`,
    destroys: true,
    asks: h('p', {}, `${nodes} will be free for any job, and the jobs that wait for ${name} will not start.`),
    send: key => post('admin/delete/reservation', { name }, key).then(() => `Deleted reservation ${name}.`),
  };
}

/** @param {Visit} visit */
export function reservations({ me, signal }) {
  /** @type {Column<Reservation>[]} */
  const columns = [
    {
      title: 'Name',
      by: own => own.name,
      cell: own => [own.name, own.is_maintenance && h('span', { class: 'dim' }, ' · maintenance')],
    },
    { title: 'From', by: own => own.start, cell: own => time(own.start) },
    { title: 'To', by: own => own.end ?? Infinity, cell: own => time(own.end) },
    { title: 'Nodes', kind: 'name minor', cell: own => own.nodes },
    { title: 'For', kind: 'text minor', cell: own => [...own.users, ...own.accounts].join(', ') },
    {
      title: 'Actions',
      cell: own =>
        me.is_operator &&
        h('span', { class: 'row' }, actionButton(edit(own), 'Change'), actionButton(remove(own), 'Delete')),
    },
  ];
  const list = region(signal, ['outline'], async () => [
    me.is_operator && h('div', { class: 'row' }, actionButton(edit())),
    table(
      {
        label: 'Reservations',
        columns,
        key: own => own.name,
        refresh: list.refresh,
        empty: 'There is no reservation.',
      },
      (await get('reservations')).reservations,
    ),
  ]);
  return [tabs(), card('', list.node)];
}
