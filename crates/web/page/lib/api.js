// Requests to the API.

export class Failure extends Error {
  /** @param {string} message @param {number} status 0 if there was no answer @param {any} [body] */
  constructor(message, status, body = {}) {
    super(message);
    this.status = status;
    this.body = body;
  }

  get isOutage() {
    return [0, 503, 504].includes(this.status);
  }
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** Leaves out the empty values. @param {string} path @param {Record<string, unknown>} [query] */
export function withQuery(path, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => value !== '' && value != null && value !== false);
  const text = String(new URLSearchParams(pairs.map(([name, value]) => [name, String(value)])));
  return text ? `${path}?${text}` : path;
}

/** @param {string} path @param {RequestInit} [options] @returns {Promise<any>} */
export async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Failure('The portal did not answer.', 0);
  });
  const text = await response.text();
  const body = response.headers.get('content-type') === 'application/json' ? JSON.parse(text) : { error: text };
  if (response.ok) return body;
  const failure = new Failure(body.error || response.statusText, response.status, body);
  if (response.status === 401) dispatchEvent(new CustomEvent('signedout', { detail: body }));
  throw failure;
}

/** @param {string} path @param {Record<string, unknown>} [query] @param {AbortSignal} [signal] */
export function get(path, query, signal) {
  return request(withQuery(path, query), { signal });
}

/** A request with a key is carried out once, however often it is sent. @param {string} path @param {unknown} [body] @param {string} [key] */
export function post(path, body = {}, key) {
  const headers = { 'content-type': 'application/json', ...(key && { 'idempotency-key': key }) };
  return request(path, { method: 'POST', headers, body: JSON.stringify(body) });
}

/** @param {string | number} id */
export function jobPath(id) {
  return `jobs/${encodeURIComponent(id)}`;
}
