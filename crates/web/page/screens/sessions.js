// Signing in and out.
import { actionButton } from '../lib/actions.js';
import { get, post } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { counted, time } from '../lib/format.js';
import { region } from '../lib/live.js';
import { card } from '../lib/parts.js';
import { table } from '../lib/table.js';

/** @typedef {{id: string, began: number, expires: number, browser: string, is_current: boolean}} Session */

/** @param {boolean} hasProvider @param {boolean} hadSession */
export function signIn(hasProvider, hadSession) {
  const remember = () => (sessionStorage.returnTo = location.hash);
  return h(
    'section',
    { class: 'card narrow' },
    h('h1', {}, 'Sign in'),
    hadSession && h('p', { class: 'box wait' }, 'Your session has ended. Your jobs and apps go on.'),
    hasProvider &&
      h('a', { class: 'button primary', href: 'oidc/start', onclick: remember }, 'Sign in with your organisation'),
    h('p', {}, hasProvider ? 'Or run' : 'Run', ' this on the cluster, and open the link that it prints:'),
    h('pre', { class: 'text' }, 'muster portal link'),
  );
}

/** @param {Visit} visit */
export function sessions({ me, signal }) {
  /** @param {string} label @param {string} id */
  const end = (label, id) => ({
    label,
    /** @param {string} key */
    async send(key) {
      const { ended } = await post(`sessions/${id}/end`, {}, key);
      if (['all', 'current'].includes(id)) sessionStorage.clear();
      list.refresh();
      return `Ended ${counted(ended, 'session')}.`;
    },
  });
  /** @type {Column<Session>[]} */
  const columns = [
    { title: 'Signed in', cell: own => time(own.began), by: own => own.began },
    { title: 'Expires', cell: own => time(own.expires), by: own => own.expires },
    { title: 'Browser', cell: own => own.browser, kind: 'text minor' },
    {
      title: 'Action',
      cell: own =>
        own.is_current ? 'This one' : actionButton(end(`End the session of ${time(own.began)}`, own.id), 'End'),
    },
  ];
  const list = region(signal, [], async () => {
    return table(
      { label: 'Sessions', columns, key: own => own.id, refresh: list.refresh },
      (await get('sessions')).sessions,
    );
  });
  return [
    h(
      'div',
      { class: 'row' },
      h('h1', { class: 'grow' }, `Sessions of ${me.user}`),
      actionButton(end('Sign out', 'current')),
      actionButton(end('Sign out everywhere', 'all')),
    ),
    card('', list.node),
  ];
}
