// What is the same on either queue: the table of jobs, the sealing, and the call to the OPCO.
import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import pg from "pg";
import { opco, setting } from "./settings.ts";

export const ATTEMPTS = 3;
export const db = new pg.Pool({ connectionString: setting("DATABASE_URL"), max: 16 }).on("error", console.error);

await db.query(`CREATE TABLE jobs (
  id text PRIMARY KEY, tenant text NOT NULL, opco_id text NOT NULL, kind text NOT NULL,
  status text NOT NULL DEFAULT 'pending', body text NOT NULL, api_key bytea, file bytea, result jsonb,
  attempts int NOT NULL DEFAULT 0, created_at timestamptz NOT NULL DEFAULT now(), finished_at timestamptz)`);

export type NewJob = [
  id: string,
  tenant: string,
  opcoId: string,
  kind: string,
  body: string,
  apiKey: Buffer,
  file: Buffer | null,
];

export const INSERT = `INSERT INTO jobs (id, tenant, opco_id, kind, body, api_key, file)
  VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING RETURNING id`;

interface StartedJob {
  opco_id: string;
  kind: string;
  body: string;
  api_key: Buffer;
  file: Buffer | null;
  attempts: number;
}

const key = randomBytes(32);

export function seal(plain: string | Buffer): Buffer {
  const nonce = randomBytes(12);
  const cipher = createCipheriv("aes-256-gcm", key, nonce);
  return Buffer.concat([nonce, cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
}

function unseal(sealed: Buffer): Buffer {
  const cipher = createDecipheriv("aes-256-gcm", key, sealed.subarray(0, 12));
  cipher.setAuthTag(sealed.subarray(-16));
  return Buffer.concat([cipher.update(sealed.subarray(12, -16)), cipher.final()]);
}

const grant = await opco.request({ method: "POST", path: "/token", body: "grant_type=client_credentials" });
const { access_token: token } = (await grant.body.json()) as { access_token: string };

function multipart(json: string, file: Buffer): Buffer {
  const part = (name: string): string => `--part\r\ncontent-disposition: form-data; name=${name}\r\n\r\n`;
  const head = `${part('"data"')}${json}\r\n${part('"fichier"; filename="a.pdf"')}`;
  return Buffer.concat([Buffer.from(head), file, Buffer.from("\r\n--part--\r\n")]);
}

/** Makes one attempt, and throws if the queue should make another. */
export async function deliver(id: string): Promise<void> {
  const started = await db.query<StartedJob>({
    name: "start",
    text: `UPDATE jobs SET status = 'processing', attempts = attempts + 1
      WHERE id = $1 AND status <> 'completed' RETURNING opco_id, kind, body, api_key, file, attempts`,
    values: [id],
  });
  const [job] = started.rows;
  if (!job) return;
  const { statusCode, body } = await opco.request({
    method: "POST",
    path: `/${job.opco_id}/v1/${job.kind}`,
    headers: {
      authorization: `Bearer ${token}`,
      "x-api-key": unseal(job.api_key).toString(),
      "content-type": job.file ? "multipart/form-data; boundary=part" : "application/json",
    },
    body: job.file ? multipart(job.body, unseal(job.file)) : job.body,
  });
  const result = await body.text();
  if ((statusCode === 429 || statusCode >= 500) && job.attempts < ATTEMPTS) {
    throw new Error(`the OPCO answered ${statusCode}`);
  }
  await db.query({
    name: "finish",
    text: "UPDATE jobs SET status = $2, result = $3, file = NULL, finished_at = now() WHERE id = $1",
    values: [id, statusCode < 400 ? "completed" : "failed", result],
  });
}
