// Node's xDS client cannot use TLS. This carries its stream from a loopback port to the first
// replica that answers, over TLS. Run your program with `node --import ./xds-tls.mjs`.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { pipeline } from "node:stream";
import { connect } from "node:tls";

const { xds_servers, node } = JSON.parse(process.env.GRPC_XDS_BOOTSTRAP_CONFIG);
const replicas = xds_servers.filter((one) => one.server_uri.startsWith("dns:///"));
const caFile = replicas[0].channel_creds[0].config.ca_certificate_file;
const options = { ca: caFile && readFileSync(caFile), ALPNProtocols: ["h2"] };

const relay = createServer(async (near) => {
  near.on("error", () => {}).unref();
  for (const { server_uri } of replicas) {
    const [, host, port] = server_uri.match(/^dns:\/\/\/\[?(.*?)\]?:(\d+)$/);
    const far = connect({ host, port, ...options }).unref();
    try {
      await once(far, "secureConnect", { signal: AbortSignal.timeout(5000) });
      return pipeline(near, far, near, () => {});
    } catch (error) {
      console.error(`xDS at ${host}:${port}: ${error.message}`);
      far.destroy();
    }
  }
  near.destroy();
});
await once(relay.listen(0, "127.0.0.1").unref(), "listening");

const server_uri = `127.0.0.1:${relay.address().port}`;
process.env.GRPC_XDS_BOOTSTRAP_CONFIG = JSON.stringify({
  xds_servers: [{ server_uri, channel_creds: [{ type: "insecure" }] }],
  node,
});
