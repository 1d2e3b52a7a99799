// Preload this module to make a Node server that specifies no host bind to loopback only and print its port.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  // Bind synchronously, as listen() does without a host, because callers read the address immediately.
  const callback = rest.find((argument) => typeof argument === "function");
  const handle = require("node:net")._createServerHandle("127.0.0.1", Number(port), 4);
  if (typeof handle === "number") throw new Error(`cannot listen on port ${port}`);
  listen.call(this, handle, callback);
  console.log(`port ${this.address().port}`);
  return this;
};
