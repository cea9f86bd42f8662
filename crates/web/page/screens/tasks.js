// An array's tasks: a map of them, and their failures by cause.
import { addressOf } from '../lib/address.js';
import { cellMap } from '../lib/cells.js';
import { h } from '../lib/dom.js';
import { counted } from '../lib/format.js';
import { card, inOrder, jobLink, nameOf, toneOf } from '../lib/parts.js';

/** A cell with several tasks takes the first of these that any of them has. */
const TONES = ['bad', 'busy', 'wait', 'off', 'good'];

/** @param {string} id @param {Tasks} tasks */
export function taskMap(id, { cells, per_cell, counts }) {
  const squares = cells.map(cell => {
    const states = inOrder(cell.counts);
    const tip =
      cell.first === cell.last
        ? `Task ${cell.first}: ${nameOf(states[0].state)}`
        : [
            `Tasks ${cell.first} to ${cell.last}`,
            ...states.map(({ state, count }) => `${nameOf(state)}: ${count}`),
          ].join('\n');
    const tone = TONES.find(tone => states.some(({ state }) => toneOf(state) === tone)) ?? 'off';
    return { tone, tip, href: addressOf('job', `${id}_${cell.example}`) };
  });
  return card(
    'Tasks',
    h(
      'div',
      { class: 'row' },
      inOrder(counts).map(({ state, count }) => {
        return h(
          'span',
          { class: `legend ${toneOf(state)}` },
          `${count.toLocaleString()} ${nameOf(state).toLowerCase()}`,
        );
      }),
    ),
    cellMap('Tasks', squares),
    per_cell > 1 &&
      h('p', { class: 'dim' }, `Each square stands for ${per_cell} tasks, and shows a failure if it has one.`),
  );
}

/** @param {Why} why */
export function failures({ groups }) {
  return (
    groups.length > 0 &&
    card(
      'Failures by cause',
      groups.map(group =>
        h(
          'div',
          { class: 'box bad stack' },
          h(
            'p',
            {},
            h('strong', {}, counted(group.count, 'task')),
            ', such as ',
            jobLink(group.example),
            `. ${group.summary}`,
          ),
          group.shared.map(words => h('p', {}, words)),
          group.fix && h('p', {}, `Try: ${group.fix}`),
          h('code', { class: 'scroll' }, `--array=${group.tasks}`),
        ),
      ),
    )
  );
}
