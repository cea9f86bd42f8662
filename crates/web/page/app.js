// Shows the view that the address names.
import { api, complain } from './parts.js';
import { administration, cluster } from './cluster.js';
import { form } from './form.js';
import { job, jobs } from './jobs.js';

const views = new Map(Object.entries({ cluster, jobs, job, new: form, admin: administration }));

async function start() {
  const site = await api('cluster');
  document.title = `${site.name} · Muster`;
  document.getElementById('cluster').textContent = site.name;
  document.getElementById('user').textContent = site.user;
  document.querySelector('[href="#admin"]').hidden = !site.is_administrator;
  window.onhashchange = () => {
    const [name, argument = ''] = (location.hash.slice(1) || 'cluster').split('/');
    for (const link of document.querySelectorAll('nav a')) link.ariaCurrent = link.hash === `#${name}` ? 'page' : null;
    complain(null);
    document.querySelector('main').replaceChildren((views.get(name) ?? cluster)(site, decodeURIComponent(argument)));
  };
  window.onhashchange();
}

start().catch(complain);
