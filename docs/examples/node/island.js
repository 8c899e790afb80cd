// A small client of an island, built from the proto files alone.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const protos = fileURLToPath(new URL("../../../protos", import.meta.url));
const definition = protoLoader.loadSync("ccs/v1/island.proto", {
  includeDirs: [protos],
  longs: Number,
  enums: String,
  arrays: true,
});
const { IslandService } = grpc.loadPackageDefinition(definition).ccs.v1;
const PATIENCE_MS = 30_000;

export class Island {
  #client;
  #metadata = new grpc.Metadata();

  // `ca` is PEM text or a file. `user` is whom a delegating token acts for.
  constructor({ server, ca, token, user }) {
    const authority = ca.includes("-----BEGIN") ? Buffer.from(ca) : readFileSync(ca);
    this.#client = new IslandService(server, grpc.credentials.createSsl(authority), {
      // Every head has this name in its certificate, at whatever address it is reached.
      "grpc.ssl_target_name_override": "head.ccs.internal",
      "grpc.max_reconnect_backoff_ms": 1000,
    });
    this.#metadata.set("authorization", `Bearer ${token}`);
    if (user) this.#metadata.set("ccs-user", encodeURIComponent(user));
  }

  // Only for calls that are safe to repeat: it sends them again while a manager restarts.
  async call(method, request) {
    const deadline = Date.now() + PATIENCE_MS;
    for (;;) {
      try {
        return await new Promise((resolve, reject) =>
          this.#client[method](request, this.#metadata, { deadline }, (error, response) =>
            error ? reject(error) : resolve(response),
          ),
        );
      } catch (error) {
        await pauseOrThrow(error, deadline);
      }
    }
  }

  // All events of these requests, with no gap and no repeat.
  async *events(ids) {
    const request = { ids, afterSequence: 0 };
    for (;;) {
      for await (const batch of this.#stream("WatchEvents", request)) {
        request.afterSequence = batch.sequence ?? 0;
        yield* batch.events;
      }
    }
  }

  async *output(id) {
    const request = { target: { id }, follow: true, offset: 0 };
    for await (const { data } of this.#stream("ReadOutput", request)) {
      if (!data) continue;
      request.offset += data.length;
      yield data;
    }
  }

  close() {
    this.#client.close();
  }

  // The caller keeps `request` up to date, so that sending it again resumes the stream.
  async *#stream(method, request) {
    let deadline = Date.now() + PATIENCE_MS;
    for (;;) {
      const stream = this.#client[method](request, this.#metadata);
      let heard = false;
      try {
        for await (const response of stream) {
          heard = true;
          yield response;
        }
        return;
      } catch (error) {
        if (heard) deadline = Date.now() + PATIENCE_MS;
        await pauseOrThrow(error, deadline);
      } finally {
        stream.on("error", () => {}).cancel();
      }
    }
  }
}

// What the island would accept in place of what it has refused. Any other error is thrown.
export function offersOf(error) {
  if (error.code !== grpc.status.FAILED_PRECONDITION) throw error;
  const [refusal] = error.metadata.get("ccs-refusal-bin");
  return refusal ? definition["ccs.v1.Refusal"].deserialize(refusal).offers : [];
}

async function pauseOrThrow(error, deadline) {
  const isTransient = [grpc.status.UNAVAILABLE, grpc.status.CANCELLED].includes(error.code);
  if (!isTransient || Date.now() > deadline) throw error;
  await sleep(200);
}
