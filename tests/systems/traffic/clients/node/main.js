// For each line of input, calls the target 20 times, and prints who answered or the error.
import { createInterface } from "node:readline";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import xds from "@grpc/grpc-js-xds";

xds.register();
const client = new grpc.Client(process.argv[2], grpc.credentials.createInsecure());
const call = promisify(client.makeUnaryRequest.bind(client));

for await (const _ of createInterface({ input: process.stdin })) {
  const answers = new Set();
  try {
    for (let count = 0; count < 20; count++) {
      answers.add(await call("/test.Member/Who", Buffer.from, String, ""));
    }
    console.log([...answers].sort().join(" "));
  } catch (error) {
    console.log("error:", JSON.stringify(error.message));
  }
}
