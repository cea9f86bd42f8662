// Signs in, draws the header, and shows the screen that the address names.
import { notify } from './lib/actions.js';
import { here } from './lib/address.js';
import { get, messageOf, post } from './lib/api.js';
import { byId, h, patch } from './lib/dom.js';
import { follow, listen, stopForGood } from './lib/live.js';
import { accounts } from './screens/accounts.js';
import { admin } from './screens/admin.js';
import { app, apps } from './screens/apps.js';
import { cluster } from './screens/cluster.js';
import { files } from './screens/files.js';
import { job } from './screens/job.js';
import { jobs } from './screens/jobs.js';
import { newJob } from './screens/new.js';
import { node } from './screens/node.js';
import { reservations } from './screens/reservations.js';
import { sessions, signIn } from './screens/sessions.js';
import { usage } from './screens/usage.js';

/** Each screen, with the tab that it is under. @type {Record<string, [string, (visit: Visit) => Child]>} */
const SCREENS = {
  '': ['Cluster', cluster],
  node: ['Cluster', node],
  jobs: ['Jobs', jobs],
  job: ['Jobs', job],
  new: ['New job', newJob],
  apps: ['Apps', apps],
  app: ['Apps', app],
  files: ['Files', files],
  usage: ['Usage', usage],
  admin: ['Manage', admin],
  accounts: ['Manage', accounts],
  reservations: ['Manage', reservations],
  sessions: ['Sessions', sessions],
};
const TABS = ['', 'jobs', 'new', 'apps', 'files', 'usage', 'admin'];

/** @type {Me | null} */
let me = null;
let visit = new AbortController();
const session = new AbortController();

function switchTheme() {
  const isDark = (localStorage.theme ?? (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : '')) === 'dark';
  localStorage.theme = document.documentElement.style.colorScheme = isDark ? 'light' : 'dark';
}

/** @param {string} current */
function drawHeader(current) {
  const manages = me && (me.is_operator || me.coordinates.length > 0);
  const tabs = TABS.filter(name => me && (name !== 'admin' || manages)).map(name => {
    return h('a', { href: `#${name}`, 'aria-current': SCREENS[name][0] === current && 'page' }, SCREENS[name][0]);
  });
  patch(
    byId('header'),
    h('button', { class: 'skip', onclick: () => byId('main').focus() }, 'Skip to the content'),
    h('strong', { class: 'brand' }, me?.cluster ?? 'Muster'),
    h('nav', { 'aria-label': 'Screens' }, tabs),
    h('button', { class: 'quiet', 'aria-label': 'Switch between light and dark', onclick: switchTheme }, '◐'),
    me && (me.setting.app_url ? h('a', { href: '#sessions' }, me.user) : h('span', {}, me.user)),
  );
}

function show() {
  if (!me) return;
  const { screen, subject } = here();
  const [tab, draw] = Object.hasOwn(SCREENS, screen) ? SCREENS[screen] : SCREENS[''];
  visit.abort();
  visit = new AbortController();
  for (const dialog of document.querySelectorAll('dialog')) dialog.close();
  document.title = `${subject || tab} · ${me.cluster}`;
  drawHeader(tab);
  byId('main').replaceChildren(h('div', { class: 'stack' }, draw({ me, subject, signal: visit.signal })));
}

/** @param {Event} event */
function onSignedOut(event) {
  if (session.signal.aborted) return;
  const hadSession = Boolean(me);
  me = null;
  session.abort();
  visit.abort();
  stopForGood();
  drawHeader('');
  byId('main').replaceChildren(signIn(/** @type {CustomEvent} */ (event).detail.has_provider, hadSession));
}

/** Deals with the addresses that signing in leads to. */
async function arrive() {
  const { screen, subject } = here();
  if (screen === 'enter' || screen === 'failed') history.replaceState(null, '', '#');
  if (screen === 'failed') notify(`You were not signed in: ${subject}`, true);
  if (screen === 'enter') await post('sign-in', { code: subject }).catch(error => notify(messageOf(error), true));
  if (sessionStorage.returnTo) history.replaceState(null, '', sessionStorage.returnTo);
  sessionStorage.removeItem('returnTo');
}

document.documentElement.style.colorScheme = localStorage.theme ?? '';
addEventListener('signedout', onSignedOut);
addEventListener('hashchange', () => {
  if (here().screen === 'enter') return location.reload();
  show();
  scrollTo(0, 0);
  byId('main').focus({ preventScroll: true });
});
drawHeader('');
await arrive();
listen();
follow(session.signal, ['outline'], async () => {
  const before = JSON.stringify(me);
  me = await get('live/me');
  if (JSON.stringify(me) !== before) show();
});
