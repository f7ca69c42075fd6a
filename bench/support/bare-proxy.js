// The least that proxies a GET on undici: node bare-proxy.js PORT UPSTREAM
import { createServer } from 'node:http'
import { Pool } from 'undici'

const [port, upstream] = process.argv.slice(2)
const pool = new Pool(upstream)

createServer(({ url, method, headers }, response) => {
  pool
    .stream({ path: url, method, headers }, (answer) => response.writeHead(answer.statusCode, answer.headers))
    .catch(() => response.destroy())
}).listen(Number(port), '127.0.0.1')
