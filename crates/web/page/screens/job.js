// One job, one task, or a whole array.
import { actionButton } from '../lib/actions.js';
import { addressOf } from '../lib/address.js';
import { Failure, get, jobPath } from '../lib/api.js';
import { chart } from '../lib/chart.js';
import { h, patch } from '../lib/dom.js';
import { counted, duration, figure, megabytes, time } from '../lib/format.js';
import { follow, region } from '../lib/live.js';
import { badge, badges, card, clock, facts, jobLink, nodeLink } from '../lib/parts.js';
import { table } from '../lib/table.js';
import { textView } from '../lib/text-view.js';
import { ofArray, ofJob } from './job-actions.js';
import { failures, taskMap } from './tasks.js';

/** A running job's use is measured only on request, so no event tells of it. */
const MEASURE_EVERY_MS = 15_000;

/** @type {Column<Job>[]} */
const ATTEMPT_COLUMNS = [
  { title: 'Attempt', cell: job => job.attempt + 1 },
  { title: 'State', cell: job => badge(job.state) },
  { title: 'Started', cell: job => time(job.started) },
  { title: 'Ran for', cell: job => duration(job.elapsed), kind: 'number' },
  { title: 'Memory', cell: job => megabytes(job.memory_mb), kind: 'number minor' },
  { title: 'Nodes', cell: job => job.nodes, kind: 'name minor' },
];

/** @param {Details} details @param {boolean} isArray */
function outline({ job }, isArray) {
  const size = [
    counted(job.node_count, 'node'),
    counted(job.cpus, 'CPU'),
    job.gpus && counted(job.gpus, 'GPU'),
    job.memory_mb && megabytes(job.memory_mb),
  ];
  return facts([
    ['Owner', [job.user, job.account && ` in ${job.account}`]],
    ['Array', !isArray && job.array_size != null && jobLink(job.family)],
    ['Partition', job.partition],
    [isArray ? 'Each task' : 'Size', size.filter(Boolean).join(', ')],
    [
      'Time',
      isArray
        ? `up to ${duration(job.time_limit)}`
        : [clock(job), job.time_limit != null && ` of ${duration(job.time_limit)}`],
    ],
    ['Submitted', time(job.submitted)],
    ['Started', !isArray && job.started != null && time(job.started)],
    ['Ended', !isArray && job.ended != null && time(job.ended)],
    ['Nodes', !isArray && job.nodes && (job.node_count === 1 ? nodeLink(job.nodes) : job.nodes)],
  ]);
}

/** @param {Details} details */
function plots({ job, usage }) {
  const gauges = (usage ?? []).filter(gauge => gauge.values.length);
  return (
    gauges.length > 0 &&
    card(
      'What it used',
      h(
        'div',
        { class: 'charts' },
        gauges.map(({ name, told, values, asked }) =>
          chart({
            title: name,
            note: told,
            series: [{ name, tone: 'busy', values }],
            limit: asked,
            format:
              { Memory: megabytes, 'I/O': (/** @type {number} */ value) => `${megabytes(value)}/s` }[name] ?? figure,
            tick: place => duration((job.elapsed * place) / values.length),
          }),
        ),
      ),
    )
  );
}

/** @param {Why} why */
function explanation(why) {
  return card(
    'Why',
    h('p', { class: 'lead' }, why.summary),
    why.fix && h('p', { class: 'box wait' }, `Try: ${why.fix}`),
    why.groups.length === 0 && why.evidence.length > 0 && h('pre', { class: 'evidence' }, why.evidence.join('\n')),
  );
}

/** @param {AbortSignal} signal @param {string} id @param {string[]} paths */
function logs(signal, id, paths) {
  return paths.map((path, place) =>
    card(
      [place ? 'Errors' : 'Log', h('span', { class: 'dim path' }, ` ${path}`)],
      textView(
        signal,
        path,
        (from, wait, own) => get(`${jobPath(id)}/log`, { from, wait, errors: place > 0, plain: true }, own),
        true,
      ),
    ),
  );
}

