// A grpc-js server whose messages are plain bytes: node grpc-echo.js PORT.
import { Readable } from 'node:stream'
import { Server, ServerCredentials } from '@grpc/grpc-js'

const same = (bytes) => bytes

function* messages({ count, bytes }) {
  const message = Buffer.alloc(bytes)
  for (let sent = 0; sent < count; sent++) yield message
}

const server = new Server()
server.register('/bench.Echo/Unary', (call, answer) => answer(null, call.request), same, same, 'unary')
server.register('/bench.Echo/Chat', (call) => call.pipe(call), same, same, 'bidi')
const download = (call) => Readable.from(messages(JSON.parse(call.request))).pipe(call)
server.register('/bench.Echo/Download', download, same, same, 'serverStream')
server.bindAsync(`127.0.0.1:${process.argv[2]}`, ServerCredentials.createInsecure(), (error) => {
  if (error) throw error
  console.log('listening')
})
