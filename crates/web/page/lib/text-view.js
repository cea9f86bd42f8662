// Shows a part of a file of any size, and says which part.
import { Failure, messageOf, withQuery } from './api.js';
import { h, patch } from './dom.js';
import { bytes } from './format.js';
import { pause } from './live.js';

/** What the server gives at once. */
const PART_BYTES = 256 << 10;
const MOST_SHOWN_BYTES = 4 * PART_BYTES;

/** A progress bar returns to the start of its line, and only its last state is wanted. @param {string} text */
function asInTerminal(text) {
  return text
    .split('\n')
    .map(line => line.split('\r').findLast(Boolean) ?? '')
    .join('\n');
}

/**
 * @param {AbortSignal} signal
 * @param {string} path
 * @param {(from: number | undefined, wait: boolean, signal: AbortSignal) => Promise<TextPart>} read
 * @param {boolean} follows whether to go on reading as the file grows
 */
export function textView(signal, path, read, follows) {
  const bar = h('div', { class: 'row' });
  const text = h('pre', { class: 'text', role: 'region', 'aria-label': path, tabindex: 0 });
  /** @type {TextPart[]} */
  let parts = [];
  let reading = new AbortController();

  /** @param {TextPart} part */
  function add(part) {
    const last = parts.at(-1);
    const isSequel = last && last.to === part.from && last.attempt === part.attempt;
    const wasAtEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 30;
    if (isSequel && !part.text) return;
    parts = (isSequel ? [...parts, part] : [part]).filter(own => part.to - own.from <= MOST_SHOWN_BYTES);
    patch(text, asInTerminal(parts.map(own => own.text).join('')));
    if (follows && (wasAtEnd || !isSequel)) text.scrollTop = text.scrollHeight;
    describe(parts[0].from, part);
  }

  /** @param {number} from @param {TextPart} last */
  function describe(from, { to, size }) {
    const left = [from > 0 && `the first ${bytes(from)}`, size - to > 20 && `the last ${bytes(size - to)}`].filter(
      Boolean,
    );
    /** @param {string} label @param {number} start */
    const jump = (label, start) => h('button', { key: label, onclick: () => show(Math.max(start, 0)) }, label);
    patch(
      bar,
      h(
        'span',
        { class: 'dim grow' },
        size ? `${bytes(size)}.` : 'It is empty.',
        left.length > 0 && ` Not shown: ${left.join(' and ')}.`,
      ),
      from > 0 && [jump('Start', 0), jump('Earlier', from - PART_BYTES)],
      size - to > 20 && [jump('Later', to), jump('End', size - PART_BYTES)],
      h('a', { class: 'button', href: withQuery('api/files/content', { path }) }, 'Download'),
    );
  }

  /** @param {number} [from] */
  async function show(from) {
    reading.abort();
    reading = new AbortController();
    const own = AbortSignal.any([signal, reading.signal]);
    parts = [];
    while (!own.aborted) {
      try {
        const last = parts.at(-1);
        const part = await read(last ? last.to : from, Boolean(last), own);
        // A new attempt writes the file afresh, and may have passed the place where the old one was.
        if (last && part.attempt !== last.attempt) return show();
        if (!own.aborted) add(part);
        if (!follows || (!last && part.size - part.to > 20)) return;
        if (part.size - part.to > MOST_SHOWN_BYTES) return show();
        while (document.hidden && !own.aborted) await pause(500);
      } catch (error) {
        if (!(error instanceof Failure && error.isOutage))
          return patch(bar, h('p', { class: 'box bad' }, messageOf(error)));
        await pause(1000);
      }
    }
  }

  show();
  return h('div', { class: 'stack' }, bar, text);
}
