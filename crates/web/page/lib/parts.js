// The small pieces that every screen is made of.
import { addressOf, param, setParams } from './address.js';
import { h } from './dom.js';
import { duration, now } from './format.js';

/** Each state of a job or a node, with its words and its tone. @type {Record<string, [string, string]>} */
const STATES = {
  RUNNING: ['Running', 'busy'],
  CONFIGURING: ['Starting', 'busy'],
  COMPLETING: ['Ending', 'busy'],
  SUSPENDED: ['Suspended', 'wait'],
  PENDING: ['Waiting', 'wait'],
  COMPLETED: ['Completed', 'good'],
  FAILED: ['Failed', 'bad'],
  TIMEOUT: ['Out of time', 'bad'],
  OUT_OF_MEMORY: ['Out of memory', 'bad'],
  NODE_FAIL: ['Node failed', 'bad'],
  DEADLINE: ['Past deadline', 'bad'],
  CANCELLED: ['Cancelled', 'off'],
  PREEMPTED: ['Preempted', 'off'],
  REQUEUED: ['Requeued', 'off'],
  idle: ['Idle', 'good'],
  mixed: ['Partly used', 'part'],
  full: ['Full', 'busy'],
  reserved: ['Reserved', 'off'],
  asleep: ['Asleep', 'off'],
  drained: ['Drained', 'wait'],
  silent: ['Not responding', 'bad'],
  down: ['Down', 'bad'],
};

/** @param {string} state */
export const nameOf = state => STATES[state]?.[0] ?? state;
/** @param {string} state */
export const toneOf = state => STATES[state]?.[1] ?? 'off';

/** In the order of the table above. @param {Counts} counts */
export function inOrder(counts) {
  return Object.keys(STATES)
    .filter(state => counts[state])
    .map(state => ({ state, count: counts[state] }));
}

/** @param {string} state @param {number} [count] */
export function badge(state, count) {
  const words = count == null ? nameOf(state) : `${count.toLocaleString()} ${nameOf(state).toLowerCase()}`;
  return h('span', { class: `badge ${toneOf(state)}` }, words);
}

/** @param {Counts} counts */
export function badges(counts) {
  return h(
    'span',
    { class: 'badges' },
    inOrder(counts).map(({ state, count }) => badge(state, count)),
  );
}

/** @param {string | number} id */
export const jobLink = id => h('a', { href: addressOf('job', id) }, id);
/** @param {string} name */
export const nodeLink = name => h('a', { href: addressOf('node', name) }, name);

/** @param {number} used @param {number} all @param {string} [words] */
export function meter(used, all, words = `${used.toLocaleString()} / ${all.toLocaleString()}`) {
  const bar = h('span', {
    class: 'bar',
    'aria-hidden': 'true',
    style: `--share: ${all ? Math.min(used / all, 1) : 0}`,
  });
  return h('span', { class: 'meter' }, bar, words);
}

/** @param {string} label @param {Child} value @param {Child} [note] */
export function stat(label, value, note) {
  return h(
    'div',
    { class: 'stat' },
    h('span', { class: 'dim' }, label),
    h('strong', {}, value),
    h('span', { class: 'dim' }, note),
  );
}

/** @param {Child} title @param {Child[]} content */
export function card(title, ...content) {
  return h('section', { class: 'card' }, title && h('h2', {}, title), content);
}

/** Those with no value are left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h(
    'dl',
    {},
    known.map(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]),
  );
}

/** @param {string} label @param {HTMLElement} control */
export function labelled(label, control) {
  return h('label', {}, h('span', {}, label), control);
}

/** @param {string} name @param {(string | [string, string])[]} choices values, each perhaps with its words @param {string} [value] */
export function select(name, choices, value = '') {
  const pairs = choices.map(choice => (typeof choice === 'string' ? [choice, choice] : choice));
  if (value && !pairs.some(([own]) => own === value)) pairs.push([value, value]);
  return h(
    'select',
    { name },
    pairs.map(([own, words]) => h('option', { value: own, selected: own === value }, words)),
  );
}

/** @param {string} name @param {string} [placeholder] @param {string} [value] */
export function input(name, placeholder = '', value = '', type = 'text') {
  return h('input', {
    name,
    type,
    placeholder,
    value,
    autocomplete: 'off',
    autocapitalize: 'off',
    spellcheck: 'false',
  });
}

/**
 * Controls whose values are kept in the address.
 * @param {() => void} refresh @param {[string, string, ((string | [string, string])[] | string)?][]} all each with a
 * label, a name, and its choices or its hint
 */
export function filters(refresh, all) {
  const controls = all.map(([label, name, more]) => {
    return labelled(
      label,
      Array.isArray(more) ? select(name, more, param(name)) : input(name, more, param(name), 'search'),
    );
  });
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => {
    setParams({ [target.name]: target.value, offset: '' });
    refresh();
  };
  return h('div', { class: 'filters', role: 'search', oninput }, controls);
}

/** How long a job has run. It goes on by itself. @param {Job} job */
export function clock(job) {
  return h('span', { 'data-since': job.state === 'RUNNING' && now() - job.elapsed }, duration(job.elapsed));
}

setInterval(() => {
  for (const element of document.querySelectorAll('[data-since]')) {
    element.textContent = duration(now() - Number(element.getAttribute('data-since')));
  }
}, 1000);
