// Accounts, their users and their limits. The names and the values are those of sacctmgr.
import { actionButton } from '../lib/actions.js';
import { param } from '../lib/address.js';
import { get, post } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { region } from '../lib/live.js';
import { card, filters, input, labelled } from '../lib/parts.js';
import { table } from '../lib/table.js';
import { tabs } from './admin.js';

/** @typedef {Record<string, string>} Association */
/** @typedef {import('../lib/actions.js').Action} Action */

/** Each with its label and an example. */
const LIMITS = [
  ['Fairshare', 'Shares', '1'],
  ['QOS', 'Qualities of service', 'normal,long'],
  ['GrpTRES', 'Most at once, in all', 'cpu=256,gres/gpu=4'],
  ['GrpTRESMins', 'Budget, in minutes', 'cpu=600000'],
  ['MaxTRES', 'Most for one job', 'node=4'],
  ['MaxJobs', 'Running jobs', '100'],
  ['MaxSubmitJobs', 'Queued jobs', '1000'],
  ['MaxWall', 'Time limit', '2-00:00:00'],
];

/** @param {Association} own */
function describe(own) {
  return own.User
    ? `${own.User} in ${own.Account}${own.Partition && ` on ${own.Partition}`}`
    : `account ${own.Account}`;
}

/** @param {string} verb @param {Association} own @param {Record<string, string>} settings @param {string} key */
function order(verb, own, settings, key) {
  const whose = own.User
    ? { name: own.User, account: own.Account, partition: own.Partition || undefined }
    : { name: own.Account };
  return post(`admin/${verb}/${own.User ? 'user' : 'account'}`, { ...whose, settings }, key);
}

/** A limit is lifted by -1, and each of a list's by its own. @param {string} name @param {string} before @param {string} after */
function setting(name, before, after) {
  if (name === 'QOS') return after;
  if (!name.includes('TRES')) return after || '-1';
  const measures = (/** @type {string} */ list) =>
    list
      .split(',')
      .filter(Boolean)
      .map(item => item.split('=')[0].trim());
  const lifted = measures(before).filter(measure => !measures(after).includes(measure));
  return [after, ...lifted.map(measure => `${measure}=-1`)].filter(Boolean).join(',');
}

/** @param {Association} own @returns {Action} */
function edit(own) {
  const fields = LIMITS.map(([name, label, example]) => labelled(label, input(name, `such as ${example}`, own[name])));
  return {
    label: `Change the limits of ${describe(own)}`,
    asks: [
      h('div', { class: 'fields' }, fields),
      h('p', { class: 'dim' }, 'Empty a field to lift its limit. Running jobs go on.'),
    ],
    async send(key, values) {
      const changed = Object.entries(values).filter(([name, value]) => value !== own[name]);
      if (!changed.length) return 'Nothing was changed.';
      await order(
        'modify',
        own,
        Object.fromEntries(changed.map(([name, value]) => [name, setting(name, own[name], value)])),
        key,
      );
      return `Changed the limits of ${describe(own)}.`;
    },
  };
}

/** @param {Association} own @param {Association[]} all @returns {Action} */
function remove(own, all) {
  const members = all.filter(other => other.Account === own.Account && other.User).length;
  const says = own.User
    ? `${own.User} will no longer be able to submit jobs in ${own.Account}.`
    : `${own.Account} will be removed, and its ${members} user(s) taken out of it.`;
  return {
    label: `Remove ${describe(own)}`,
    destroys: true,
    asks: h('p', {}, says, ' The record of past jobs stays.'),
    send: key => order('delete', own, {}, key).then(() => `Removed ${describe(own)}.`),
  };
}

/** @param {'account' | 'user'} thing @param {Child} [warning] @returns {Action} */
function add(thing, warning) {
  return {
    label: thing === 'user' ? 'Add a user' : 'Add an account',
    asks: [
      labelled('Name', input('name')),
      labelled(
        thing === 'user' ? 'To the account' : 'Under the account',
        input('account', '', thing === 'user' ? '' : 'root'),
      ),
      warning,
    ],
    send: (key, values) =>
      post(`admin/add/${thing}`, values, key).then(() => `Added ${values.name} to ${values.account}.`),
  };
}

/** @param {Visit} visit */
export function accounts({ signal }) {
  const list = region(signal, [], async () => {
    const all = /** @type {Association[]} */ ((await get('associations')).associations);
    /** @type {Column<Association>[]} */
    const columns = [
      {
        title: 'Account',
        by: own => own.Account,
        cell: own => (own.User ? h('span', { class: 'dim' }, own.Account) : h('strong', {}, own.Account)),
      },
      { title: 'Under', kind: 'minor', cell: own => own.ParentName },
      { title: 'User', by: own => own.User, cell: own => [own.User, own.Partition && ` on ${own.Partition}`] },
      { title: 'Shares', kind: 'number minor', by: own => own.Fairshare, cell: own => own.Fairshare },
      {
        title: 'Limits',
        kind: 'text minor',
        cell: own =>
          LIMITS.slice(1)
            .filter(([name]) => own[name])
            .map(([name, label]) => `${label}: ${own[name]}`)
            .join('. '),
      },
      {
        title: 'Actions',
        cell: own =>
          h(
            'span',
            { class: 'row' },
            actionButton(edit(own), 'Change'),
            (own.User || own.Account) !== 'root' && actionButton(remove(own, all), 'Remove'),
          ),
      },
    ];
    const isOpen = all.every(own => ['', 'root'].includes(own.User));
    const warning =
      isOpen &&
      h(
        'p',
        { class: 'box wait' },
        'No user is listed yet, so anyone may submit jobs. Once one is, only those who are listed may.',
      );
    const shown = all.filter(own => describe(own).toLowerCase().includes(param('text').trim().toLowerCase()));
    return [
      h('div', { class: 'row' }, actionButton(add('account')), actionButton(add('user', warning))),
      table({ label: 'Accounts', columns, key: describe, refresh: list.refresh, empty: 'Nothing matches.' }, shown),
    ];
  });
  return [tabs(), card('', filters(list.refresh, [['Find', 'text', 'Account or user']]), list.node)];
}
