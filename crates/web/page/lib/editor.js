// A text area with line numbers.
import { h, patch } from './dom.js';

/** @param {string} label @param {() => void} onedit */
export function editor(label, onedit) {
  const numbers = h('pre', { 'aria-hidden': 'true' });
  const onscroll = () => (numbers.scrollTop = area.scrollTop);
  const oninput = () => {
    renumber();
    onedit();
  };
  const area = h('textarea', {
    name: 'script',
    'aria-label': label,
    wrap: 'off',
    spellcheck: 'false',
    autocapitalize: 'off',
    oninput,
    onscroll,
  });

  function renumber() {
    patch(
      numbers,
      area.value
        .split('\n')
        .map((_, place) => place + 1)
        .join('\n'),
    );
    onscroll();
  }

  return {
    node: h('div', { class: 'editor' }, numbers, area),
    text: () => area.value,
    /** @param {string} text */
    set(text) {
      area.value = text;
      renumber();
    },
    /** @param {number} line */
    select(line) {
      const lines = area.value.split('\n');
      const start = lines.slice(0, line - 1).reduce((sum, own) => sum + own.length + 1, 0);
      area.focus();
      area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
      area.scrollTop = (area.scrollHeight * (line - 4)) / lines.length;
    },
  };
}
