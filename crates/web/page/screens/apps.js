// Starts JupyterLab or another app in a job, waits for it, and opens it.
import { actionButton, notify } from '../lib/actions.js';
import { addressOf, param, setParams } from '../lib/address.js';
import { get, jobPath, messageOf, post } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { counted, duration, megabytes } from '../lib/format.js';
import { region } from '../lib/live.js';
import { badge, card, clock, input, jobLink, labelled, select } from '../lib/parts.js';
import { table } from '../lib/table.js';
import { sender } from './job-actions.js';

/** Each is an option of sbatch, with its label and its first value. */
const SIZE = [
  ['cpus-per-task', 'CPUs', '1'],
  ['mem', 'Memory', ''],
  ['gpus', 'GPUs', ''],
  ['time', 'Time limit', '1:00:00'],
  ['account', 'Account', ''],
];

/** @param {Job} job */
function stop({ id, name }) {
  const asks = h('p', {}, `Job ${id} will be ended, and whatever you have not saved in ${name} will be lost.`);
  return actionButton(
    { label: `Stop ${name} in job ${id}`, destroys: true, asks, send: sender(id, 'cancel', '', `Stopped job ${id}.`) },
    'Stop',
  );
}

/** @type {Column<Job>[]} */
const COLUMNS = [
  { title: 'App', cell: job => job.name, by: job => job.name },
  { title: 'Job', cell: job => jobLink(job.id), by: job => job.number, kind: 'minor' },
  { title: 'State', cell: job => badge(job.state), by: job => job.state },
  { title: 'Size', cell: job => `${counted(job.cpus, 'CPU')}, ${megabytes(job.memory_mb)}`, kind: 'minor' },
  { title: 'Time', cell: job => [clock(job), ` of ${duration(job.time_limit)}`], kind: 'minor' },
  {
    title: 'Actions',
    cell: job =>
      h(
        'span',
        { class: 'row' },
        h('a', { class: 'button', href: addressOf('app', job.id, { open: true }) }, 'Open'),
        stop(job),
      ),
  },
];

/** @param {Visit} visit */
export function apps({ me, signal }) {
  const last = JSON.parse(localStorage.appSize ?? '{}');
  const size = h(
    'form',
    { class: 'filters' },
    SIZE.map(([name, label, value]) =>
      labelled(label, input(name, name === 'gpus' ? 'none' : 'the default', last[name] ?? value)),
    ),
    labelled('Partition', select('partition', [['', 'The default'], ...me.partitions], last.partition)),
  );
  /** @param {{name: string, title: string, about?: string, error?: string}} app */
  function tile({ name, title, about, error }) {
    /** @param {string} key */
    async function send(key) {
      const chosen = Object.fromEntries([...new FormData(size)].filter(([, value]) => String(value).trim()));
      const { id, warnings } = await post(`apps/${encodeURIComponent(name)}`, chosen, key);
      localStorage.appSize = JSON.stringify(chosen);
      location.hash = addressOf('app', id, { open: true });
      return `Submitted job ${id}.\n${warnings}`.trim();
    }
    return h(
      'div',
      { key: name, class: 'tile' },
      h('h3', {}, title),
      h('p', { class: 'dim grow' }, about),
      error
        ? h('p', { class: 'box bad' }, error)
        : actionButton({ label: `Start ${title}`, send }, undefined, 'primary'),
    );
  }
  const kinds = region(signal, [], async () => h('div', { class: 'tiles large' }, (await get('apps')).apps.map(tile)));
  let [seen, jobs] = ['', []];
  const running = region(signal, ['jobs'], async () => {
    // The user's own process is asked only when one of their jobs has changed.
    const own = await get('live/jobs', { user: me.user, state: 'PD,R,CF,S,CG', limit: 200 });
    const now = own.jobs.map((/** @type {Line} */ job) => job.version).join();
    if (now !== seen || jobs.length) ({ jobs } = await get('apps'));
    seen = now;
    return table(
      { label: 'Your apps', columns: COLUMNS, key: job => job.id, refresh: running.refresh, empty: 'None is running.' },
      jobs,
    );
  });
  return [h('h1', {}, 'Apps'), card('Start one on a compute node', size, kinds.node), card('Yours', running.node)];
}

/** @param {Me} me @param {string} path */
async function enter({ setting }, path) {
  if (!setting.app_url) return location.assign(`http://${location.hostname}:${setting.app_port}${path}`);
  const { ticket } = await post('app-ticket');
  const fields = Object.entries({ ticket, path }).map(([name, value]) => h('input', { type: 'hidden', name, value }));
  const form = h('form', { method: 'post', action: `${setting.app_url}/enter` }, fields);
  document.body.append(form);
  form.submit();
}

/** @param {Visit} visit */
export function app({ me, subject: id, signal }) {
  let path = '';
  let isAwaited = false;
  const open = () => enter(me, path).catch(error => notify(messageOf(error), true));

  async function awaitAnswer() {
    isAwaited = true;
    while (!path && !signal.aborted) ({ path } = await get(`apps/running/${id}`, {}, signal));
    state.refresh();
    if (!path || !param('open')) return;
    // So that the browser's Back does not come straight here again.
    setParams({ open: '' });
    open();
  }

  /** @param {Job} job @returns {Promise<Child>} */
  async function progress(job) {
    if (job.state !== 'RUNNING') {
      const why = /** @type {Why} */ (await get(`${jobPath(id)}/why`));
      return [
        h('p', { class: 'lead' }, why.summary),
        why.fix && h('p', { class: 'box wait' }, `Try: ${why.fix}`),
        job.state === 'PENDING' && h('p', { class: 'dim' }, 'It opens here by itself once it runs.'),
      ];
    }
    if (!isAwaited) awaitAnswer().catch(() => (isAwaited = false));
    return path
      ? h('div', { class: 'row' }, h('button', { class: 'primary', onclick: open }, `Open ${job.name}`))
      : h('p', { class: 'lead' }, `It is starting on ${job.nodes}…`);
  }

  const state = region(signal, ['jobs'], async () => {
    const { job } = /** @type {Details} */ (
      (await get(`live/jobs/${parseInt(id)}`).then(live => live.job && live)) ?? (await get(`${jobPath(id)}/details`))
    );
    return h(
      'section',
      { class: 'card narrow' },
      h('div', { class: 'row' }, h('h1', { class: 'grow' }, job.name), badge(job.state)),
      await progress(job),
      h(
        'div',
        { class: 'row' },
        h('a', { class: 'grow', href: addressOf('job', id) }, `Job ${id} and its log`),
        job.ended == null && stop(job),
      ),
    );
  });
  return state.node;
}
