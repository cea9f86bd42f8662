// The address holds the screen, its subject and its filters, as in #job/12 or #jobs?state=R.
import { withQuery } from './api.js';

export function here() {
  const [path, query] = location.hash.slice(1).split('?');
  const [screen, ...rest] = path.split('/');
  let subject = rest.join('/');
  try {
    subject = decodeURIComponent(subject);
  } catch {
    // Someone has typed a bare percent sign, and meant it.
  }
  return { path, screen, subject, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} name */
export function param(name) {
  return here().query[name] ?? '';
}

/** Changes filters, with no new entry in the history. @param {Record<string, unknown>} changes */
export function setParams(changes) {
  const { path, query } = here();
  history.replaceState(null, '', withQuery(`#${path}`, { ...query, ...changes }));
}

/** @param {string} screen @param {string | number} [subject] @param {Record<string, unknown>} [query] */
export function addressOf(screen, subject = '', query = {}) {
  const encoded = String(subject).split('/').map(encodeURIComponent).join('/');
  return withQuery(encoded ? `#${screen}/${encoded}` : `#${screen}`, query);
}
