// Hears of changes from the server, and redraws the parts of the page that show them.
import { Failure, get, messageOf } from './api.js';
import { byId, h, patch } from './dom.js';

const RETRY_MS = 1000;
/** A few of the server's heartbeats. */
const SILENCE_MS = 7000;
/** An outage shorter than this is not worth a warning. */
const GRACE_MS = 700;
/** A part that is slow to fetch rests for so many times as long. */
const REST_AFTER_FETCH = 2;

const changes = new EventTarget();
/** @type {Status | null} */
let status = null;
/** @type {EventSource | null} */
let source = null;
let watchdog = 0;
let warning = 0;

/** @param {string} text */
function showOutage(text) {
  if (text && warning) return;
  clearTimeout(warning);
  warning = text ? setTimeout(() => patch(byId('outage'), text), GRACE_MS) : 0;
  if (!text) patch(byId('outage'));
}

/** @param {MessageEvent} message */
function hear(message) {
  const before = status;
  const now = /** @type {Status} */ (JSON.parse(message.data));
  status = now;
  clearTimeout(watchdog);
  watchdog = setTimeout(lose, SILENCE_MS);
  showOutage(
    now.is_reachable
      ? ''
      : 'The cluster’s server is not answering. Running jobs go on, and this page will catch up by itself.',
  );
  if (!now.is_reachable) return;
  const topics = /** @type {Topic[]} */ (['jobs', 'nodes', 'outline', 'plan', 'rights']);
  if (!before?.is_reachable || before.rights !== now.rights) changes.dispatchEvent(new Event('everything'));
  else for (const topic of topics) if (before[topic] !== now[topic]) changes.dispatchEvent(new Event(topic));
}

function lose() {
  stopListening();
  showOutage('The portal is not answering. Running jobs go on, and this page will catch up by itself.');
  watchdog = setTimeout(listen, RETRY_MS);
  // An event source does not tell whether the cause is that the session has ended.
  get('live/me').catch(() => {});
}

export function stopListening() {
  source?.close();
  [source, status] = [null, null];
  clearTimeout(watchdog);
}

/** A browser allows few connections to one host, so a hidden tab gives its own up. */
export function listen() {
  stopListening();
  document.onvisibilitychange = listen;
  if (document.hidden) return;
  source = Object.assign(new EventSource('api/live/events'), { onmessage: hear, onerror: lose });
  watchdog = setTimeout(lose, SILENCE_MS);
}

export function stopForGood() {
  stopListening();
  showOutage('');
  document.onvisibilitychange = null;
}

/** @param {number} ms */
export function pause(ms) {
  return new Promise(done => setTimeout(done, ms));
}

/**
 * Runs `work` now, whenever a topic changes, and after an outage; never twice at once.
 * Returns a function that has it run again.
 * @param {AbortSignal} signal @param {Topic[]} topics @param {() => Promise<unknown>} work
 */
export function follow(signal, topics, work) {
  let [isBusy, isDue] = [false, false];
  let wake = () => {};
  async function run() {
    isDue = true;
    if (isBusy) return;
    isBusy = true;
    while (isDue && !signal.aborted) {
      isDue = false;
      const began = performance.now();
      await work().catch(() => {});
      await new Promise(done => {
        wake = () => done(null);
        setTimeout(done, Math.min((performance.now() - began) * REST_AFTER_FETCH, 10_000));
      });
    }
    isBusy = false;
  }
  for (const topic of [...topics, 'everything']) changes.addEventListener(topic, run, { signal });
  queueMicrotask(run);
  return () => {
    run();
    wake();
  };
}

/**
 * A part of a screen that keeps itself current. In an outage it keeps what it has.
 * @param {AbortSignal} signal @param {Topic[]} topics @param {() => Promise<Child>} draw
 */
export function region(signal, topics, draw) {
  const node = h('div', { class: 'region' }, h('p', { class: 'dim' }, 'Loading…'));
  const refresh = follow(signal, topics, async () => {
    try {
      patch(node, await draw());
    } catch (error) {
      if (!(error instanceof Failure && error.isOutage)) patch(node, h('p', { class: 'box bad' }, messageOf(error)));
    }
  });
  return { node, refresh };
}
