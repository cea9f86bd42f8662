// The list of jobs, and one of them.
import { api, button, duration, el, jobLink, keepFresh, show, table } from './parts.js';

const PAGE = 100;
const MOST_LOG_CHARACTERS = 1 << 20;
// It lasts while one looks at a job, and comes back.
const choice = { text: '', state: '', user: '', days: '' };

const stateOf = job => el('span', { className: job.state }, job.state);

export function jobs(site) {
  const list = el('section');
  let offset = 0;
  const again = keepFresh(list, async isCurrent => {
    const query = new URLSearchParams([...Object.entries(choice).filter(([, value]) => value), ['offset', offset], ['limit', PAGE]]);
    const { total, jobs } = await api(`jobs?${query}`);
    const row = job => [jobLink(job), job.name, job.user, job.partition, stateOf(job), job.cpus, `${duration(job.elapsed)} / ${duration(job.time_limit)}`, job.reason ?? job.nodes];
    const turn = (label, by, disabled) => el('button', { disabled, onclick: () => { offset += by; again(); } }, label);
    const count = el('span', { id: 'count', className: 'dim' }, `${jobs.length && offset + 1}–${offset + jobs.length} of ${total.toLocaleString()}`);
    if (isCurrent()) show(list,
      table(['Job', 'Name', 'User', 'Partition', 'State', 'CPUs', 'Time', 'Nodes, or reason'], jobs.map(row)),
      el('div', { className: 'row' }, turn('Newer', -PAGE, offset === 0), turn('Older', PAGE, offset + PAGE >= total), count));
  }, () => (choice.days ? 15000 : 2000));

  const control = (tag, name, properties, options = []) => {
    const oninput = event => { choice[name] = event.target.value; offset = 0; again(); };
    const element = el(tag, { name, oninput, ...properties }, options.map(([value, label]) => el('option', { value }, label)));
    return Object.assign(element, { value: choice[name] });
  };
  const filters = el('div', { className: 'row' },
    control('input', 'text', { type: 'search', placeholder: 'Id, name or account', ariaLabel: 'Search' }),
    control('select', 'user', { ariaLabel: 'Whose' }, [['', "Everyone's"], [site.user, 'Mine']]),
    control('select', 'state', { ariaLabel: 'State' }, [['', 'Any state'], ['R', 'Running'], ['PD', 'Waiting'], ['CD', 'Completed'], ['F,TO,OOM,NF', 'Failed'], ['CA', 'Cancelled']]),
    control('select', 'days', { ariaLabel: 'When' }, [['', 'Now'], ['1', 'The last day'], ['7', 'The last week'], ['30', 'The last month']]));
  return el('div', {}, filters, list);
}

function plot({ name, told, values, asked }) {
  const svg = (tag, attributes, ...children) => {
    const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
    for (const pair of Object.entries(attributes)) element.setAttribute(...pair);
    element.append(...children);
    return element;
  };
  const most = Math.max(asked ?? 0, ...values, 1e-9);
  const height = value => (100 - (95 * value) / most).toFixed(1);
  const area = svg('path', { d: `M0 100${values.map(value => `V${height(value)}h1`).join('')}V100Z`, fill: '#3b82c4' });
  const limit = { d: `M0 ${height(asked ?? 0)}H${values.length}`, stroke: 'currentColor', 'stroke-dasharray': 4, 'vector-effect': 'non-scaling-stroke' };
  const picture = svg('svg', { viewBox: `0 0 ${values.length} 100`, preserveAspectRatio: 'none', role: 'img', 'aria-label': told }, area, svg('path', limit));
  return el('figure', { className: 'card' }, el('h3', {}, name), picture, el('figcaption', { className: 'dim' }, told));
}

function log(path, name, errors) {
  const text = el('pre');
  let to = null;
  keepFresh(text, async () => {
    const part = await api(`${path}/log?errors=${errors}${to == null ? '' : `&from=${to}`}`);
    const wasAtEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 20;
    // A log starts again when its job is requeued.
    if (part.from !== to) text.replaceChildren();
    if (part.text) text.append(part.text);
    while (text.childNodes.length > 1 && text.textContent.length > MOST_LOG_CHARACTERS) text.firstChild.remove();
    if (wasAtEnd) text.scrollTop = text.scrollHeight;
    to = part.to;
  }, () => 1000);
  return el('div', {}, el('h2', {}, name), text);
}

export function job(site, id) {
  const [head, logs, record, path] = [el('section'), el('section'), el('section'), `jobs/${encodeURIComponent(id)}`];
  const again = keepFresh(head, async () => {
    const { job, why, usage, facts, logs: names } = await api(path);
    const [isWaiting, isRunning] = ['PENDING', 'RUNNING'].map(state => job.state === state);
    const verbs = [job.ended == null && 'Cancel', isWaiting && (job.is_held ? 'Release' : 'Hold'), (isRunning || job.ended != null) && 'Requeue'];
    const mayAct = job.user === site.user || site.is_administrator;
    show(head,
      el('h1', {}, `${job.id} ${job.name} `, stateOf(job)),
      el('div', { id: 'why' }, el('p', {}, why.summary), el('ul', {}, why.evidence.map(line => el('li', {}, line))), why.fix && el('p', { className: 'warning' }, why.fix)),
      el('div', { className: 'row' }, verbs.filter(verb => verb && mayAct).map(verb => button(verb, `${path}/${verb.toLowerCase()}`, again))),
      el('div', { className: 'cards' }, (usage ?? []).filter(gauge => gauge.values.length).map(plot)));
    if (facts && !logs.firstChild) logs.append(...names.map((name, place) => log(path, name, place > 0)));
    show(record, facts && [el('h2', {}, 'How it ran'), table(null, facts)]);
  });
  return el('div', {}, head, logs, record);
}
