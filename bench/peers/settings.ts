import { Pool } from "undici";

/** Reads a setting that the benchmark passes in the environment. */
export function setting(name: string): string {
  const value = process.env[name];
  if (value === undefined) throw new Error(`${name} is not set`);
  return value;
}

export const port = Number(setting("PORT"));
export const concurrency = Number(setting("CONCURRENCY"));
export const opco = new Pool(setting("OPCO_URL"), { connections: concurrency, headersTimeout: 30_000 });