/** @param {string} id */
async function script(id) {
  const { script } = await get(`${jobPath(id)}/script`);
  return h('details', { class: 'card' }, h('summary', {}, 'Script'), h('pre', { class: 'text', tabindex: 0 }, script));
}

/** @param {Visit} visit */
export function job({ me, subject: id, signal }) {
  const [logPart, lower, scriptPart] = [0, 0, 0].map(() => h('div', { class: 'stack' }));
  /** @type {Why | null} */
  let why = null;
  /** @type {{details: Details, tasks: Tasks | null} | null} */
  let known = null;

  function upper() {
    if (!known) return null;
    const { details, tasks } = known;
    const { job } = details;
    const isOwn = job.user === me.user;
    const mayAct = isOwn || me.is_operator || me.coordinates.includes(job.account ?? '');
    const actions = tasks ? ofArray(id, details, tasks.counts, why, isOwn) : ofJob(id, details, why, isOwn);
    return [
      h('div', { class: 'row' }, h('h1', {}, `${id} ${job.name}`), tasks ? badges(tasks.counts) : badge(job.state)),
      h(
        'div',
        { class: 'row' },
        mayAct && actions.map(action => actionButton(action)),
        isOwn && details.is_batch && h('a', { class: 'button', href: addressOf('new', id) }, 'Edit and resubmit'),
      ),
      details.comment && h('p', { class: 'box wait' }, details.comment),
      h(
        'div',
        { class: 'columns' },
        why ? explanation(why) : card('Why', h('p', { class: 'dim' }, 'Looking…')),
        card('', outline(details, Boolean(tasks))),
      ),
      tasks && [taskMap(id, tasks), why && failures(why)],
    ];
  }

  const head = region(signal, [], async () => {
    const details = /** @type {Details} */ (await get(`${jobPath(id)}/details`));
    const { job, earlier_attempts: earlier } = details;
    const isArray = job.array_size != null && id === String(job.family);
    known = { details, tasks: isArray ? await get(`${jobPath(id)}/tasks`) : null };
    if (job.user === me.user && details.is_batch) {
      if (!scriptPart.firstChild) patch(scriptPart, await script(id));
      // While a job waits to run again, its log is the last attempt's, under a name that may change.
      if (!isArray && !logPart.firstChild) logPart.append(...logs(signal, id, details.logs));
    }
    patch(
      lower,
      !isArray && [
        plots(details),
        earlier.length > 0 &&
          card(
            'Attempts',
            table({ label: 'Attempts', columns: ATTEMPT_COLUMNS, key: own => own.attempt, refresh: head.refresh }, [
              ...earlier,
              job,
            ]),
          ),
        details.facts &&
          h(
            'details',
            { class: 'card' },
            h('summary', {}, 'How it ran'),
            facts(details.facts.filter(([name]) => name !== 'Started')),
          ),
      ],
    );
    return upper();
  });
  const explain = follow(signal, [], async () => {
    why = await get(`${jobPath(id)}/why`, {}, signal).catch(error => {
      if (error instanceof Failure && error.isOutage) throw error;
      return { summary: error.message, evidence: [], cause: null, fix: null, options: [], groups: [] };
    });
    if (known) patch(head.node, upper());
  });

  /** @type {number | undefined} */
  let version;
  const refresh = () => [head.refresh(), explain()];
  follow(signal, ['jobs'], async () => {
    const { job } = await get(`live/jobs/${parseInt(id)}`);
    if (job?.version !== version) refresh();
    version = job?.version;
  });
  const timer = setInterval(
    () => known?.details.job.state === 'RUNNING' && !document.hidden && refresh(),
    MEASURE_EVERY_MS,
  );
  signal.addEventListener('abort', () => clearInterval(timer));
  return [head.node, logPart, lower, scriptPart];
}
