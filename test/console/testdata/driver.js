// Lets a Go test use client.js under Node: calls come in on stdin, and events go out on stdout, as lines of JSON.
// usage: driver.js SOCKET_URL CREDENTIAL [TICKETS_URL TTL]

import { createInterface } from "node:readline";
import { Client, messageOf, request } from "../../../gateway/console/web/client.js";

const [url, credential, ticketsUrl, ttl] = process.argv.slice(2);
const report = (/** @type {object} */ event) => console.log(JSON.stringify(event));

async function ticket() {
  if (!ticketsUrl) return credential;
  const response = await request(new URL(ticketsUrl), credential, { method: "POST", body: JSON.stringify({ conversation_id: "c", ttl }) });
  return (await response.json()).ticket;
}

const client = new Client(url, ticket, {
  conversationId: "c",
  onFrame: (frame, live) => report({ ...frame, live }),
  onState: (type, text) => report({ type, text }),
});

for await (const line of createInterface({ input: process.stdin })) {
  const [method, ...args] = JSON.parse(line);
  Promise.resolve(Reflect.get(client, method).apply(client, args)).then(
    (result) => result && report({ ...result, type: "resolved" }),
    (error) => report({ type: "rejected", text: messageOf(error) }),
  );
  report({ type: "called" });
}
client.close();
