// What can be done to a job or an array. Each action names the states that it is for, and the server touches no others.
import { addressOf } from '../lib/address.js';
import { jobPath, post, withQuery } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { counted, time } from '../lib/format.js';
import { toneOf } from '../lib/parts.js';

/** @typedef {import('../lib/actions.js').Action} Action */

const ON_NODES = 'R,CF,S';

/** @param {string} id @param {string} verb @param {string} state @param {string} result @returns {Action['send']} */
export function sender(id, verb, state, result) {
  return async (key, values) => {
    const { done } = await post(withQuery(`${jobPath(id)}/${verb}`, { state, ...values }), {}, key);
    return done.length ? result : `Nothing was done, since job ${id} has moved on.`;
  };
}

/** @param {string} id @param {string} label @param {string} says @param {{failed?: boolean, fix?: boolean}} flags @returns {Action} */
function rerun(id, label, says, flags = {}) {
  return {
    label,
    asks: h('p', {}, says, ' It may write over the files of the earlier run.'),
    async send(key) {
      const made = await post(withQuery(`${jobPath(id)}/rerun`, flags), {}, key);
      location.hash = addressOf('job', made.id);
      return [`Submitted job ${made.id}.`, ...made.notes].join('\n');
    },
  };
}

/** @param {string} id @param {string} what @param {boolean} isHeld @returns {Action} */
function holding(id, what, isHeld) {
  if (isHeld) return { label: `Release ${what}`, send: sender(id, 'release', 'PD', `Released ${what}.`) };
  return { label: `Hold ${what}`, send: sender(id, 'hold', 'PD', `Held ${what}.`) };
}

/** @param {string} id @param {string} verb @param {string} what @param {string} state @param {string} says @returns {Action} */
function destroying(id, verb, what, state, says) {
  const [now, done] = verb === 'cancel' ? ['Cancel', 'Cancelled'] : ['Requeue', 'Requeued'];
  return {
    label: `${now} ${what}`,
    destroys: true,
    asks: h('p', {}, says),
    send: sender(id, verb, state, `${done} ${what}.`),
  };
}

/** @param {string} id @param {Details} details @param {Why | null} why @param {boolean} isOwn @returns {Action[]} */
export function ofJob(id, { job, is_batch, may_be_requeued }, why, isOwn) {
  const what = `job ${id}`;
  const whose = `${job.name}, of ${job.user},`;
  if (job.state === 'PENDING') {
    return [
      holding(id, what, job.is_held),
      destroying(id, 'cancel', what, 'PD', `${whose} will leave the queue, and lose its place.`),
    ];
  }
  if (job.ended == null) {
    const loss = `${whose} has run since ${time(job.started)}. It will be ended, and what it has not saved will be lost.`;
    const requeue = destroying(id, 'requeue', what, ON_NODES, `${loss} Then it starts again from its beginning.`);
    return [...(may_be_requeued ? [requeue] : []), destroying(id, 'cancel', what, ON_NODES, loss)];
  }
  if (!isOwn || !is_batch) return [];
  const again = rerun(id, `Run ${what} again`, 'A new job will have the same script, folder and environment.');
  return why?.options.length
    ? [again, rerun(id, 'Run it again with the fix', `A new job will have ${why.options.join(' ')}.`, { fix: true })]
    : [again];
}

/** @param {string} id @param {Details} details @param {Counts} counts @param {Why | null} why @param {boolean} isOwn @returns {Action[]} */
export function ofArray(id, { job }, counts, why, isOwn) {
  /** @param {(state: string) => boolean} is */
  const count = is => Object.entries(counts).reduce((sum, [state, own]) => sum + (is(state) ? own : 0), 0);
  const waiting = count(state => state === 'PENDING');
  const running = count(state => ['RUNNING', 'CONFIGURING', 'SUSPENDED'].includes(state));
  const failed = count(state => ['bad', 'off'].includes(toneOf(state)));
  const again = `A new array will have the ${counted(failed, 'task')} that failed or were cancelled, and no others.`;
  const lost = `${counted(running, 'running task')} of job ${id} will be ended, and what they have not saved will be lost.`;
  return [
    waiting > 0 && holding(id, 'the waiting tasks', job.is_held),
    waiting > 0 &&
      destroying(
        id,
        'cancel',
        'the waiting tasks',
        'PD',
        `${counted(waiting, 'task')} of job ${id} will never start. Running tasks go on.`,
      ),
    running > 0 &&
      destroying(id, 'cancel', 'the whole array', '', `${lost} ${counted(waiting, 'waiting task')} will never start.`),
    isOwn && failed > 0 && rerun(id, 'Run the failed tasks again', again, { failed: true }),
    isOwn &&
      failed > 0 &&
      why != null &&
      why.options.length > 0 &&
      rerun(id, 'Run them again with the fix', `${again} It will have ${why.options.join(' ')}.`, {
        failed: true,
        fix: true,
      }),
  ].filter(action => action !== false);
}
