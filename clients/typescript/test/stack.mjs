// The service and the simulator that clients/test has started.

import { Buffer } from "node:buffer";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { dirname } from "node:path";
import { env } from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export const stack = JSON.parse(readFileSync(env.RELAY_MANIFEST));
export const url = `http://${stack.grpc}`;
export const allTenantsToken = env.RELAY_ALL_TENANTS_TOKEN;

/** A sample as JSON and a file, apart. */
export function sample(name) {
  const { _files, ...body } = JSON.parse(readFileSync(`${env.RELAY_SAMPLES}/${name}.json`));
  return { json: JSON.stringify(body), file: _files && { content: Buffer.from(_files[name], "base64") } };
}

export async function simulator(method, path, body) {
  const reply = await globalThis.fetch(`${stack.simulator_url}/_sim/${path}`, {
    method,
    body: JSON.stringify(body),
  });
  const text = await reply.text();
  if (!reply.ok) throw new Error(text);
  return JSON.parse(text || "null");
}

export async function writes(apiKey) {
  return (await simulator("GET", `calls?method=POST&apiKey=${apiKey}`)).map((call) => call.path);
}

export async function awaitWrite(apiKey, path) {
  while (!(await writes(apiKey)).includes(path)) await sleep(20);
}

export function restart() {
  return promisify(execFile)(env.RELAY_BINARY, ["dev", "--dir", dirname(env.RELAY_MANIFEST), "--restart"]);
}

/** Relays to the service, but passes on no reply over the first connection, which `cut` ends. */
export async function lossyProxy(test) {
  const [host, port] = stack.grpc.split(":");
  const callers = [];
  const server = createServer((caller) => {
    const service = connect(port, host);
    caller.pipe(service);
    if (callers.push(caller) > 1) service.pipe(caller);
    caller.on("close", () => service.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => {
    server.close();
    callers.forEach((caller) => caller.destroy());
  };
  test.after(close);
  return { url: `http://127.0.0.1:${server.address().port}`, cut: () => callers[0].destroy(), close };
}
