// Talks to "ttygate demo" as a client of the tty protocol does, and prints what happens.
import { on, once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:https";
import { text } from "node:stream/consumers";
import WebSocket from "ws";

const [url, token, caFile, messagesURL] = process.argv.slice(2);
const ca = readFileSync(caFile);
const socket = new WebSocket(url, [`bearer.${token}`], { ca });
const frames = on(socket, "message");
socket.on("upgrade", (response) => console.log("verified:", Reflect.get(response.socket, "authorized")));

/** @param {object} frame */
const send = (frame) => socket.send(JSON.stringify(frame));

/** @param {string} type */
async function until(type) {
  for (;;) {
    const frame = JSON.parse((await frames.next()).value[0]);
    if (frame.type === type) return frame;
    if (frame.type === "error") throw new Error(frame.error);
  }
}

console.log("hello:", (await until("hello")).conversation_id);

send({ type: "input", text: "echo Hello from Node" });
const { status, reply } = await until("result");
console.log(`${status}:`, reply);

send({ type: "input", text: "slow" });
await until("step");
send({ type: "cancel" });
console.log((await until("result")).status);

const post = request(messagesURL, { method: "POST", ca, headers: { authorization: `Bearer ${token}` } });
const posted = once(post.end(JSON.stringify({ text: "Stand-up in five minutes" })), "response");
console.log("message:", (await until("message")).text);
console.log(JSON.parse(await text((await posted)[0])).outcome);

socket.close(1000);
console.log("closed:", (await once(socket, "close"))[0]);
