// A platform in front of one agent: see platform.md. It needs Node 22, and no packages.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";

const { TTY_URL, TTY_TOKEN = "", USERS = "{}", PORT = "3000" } = process.env;

class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Calls the gateway. A turn's result is an answer whatever its status; anything else that is not 2xx is thrown.
 * @param {string} credential @param {string} method @param {string} path @param {object} [body]
 * @returns {Promise<any>}
 */
async function call(credential, method, path, body) {
  const headers = { Authorization: `Bearer ${credential}`, "Content-Type": "application/json" };
  const response = await fetch(`${TTY_URL}/v1/${path}`, { method, headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok && answer.type !== "result") throw new Refusal(response.status, answer.error);
  return answer;
}

/** @param {string} credential @param {Record<string, string>} filter @returns {Promise<any[]>} */
async function list(credential, filter = {}) {
  const page = await call(credential, "GET", `conversations?${new URLSearchParams(filter)}`);
  return page.next ? [...page.conversations, ...(await list(credential, { ...filter, cursor: page.next }))] : page.conversations;
}

/** A prefix keeps users' names apart from the gateway's own subjects, such as "token". @param {string} user */
const subjectOf = (user) => `user:${user}`;
/** @param {string} user */
const subjectPath = (user) => `subjects/${encodeURIComponent(subjectOf(user))}`;
/** @param {string} id */
const conversationPath = (id) => `conversations/${encodeURIComponent(id)}`;

// These stand in for your own accounts and sessions.
const passwords = new Map(Object.entries(JSON.parse(USERS)));
const sessions = new Map();

/** @param {string} user */
const ticketFor = async (user) => (await call(TTY_TOKEN, "POST", "tickets", { scope: "own", subject: subjectOf(user) })).ticket;

/** @param {string} user */
async function ban(user) {
  passwords.delete(user); // first: a revocation does not refuse new tickets
  return call(TTY_TOKEN, "POST", `${subjectPath(user)}/revoke`);
}

/**
 * Each acts with the user's own ticket, so the gateway decides whose conversation an id is.
 * @type {Record<string, (ticket: string, body: any) => Promise<object>>}
 */
const forUsers = {
  "/ticket": async (ticket) => ({ ticket }),
  "/list": (ticket) => list(ticket),
  "/chat": async (ticket, { conversation, text }) => {
    conversation ??= (await call(ticket, "POST", "conversations")).id;
    const { status, reply } = await call(ticket, "POST", `${conversationPath(conversation)}/turns`, { text });
    return { conversation, status, reply };
  },
  "/stop": (ticket, { conversation }) => call(ticket, "POST", `${conversationPath(conversation)}/cancel`),
};

/** @type {Record<string, (body: any) => Promise<object>>} */
const forAdmin = {
  "/cap": ({ user, usd }) => call(TTY_TOKEN, "PUT", subjectPath(user), { monthly_usd: usd }),
  "/ban": ({ user }) => ban(user),
  "/erase": async ({ user }) => {
    await ban(user); // so that nothing is added meanwhile
    const atAgent = [];
    for (const { id, owner } of await list(TTY_TOKEN, { subject: subjectOf(user) })) {
      if (owner !== subjectOf(user)) continue; // they only spoke there
      atAgent.push(...(await call(TTY_TOKEN, "DELETE", conversationPath(id))).agent_conversations);
    }
    return { agent_conversations: atAgent };
  },
};

/** @param {import("node:http").IncomingMessage} request @param {import("node:http").ServerResponse} response */
async function serve(request, response) {
  const path = request.url ?? "";
  const body = await readBody(request);
  if (path === "/sign-in") {
    if (!passwords.has(body.user) || passwords.get(body.user) !== body.password) throw new Refusal(401, "wrong user or password");
    const session = `session=${randomUUID()}`;
    sessions.set(session, body.user);
    response.setHeader("Set-Cookie", `${session}; HttpOnly; SameSite=Strict`);
    return { user: body.user };
  }
  const user = sessions.get(request.headers.cookie?.match(/\bsession=[\w-]+/)?.[0]);
  if (!passwords.has(user)) throw new Refusal(401, "sign in first");
  if (path in forUsers) return forUsers[path](await ticketFor(user), body);
  if (!(path in forAdmin)) throw new Refusal(404, "no such route");
  if (user !== "admin") throw new Refusal(403, "only admin may do that");
  if (typeof body.user !== "string") throw new Refusal(400, "user must be a string");
  return forAdmin[path](body);
}

/** @param {import("node:http").IncomingMessage} request */
async function readBody(request) {
  if (request.method !== "POST") throw new Refusal(405, "use POST");
  let text = "";
  for await (const piece of request.setEncoding("utf8")) {
    if ((text += piece).length > 1e6) throw new Refusal(413, "the body is too large");
  }
  try {
    return { ...JSON.parse(text || "{}") };
  } catch {
    throw new Refusal(400, "the body must be JSON");
  }
}

const server = createServer(async (request, response) => {
  const answer = await serve(request, response).catch((error) => {
    if (!(error instanceof Refusal)) console.error(error);
    response.statusCode = error.status ?? 502;
    return { error: error.message };
  });
  response.setHeader("Content-Type", "application/json").end(`${JSON.stringify(answer)}\n`);
});
server.listen(Number(PORT), "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`);
});
