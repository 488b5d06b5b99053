// The relay's job path as a Node service would have it: `node dist/queue.js bullmq|graphile`.
import { hash, randomUUID } from "node:crypto";
import { serve } from "@hono/node-server";
import { Hono } from "hono";
import { z } from "zod";
import { ATTEMPTS, db, deliver, INSERT, type NewJob, seal } from "./jobs.ts";
import { concurrency, port, setting } from "./settings.ts";

/** Stores and queues a job, and tells whether it is new. */
type Enqueue = (job: NewJob) => Promise<boolean>;

// Each queue is imported on use, so that the other's code does not count towards its memory.
async function bullmq(): Promise<Enqueue> {
  const { Queue, Worker } = await import("bullmq");
  const connection = { host: "127.0.0.1", port: Number(setting("REDIS_PORT")) };
  const queue = new Queue("jobs", { connection });
  const lease = { lockDuration: 15_000, stalledInterval: 15_000, maxStalledCount: ATTEMPTS };
  new Worker("jobs", (job) => deliver(String(job.id)), { connection, concurrency, ...lease });
  const backoff = { type: "exponential", delay: 1000 };
  return async (job) => {
    const [jobId, tenant, , kind] = job;
    if (!(await db.query({ name: "insert", text: INSERT, values: job })).rowCount) return false;
    try {
      await queue.add(kind, { tenant }, { jobId, priority: 1, attempts: ATTEMPTS, backoff, removeOnComplete: true });
    } catch (error) {
      await db.query("DELETE FROM jobs WHERE id = $1", [jobId]);
      throw error;
    }
    return true;
  };
}

async function graphile(): Promise<Enqueue> {
  const { run, Logger } = await import("graphile-worker");
  await run({
    connectionString: setting("DATABASE_URL"),
    concurrency,
    maxPoolSize: 8,
    logger: new Logger(() => () => {}),
    taskList: { post: (payload) => deliver((payload as { id: string }).id) },
    // Its batching is off by default.
    preset: { worker: { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 } },
  });
  const text = `WITH new AS (${INSERT}) SELECT graphile_worker.add_job(
    'post', json_build_object('id', id), max_attempts => ${ATTEMPTS}, priority => 1) IS NULL FROM new`;
  return async (job) => Boolean((await db.query({ name: "insert", text, values: job })).rowCount);
}

const start = { bullmq, graphile }[z.enum(["bullmq", "graphile"]).parse(process.argv[2])];
const enqueue = await start();

const party = z.looseObject({ siret: z.string().length(14) });
const apprenti = z.looseObject({ nom: z.string(), prenom: z.string() });
const contract = z.looseObject({ employeur: party, apprenti, organismeFormation: party });
const schemas: Partial<Record<string, z.ZodType>> = {
  dossiers: z.looseObject({ cerfa: contract }),
  conventions: contract,
};

const app = new Hono();
app.post("/:opco/:kind", async (c) => {
  const { opco, kind } = c.req.param();
  const apiKey = c.req.header("x-api-key");
  const idempotencyKey = c.req.header("idempotency-key");
  const { _files, ...body } = await c.req.json<{ _files?: Record<string, string> }>();
  if (!apiKey || !schemas[kind]?.safeParse(body).success) return c.json({ error: "VALIDATION_ERROR" }, 400);
  const tenant = hash("sha256", apiKey);
  const jobId = idempotencyKey ? hash("sha256", tenant + idempotencyKey) : randomUUID();
  const [base64] = Object.values(_files ?? {});
  const file = base64 ? seal(Buffer.from(base64, "base64")) : null;
  const created = await enqueue([jobId, tenant, opco, kind, JSON.stringify(body), seal(apiKey), file]);
  const status = created ? "pending" : "duplicate";
  return c.json({ jobId, status, statusUrl: `/${opco}/jobs/${jobId}` }, created ? 202 : 200);
});
serve({ fetch: app.fetch, port, hostname: "127.0.0.1" });
