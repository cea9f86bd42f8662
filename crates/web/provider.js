// A real OpenID Connect provider on loopback, for tests. It takes any name with any password.
// Usage: node provider.js PORT REDIRECT_URI CLIENT_SECRET
import Provider from 'oidc-provider';

const [port, redirect, secret] = process.argv.slice(2);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: 'muster', client_secret: secret, redirect_uris: [redirect] }],
  claims: { profile: ['preferred_username'] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, preferred_username: sub }) }),
});
// Its pages would fetch a font from the internet.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === 'string') context.body = context.body.replace(/@import url\(.*?\);/, '');
});
provider.listen(Number(port), '127.0.0.1');
