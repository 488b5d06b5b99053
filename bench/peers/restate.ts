// The delivery as one Restate handler. It neither checks nor seals, so it has less to do than the others.
import { createServer } from "node:http2";
import { type Context, createEndpointHandler, service } from "@restatedev/restate-sdk";
import { opco, port } from "./settings.ts";

async function post(_context: Context, paperwork: unknown): Promise<unknown> {
  const reply = await opco.request({ method: "POST", path: "/v1/dossiers", body: JSON.stringify(paperwork) });
  return reply.body.json();
}

const services = [service({ name: "Relay", handlers: { post } })];
createServer(createEndpointHandler({ services })).listen(port, "127.0.0.1");
