// A map of small squares, for nodes and for an array's tasks.
import { h } from './dom.js';
import { walkable } from './tooltip.js';

/** @param {string} label @param {{tone: string, tip: string, href: string}[]} cells @param {number} [among] how many there are in all such maps */
export function cellMap(label, cells, among = cells.length) {
  const size = among > 2000 ? 10 : among > 400 ? 14 : 24;
  const squares = cells.map(({ tone, tip, href }) =>
    h('a', { class: tone, href, tabindex: -1, 'aria-hidden': 'true', 'data-tip': tip }),
  );
  return h('div', { class: 'cells', style: `--size: ${size}px`, ...walkable(label) }, squares);
}
