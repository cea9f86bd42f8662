// Every change goes through here. It says what it will touch, asks if need be, happens once, and reports its result.
import { Failure, messageOf } from './api.js';
import { byId, h, patch } from './dom.js';

const NOTICE_MS = 10_000;

/**
 * @typedef {object} Action
 * @property {string} label names what it touches, such as "Cancel job 12"
 * @property {Child | (() => Promise<Child>)} [asks] what to read, or fill in, first
 * @property {boolean} [destroys]
 * @property {(key: string, values: Record<string, string>) => Promise<string>} send gives the result, in words
 */

/** A failure stays until it is dismissed. @param {string} text */
export function notify(text, isFailure = false) {
  const dismiss = h('button', { 'aria-label': 'Dismiss', onclick: () => notice.remove() }, '×');
  /** @type {HTMLElement} */
  const notice = h('div', { class: `box ${isFailure ? 'bad' : 'good'}` }, h('span', {}, text), dismiss);
  byId('notices').append(notice);
  if (!isFailure) setTimeout(() => notice.remove(), NOTICE_MS);
}

/** @param {unknown} error */
function explain(error) {
  const isUnknown = error instanceof Failure && error.status === 0;
  return isUnknown ? 'There was no answer, so this may or may not have been done.' : messageOf(error);
}

/** The second click of a double click lands on whatever the first has put there. @param {MouseEvent} event */
function isRepeat(event) {
  if (event.detail > 1) event.preventDefault();
  return event.detail > 1;
}

/** @param {Action} action */
export function ask({ label, asks, destroys, send }) {
  let key = crypto.randomUUID();
  const [content, problem] = [h('div', { class: 'stack' }), h('div', { role: 'alert' })];
  const confirm = h('button', { class: destroys ? 'danger' : 'primary', onclick: event => !isRepeat(event) }, label);
  const back = h(
    'button',
    { type: 'button', autofocus: destroys, onclick: event => isRepeat(event) || dialog.close() },
    'Go back',
  );
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      notify(
        await send(
          key,
          Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()])),
        ),
      );
      dialog.close();
    } catch (error) {
      patch(problem, h('p', { class: 'box bad' }, explain(error)));
      // Only where the outcome is unknown is the next try the same request.
      if (!(error instanceof Failure && error.isOutage)) key = crypto.randomUUID();
      confirm.disabled = false;
    }
  }
  const form = h(
    'form',
    { class: 'stack', onsubmit },
    h('h2', {}, label),
    content,
    problem,
    h('div', { class: 'row end' }, back, confirm),
  );
  /** @type {HTMLDialogElement} */
  const dialog = h('dialog', { 'aria-label': label, onclose: () => dialog.remove() }, form);
  if (typeof asks === 'function')
    asks().then(
      loaded => patch(content, loaded),
      error => patch(content, messageOf(error)),
    );
  patch(content, typeof asks === 'function' ? 'Loading…' : asks);
  document.body.append(dialog);
  dialog.showModal();
}

/** The labels of those that are under way. @type {Set<string>} */
const underWay = new Set();

/** @param {Action} action */
export async function perform(action) {
  if (action.asks) return ask(action);
  if (underWay.has(action.label)) return;
  underWay.add(action.label);
  await action.send(crypto.randomUUID(), {}).then(notify, error => notify(`${action.label}: ${explain(error)}`, true));
  underWay.delete(action.label);
}

/** @param {Action} action @param {string} [words] shorter than its label, in a row that names the subject @param {string} [style] */
export function actionButton(action, words = action.label, style) {
  const onclick = (/** @type {MouseEvent} */ event) => isRepeat(event) || perform(action);
  return h(
    'button',
    { key: action.label, type: 'button', class: style, 'aria-label': words !== action.label && action.label, onclick },
    words,
  );
}
