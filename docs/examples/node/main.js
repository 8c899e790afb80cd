// Negotiates a reservation, runs a job in it, and follows both.
//   CCS_SERVER=head:7410 CCS_CA=ca.pem CCS_TOKEN=... node main.js NODES [USER]
import { randomUUID } from "node:crypto";
import { Island, offersOf } from "./island.js";

const { CCS_SERVER: servers, CCS_CA: ca, CCS_TOKEN: token } = process.env;
const [nodes = "1", user] = process.argv.slice(2);
if (!servers || !ca || !token) {
  console.error("Set CCS_SERVER, CCS_CA and CCS_TOKEN. `ccs token create NAME --env` tells all three.");
  process.exit(2);
}
const island = new Island({ server: servers.split(",")[0], ca, token, user });

// With a key, a submit that is sent twice makes one request.
async function submit(request) {
  return (await island.call("Submit", { ...request, idempotencyKey: randomUUID() })).record;
}

// Holds resources for a minute, after which the island takes them back unless they are confirmed.
function hold(nodes, at, seconds) {
  const terms = { kind: "KIND_RESERVATION", name: "demo", demand: { nodes }, at };
  return submit({ terms: { ...terms, duration: { seconds }, tentative: { seconds: 60 } } });
}

// Asks for all of it now, and takes the offer that starts first if that is refused.
async function negotiate() {
  const { now } = await island.call("GetIsland", {});
  try {
    return await hold(Number(nodes), now, 600);
  } catch (error) {
    const [offer] = offersOf(error).sort((a, b) => a.start.seconds - b.start.seconds);
    if (!offer) throw error;
    console.log(`refused: ${error.details}`);
    return hold(offer.nodeCount, offer.start, offer.end.seconds - offer.start.seconds);
  }
}

async function runIn(reservation) {
  const job = await submit({
    terms: { name: "hello", inside: reservation.id, duration: { seconds: 60 } },
    command: {
      arguments: ["sh", "-c", "echo hello from $(id -un) on $CCS_NODE"].map((it) => Buffer.from(it)),
      directory: Buffer.from("/"),
      environment: [Buffer.from("PATH=/usr/bin:/bin")],
      attached: true, // The island keeps its output.
    },
  });
  for await (const event of island.events([reservation.id, job.id])) {
    console.log(`${event.requestId} ${event.what}`);
    if (event.requestId === job.id && event.what === "ended") break;
  }
  for await (const data of island.output(job.id)) process.stdout.write(data);
  return (await island.call("GetRecord", { target: { id: job.id } })).record;
}

try {
  const reservation = await negotiate();
  const target = { id: reservation.id };
  try {
    await island.call("Confirm", { target });
    console.log(`reserved ${reservation.nodeCount} of ${nodes} nodes for ${reservation.user}`);
    const job = await runIn(reservation);
    process.exitCode = job.state === "STATE_COMPLETED" ? 0 : 1;
  } finally {
    await island.call("Cancel", { target });
  }
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  island.close();
}
